/* Products and transposes of small fp32 matrices that are already in cache, as attention needs thousands of times a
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

static __attribute__((noinline, unused)) void multiply(Product p)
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

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif

/* The first halves of a and b, or with `n` their second halves, shuffled together like two halves of a deck of cards.
 * AVX2 is quick at that only within each half of a vector. */
#if defined(__AVX512F__)
#define RIFFLE(a, b, n)                                                                                                \
    SHUFFLE(a, b, (n), (n) + 16, (n) + 1, (n) + 17, (n) + 2, (n) + 18, (n) + 3, (n) + 19, (n) + 4, (n) + 20, (n) + 5,  \
            (n) + 21, (n) + 6, (n) + 22, (n) + 7, (n) + 23)
enum { DECK = 16 };
#elif defined(__AVX2__)
#define RIFFLE(a, b, n) SHUFFLE(a, b, (n), (n) + 8, (n) + 1, (n) + 9, (n) + 4, (n) + 12, (n) + 5, (n) + 13)
enum { DECK = 4 };
#else
#define RIFFLE(a, b, n) SHUFFLE(a, b, (n), (n) + 4, (n) + 1, (n) + 5)
enum { DECK = 4 };
#endif

/* A riffle rotates the bits of each element's index by one, so log2(DECK) of them swap row and column. */
ALWAYS_INLINE void transpose_decks(Real decks[DECK])
{
    UNROLLED_FOR (int round = 1; round < DECK; round *= 2) {
        Real next[DECK];
        UNROLLED_FOR (int i = 0; i < DECK; i += 2) {
            next[i] = RIFFLE(decks[i / 2], decks[(i + DECK) / 2], 0);
            next[i + 1] = RIFFLE(decks[i / 2], decks[(i + DECK) / 2], DECK / 2);
        }
        UNROLLED_FOR (int i = 0; i < DECK; i++)
            decks[i] = next[i];
    }
}

ALWAYS_INLINE void transpose_square(Real square[LANES])
{
    transpose_decks(square);
#if defined(__AVX2__) && !defined(__AVX512F__)
    transpose_decks(square + DECK);
    UNROLLED_FOR (int i = 0; i < DECK; i++) {
        const Real upper = square[i], lower = square[DECK + i];
        square[i] = SHUFFLE(upper, lower, 0, 1, 2, 3, 8, 9, 10, 11);
        square[DECK + i] = SHUFFLE(upper, lower, 4, 5, 6, 7, 12, 13, 14, 15);
    }
#endif
}

/* to [width, rows] = from [rows, width], with `rows` padded by zeros to whole vectors. So is `width`, by the caller. */
static inline void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                             int64_t width)
{
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < width; column += LANES) {
            Real square[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                square[i] = row + i < rows ? *(const Real *)(from + (row + i) * from_stride + column) : splat(0);
            transpose_square(square);
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                *(Real *)(to + (column + i) * to_stride + row) = square[i];
        }
    }
}
