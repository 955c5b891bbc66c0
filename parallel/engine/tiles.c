/* Cuts latents into tiles, and joins their pixels. */
#include "parallel/engine/tiles.h"

#include <string.h>

enum { RGB = 3 };

static void add_tile(Tiling *tiling, Arena *arena, Range rows, Range columns)
{
    const Shape shape = SHAPE(tiling->latents.dim[0], range_length(rows), range_length(columns));
    Tile tile = {rows, columns, 0};
    while (tile.shape < tiling->shapes.count && !shape_equal(tiling->shapes.items[tile.shape], shape))
        tile.shape++;
    if (tile.shape == tiling->shapes.count)
        LIST_PUSH(arena, tiling->shapes, shape);
    LIST_PUSH(arena, tiling->tiles, tile);
}

Tiling tiling_make(Arena *arena, const Segment *decoder, Shape latents, bool tiled)
{
    const int64_t height = latents.dim[1], width = latents.dim[2], cell = decoder->zoom,
                  longer = int_max(height, width);
    const bool cut = tiled && longer > decoder->tile;
    const int64_t side = cut ? decoder->tile : longer, step = cut ? side / 4 * 3 : longer;
    Tiling tiling = {.latents = latents,
                     .cell = cell,
                     .across = divide_up(width, step),
                     .step = step * cell,
                     .fade = (side - step) * cell};
    for (int64_t row = 0; row < height; row += step)
        for (int64_t column = 0; column < width; column += step)
            add_tile(&tiling, arena, (Range){row, int_min(height, row + side)},
                     (Range){column, int_min(width, column + side)});
    return tiling;
}

Shape tiling_picture(const Tiling *tiling)
{
    return SHAPE(RGB, tiling->latents.dim[1] * tiling->cell, tiling->latents.dim[2] * tiling->cell);
}

void tiling_cut(const Tiling *tiling, int64_t tile, const float *latents, float *out)
{
    const Tile at = tiling->tiles.items[tile];
    const Shape whole = tiling->latents;
    for (int64_t channel = 0; channel < whole.dim[0]; channel++)
        for (int64_t row = at.rows.begin; row < at.rows.end; row++, out += range_length(at.columns))
            memcpy(out, latents + (channel * whole.dim[1] + row) * whole.dim[2] + at.columns.begin,
                   (size_t)range_length(at.columns) * sizeof *out);
}

/* One channel of a decoded tile, seen so that the blend runs along its first axis. */
typedef struct {
    float *pixels;
    int64_t extent[2], stride[2];
} Plane;

static Plane plane_of(const Tiling *tiling, float *const *decoded, int64_t tile, int channel, bool sideways)
{
    const int64_t height = range_length(tiling->tiles.items[tile].rows) * tiling->cell,
                  width = range_length(tiling->tiles.items[tile].columns) * tiling->cell;
    float *pixels = decoded[tile] + channel * height * width;
    return sideways ? (Plane){pixels, {width, height}, {1, width}} : (Plane){pixels, {height, width}, {width, 1}};
}

static void fade_in(Plane own, Plane before, int64_t most)
{
    const int64_t extent = int_min(most, int_min(own.extent[0], before.extent[0]));
    for (int64_t i = 0; i < extent; i++) {
        const float share = (float)i / (float)extent;
        const float *from = before.pixels + (before.extent[0] - extent + i) * before.stride[0];
        float *to = own.pixels + i * own.stride[0];
        for (int64_t j = 0; j < own.extent[1]; j++)
            to[j * own.stride[1]] = (1 - share) * from[j * before.stride[1]] + share * to[j * own.stride[1]];
    }
}

void tiling_join(const Tiling *tiling, float *const *decoded, float *picture)
{
    const int64_t height = tiling->latents.dim[1] * tiling->cell, width = tiling->latents.dim[2] * tiling->cell;
    for (int64_t tile = 0; tile < tiling->tiles.count; tile++) {
        const Tile at = tiling->tiles.items[tile];
        for (int channel = 0; channel < RGB; channel++) {
            const Plane own = plane_of(tiling, decoded, tile, channel, false);
            if (at.rows.begin > 0)
                fade_in(own, plane_of(tiling, decoded, tile - tiling->across, channel, false), tiling->fade);
            if (at.columns.begin > 0)
                fade_in(plane_of(tiling, decoded, tile, channel, true),
                        plane_of(tiling, decoded, tile - 1, channel, true), tiling->fade);
            float *corner =
                picture + (channel * height + at.rows.begin * tiling->cell) * width + at.columns.begin * tiling->cell;
            for (int64_t row = 0; row < int_min(tiling->step, own.extent[0]); row++)
                memcpy(corner + row * width, own.pixels + row * own.extent[1],
                       (size_t)int_min(tiling->step, own.extent[1]) * sizeof *corner);
        }
    }
}
