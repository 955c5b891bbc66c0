/* Products of small matrices that are already in cache, as attention needs thousands of times a
 * step. At these sizes a library's packing and dispatch would cost as much as the arithmetic. */
#pragma once

#include "core/cpu/kernels/prefetch.h"

/* c [rows, width] = a [rows, depth] * b [depth, width], or c += that. `a` is read one number at a time, so it may lie
 * either way round. The rows of b and c are aligned, and padded to whole vectors. If it is `paired`, each float of a
 * and b is two bf16 numbers, which are neighbours in depth, and `depth` counts pairs. */
typedef struct {
    float *c;
    const float *a, *b;
    int64_t rows, depth, width;
    int64_t c_stride, b_stride, a_row_stride, a_depth_stride;
    bool accumulate, paired;
    Fetch **next; /* the first of a series that is not finished. One without a row ends the series. */
} Product;

/* A tile of c stays in registers: 24 of AVX-512's 32, or 12 of the others' 16. */
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2 };

/* The last three are constants wherever this is inlined. */
ALWAYS_INLINE void product_tile(const Product *p, int64_t row, int64_t column, int rows, int vectors, bool paired)
{
    fetch_some(*p->next);
    *p->next += (*p->next)->row && (*p->next)->rows_left == 0;
    Real sums[TILE_ROWS][TILE_VECTORS];
    Real *c = (Real *)(p->c + row * p->c_stride + column);
    const int64_t c_stride = p->c_stride / LANES, a_stride = p->a_row_stride;
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[r][v] = p->accumulate ? c[r * c_stride + v] : splat(0);
    const float *a = p->a + row * a_stride, *b = p->b + column;
#pragma GCC unroll 2
    for (int64_t k = 0; k < p->depth; k++, a += p->a_depth_stride, b += p->b_stride) {
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            const Real factor = splat_bits(&a[r * a_stride]);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = paired ? add_pair_products(sums[r][v], factor, ((const Real *)b)[v])
                                    : sums[r][v] + factor * ((const Real *)b)[v];
        }
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            c[r * c_stride + v] = sums[r][v];
}

ALWAYS_INLINE void product_columns(const Product *p, int64_t column, int vectors, bool paired)
{
    /* A tile of two rows has too few sums to keep the multipliers busy, so the last eight go as two fours. */
    const int64_t end = p->rows % TILE_ROWS / 2 == 1 ? p->rows - TILE_ROWS : p->rows;
    int64_t row = 0;
    for (; row + TILE_ROWS <= end; row += TILE_ROWS)
        product_tile(p, row, column, TILE_ROWS, vectors, paired);
    for (; row + 4 <= p->rows; row += 4)
        product_tile(p, row, column, 4, vectors, paired);
    for (; row + 2 <= p->rows; row += 2)
        product_tile(p, row, column, 2, vectors, paired);
    if (row < p->rows)
        product_tile(p, row, column, 1, vectors, paired);
}

ALWAYS_INLINE void product_tiles(const Product *p, bool paired)
{
    const int64_t vectors = divide_up(p->width, LANES);
    int64_t v = 0;
    for (; v + TILE_VECTORS <= vectors; v += TILE_VECTORS)
        product_columns(p, v * LANES, TILE_VECTORS, paired);
    for (; TILE_VECTORS > 2 && v + 2 <= vectors; v += 2)
        product_columns(p, v * LANES, 2, paired);
    if (v < vectors)
        product_columns(p, v * LANES, 1, paired);
}

static __attribute__((noinline)) void multiply(Product p)
{
    if (p.paired)
        product_tiles(&p, true);
    else
        product_tiles(&p, false);
}
