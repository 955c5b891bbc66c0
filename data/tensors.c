/* A safetensors file with one row per sample. It is never read whole, so it may be larger than memory. NumPy's files
 * are handed on to numpy.c. */
#include "data/reader.h"

#include "core/base/integer.h"
#include "core/base/json.h"
#include "core/base/names.h"
#include "core/config/number.h"
#include "data/npy_file.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define ENDING ".safetensors"

/* Each has programs of its own, and an open file. */
enum { MOST_SHAPES = 128 };

bool tensors_check_rest(Dataset *dataset, const StoredTensor *rest, int64_t count, Error *error)
{
    enum { MOST_SHOWN = 8 };
    Arena *arena = &dataset->arena;
    const char *known[SCHEMA_MAX_COLUMNS], *nearest = NULL;
    for (int i = 0; i < dataset->rules.count; i++)
        known[i] = dataset->rules.items[i].name;
    const bool has_columns = dataset->schema.column_count > 0;
    NameList held = {0};
    for (const StoredTensor *tensor = rest; count && tensor < rest + count; tensor++) {
        if (has_columns && (tensor->shape.rank == 0 || tensor->shape.dim[0] != dataset->rows))
            continue;
        LIST_PUSH(arena, held, has_columns ? text_format(arena, "'%s'", tensor->name) : tensor->name);
        nearest =
            nearest || strlen(tensor->name) < 3 ? nearest : text_nearest(tensor->name, known, dataset->rules.count);
    }
    const char *names = held.count ? names_brief(arena, held.items, held.count, MOST_SHOWN) : "no tensors";
    const char *columns = text_join(arena, known, dataset->rules.count, " or ");
    if (!has_columns)
        return error_input(error, "%s holds %s; name its columns %s", dataset->schema.source, names, columns);
    const Schema *schema = &dataset->schema;
    if (schema_find(schema, "images") && schema_find(schema, "targets") && !schema_find(schema, "labels") &&
        !dataset->is_quiet)
        warning("%s has 'images' and 'targets', but classes are read from 'labels'; if they are classes, rename it",
                schema->source);
    if (held.count && !dataset->is_quiet)
        warning("%s has a row of %s for each sample, which is not used; %s", dataset->schema.source, names,
                nearest && !schema_find(&dataset->schema, nearest)
                    ? text_format(arena, "did you mean '%s'?", nearest)
                    : text_format(arena, "a column is called %s", columns));
    return true;
}

/* The columns of a second shape are named "1/images" and so on, and those of a third "2/images". */
static const char *stored_name(Dataset *dataset, int64_t shape, const char *column)
{
    return shape ? text_format(&dataset->arena, "%" PRId64 "/%s", shape, column) : column;
}

/* The number of the shape that a tensor is a column of, or -1. */
static int64_t shape_of(Dataset *dataset, const char *name)
{
    const int64_t shape = strtoll(name, NULL, 10);
    for (int i = 0; shape >= 0 && i < dataset->rules.count; i++)
        if (text_equal(name, stored_name(dataset, shape, dataset->rules.items[i].name)))
            return shape;
    return -1;
}

static bool survey(Dataset *dataset, Error *error)
{
    const Contents *contents = &dataset->mapped.contents;
    LIST(StoredTensor) rest = {0};
    for (const StoredTensor *tensor = contents->tensors; tensor < contents->tensors + contents->count; tensor++) {
        const int64_t shape = shape_of(dataset, tensor->name);
        dataset->shape_count = int_max(dataset->shape_count, int_min(shape, MOST_SHAPES) + 1);
        if (shape < 0 || dataset->schema.column_count == 0)
            LIST_PUSH(&dataset->arena, rest, *tensor);
    }
    /* A cache has notes of its own. */
    const bool is_cache = safetensors_find(&dataset->mapped, "checksums") && dataset->schema.column_count;
    return (is_cache || tensors_check_rest(dataset, rest.items, rest.count, error)) &&
           (dataset->shape_count <= MOST_SHAPES ||
            error_input(error, "%s has samples of more than %d shapes; use fewer, numbered from 1/ on",
                        dataset->schema.source, MOST_SHAPES));
}

static bool add_columns(Dataset *dataset, Error *error)
{
    /* Each aspect bucket has a cache to itself. */
    const int64_t shape = dataset->cache ? 0 : dataset->shape;
    for (const ColumnSpec *rule = dataset->rules.items; rule < dataset->rules.items + dataset->rules.count; rule++) {
        const StoredTensor *array = safetensors_find(&dataset->mapped, stored_name(dataset, shape, rule->name));
        if (!array || (dataset->first_rules && text_equal(rule->name, "latents_std")))
            continue;
        StoredTensor column = *array;
        column.name = rule->name;
        const bool streamed = stored_bytes(array) > MOST_RESIDENT_BYTES;
        if (!streamed)
            column.data = arena_copy(&dataset->arena, array->data, (size_t)stored_bytes(array));
        file_forget(&dataset->mapped.mapping);
        const char *path = shape ? text_format(&dataset->arena, "%s, under %" PRId64 "/", dataset->schema.source, shape)
                                 : dataset->schema.source;
        const int64_t offset = (const uint8_t *)array->data - dataset->mapped.mapping.bytes;
        if (!dataset_add_array(dataset, column, path, error) ||
            (streamed && !dataset_stream_last(dataset, dataset->mapped.path, offset, error)))
            return false;
    }
    return true;
}

/* The file may have been allocated for more samples than were written, and then only the first ones count. */
static bool apply_total(Dataset *dataset, const json_t *value, Error *error)
{
    int64_t total = json_integer_value(value);
    if ((json_is_string(value) && !number_parse_whole(&total, json_string_value(value))) || total < 1)
        return error_input(error, "total_samples is not a whole number from 1 up; mend it, or remove it");
    if (total > dataset->rows)
        return error_input(
            error, "total_samples is %" PRId64 ", but %s has %" PRId64 " rows; mend it, or download both files again",
            total, dataset->schema.source, dataset->rows);
    if (total < dataset->rows && !dataset->is_quiet)
        warning("only %" PRId64 " of the %" PRId64 " rows of %s are used, as total_samples in its metadata file says",
                total, dataset->rows, dataset->schema.source);
    dataset->rows = dataset->stored_rows = total;
    return true;
}

static bool check_tokenizer(const Dataset *dataset, const char *type, Error *error)
{
    const char *column = text_equal(type, "discrete") ? "indices" : text_equal(type, "continuous") ? "latents" : NULL;
    return !column || schema_find(&dataset->schema, column) ||
           error_input(error, "tokenizer_type is %s, but %s has no '%s'; mend it, or download both files again", type,
                       dataset->schema.source, column);
}

static bool apply_metadata(Dataset *dataset, const json_t *root, Error *error)
{
    if (!json_is_object(root))
        return error_input(error, "this is not a JSON object; mend the file, or remove it");
    const json_t *total = json_object_get(root, "total_samples");
    const char *type = json_string_value(json_object_get(root, "tokenizer_type"));
    return (!type || check_tokenizer(dataset, type, error)) && (!total || apply_total(dataset, total, error));
}

/* <stem>_metadata.json, if there is one. */
static bool read_metadata(Dataset *dataset, Error *error)
{
    const char *source = dataset->schema.source;
    const size_t stem = strlen(source) - (text_ends_with(source, ENDING) ? strlen(ENDING) : 0);
    const char *path = text_format(&dataset->arena, "%.*s_metadata.json", (int)stem, source);
    if (!path_is_file(path))
        return true;
    json_error_t syntax;
    json_t *root = json_load_file(path, 0, &syntax);
    if (!root)
        return error_input(error, "%s:%d: %s; mend the file, or remove it", path, (int)int_max(syntax.line, 1),
                           syntax.text);
    const bool applied = apply_metadata(dataset, root, error);
    json_decref(root);
    return applied || error_context(error, "%s", path);
}

static const char *names_key(const char *column)
{
    return text_equal(column, "labels") ? "class_names" : "attribute_names";
}

int64_t tensors_write_names(Metadatum out[2], Arena *arena, const Schema *schema)
{
    int64_t count = 0;
    if (schema->class_names)
        out[count++] = tensors_names(arena, "labels", schema->class_names, schema->classes);
    if (schema->attribute_names)
        out[count++] =
            tensors_names(arena, "cond", schema->attribute_names, shape_count(schema_find(schema, "cond")->shape));
    return count;
}

Metadatum tensors_names(Arena *arena, const char *column, const char *const *names, int64_t count)
{
    return (Metadatum){names_key(column), json_text(arena, json_names(arena, names, count), JSON_COMPACT)};
}

/* False if they are there, but not as a list of texts. */
static bool parse_names(NameList *out, Arena *arena, const Safetensors *file, const char *column)
{
    *out = (NameList){0};
    const char *text = safetensors_metadata(file, names_key(column));
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    for (const char *name; (name = json_string_value(json_array_get(list, (size_t)out->count)));)
        LIST_PUSH(arena, *out, text_copy(arena, name));
    const bool good = !text || (out->count > 0 && (size_t)out->count == json_array_size(list));
    json_decref(list);
    return good;
}

Schema tensors_read_names(Arena *arena, const Safetensors *file)
{
    Schema schema = {0};
    NameList names;
    if (parse_names(&names, arena, file, "labels") && names.count) {
        schema.columns[schema.column_count++] = (Column){"labels", .dtype = DTYPE_I32};
        schema.class_names = names.items;
        schema.classes = names.count;
    }
    if (parse_names(&names, arena, file, "cond") && names.count) {
        schema.columns[schema.column_count++] = (Column){"cond", DTYPE_F32, .shape = SHAPE(names.count)};
        schema.attribute_names = names.items;
    }
    return schema;
}

/* The number of attributes, or the fewest classes that the labels allow. */
static int64_t names_needed(const Schema *schema, const char *column)
{
    return text_equal(column, "labels") ? schema->classes : shape_count(schema_find(schema, column)->shape);
}

bool tensors_take_names(Dataset *dataset, const char *column, NameList names)
{
    Schema *schema = &dataset->schema;
    const bool are_classes = text_equal(column, "labels");
    if (names.count < names_needed(schema, column) || (!are_classes && names.count > names_needed(schema, column)))
        return false;
    *(are_classes ? &schema->class_names : &schema->attribute_names) = names.items;
    schema->classes = are_classes ? names.count : schema->classes;
    return true;
}

static bool read_names(Dataset *dataset, const char *column, Error *error)
{
    NameList names;
    return !schema_find(&dataset->schema, column) || !safetensors_metadata(&dataset->mapped, names_key(column)) ||
           (parse_names(&names, &dataset->arena, &dataset->mapped, column) &&
            tensors_take_names(dataset, column, names)) ||
           error_input(error, "%s: %s in its metadata is not a JSON list of %" PRId64 " names; mend or remove it",
                       dataset->mapped.path, names_key(column), names_needed(&dataset->schema, column));
}

bool tensors_attach(Dataset *dataset, const char *path, Error *error)
{
    return safetensors_open(&dataset->mapped, path, error) && add_columns(dataset, error) &&
           read_names(dataset, "labels", error) && read_names(dataset, "cond", error);
}

bool tensors_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    const char *path = dataset->schema.source;
    dataset->white_level = options->white_level;
    if (path_is_folder(path) || is_numpy_file(path)) {
        dataset->is_of_another_kind = text_ends_with(path, ".zip");
        return numpy_open(dataset, options, split, error);
    }
    if (!dataset_note_unsplit(dataset, options, split, error))
        return false;
    if (!path_is_file(path))
        return error_input(error, "%s %s; give the path of " TENSORS_FILE, path, path_absence(&dataset->arena, path));
    if (!tensors_attach(dataset, path, error)) {
        dataset->is_of_another_kind = !dataset->mapped.path;
        return false;
    }
    return dataset->shape > 0 || (survey(dataset, error) && read_metadata(dataset, error));
}
