/* Gives a set its captions and their columns, and finds each row's encoded text. */
#include "data/captions.h"

#include "core/base/names.h"
#include "data/reader.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#define CLASS "{class}"

const char *caption_tidied(Arena *arena, const char *text)
{
    char *tidy = ARENA_NEW(arena, char, strlen(text) + 1), *end = tidy;
    for (; *text; text++)
        if (!strchr(" \t\r\n", *text))
            *end++ = *text;
        else if (end > tidy && end[-1] != ' ')
            *end++ = ' ';
    if (end > tidy && end[-1] == ' ')
        end[-1] = '\0';
    return *tidy ? tidy : NULL;
}

bool caption_compose(const char **out, Arena *arena, const DataOptions *options, const char *own,
                     const char *class_name, const char *last_resort, Error *error)
{
    const char *caption = own ? own : options->caption ? "" : last_resort;
    for (const char *rest = own ? NULL : options->caption; rest;) {
        const char *mark = strstr(rest, CLASS);
        if (mark && !class_name)
            return error_input(error, "it has no class, and data.caption has " CLASS "; leave that out");
        caption = text_format(arena, "%s%.*s%s", caption, (int)(mark ? (size_t)(mark - rest) : strlen(rest)), rest,
                              mark ? class_name : "");
        rest = mark ? mark + strlen(CLASS) : NULL;
    }
    const char *whole =
        caption ? caption_tidied(arena, text_format(arena, "%s %s",
                                                    options->caption_prefix ? options->caption_prefix : "", caption))
                : NULL;
    *out = caption && !whole ? "" : whole;
    return true;
}

/* ---- Opening ---- */

void captions_add_rules(Dataset *dataset, const DataOptions *options)
{
    for (int i = 0; options->text && i < options->text->column_count; i++) {
        const Column *column = &options->text->columns[i];
        const bool is_grid = column->shape.rank == 2;
        assert(dataset->rules.count < SCHEMA_MAX_COLUMNS);
        dataset->rules.items[dataset->rules.count++] = (ColumnSpec){
            column->name, DTYPE_F32, is_grid ? COLUMN_GRID : COLUMN_VECTOR, is_grid ? "[N, tokens, width]" : NULL};
    }
}

/* For a kind that has none of its own: one for each class, or one for all. */
static bool caption_by_class(Dataset *dataset, const DataOptions *options, Error *error)
{
    const Schema *schema = &dataset->schema;
    if (!options->caption)
        return error_input(error, "%s has no captions and no '%s', and this model reads text; give a data.caption%s",
                           schema->source, options->text->columns[options->text->column_count - 1].name,
                           schema_find(schema, "labels") ? ", with " CLASS " for each row's class" : "");
    const int index = schema_index(schema, "labels");
    const char **of_class = ARENA_NEW(&dataset->arena, const char *, schema->classes + 1);
    for (int64_t i = 0; i < (index < 0 ? 1 : schema->classes); i++) {
        const char *name = index < 0             ? NULL
                           : schema->class_names ? schema->class_names[i]
                                                 : text_format(&dataset->arena, "%" PRId64, i);
        if (!caption_compose(&of_class[i], &dataset->arena, options, NULL, name, NULL, error))
            return error_context(error, "%s", schema->source);
    }
    dataset->row_captions = ARENA_NEW(&dataset->arena, const char *, dataset->stored_rows);
    const Source *labels = index < 0 ? NULL : &dataset->sources[index];
    for (int64_t row = 0; row < dataset->stored_rows; row++)
        dataset->row_captions[row] = of_class[labels ? (int64_t)dtype_get(labels->dtype, labels->array, row) : 0];
    return true;
}

static void add_encoded_columns(Dataset *dataset, const Schema *text)
{
    Schema *schema = &dataset->schema;
    for (const Column *column = text->columns; column < text->columns + text->column_count; column++) {
        dataset->sources[schema->column_count] =
            (Source){DTYPE_F32, column->shape, .path = schema->source, .is_encoded = true};
        schema->columns[schema->column_count++] = *column;
    }
}

bool captions_add_columns(Dataset *dataset, const DataOptions *options, Error *error)
{
    bool is_stored = false;
    for (int i = 0; options->text && i < options->text->column_count; i++)
        is_stored |= schema_find(&dataset->schema, options->text->columns[i].name) != NULL;
    if ((!options->text || is_stored) && (options->caption || options->caption_prefix) && dataset->shape == 0 &&
        !dataset->is_quiet)
        warning("data.%s has no effect, since %s", options->caption ? "caption" : "caption_prefix",
                is_stored ? "the set's text is encoded already" : "this model reads no text");
    if (!options->text || is_stored)
        return true;
    if (!dataset->row_captions && !caption_by_class(dataset, options, error))
        return false;
    add_encoded_columns(dataset, options->text);
    return true;
}

void captions_gather(Dataset *first, const Schema *text)
{
    Arena scratch = {0};
    NameList all = {0};
    LIST_PUSH(&scratch, all, "");
    for (const Dataset *shape = first; shape; shape = shape->next)
        for (int64_t row = 0; shape->row_captions && row < shape->stored_rows; row++)
            LIST_PUSH(&scratch, all, shape->row_captions[row]);
    const Occurrences distinct = names_count(&scratch, all.items, all.count);
    Captions *captions = ARENA_NEW(&first->arena, Captions, 1);
    for (int64_t i = 0; i < distinct.count; i++)
        LIST_PUSH(&first->arena, captions->texts, distinct.items[i].text);
    const char *names[MOST_TEXT_COLUMNS];
    for (int i = 0; i < text->column_count; i++)
        names[i] = text->columns[i].name;
    captions->columns = schema_select(&first->schema, names, text->column_count);
    for (Dataset *shape = first; shape; shape = shape->next) {
        int64_t *numbers = ARENA_NEW(&shape->arena, int64_t, shape->row_captions ? shape->stored_rows : 0);
        for (int64_t row = 0; shape->row_captions && row < shape->stored_rows; row++)
            numbers[row] = occurrences_find(&distinct, shape->row_captions[row]) - distinct.items;
        shape->caption_numbers = numbers;
        shape->captions = captions;
    }
    arena_free(&scratch);
}

Dataset *dataset_of_texts(const Schema *like, NameList texts)
{
    Dataset *dataset = dataset_new("the prompts", NULL);
    dataset->rows = dataset->stored_rows = texts.count;
    dataset->row_captions = texts.items;
    add_encoded_columns(dataset, like);
    captions_gather(dataset, like);
    return dataset;
}

void captions_close(Dataset *dataset)
{
    for (int i = 0; dataset->captions && dataset->shape == 0 && i < MOST_TEXT_COLUMNS; i++)
        row_cache_close(&dataset->captions->encoded[i].cache);
}

/* ---- Reading ---- */

Captions *dataset_captions(const Dataset *dataset)
{
    return dataset->captions;
}

const char *dataset_caption(const Dataset *dataset, int64_t row)
{
    return dataset->row_captions ? dataset->row_captions[dataset->chosen ? dataset->chosen[row] : row] : NULL;
}

bool captions_find(Source *out, Arena *arena, const Dataset *dataset, const Column *column, int64_t row, View view,
                   Error *error)
{
    const int index = dataset->captions ? schema_index(&dataset->captions->columns, column->name) : -1;
    if (index < 0 || !(view.uncaptioned || dataset->row_captions))
        return true;
    const EncodedTexts *encoded = &dataset->captions->encoded[index];
    const void *found = NULL;
    const bool read =
        row_cache_read(&found, arena, &encoded->cache, view.uncaptioned ? 0 : dataset->caption_numbers[row], error);
    *out = (Source){encoded->dtype, column->shape, .array = found};
    return read;
}
