/* Looks over a set's values when it is opened: for what is not finite, for images on another scale than the models
 * take, and for a fingerprint. */
#include "data/reader.h"

#include "core/base/integer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

/* Enough to stand for the set, and few enough to read from a slow disk at every start. */
enum { PROBES = 64 };

static int64_t probe_row(const Dataset *dataset, int64_t probe)
{
    return probe * (dataset->stored_rows - 1) / int_max(1, int_min(dataset->stored_rows, PROBES) - 1);
}

/* A streamed column is checked as it is read. */
static void warn_of_non_finite(const Dataset *dataset, const Column *column, const Source *source)
{
    const int64_t size = shape_count(source->shape);
    Arena arena = {0};
    float *floats = ARENA_NEW(&arena, float, size);
    int64_t first = -1, count = 0;
    for (int64_t row = 0; row < dataset->stored_rows; row++) {
        dtype_to_floats(floats, source->dtype, source->array + row * size * dtype_bytes(source->dtype), size);
        if (dtype_find_non_finite(DTYPE_F32, floats, size) >= 0 && count++ == 0)
            first = row;
    }
    if (count)
        warning("%s: row %" PRId64 "%s of '%s' " NOT_FINITE_ROW, source->path, first,
                count > 1 ? text_format(&arena, ", like %" PRId64 " more,", count - 1) : "", column->name);
    arena_free(&arena);
}

typedef struct {
    double lowest, highest;
    int64_t count, beyond; /* of all values, and of those outside the range that the models take */
} Spread;

static Spread measure_spread(const Dataset *dataset, const Source *source)
{
    const double low = source->white > 0 ? 0 : -1, high = source->white > 0 ? source->white : 1,
                 slack = (high - low) / 20;
    Spread spread = {INFINITY, -INFINITY, 0, 0};
    for (int64_t probe = 0; probe < int_min(dataset->stored_rows, PROBES); probe++) {
        Arena arena = {0};
        const uint8_t *row = NULL;
        Error later;
        const bool read = source_read_row(&row, &arena, source, probe_row(dataset, probe), &later);
        for (int64_t i = 0, count = read ? shape_count(source->shape) : 0; i < count; i++) {
            const double value = dtype_get(source->dtype, row, i);
            if (isfinite(value))
                spread = (Spread){fmin(spread.lowest, value), fmax(spread.highest, value), spread.count + 1,
                                  spread.beyond + (value < low - slack || value > high + slack)};
        }
        arena_free(&arena);
    }
    return spread;
}

static void warn_of_scale(const Dataset *dataset, const Column *column, const Source *source)
{
    enum { DARKEST_BYTE = 16 };
    const Spread spread = measure_spread(dataset, source);
    if (!(spread.lowest < spread.highest))
        return;
    const bool overflows = spread.beyond > spread.count / 100;
    if (column->dtype == DTYPE_U8) {
        if (spread.highest <= DARKEST_BYTE)
            warning(
                "%s: the bytes of 'images' go only up to %g of 255, so they are nearly black; set data.white_level to "
                "the value of white",
                source->path, spread.highest);
    } else if (source->white > 0) {
        if (overflows || spread.highest < source->white / DARKEST_BYTE)
            warning("%s: 'images' go from %g to %g, but data.white_level puts them on a scale from 0 to %g",
                    source->path, spread.lowest, spread.highest, source->white);
    } else if (spread.lowest >= -0.15 * spread.highest) { /* resizing may overshoot a little */
        const double white = spread.highest < 2 ? 1 : spread.highest < 300 ? 255 : ceil(spread.highest);
        warning(
            "%s: 'images' go from %g to %g, and floats are taken to be on a scale from -1 to 1; if theirs is from 0 to "
            "%g, set data.white_level=%g",
            source->path, spread.lowest, spread.highest, white, white);
    } else if (overflows) {
        warning("%s: 'images' go from %g to %g, beyond the scale from -1 to 1 to which samples are clipped; undo any "
                "normalisation, or if they are latents, call them 'latents'",
                source->path, spread.lowest, spread.highest);
    }
}

void dataset_warn_of_values(const Dataset *dataset)
{
    for (int i = 0; i < dataset->schema.column_count; i++) {
        const Column *column = &dataset->schema.columns[i];
        const Source *source = &dataset->sources[i];
        if (source->array && !source->stream && dtype_is_float(source->dtype) && column->dtype != DTYPE_I32)
            warn_of_non_finite(dataset, column, source);
        if ((source->array || source->stream) && text_equal(column->name, "images") && !dataset->cache)
            warn_of_scale(dataset, column, source);
    }
}

static uint64_t hash_source(const Dataset *dataset, const Column *column, const Source *source, uint64_t hash)
{
    const int64_t size = shape_count(source->shape) * dtype_bytes(source->dtype);
    if (source->checksums)
        return XXH3_64bits_withSeed(source->checksums, (size_t)dataset->stored_rows * sizeof *source->checksums, hash);
    if (text_equal(column->name, "labels") && !source->stream)
        return XXH3_64bits_withSeed(source->array, (size_t)(dataset->stored_rows * size), hash);
    for (int64_t probe = 0; probe < int_min(dataset->stored_rows, PROBES); probe++) {
        Arena arena = {0};
        const uint8_t *row = NULL;
        Error later;
        if (source_read_row(&row, &arena, source, probe_row(dataset, probe), &later))
            hash = XXH3_64bits_withSeed(row, (size_t)size, hash);
        arena_free(&arena);
    }
    return hash;
}

uint64_t dataset_fingerprint(const Dataset *dataset)
{
    uint64_t hash = 0;
    for (; dataset; dataset = dataset->next) {
        for (int i = 0; i < dataset->schema.column_count; i++)
            if (dataset->sources[i].array || dataset->sources[i].stream)
                hash = hash_source(dataset, &dataset->schema.columns[i], &dataset->sources[i], hash);
        for (int64_t row = 0; dataset->row_captions && row < dataset->stored_rows; row++)
            hash = XXH3_64bits_withSeed(dataset->row_captions[row], strlen(dataset->row_captions[row]),
                                        hash + (uint64_t)(dataset->row_repeats ? dataset->row_repeats[row] : 1));
    }
    return hash;
}
