/* Reads --class, --attrs and --inputs, and makes each sample's condition from them. */
#include "cmd/sample/conditions.h"

#include "core/base/names.h"
#include "core/base/philox.h"
#include "core/config/number.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { MOST_LISTED_NAMES = 40 };

/* Classes or attributes, which a user picks by name or by number. */
typedef struct {
    const char *flag, *noun;
    const char *const *names; /* or NULL */
    int64_t named, count;
    NameIndex index;
} Catalogue;

static Catalogue with_index(Arena *arena, Catalogue catalogue)
{
    catalogue.index = name_index(arena, catalogue.names, catalogue.names ? catalogue.named : 0);
    return catalogue;
}

static bool steered_by(const Conditions *conditions, const char *column)
{
    const char *condition = conditions->trained->model.traits.condition;
    return condition && text_equal(condition, column);
}

/* A flag gives one item with commas in it, and a config a list. */
static NameList split_words(Arena *arena, NameList items)
{
    NameList words = {0};
    for (int64_t i = 0; i < items.count; i++) {
        for (char *rest = text_copy(arena, items.items[i]), *word; (word = strsep(&rest, ","));) {
            for (size_t length = strlen(word); length > 0 && word[length - 1] == ' '; length--)
                word[length - 1] = '\0';
            LIST_PUSH(arena, words, word + strspn(word, " "));
        }
    }
    return words;
}

static bool look_up(int64_t *index, Arena *arena, const Catalogue *catalogue, const char *word, Error *error)
{
    /* Names come first, since a folder of pictures may well be called "10". */
    const int64_t named = catalogue->names ? catalogue->named : 0;
    if ((*index = name_index_find(&catalogue->index, arena, word)) >= 0)
        return true;
    for (*index = 0; *index < named; ++*index)
        if (strcasecmp(word, catalogue->names[*index]) == 0)
            return true;
    if (number_parse_whole(index, word) && *index >= 0 && *index < catalogue->count) {
        int64_t called = 0;
        if (*index < named && number_parse_whole(&called, catalogue->names[*index]) && called != *index)
            warning("%s: no %s is called '%s', so that is taken as a number, which is the %s called '%s'; names come "
                    "before numbers",
                    catalogue->flag, catalogue->noun, word, catalogue->noun, catalogue->names[*index]);
        return true;
    }
    const char *nearest = text_nearest(word, catalogue->names, named);
    if (nearest)
        return error_input(error, "%s: there is no %s '%s'; did you mean '%s'?", catalogue->flag, catalogue->noun, word,
                           nearest);
    const char *names = named > MOST_LISTED_NAMES ? "a name" : text_join(arena, catalogue->names, named, " or ");
    return error_input(error, "%s: there is no %s '%s'; use a number from 0 to %" PRId64 "%s%s", catalogue->flag,
                       catalogue->noun, word, catalogue->count - 1, named ? ", or " : "", names);
}

static bool refuse_flag(const Conditions *conditions, const char *flag, Error *error)
{
    const char *remedy = steered_by(conditions, "labels") ? "classes; use --class"
                         : steered_by(conditions, "cond") ? "attributes; use --attrs"
                                                          : "neither classes nor attributes; leave it out";
    return error_input(error, "this model cannot use %s, since it was trained with %s", flag, remedy);
}

static bool read_classes(Conditions *conditions, Arena *arena, Error *error)
{
    const Model *model = &conditions->trained->model;
    const NameList words = split_words(arena, conditions->trained->settings.sample.classes);
    if (words.count && !steered_by(conditions, "labels"))
        return refuse_flag(conditions, "--class", error);
    if (words.count && schema_find(&conditions->supplied, "labels"))
        return error_input(error, "--class and %s both give the classes; leave one out", conditions->supplied.source);
    const Catalogue classes = with_index(arena, (Catalogue){"--class", "class", model->data.class_names,
                                                            model->data.classes, .count = model->traits.classes});
    for (int64_t i = 0, index = 0; i < words.count; i++) {
        if (!look_up(&index, arena, &classes, words.items[i], error))
            return false;
        LIST_PUSH(arena, conditions->classes, (int32_t)index);
    }
    return true;
}

static bool read_attributes(Conditions *conditions, Arena *arena, Error *error)
{
    const NameList words = split_words(arena, conditions->trained->settings.sample.attributes);
    if (!steered_by(conditions, "cond"))
        return words.count == 0 || refuse_flag(conditions, "--attrs", error);
    const int64_t count = shape_count(conditions->schema.columns[0].shape);
    const Catalogue attributes = with_index(
        arena, (Catalogue){"--attrs", "attribute", conditions->schema.attribute_names, count, .count = count});
    for (int64_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        AttributeChange change = {.on = *word != '-'};
        if (!look_up(&change.index, arena, &attributes, word + (*word == '-' || *word == '+'), error))
            return false;
        LIST_PUSH(arena, conditions->changes, change);
    }
    return true;
}

/* A file of another model's inputs. */
static bool check_steering(const Model *model, const Schema *file, Error *error)
{
    static const char *const steering[] = {"labels", "cond"};
    const char *condition = model->traits.condition;
    for (int i = 0; i < 2 && model->text_inputs.count == 0; i++)
        if (schema_find(file, steering[i]) && !schema_find(&model->conditions, steering[i]) &&
            !(condition && schema_find(file, condition)))
            return error_input(error, "%s has '%s', but this model takes %s", file->source, steering[i],
                               condition ? condition : "no condition");
    return model->kind->sampler_reads & SAMPLER_STEPS || !schema_find(file, "noise") ||
           error_input(error, "%s has 'noise', which %s cannot use; leave it out, and vary --seed", file->source,
                       model->kind->name);
}

static bool check_inputs(const Conditions *conditions, Shape noise, Error *error)
{
    const Model *model = &conditions->trained->model;
    const Schema *supplied = &conditions->supplied;
    const char *condition = model->conditions.column_count ? model->conditions.columns[0].name : NULL;
    const bool takes_noise = model->kind->sampler_reads & SAMPLER_STEPS;
    if (supplied->column_count == 0)
        return error_input(error, "%s has no tensor %s%s%s, so it supplies nothing", supplied->source,
                           takes_noise ? "'noise'" : "", takes_noise && condition ? " or " : "",
                           condition ? condition : "");
    for (const Column *column = supplied->columns; column < supplied->columns + supplied->column_count; column++) {
        const bool is_noise = text_equal(column->name, "noise");
        const Shape wanted = is_noise ? noise : schema_find(&model->data, column->name)->shape;
        if (shape_equal(column->shape, wanted))
            continue;
        if (is_noise && model->traits.size_multiple)
            return error_input(error, "%s must hold 'noise' with rows of %s, for this --size", supplied->source,
                               shape_text(wanted).text);
        return error_input(error, "%s: a row of '%s' has the shape %s, but this model takes %s", supplied->source,
                           column->name, shape_text(column->shape).text, shape_text(wanted).text);
    }
    return dataset_check(conditions->inputs, supplied, error);
}

static bool count_inputs(Conditions *conditions, const Invocation *call, int64_t prompts, Error *error)
{
    const SampleSettings *sample = &conditions->trained->settings.sample;
    const int64_t rows = conditions->count = dataset_rows(conditions->inputs);
    if (rows % prompts == 0 && (!invocation_sets(call, "sample", "count") || sample->count == rows / prompts))
        return true;
    return error_input(error, "%s has %" PRId64 " rows, and that is the number of samples; %sleave out --count",
                       sample->inputs, rows, prompts > 1 ? "give as many for each prompt, and " : "");
}

static bool open_inputs(Conditions *conditions, const Invocation *call, const SampleOptions *options, int64_t prompts,
                        Error *error)
{
    const Model *model = &conditions->trained->model;
    if (!dataset_open_tensors(&conditions->inputs, conditions->trained->settings.sample.inputs,
                              model->kind->own_columns, error))
        return false;
    const Schema *file = dataset_schema(conditions->inputs);
    if ((file->class_names || file->attribute_names) &&
        !dataset_follow_names(conditions->inputs, &model->conditions, "the model", NEW_NAMES_REFUSED, error))
        return false;
    Schema *schema = &conditions->schema, *supplied = &conditions->supplied;
    if (schema_find(file, "noise") && !schema_find(schema, "noise"))
        schema->columns[schema->column_count++] = *schema_find(file, "noise");
    *supplied = schema_select(file, NULL, 0);
    for (const Column *wanted = schema->columns; wanted < schema->columns + schema->column_count; wanted++) {
        if (!schema_find(file, wanted->name))
            continue;
        supplied->columns[supplied->column_count] = *schema_find(file, wanted->name);
        supplied->columns[supplied->column_count++].limit = wanted->limit;
    }
    return count_inputs(conditions, call, prompts, error) && check_steering(model, file, error) &&
           check_inputs(conditions, model_sample_column(model, options).shape, error);
}

/* Only classes and attributes can be made up. */
static bool check_supplied(const Conditions *conditions, Error *error)
{
    const Schema *schema = &conditions->schema;
    for (int i = steered_by(conditions, "labels") || steered_by(conditions, "cond"); i < schema->column_count; i++)
        if (!schema_find(&conditions->supplied, schema->columns[i].name))
            return error_input(error,
                               "this model needs '%s' to draw a sample; give --inputs FILE, a safetensors file with a "
                               "row of it, %s, for each",
                               schema->columns[i].name, shape_text(schema->columns[i].shape).text);
    return true;
}

bool conditions_open(Conditions *out, const Invocation *call, const Trained *trained, const SampleOptions *options,
                     int64_t prompts, Error *error)
{
    *out = (Conditions){
        .trained = trained, .schema = trained->model.conditions, .count = trained->settings.sample.count * prompts};
    if (trained->settings.sample.inputs && !open_inputs(out, call, options, prompts, error))
        return error_context(error, "--inputs");
    return read_classes(out, call->arena, error) && read_attributes(out, call->arena, error) &&
           check_supplied(out, error);
}

void conditions_close(Conditions *conditions)
{
    dataset_close(conditions->inputs);
    conditions->inputs = NULL;
}

int64_t conditions_period(const Conditions *conditions)
{
    if (!steered_by(conditions, "labels") || schema_find(&conditions->supplied, "labels"))
        return 0;
    return conditions->classes.count ? conditions->classes.count : conditions->trained->model.traits.classes;
}

static bool fill_supplied(const Conditions *conditions, const Batch *batch, Error *error)
{
    const Schema *supplied = &conditions->supplied;
    Batch rows = {
        .schema = supplied, .first = batch->first - conditions->trained->settings.sample.first, .count = batch->count};
    for (int i = 0; i < supplied->column_count; i++)
        rows.columns[i] = batch->columns[schema_index(batch->schema, supplied->columns[i].name)];
    return dataset_read_rows(conditions->inputs, &rows, error);
}

/* Attributes go together in ways that random ones would not, so a sample starts from a real row. */
static void fill_attributes(const Conditions *conditions, float *row, int64_t number)
{
    const Trained *trained = conditions->trained;
    const int64_t width = shape_count(conditions->schema.columns[0].shape);
    if (!schema_find(&conditions->supplied, "cond")) {
        const Philox draw =
            philox_draw((uint64_t)trained->settings.sample.seed, PURPOSE_SAMPLE_ROW, (uint64_t)number, 0);
        const KeptRows *kept = &trained->checkpoint.kept;
        memcpy(row, kept->values + draw.word[0] % kept->count * width, (size_t)width * sizeof *row);
    }
    for (int64_t i = 0; i < conditions->changes.count; i++)
        row[conditions->changes.items[i].index] = conditions->changes.items[i].on;
}

bool conditions_fill(const Conditions *conditions, const Batch *batch, Error *error)
{
    if (conditions->inputs && !fill_supplied(conditions, batch, error))
        return false;
    const int64_t period = conditions_period(conditions);
    for (int64_t i = 0; i < batch->count; i++) {
        const int64_t number = batch->first + i;
        if (period)
            ((int32_t *)batch->columns[0])[i] =
                conditions->classes.count ? conditions->classes.items[number % period] : (int32_t)(number % period);
        else if (steered_by(conditions, "cond"))
            fill_attributes(conditions, (float *)batch->columns[0] + i * shape_count(batch->schema->columns[0].shape),
                            number);
    }
    return true;
}

const char *condition_text(Arena *arena, const Batch *batch, int64_t row)
{
    const Schema *schema = batch->schema;
    const int labels = schema_index(schema, "labels"), cond = schema_index(schema, "cond");
    if (labels >= 0) {
        const int32_t label = ((const int32_t *)batch->columns[labels])[row];
        return schema->class_names && label < schema->classes ? schema->class_names[label]
                                                              : text_format(arena, "%" PRId32, label);
    }
    if (cond < 0)
        return NULL;
    const int64_t width = shape_count(schema->columns[cond].shape);
    const float *values = (const float *)batch->columns[cond] + row * width;
    NameList on = {0};
    for (int64_t i = 0; i < width; i++) {
        const char *name = schema->attribute_names ? schema->attribute_names[i] : text_format(arena, "%" PRId64, i);
        if (values[i] != 0)
            LIST_PUSH(arena, on, values[i] == 1 ? name : text_format(arena, "%s=%g", name, values[i]));
    }
    return text_join(arena, on.items, on.count, ", ");
}
