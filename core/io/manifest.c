/* Turns a Checkpoint into JSON and back. */
#include "core/io/manifest.h"

#include "core/base/json.h"
#include "core/io/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Jansson's patterns, for both packing and unpacking. Unpacking passes over keys that a later ftrain has added. */
#define TOP_PATTERN(optional) "{s:I, s:I, s:I, s:b, s:o, s:o, s" optional "o}"
#define FROZEN_PATTERN "{s:s, s:o, s:o}"
#define HEALTH_PATTERN "{s:f, s:f, s:I, s:I}"
#define DATA_PATTERN "{s:I, s:I, s:o, s:o, s:o}"
#define COLUMN_PATTERN "{s:s, s:s, s:o, s:f, s:f}"
#define CHOICES_PATTERN(optional) "{s:s, s:s, s:I, s:I, s:I, s:I, s:I, s" optional "I, s" optional "s}"

_Static_assert(sizeof(json_int_t) == sizeof(int64_t), "the pattern 'I' is given int64_t fields");

/* No model could take a sample with more elements, or more classes, than this. */
enum { MAX_ELEMENTS = INT32_MAX };
/* The first release's are 1, and it wrote no number. */
enum { DATA_RULES = 2 };

static int64_t attribute_count(const Schema *schema)
{
    const Column *cond = schema_find(schema, "cond");
    return cond ? shape_count(cond->shape) : 0;
}

static json_t *pack_names(Arena *arena, const char *const *names, int64_t count)
{
    return names ? json_names(arena, names, count) : json_null();
}

static json_t *pack_data(Arena *arena, const Schema *schema, int64_t rows)
{
    json_t *columns = json_array();
    for (const Column *column = schema->columns; column < schema->columns + schema->column_count; column++) {
        json_t *shape = json_array();
        for (int64_t axis = 0; axis < column->shape.rank; axis++)
            json_array_append_new(shape, json_integer(column->shape.dim[axis]));
        json_array_append_new(columns,
                              json_pack(COLUMN_PATTERN, "name", column->name, "dtype", dtype_name(column->dtype),
                                        "shape", shape, "scale", column->scale, "shift", column->shift));
    }
    return json_pack(DATA_PATTERN, "rows", rows, "classes", schema->classes, "columns", columns, "class_names",
                     pack_names(arena, schema->class_names, schema->classes), "attribute_names",
                     pack_names(arena, schema->attribute_names, attribute_count(schema)));
}

static json_t *pack_frozen(Arena *arena, const FrozenList *frozen)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < frozen->count; i++) {
        const FrozenWeights *weights = &frozen->items[i];
        json_t *path = weights->path ? json_name(arena, weights->path) : json_null();
        json_array_append_new(
            list,
            json_pack(FROZEN_PATTERN, "component", weights->component, "path", path, "checksum",
                      weights->read ? json_string(text_format(arena, "%016" PRIx64, weights->checksum)) : json_null()));
    }
    return list;
}

static json_t *pack(Arena *arena, const Checkpoint *checkpoint)
{
    const Choices *used = &checkpoint->choices;
    json_t *choices = json_pack(CHOICES_PATTERN(":"), "device", used->device, "precision", used->precision, "threads",
                                used->threads, "micro_batch", used->micro_batch, "recompute", used->recompute, "cores",
                                used->cores, "memory", used->memory, "ranks", used->ranks, "layout", used->layout);
    const Health *health = &checkpoint->health;
    const json_int_t format = checkpoint->frozen.count ? 2 : 1;
    json_t *top =
        json_pack(TOP_PATTERN(":"), "format", format, "step", checkpoint->step, "samples_seen",
                  checkpoint->samples_seen, "finished", checkpoint->finished, "data",
                  pack_data(arena, &checkpoint->data, checkpoint->rows), "choices", choices, "health",
                  json_pack(HEALTH_PATTERN, "recent_loss", health->recent_loss, "least_loss", health->least_loss,
                            "healthy_step", health->healthy_step, "skips_in_a_row", health->skips_in_a_row));
    if (checkpoint->later_shapes)
        json_object_set_new(top, "later_shapes", json_string(checkpoint->later_shapes));
    if (!checkpoint->first_rules) {
        json_object_set_new(top, "data_rules", json_integer(DATA_RULES));
        json_object_set_new(top, "data_fingerprint",
                            json_string(text_format(arena, "%016" PRIx64, checkpoint->fingerprint)));
    }
    if (checkpoint->frozen.count)
        json_object_set_new(top, "frozen", pack_frozen(arena, &checkpoint->frozen));
    return top;
}

static bool read_kept(Checkpoint *out, Arena *arena, const char *path, Error *error)
{
    const int64_t width = attribute_count(&out->data);
    if (width == 0)
        return true;
    Safetensors file;
    if (!safetensors_open(&file, path, error))
        return false;
    const StoredTensor *cond = safetensors_find(&file, "cond");
    const int64_t count = cond ? cond->shape.dim[0] : 0;
    const bool fits = count > 0 && cond->dtype == DTYPE_F32 && shape_equal(cond->shape, SHAPE(count, width));
    if (fits)
        out->kept = (KeptRows){arena_copy(arena, cond->data, (size_t)stored_bytes(cond)), count};
    safetensors_close(&file);
    return fits ||
           error_input(error, KEPT_FILE " has no rows of %" PRId64 " attributes; use another checkpoint", width);
}

static bool write_kept(Arena *arena, const Checkpoint *checkpoint, const char *path, Error *error)
{
    if (checkpoint->kept.count == 0)
        return true;
    const Shape shape = SHAPE(checkpoint->kept.count, attribute_count(&checkpoint->data));
    const StoredTensor cond = {"cond", DTYPE_F32, shape, checkpoint->kept.values};
    Checkpoint stored = *checkpoint;
    return safetensors_save(path, (Contents){.tensors = &cond, .count = 1}, error) &&
           read_kept(&stored, arena, path, error) &&
           ((stored.kept.count == checkpoint->kept.count &&
             memcmp(stored.kept.values, cond.data, (size_t)stored_bytes(&cond)) == 0) ||
            error_system(error, "cannot write %s: it does not read back as it was written", path));
}

bool manifest_write(const Checkpoint *checkpoint, const char *folder, Error *error)
{
    Arena arena = {0};
    json_t *root = pack(&arena, checkpoint);
    const size_t size = root ? json_dumpb(root, NULL, 0, JSON_INDENT(2)) : 0;
    char *text = arena_alloc(&arena, size + 1, 1);
    text[size] = '\n';
    const bool written = (size > 0 && json_dumpb(root, text, size, JSON_INDENT(2)) == size
                              ? file_replace(path_join(&arena, folder, MANIFEST_FILE), text, (int64_t)size + 1, error)
                              : error_system(error, "out of memory while writing " MANIFEST_FILE)) &&
                         write_kept(&arena, checkpoint, path_join(&arena, folder, KEPT_FILE), error);
    json_decref(root);
    arena_free(&arena);
    return written;
}

static bool unpack_names(const char *const **out, Arena *arena, const json_t *list, int64_t count)
{
    if (json_is_null(list))
        return true;
    if ((int64_t)json_array_size(list) != count)
        return false;
    const char **names = ARENA_NEW(arena, const char *, count);
    for (int64_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(list, (size_t)i));
        if (!name)
            return false;
        names[i] = text_copy(arena, name);
    }
    *out = names;
    return true;
}

static bool unpack_column(Column *out, Arena *arena, json_t *object)
{
    const char *name = NULL, *dtype = NULL;
    json_t *shape = NULL;
    if (json_unpack(object, COLUMN_PATTERN, "name", &name, "dtype", &dtype, "shape", &shape, "scale", &out->scale,
                    "shift", &out->shift) != 0 ||
        json_array_size(shape) >= SHAPE_MAX_RANK)
        return false;
    out->name = text_copy(arena, name);
    out->dtype = dtype_from_name(dtype);
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const int64_t extent = json_integer_value(json_array_get(shape, axis));
        if (extent < 1 || extent > MAX_ELEMENTS / shape_count(out->shape))
            return false;
        out->shape.dim[out->shape.rank++] = extent;
    }
    return out->dtype != DTYPE_NONE;
}

static bool unpack_data(Checkpoint *out, Arena *arena, json_t *object)
{
    Schema *schema = &out->data;
    json_t *columns = NULL, *class_names = NULL, *attribute_names = NULL;
    if (json_unpack(object, DATA_PATTERN, "rows", &out->rows, "classes", &schema->classes, "columns", &columns,
                    "class_names", &class_names, "attribute_names", &attribute_names) != 0 ||
        json_array_size(columns) > SCHEMA_MAX_COLUMNS)
        return false;
    for (size_t i = 0; i < json_array_size(columns); i++)
        if (!unpack_column(&schema->columns[schema->column_count++], arena, json_array_get(columns, i)))
            return false;
    const int64_t fewest_classes = schema_find(schema, "labels") ? 1 : 0;
    return out->rows > 0 && schema->classes >= fewest_classes && schema->classes <= MAX_ELEMENTS &&
           unpack_names(&schema->class_names, arena, class_names, schema->classes) &&
           unpack_names(&schema->attribute_names, arena, attribute_names, attribute_count(schema));
}

static bool unpack_choices(Choices *out, Arena *arena, json_t *object)
{
    out->ranks = 1;
    out->layout = "{}";
    if (json_unpack(object, CHOICES_PATTERN("?"), "device", &out->device, "precision", &out->precision, "threads",
                    &out->threads, "micro_batch", &out->micro_batch, "recompute", &out->recompute, "cores", &out->cores,
                    "memory", &out->memory, "ranks", &out->ranks, "layout", &out->layout) != 0)
        return false;
    out->layout = text_copy(arena, out->layout);
    out->device = text_copy(arena, out->device);
    out->precision = text_copy(arena, out->precision);
    return out->micro_batch > 0 && out->recompute >= 0;
}

/* Without the record, a run is taken to have been healthy. */
static bool unpack_health(Health *out, json_t *object, int64_t step)
{
    out->healthy_step = step;
    return !object ||
           (json_unpack(object, HEALTH_PATTERN, "recent_loss", &out->recent_loss, "least_loss", &out->least_loss,
                        "healthy_step", &out->healthy_step, "skips_in_a_row", &out->skips_in_a_row) == 0 &&
            out->healthy_step <= step && out->skips_in_a_row >= 0 && out->skips_in_a_row <= step);
}

static bool unpack_frozen(FrozenList *out, Arena *arena, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *component = NULL;
        json_t *path = NULL, *checksum = NULL;
        if (json_unpack(json_array_get(list, i), FROZEN_PATTERN, "component", &component, "path", &path, "checksum",
                        &checksum) != 0)
            return false;
        LIST_PUSH(arena, *out,
                  (FrozenWeights){text_copy(arena, component),
                                  json_is_string(path) ? text_copy(arena, json_string_value(path)) : NULL,
                                  json_is_string(checksum) ? strtoull(json_string_value(checksum), NULL, 16) : 0,
                                  json_is_string(checksum)});
    }
    return true;
}

static bool unpack(Checkpoint *out, Arena *arena, json_t *root, Error *error)
{
    /* The version comes first, since a newer format may have changed all the rest. */
    int64_t format = json_integer_value(json_object_get(root, "format"));
    if (format > CHECKPOINT_FORMAT)
        return error_input(error,
                           "it has format version %" PRId64 ", and this ftrain reads up to %d; use a newer ftrain",
                           format, CHECKPOINT_FORMAT);
    int finished = 0;
    json_t *data = NULL, *choices = NULL, *health = NULL;
    if (json_unpack(root, TOP_PATTERN("?"), "format", &format, "step", &out->step, "samples_seen", &out->samples_seen,
                    "finished", &finished, "data", &data, "choices", &choices, "health", &health) != 0 ||
        out->step < 0 || out->samples_seen < 0 || !unpack_data(out, arena, data) ||
        !unpack_choices(&out->choices, arena, choices) || !unpack_health(&out->health, health, out->step) ||
        !unpack_frozen(&out->frozen, arena, json_object_get(root, "frozen")))
        return error_input(error, MANIFEST_FILE " has a missing or impossible value; use another checkpoint");
    out->finished = finished;
    out->first_rules = json_integer_value(json_object_get(root, "data_rules")) < DATA_RULES;
    const char *fingerprint = json_string_value(json_object_get(root, "data_fingerprint"));
    out->fingerprint = fingerprint ? strtoull(fingerprint, NULL, 16) : 0;
    const char *later_shapes = json_string_value(json_object_get(root, "later_shapes"));
    out->later_shapes = later_shapes ? text_copy(arena, later_shapes) : NULL;
    return true;
}

static json_t *load(Mapping text, Error *error)
{
    json_error_t syntax;
    json_t *root = json_loadb((const char *)text.bytes, (size_t)text.size, 0, &syntax);
    if (!root)
        error_input(error, MANIFEST_FILE " is damaged at line %d (%s); use another checkpoint", syntax.line,
                    syntax.text);
    return root;
}

bool manifest_read(Checkpoint *out, Arena *arena, const char *folder, Error *error)
{
    *out = (Checkpoint){.data.source = folder};
    Mapping text;
    if (!file_map(&text, path_join(arena, folder, MANIFEST_FILE), error))
        return false;
    json_t *root = load(text, error);
    file_unmap(&text);
    const bool unpacked = root && unpack(out, arena, root, error);
    json_decref(root);
    return unpacked && read_kept(out, arena, path_join(arena, folder, KEPT_FILE), error);
}

const char *manifest_text(Arena *arena, const Checkpoint *checkpoint)
{
    json_t *root = pack(arena, checkpoint), *kept = json_array();
    for (int64_t i = 0; i < checkpoint->kept.count * attribute_count(&checkpoint->data); i++)
        json_array_append_new(kept, json_real(checkpoint->kept.values[i]));
    json_object_set_new(root, "kept", kept);
    return json_text(arena, root, JSON_COMPACT);
}

static bool unpack_kept(Checkpoint *out, Arena *arena, const json_t *list, Error *error)
{
    const int64_t width = attribute_count(&out->data), count = (int64_t)json_array_size(list);
    if (width == 0)
        return true;
    float *values = ARENA_NEW(arena, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)json_number_value(json_array_get(list, (size_t)i));
    out->kept = (KeptRows){values, count / width};
    return out->kept.count > 0 || error_input(error, "it has no rows of %" PRId64 " attributes", width);
}

bool manifest_parse(Checkpoint *out, Arena *arena, const char *text, const char *source, Error *error)
{
    *out = (Checkpoint){.data.source = source};
    json_t *root = load((Mapping){(const uint8_t *)text, (int64_t)strlen(text)}, error);
    const bool unpacked =
        root && unpack(out, arena, root, error) && unpack_kept(out, arena, json_object_get(root, "kept"), error);
    json_decref(root);
    return unpacked;
}
