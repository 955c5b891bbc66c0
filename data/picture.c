/* Work on pixels: resizing, turning samples into pictures, and grids. */
#include "data/picture.h"

#include "core/base/integer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Resizing is done in Pillow's fixed point, so that a model sees the very bytes that it would see under PyTorch. */
enum { WEIGHT_BITS = 22 };
enum { BORDER = GRID_BORDER, BORDER_GREY = 128, LOSSY_ERROR = 16 };

/* One axis of `stored` pixels is scaled to `scaled`, of which `kept` are wanted, at `slide`. */
typedef struct {
    int64_t stored, scaled, kept;
    double slide;
    bool cubic; /* and not linear */
} Axis;

/* The stored pixels that make one new pixel, and how much each counts. */
typedef struct {
    Range from;
    int32_t *weights;
} Taps;

static double filter_weight(bool cubic, int64_t pixel, double centre, double widening)
{
    const double x = fabs(((double)pixel - centre + 0.5) * (1 / widening)), a = -0.5;
    if (!cubic)
        return fmax(0, 1 - x);
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* The filter is widened when shrinking, so that every stored pixel counts. */
static Taps taps_for(Arena *arena, Axis axis, int64_t pixel)
{
    const double scale = (double)axis.stored / (double)axis.scaled, widening = fmax(scale, 1);
    const double centre = ((double)pixel + 0.5) * scale, radius = axis.cubic ? 2 * widening : widening;
    const Range from = {int_max((int64_t)(centre - radius + 0.5), 0),
                        int_min((int64_t)(centre + radius + 0.5), axis.stored)};
    double total = 0;
    for (int64_t i = from.begin; i < from.end; i++)
        total += filter_weight(axis.cubic, i, centre, widening);
    int32_t *weights = ARENA_NEW(arena, int32_t, from.end - from.begin);
    for (int64_t i = from.begin; i < from.end; i++)
        weights[i - from.begin] =
            (int32_t)lround(filter_weight(axis.cubic, i, centre, widening) / total * (1 << WEIGHT_BITS));
    return (Taps){from, weights};
}

/* From [outer, axis.stored, inner] to [outer, axis.kept, inner]. */
static uint8_t *resample(Arena *arena, const uint8_t *pixels, int64_t outer, Axis axis, int64_t inner)
{
    uint8_t *out = ARENA_NEW(arena, uint8_t, outer * axis.kept * inner);
    /* A half goes to the even side, as in Python's round(). */
    const int64_t first = (int64_t)nearbyint((double)(axis.scaled - axis.kept) * (1 + axis.slide) / 2);
    for (int64_t pixel = 0; pixel < axis.kept; pixel++) {
        const Taps taps = taps_for(arena, axis, first + pixel);
        for (int64_t line = 0; line < outer; line++)
            for (int64_t across = 0; across < inner; across++) {
                const uint8_t *stored = pixels + line * axis.stored * inner + across;
                int32_t sum = 1 << (WEIGHT_BITS - 1);
                for (int64_t i = taps.from.begin; i < taps.from.end; i++)
                    sum += stored[i * inner] * taps.weights[i - taps.from.begin];
                out[(line * axis.kept + pixel) * inner + across] =
                    (uint8_t)int_min(int_max(sum, 0) >> WEIGHT_BITS, UINT8_MAX);
            }
    }
    return out;
}

static Picture resize(Arena *arena, Picture picture, Axis down, Axis across)
{
    if (picture.height == down.kept && picture.width == across.kept)
        return picture;
    const uint8_t *narrowed = resample(arena, picture.pixels, picture.channels * picture.height, across, 1);
    return (Picture){picture.channels, down.kept, across.kept,
                     resample(arena, narrowed, picture.channels, down, across.kept)};
}

Picture picture_crop(Arena *arena, Picture picture, int64_t height, int64_t width, double slide)
{
    return resize(
        arena, picture,
        (Axis){picture.height, int_max(height, width * picture.height / picture.width), height, .slide = slide},
        (Axis){picture.width, int_max(width, height * picture.width / picture.height), width, .slide = slide});
}

Picture picture_fit(Arena *arena, Picture picture, int64_t height, int64_t width)
{
    return picture_crop(arena, picture, height, width, 0);
}

Picture picture_stretch(Arena *arena, Picture picture, int64_t height, int64_t width)
{
    return resize(arena, picture, (Axis){picture.height, height, height, .cubic = true},
                  (Axis){picture.width, width, width, .cubic = true});
}

Picture picture_from_sample(Arena *arena, DType dtype, Shape shape, const void *sample)
{
    assert(shape.rank == 3 && (dtype == DTYPE_U8 || dtype == DTYPE_F32));
    const int64_t channels = shape.dim[0] >= 3 ? 3 : 1, count = channels * shape.dim[1] * shape.dim[2];
    uint8_t *pixels = ARENA_NEW(arena, uint8_t, count);
    if (dtype == DTYPE_U8)
        memcpy(pixels, sample, (size_t)count);
    else
        for (int64_t i = 0; i < count; i++) /* fmaxf also makes a NaN black */
            pixels[i] = (uint8_t)lroundf((fminf(fmaxf(((const float *)sample)[i], -1), 1) + 1) * 127.5F);
    return (Picture){channels, shape.dim[1], shape.dim[2], pixels};
}

Picture picture_from_row(Arena *arena, const Column *column, const void *rows, int64_t index)
{
    const void *sample = (const char *)rows + index * column_bytes(column);
    if (column->dtype != DTYPE_I32)
        return picture_from_sample(arena, column->dtype, column->shape, sample);
    assert(column->shape.rank == 2 && column->limit > 0);
    const double step = UINT8_MAX / (double)int_max(column->limit - 1, 1);
    uint8_t *pixels = ARENA_NEW(arena, uint8_t, shape_count(column->shape));
    for (int64_t i = 0; i < shape_count(column->shape); i++)
        pixels[i] = (uint8_t)int_min(lround(((const int32_t *)sample)[i] * step), UINT8_MAX);
    return (Picture){1, column->shape.dim[0], column->shape.dim[1], pixels};
}

void picture_copy_as_rgb(uint8_t *out, Picture picture)
{
    const int64_t plane = picture.height * picture.width;
    for (int channel = 0; channel < 3; channel++)
        memcpy(out + channel * plane, picture.pixels + channel % picture.channels * plane, (size_t)plane);
}

Picture picture_grid(Arena *arena, const Picture *pictures, int64_t count, Grid grid)
{
    assert(count > 0);
    const Picture cell = pictures[0];
    if (count == 1)
        return cell;
    const int64_t group = grid.group ? int_min(grid.group, count) : count;
    const int64_t columns = grid.columns ? int_min(grid.columns, group) : (int64_t)ceil(sqrt((double)group));
    const int64_t group_rows = divide_up(group, columns);
    const int64_t rows = count / group * group_rows + divide_up(count % group, columns);
    const int64_t height = rows * (cell.height + BORDER) + BORDER, width = columns * (cell.width + BORDER) + BORDER;
    const int64_t bytes = cell.channels * height * width;
    uint8_t *sheet = memset(ARENA_NEW(arena, uint8_t, bytes), BORDER_GREY, (size_t)bytes);

    for (int64_t i = 0; i < count; i++) {
        assert(pictures[i].channels == cell.channels && pictures[i].height == cell.height &&
               pictures[i].width == cell.width);
        const int64_t top = BORDER + (i / group * group_rows + i % group / columns) * (cell.height + BORDER);
        const int64_t left = BORDER + i % group % columns * (cell.width + BORDER);
        for (int64_t channel = 0; channel < cell.channels; channel++)
            for (int64_t y = 0; y < cell.height; y++)
                memcpy(sheet + (channel * height + top + y) * width + left,
                       pictures[i].pixels + (channel * cell.height + y) * cell.width, (size_t)cell.width);
    }
    return (Picture){cell.channels, height, width, sheet};
}

bool picture_has_border(Picture picture, bool lossy)
{
    bool has_content = false;
    const uint8_t *pixel = picture.pixels;
    for (int64_t line = 0; line < picture.channels * picture.height; line++)
        for (int64_t x = 0, y = line % picture.height; x < picture.width; x++, pixel++) {
            const bool is_grey = abs(*pixel - BORDER_GREY) <= (lossy ? LOSSY_ERROR : 0);
            if (!is_grey && int_min(int_min(x, picture.width - 1 - x), int_min(y, picture.height - 1 - y)) < BORDER)
                return false;
            has_content |= *pixel != BORDER_GREY;
        }
    return has_content;
}
