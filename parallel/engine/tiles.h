/* Decoding a picture in overlapping tiles, as diffusers does. Without tiling there is one tile. */
#pragma once

#include "core/graph/segment.h"

typedef struct {
    Range rows, columns; /* in latent cells */
    int64_t shape;       /* an index into the tiling's */
} Tile;

typedef struct {
    Shape latents;      /* [channels, height, width] */
    int64_t cell;       /* pixels along a side of one */
    int64_t across;     /* tiles in a row */
    int64_t step, fade; /* in pixels: from one tile to the next, and over which two are blended */
    LIST(Tile) tiles;   /* in reading order */
    LIST(Shape) shapes; /* of their latents, all different */
} Tiling;

Tiling tiling_make(Arena *arena, const Segment *decoder, Shape latents, bool tiled);
/* [3, height, width] */
Shape tiling_picture(const Tiling *tiling);
/* Copies a tile out of one sample's latents. */
void tiling_cut(const Tiling *tiling, int64_t tile, const float *latents, float *out);
/* Blends each decoded tile, [3, height, width], with those before it, where it lies, and puts them together. */
void tiling_join(const Tiling *tiling, float *const *decoded, float *picture);
