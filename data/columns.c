/* The rules for columns, and adding one to a set by its rule. */
#include "core/base/integer.h"
#include "data/reader.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const ColumnSpec usual_columns[] = {
    {"images", DTYPE_F32, .form = COLUMN_IMAGE},
    {"latents", DTYPE_F32, .form = COLUMN_IMAGE},
    {"indices", DTYPE_I32, COLUMN_GRID, "[N, H, W], a grid of tokens for each sample"},
    {"inputs", DTYPE_F32, .form = COLUMN_ANY},
    {"targets", DTYPE_F32, .form = COLUMN_ANY},
    {"labels", DTYPE_I32, .form = COLUMN_SCALAR},
    {"cond", DTYPE_F32, COLUMN_VECTOR, "[N, attributes]"},
    {"noise", DTYPE_F32, .form = COLUMN_IMAGE},
    {"t", DTYPE_F32, .form = COLUMN_SCALAR},
    {"latents_std", DTYPE_F32, .form = COLUMN_IMAGE},
};
static_assert(COUNT_OF(usual_columns) + MOST_OWN_COLUMNS <= SCHEMA_MAX_COLUMNS, "a file may hold every column");

static const ColumnSpec *find_rule(const ColumnRules *rules, const char *name)
{
    for (int i = 0; i < rules->count; i++)
        if (text_equal(rules->items[i].name, name))
            return &rules->items[i];
    return NULL;
}

ColumnRules column_rules(const ColumnSpec *own)
{
    ColumnRules rules = {0};
    for (; rules.count < COUNT_OF(usual_columns); rules.count++)
        rules.items[rules.count] = usual_columns[rules.count];
    for (; own && own->name; own++) {
        assert(rules.count < SCHEMA_MAX_COLUMNS && !find_rule(&rules, own->name));
        assert(own->dtype == DTYPE_F32 || own->dtype == DTYPE_BF16 || own->dtype == DTYPE_I32);
        rules.items[rules.count++] = *own;
    }
    return rules;
}

static bool refuse_shape(const StoredTensor *array, const char *wanted, Error *error)
{
    return error_input(error, "'%s' has the shape %s; store it as %s", array->name, shape_text(array->shape).text,
                       wanted);
}

/* The shape of one row. Axes of length 1 are added or dropped where that leaves no doubt. */
static bool row_shape(Shape *out, const StoredTensor *array, const ColumnSpec *rule, Error *error)
{
    static const char *const forms[] = {[COLUMN_SCALAR] = "[N], one number for each sample",
                                        [COLUMN_VECTOR] = "[N, D]",
                                        [COLUMN_GRID] = "[N, H, W]",
                                        [COLUMN_IMAGE] = "[N, C, H, W], or [N, H, W] for one channel"};
    static const int64_t ranks[] = {[COLUMN_SCALAR] = 0, [COLUMN_VECTOR] = 1, [COLUMN_GRID] = 2, [COLUMN_IMAGE] = 3};
    if (array->shape.rank == 0 || shape_count(array->shape) == 0)
        return refuse_shape(array, "one row for each sample, with at least one sample", error);
    const Shape row = shape_tail(array->shape);
    switch (rule->form) {
    case COLUMN_ANY: *out = row.rank ? row : SHAPE(1); return true;
    case COLUMN_SCALAR: *out = shape_count(row) == 1 ? (Shape){0} : row; break;
    case COLUMN_VECTOR: *out = row.rank ? row : SHAPE(1); break;
    case COLUMN_GRID: *out = row.rank == 3 && row.dim[0] == 1 ? shape_tail(row) : row; break;
    case COLUMN_IMAGE: *out = row.rank == 2 ? shape_prepend(1, row) : row; break;
    }
    return out->rank == ranks[rule->form] ||
           refuse_shape(array, rule->stored_as ? rule->stored_as : forms[rule->form], error);
}

/* Pictures have 1, 3 or 4 channels, and more lines and columns than that. Latents may have any number, so a square
 * before another extent is only a sign. */
static bool has_channel_last(const Dataset *dataset, const StoredTensor *array, Shape row, const char *path)
{
    enum { MOST_CHANNELS = 4, SHORTEST_SIDE = 8 };
    const int64_t first = row.dim[0], last = row.dim[2];
    const bool is_plain = text_equal(array->name, "images") && last <= MOST_CHANNELS && last != 2 &&
                          int_min(first, row.dim[1]) >= SHORTEST_SIDE;
    if (is_plain && (last == 3 || !dataset->first_rules))
        return true;
    const int64_t height = row.dim[1];
    const bool seems_last =
        first > MOST_CHANNELS && last < int_min(first, height) && (first == height || last <= MOST_CHANNELS);
    /* As in MATLAB's [H, W, C, N] and [H, W, N], and in one picture's [H, W, C]. */
    const bool seems_other =
        text_equal(array->name, "images") && array->shape.dim[0] >= SHORTEST_SIDE &&
        (array->shape.rank == 4
             ? first >= SHORTEST_SIDE && height <= MOST_CHANNELS
             : height >= SHORTEST_SIDE && (last <= MOST_CHANNELS || (height == array->shape.dim[0] && last > height)));
    if (!dataset->is_quiet && (seems_last || seems_other))
        warning("%s: '%s' has the shape %s, which is taken for %" PRId64 " samples with %" PRId64
                " channel%s of %" PRId64 " by %" PRId64 "; if its axes are in another order, store it as [N, C, H, W]",
                path, array->name, shape_text(array->shape).text, array->shape.dim[0], first, first == 1 ? "" : "s",
                height, last);
    return false;
}

static bool count_classes(int64_t *classes, const StoredTensor *labels, Error *error)
{
    for (int64_t row = 0; row < labels->shape.dim[0]; row++) {
        const double label = dtype_get(labels->dtype, labels->data, row);
        if (!(label >= 0 && label < MAX_CLASSES && label == floor(label)))
            return error_input(error, "the label in row %" PRId64 " is %.9g; number the classes from 0, below %d", row,
                               label, MAX_CLASSES);
        *classes = int_max(*classes, (int64_t)label + 1);
    }
    return true;
}

static Column pixel_column(Shape shape)
{
    return (Column){"images", DTYPE_U8, shape, .scale = 127.5, .shift = 127.5};
}

/* `source` comes with all but its type and shape. */
static bool add_column(Dataset *dataset, const StoredTensor *array, Source source, Error *error)
{
    Schema *schema = &dataset->schema;
    const ColumnSpec *rule = find_rule(&dataset->rules, array->name);
    Column column = {rule->name, rule->dtype, .scale = 1};
    if (!row_shape(&column.shape, array, rule, error))
        return false;
    if (schema->column_count && array->shape.dim[0] != dataset->rows)
        return error_input(error, "'%s' has %" PRId64 " rows but '%s' has %" PRId64 "; give each one row per sample",
                           array->name, array->shape.dim[0], schema->columns[0].name, dataset->rows);
    const bool labels = text_equal(array->name, "labels"), indices = text_equal(array->name, "indices");

    if (labels && source.array && !count_classes(&schema->classes, array, error))
        return false;
    source.has_channel_last =
        rule->form == COLUMN_IMAGE && source.path && has_channel_last(dataset, array, column.shape, source.path);
    if (source.has_channel_last)
        column.shape = SHAPE(column.shape.dim[2], column.shape.dim[0], column.shape.dim[1]);
    source.white = text_equal(array->name, "images") ? dataset->white_level : 0;
    if (text_equal(array->name, "images") && !dtype_is_float(array->dtype) && source.white <= 0) {
        if (array->dtype != DTYPE_U8)
            return error_input(error,
                               "'images' is %s; set data.white_level to the value of white, or store it as U8 from 0 "
                               "to 255, or as floats from -1 to 1",
                               dtype_name(array->dtype));
        column = pixel_column(column.shape);
    }
    assert(schema->column_count < SCHEMA_MAX_COLUMNS);
    dataset->rows = dataset->stored_rows = array->shape.dim[0];
    /* Token files say I16 and mean U16, which safetensors and PyTorch long lacked. */
    source.dtype = indices && array->dtype == DTYPE_I16 ? DTYPE_U16 : array->dtype;
    source.shape = column.shape;
    dataset->sources[schema->column_count] = source;
    schema->columns[schema->column_count++] = column;
    return true;
}

bool dataset_add_array(Dataset *dataset, StoredTensor array, const char *path, Error *error)
{
    const Source source = {.array = array.data, .path = text_copy(&dataset->arena, path)};
    return add_column(dataset, &array, source, error) || error_context(error, "%s", path);
}

bool dataset_stream_last(Dataset *dataset, const char *path, int64_t offset, Error *error)
{
    Stream *stream = dataset->sources[dataset->schema.column_count - 1].stream = ARENA_NEW(&dataset->arena, Stream, 1);
    stream->path = text_copy(&dataset->arena, path);
    stream->offset = offset;
    stream->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return (stream->descriptor >= 0 && fstat(stream->descriptor, &stream->as_opened) == 0) ||
           error_input(error, "cannot read %s: %s", path, strerror(errno));
}

bool dataset_add_drawn(Dataset *dataset, const char *name, Shape shape, DrawRow *draw, uint64_t seed, Error *error)
{
    return add_column(dataset, &(StoredTensor){name, DTYPE_F32, shape, NULL}, (Source){.draw = draw, .seed = seed},
                      error);
}
