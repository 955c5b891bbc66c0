/* Products of small fp32 matrices that are already in cache, as attention needs thousands of times a
 * step. At these sizes a library's packing and dispatch would cost as much as the arithmetic. */
#pragma once

#include "core/cpu/kernels/vector.h"

/* c [rows, width] = a [rows, depth] * b [depth, width], or c += that. `a` is read one number at a time, so it may lie
 * either way round. The rows of b and c are aligned, and padded to whole vectors. */
typedef struct {
    float *c;
    const float *a, *b;
    int64_t rows, depth, width;
    int64_t c_stride, b_stride, a_row_stride, a_depth_stride;
    bool accumulate;
} Product;

/* A tile of c stays in registers: 24 of AVX-512's 32, or 12 of the others' 16. */
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2 };

/* `rows` and `vectors` are constants wherever this is inlined. */
ALWAYS_INLINE void product_tile(const Product *p, int64_t row, int64_t column, int rows, int vectors)
{
    Real sums[TILE_ROWS][TILE_VECTORS];
    Real *c = (Real *)(p->c + row * p->c_stride + column);
    const int64_t c_stride = p->c_stride / LANES, a_stride = p->a_row_stride;
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            sums[r][v] = p->accumulate ? c[r * c_stride + v] : splat(0);
    const float *a = p->a + row * a_stride, *b = p->b + column;
#pragma GCC unroll 2
    for (int64_t k = 0; k < p->depth; k++, a += p->a_depth_stride, b += p->b_stride) {
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] += a[r * a_stride] * ((const Real *)b)[v];
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            c[r * c_stride + v] = sums[r][v];
}

ALWAYS_INLINE void product_columns(const Product *p, int64_t column, int vectors)
{
    int64_t row = 0;
    for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
        product_tile(p, row, column, TILE_ROWS, vectors);
    if (p->rows - row >= 4)
        product_tile(p, row, column, 4, vectors);
    else if (p->rows - row >= 2)
        product_tile(p, row, column, 2, vectors);
    row = p->rows & ~1;
    if (row < p->rows)
        product_tile(p, row, column, 1, vectors);
}

static __attribute__((noinline)) void multiply(Product p)
{
    const int64_t vectors = divide_up(p.width, LANES);
    int64_t v = 0;
    for (; v + TILE_VECTORS <= vectors; v += TILE_VECTORS)
        product_columns(&p, v * LANES, TILE_VECTORS);
    for (; v + 2 <= vectors; v += 2)
        product_columns(&p, v * LANES, 2);
    if (v < vectors)
        product_columns(&p, v * LANES, 1);
}
