/* Reads rows of any kind of set in the form that a model takes, and checks them against what it allows. */
#include "data/picture.h"
#include "data/reader.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

uint64_t row_checksum(const void *row, int64_t size)
{
    return XXH3_64bits(row, (size_t)size);
}

static bool check_unchanged(const Source *source, int64_t row, Mapping bytes, Error *error)
{
    const Stream *stream = source->stream;
    if (source->checksums)
        return row_checksum(bytes.bytes, bytes.size) == source->checksums[row] ||
               error_input(error,
                           "row %" PRId64 " of %s is damaged; remove that file, and the same command makes it again",
                           row, stream->path);
    struct stat now;
    const struct timespec then = stream->as_opened.st_mtim;
    return (fstat(stream->descriptor, &now) == 0 && now.st_size == stream->as_opened.st_size &&
            now.st_mtim.tv_sec == then.tv_sec && now.st_mtim.tv_nsec == then.tv_nsec) ||
           error_input(error,
                       "%s has changed since it was opened; if it still holds the same rows, run the command again",
                       source->path);
}

/* Pages touched through a mapping stay resident, so an epoch would draw a whole large file into the process. */
bool source_read_row(const uint8_t **out, Arena *arena, const Source *source, int64_t row, Error *error)
{
    const int64_t size = shape_count(source->shape) * dtype_bytes(source->dtype);
    const Stream *stream = source->stream;
    if (!stream) {
        *out = source->array + row * size;
        return true;
    }
    uint8_t *copy = ARENA_NEW(arena, uint8_t, size);
    *out = copy;
    for (int64_t done = 0; done < size;) {
        const ssize_t got =
            pread(stream->descriptor, copy + done, (size_t)(size - done), stream->offset + row * size + done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return error_input(error, "cannot read row %" PRId64 " of %s: %s", row, stream->path,
                               got ? strerror(errno) : "the file has shrunk since it was opened; restore it");
        done += got > 0 ? got : 0;
    }
    return check_unchanged(source, row, (Mapping){copy, size}, error);
}

/* Puts the channel first, or attributes in the order that the model knows them by. */
static const uint8_t *rearrange(Arena *arena, const Column *column, const Source *source, const uint8_t *stored)
{
    if (!source->has_channel_last && !(source->order && column->dtype != DTYPE_I32))
        return stored;
    const int64_t size = dtype_bytes(source->dtype), count = shape_count(source->order ? column->shape : source->shape);
    const int64_t channels = source->shape.dim[0], area = count / channels;
    uint8_t *moved = ARENA_NEW(arena, uint8_t, count * size);
    for (int64_t i = 0; i < count; i++)
        memcpy(moved + i * size, stored + (source->order ? source->order[i] : i % area * channels + i / area) * size,
               (size_t)size);
    return moved;
}

static void read_pixels(uint8_t *out, Arena *arena, const Column *column, const Source *source, const uint8_t *stored,
                        double slide)
{
    const Picture picture = {source->shape.dim[0], source->shape.dim[1], source->shape.dim[2], stored};
    memcpy(out, picture_crop(arena, picture, column->shape.dim[1], column->shape.dim[2], slide).pixels,
           (size_t)column_bytes(column));
}

static bool refuse_integer(double value, double limit, const Column *column, const Source *source, int64_t row,
                           Error *error)
{
    const bool label = text_equal(column->name, "labels");
    if (!label && !text_equal(column->name, "indices"))
        return error_input(error,
                           "%s: row %" PRId64
                           " of '%s' has %.10g, but this model takes whole numbers from 0 to %.0f; mend the row",
                           source->path, row, column->name, value, limit - 1);
    return error_input(error,
                       "%s: row %" PRId64 " has the %s %.10g, but this model's go from 0 to %.0f; mend the row%s",
                       source->path, row, label ? "label" : "token", value, limit - 1,
                       value < limit ? ""
                       : label       ? ", or train with a higher model.classes"
                                     : ", or train with a higher model.vocab");
}

static bool read_integers(int32_t *out, const Column *column, const Source *source, const uint8_t *stored, int64_t row,
                          Error *error)
{
    const double limit = column->limit ? (double)column->limit : INT32_MAX;
    for (int64_t i = 0, count = shape_count(column->shape); i < count; i++) {
        double value = dtype_get(source->dtype, stored, i);
        if (source->order && value >= 0 && value < (double)source->order_count)
            value = source->order[(int64_t)value];
        if (!(value >= 0 && value < limit && value == (int32_t)value))
            return refuse_integer(value, limit, column, source, row, error);
        out[i] = (int32_t)value;
    }
    return true;
}

static void read_reals(float *out, const Column *column, const Source *source, const uint8_t *stored)
{
    const int64_t count = shape_count(column->shape);
    dtype_to_floats(out, source->dtype, stored, count);
    if (column->scale != 1)
        for (int64_t i = 0; i < count; i++)
            out[i] /= (float)column->scale;
    for (int64_t i = 0; source->white > 0 && i < count; i++)
        out[i] = (float)(out[i] / (source->white / 2) - 1);
}

static void read_halves(uint16_t *out, const Column *column, const Source *source, const uint8_t *stored)
{
    if (source->dtype == DTYPE_BF16)
        memcpy(out, stored, (size_t)column_bytes(column));
    else
        for (int64_t i = 0, count = shape_count(column->shape); i < count; i++)
            out[i] = bf16_from_float((float)dtype_get(source->dtype, stored, i));
}

static void warn_if_not_finite(const void *cell, const Column *column, const Source *source, int64_t row)
{
    enum { MOST_WARNINGS = 5 };
    if (dtype_find_non_finite(column->dtype, cell, shape_count(column->shape)) >= 0 &&
        source->stream->warnings < MOST_WARNINGS) {
        source->stream->warnings++;
        warning_of_this_rank("%s: row %" PRId64 " of '%s' " NOT_FINITE_ROW, source->path, row, column->name);
    }
}

/* `arena` is for whatever is needed on the way. */
static bool read_cell(void *out, Arena *arena, const Dataset *dataset, const Column *column, const Source *source,
                      int64_t row, View view, Error *error)
{
    row = dataset->chosen ? dataset->chosen[row] : row;
    Source text = {0};
    if (!captions_find(&text, arena, dataset, column, row, view, error))
        return false;
    source = text.array ? &text : source;
    if (source->draw) {
        source->draw(out, column, source->seed, row);
        return true;
    }
    const uint8_t *stored = text.array;
    if (!stored && !(source->is_encoded ? latents_read(&stored, arena, dataset, column, row, view, error)
                                        : source_read_row(&stored, arena, source, row, error)))
        return false;
    stored = rearrange(arena, column, source, stored);
    if (column->dtype == DTYPE_I32)
        return read_integers(out, column, source, stored, row, error);
    if (column->dtype == DTYPE_U8)
        read_pixels(out, arena, column, source, stored,
                    dataset->stores_crops ? stored_slide(stored_crop(view)) : view.slide);
    else if (column->dtype == DTYPE_BF16)
        read_halves(out, column, source, stored);
    else
        read_reals(out, column, source, stored);
    if (source->stream && dtype_is_float(source->dtype))
        warn_if_not_finite(out, column, source, row);
    return true;
}

static void mirror(uint8_t *image, const Column *column)
{
    const int64_t size = dtype_bytes(column->dtype), line_bytes = shape_width(column->shape) * size;
    for (uint8_t *line = image; line < image + column_bytes(column); line += line_bytes)
        for (int64_t left = 0, right = line_bytes - size; left < right; left += size, right -= size)
            for (int64_t byte = 0; byte < size; byte++) {
                const uint8_t held = line[left + byte];
                line[left + byte] = line[right + byte];
                line[right + byte] = held;
            }
}

const Source *source_for_view(const Dataset *dataset, int index, View view)
{
    const int crop = stored_crop(view);
    const bool is_apart = crop && dataset->crops[0] && text_equal(dataset->schema.columns[index].name, "images");
    return &(is_apart ? dataset->crops[crop - 1] : dataset)->sources[index];
}

bool dataset_read(const Dataset *dataset, int64_t row, View view, const Batch *batch, int64_t slot, Error *error)
{
    assert(0 <= row && row < dataset->rows && 0 <= slot && slot < batch->count);
    for (int i = 0; i < batch->schema->column_count; i++) {
        const Column *column = &batch->schema->columns[i];
        const int index = schema_index(&dataset->schema, column->name);
        assert(index >= 0 && shape_equal(column->shape, dataset->schema.columns[index].shape));
        uint8_t *out = (uint8_t *)batch->columns[i] + slot * column_bytes(column);
        Arena arena = {0};
        const bool found =
            read_cell(out, &arena, dataset, column, source_for_view(dataset, index, view), row, view, error);
        arena_free(&arena);
        if (!found)
            return false;
        if (view.mirrored && text_equal(column->name, "images"))
            mirror(out, column);
    }
    return true;
}

bool dataset_read_rows(const Dataset *dataset, const Batch *batch, Error *error)
{
    for (int64_t slot = 0; slot < batch->count; slot++)
        if (!dataset_read(dataset, (batch->first + slot) % dataset->rows, (View){0}, batch, slot, error))
            return false;
    return true;
}

bool dataset_tally(int64_t *counts, const Dataset *dataset, const char *name, Error *error)
{
    Schema schema = schema_select(&dataset->schema, &name, 1);
    const bool classes = text_equal(name, "labels");
    schema.columns[0].limit = classes ? schema.classes : 0;
    Arena arena = {0};
    const Batch batch = batch_new(&arena, &schema, 1);
    bool read = true;
    for (int64_t row = 0; read && row < dataset->rows; row++) {
        read = dataset_read(dataset, row, (View){0}, &batch, 0, error);
        if (read && classes)
            counts[*(const int32_t *)batch.columns[0]]++;
        for (int64_t i = 0; read && !classes && i < shape_count(schema.columns[0].shape); i++)
            counts[i] += ((const float *)batch.columns[0])[i] > 0;
    }
    arena_free(&arena);
    return read;
}

bool dataset_read_spread(const Dataset *dataset, const Batch *batch, Error *error)
{
    for (int64_t slot = 0; slot < batch->count; slot++)
        if (!dataset_read(dataset, slot * dataset->rows / batch->count, (View){0}, batch, slot, error))
            return false;
    return true;
}

static bool scan(const Dataset *dataset, const Column *column, const Source *source, Error *error)
{
    Arena arena = {0};
    void *cell = arena_alloc(&arena, 1, (size_t)column_bytes(column));
    bool good = true;
    for (int64_t row = 0; good && row < dataset->rows; row++)
        good = read_cell(cell, &arena, dataset, column, source, row, (View){0}, error);
    arena_free(&arena);
    return good;
}

bool dataset_check(const Dataset *dataset, const Schema *wanted, Error *error)
{
    const Schema *schema = &dataset->schema;
    for (const Column *column = wanted->columns; column < wanted->columns + wanted->column_count; column++) {
        const int index = schema_index(schema, column->name);
        if (index < 0)
            return error_input(error, "%s has no '%s'; give it the columns that the model is trained on",
                               schema->source, column->name);
        const Column *own = &schema->columns[index];
        if (own->dtype != column->dtype || !shape_equal(own->shape, column->shape))
            return error_input(error, "%s: a row of '%s' is %s %s, but the model is trained on %s %s; store them alike",
                               schema->source, column->name, dtype_name(own->dtype), shape_text(own->shape).text,
                               dtype_name(column->dtype), shape_text(column->shape).text);
        const Source *source = &dataset->sources[index];
        if (column->dtype == DTYPE_I32 && source->array && !source->stream && !scan(dataset, column, source, error))
            return false;
    }
    return true;
}
