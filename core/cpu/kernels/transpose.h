/* Transposes of fp32 matrices, a square of vectors at a time. */
#pragma once

#include "core/cpu/kernels/vector.h"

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
