/* Waiting for main memory, or for the third cache, would leave the arithmetic idle. So each tile of a product first
 * asks for a few lines of what is to be read next. */
#pragma once

#include "core/cpu/kernels/vector.h"
#include "core/cpu/task.h"

enum { MOST_LINES = 32 }; /* that are asked for at once */

typedef struct {
    const char *row;
    int64_t at, row_bytes, stride_bytes, rows_left, lines_per_tile;
} Fetch;

/* To be spread over so many tiles. */
static inline Fetch fetch_of(Block from, int64_t rows, int64_t width, int64_t tiles)
{
    const int64_t bytes = dtype_bytes(from.dtype), lines = rows * divide_up(width * bytes, CACHE_LINE);
    return (Fetch){.row = from.data,
                   .row_bytes = width * bytes,
                   .stride_bytes = from.stride * bytes,
                   .rows_left = rows,
                   .lines_per_tile = int_min(MOST_LINES, divide_up(lines, tiles))};
}

ALWAYS_INLINE void fetch_some(Fetch *fetch)
{
    if (fetch->rows_left <= 0)
        return;
    Fetch next = *fetch;
    for (int64_t line = 0; line < next.lines_per_tile && next.rows_left > 0; line++) {
        __builtin_prefetch(next.row + next.at, 0, 2);
        next.at += CACHE_LINE;
        if (next.at >= next.row_bytes) {
            next.at = 0;
            next.row += --next.rows_left ? next.stride_bytes : 0;
        }
    }
    fetch->row = next.row;
    fetch->at = next.at;
    fetch->rows_left = next.rows_left;
}
