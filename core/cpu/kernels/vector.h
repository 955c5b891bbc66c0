/* Vectors of floats, as wide as the instruction set being compiled for. Arithmetic on them is the compiler's own, so
 * only loading, storing and a few functions differ between sets. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/integer.h"

#include <math.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* For a loop of at most 16 turns, whose count is a constant once it is inlined. Given a number, clang would
 * unroll before that, and keep the loop's vectors on the stack. */
#ifdef __clang__
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#else
#define UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif

enum { CACHE_LINE = 64 };

/* Stops the compiler from loading a vector again for each instruction that uses it. */
#ifdef __x86_64__
#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif

typedef float Real __attribute__((vector_size(4 * LANES)));
typedef float UnalignedReal __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES))); /* a comparison's result: all ones where it holds */
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

ALWAYS_INLINE Real splat(float x)
{
    return x - (Real){0};
}

/* Without arithmetic, so the bits may be those of a pair of bf16 numbers. */
ALWAYS_INLINE Real splat_bits(const float *x)
{
    uint32_t bits;
    memcpy(&bits, x, sizeof bits);
    return (Real)((Words){0} | bits);
}

ALWAYS_INLINE Real real_select(Mask where, Real yes, Real no)
{
    return (Real)(((Mask)yes & where) | ((Mask)no & ~where));
}

ALWAYS_INLINE Real real_if_positive(Real x, Real y)
{
    return (Real)((Mask)y & ~(x <= 0));
}

ALWAYS_INLINE Real lane_numbers(void)
{
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Real x;
    memcpy(&x, numbers, sizeof x);
    return x;
}

/* ---- What differs between instruction sets. The maximum and the minimum are `b` if either is NaN. ---- */

#if defined(__AVX512F__)
#define real_max _mm512_max_ps
#define real_min _mm512_min_ps
#define real_sqrt _mm512_sqrt_ps
#define lane_sum _mm512_reduce_add_ps
#define widen_halves(halves) ((Words)_mm512_cvtepu16_epi32((__m256i)(halves)))
#define narrow_words(words) ((Halves)_mm512_cvtepi32_epi16((__m512i)(words)))

/* One Newton step on the estimate is as good as a division, and several times as fast. `x` is finite and not 0. */
ALWAYS_INLINE Real real_reciprocal(Real x)
{
    const Real estimate = _mm512_rcp14_ps(x);
    return estimate + estimate * (1.0F - x * estimate);
}

/* At most one vector's bytes, of which there is an even number. The rest of the vector reads as zeros. */
ALWAYS_INLINE Words read_bytes(const void *from, int64_t bytes)
{
    return (Words)_mm512_maskz_loadu_epi16((__mmask32)((1ULL << bytes / 2) - 1), from);
}

ALWAYS_INLINE void write_bytes(void *to, Words words, int64_t bytes)
{
    _mm512_mask_storeu_epi16(to, (__mmask32)((1ULL << bytes / 2) - 1), (__m512i)words);
}
#else
#if defined(__AVX2__)
#define real_max _mm256_max_ps
#define real_min _mm256_min_ps
#define real_sqrt _mm256_sqrt_ps
#define widen_halves(halves) ((Words)_mm256_cvtepu16_epi32((__m128i)(halves)))
#define narrow_words(words)                                                                                            \
    ((Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)(words)), _mm256_extracti128_si256((__m256i)(words), 1)))
#else
#define narrow_words(words) __builtin_convertvector(words, Halves)
#define widen_halves(halves) __builtin_convertvector(halves, Words)

ALWAYS_INLINE Real real_max(Real a, Real b)
{
    return real_select(a > b, a, b);
}

ALWAYS_INLINE Real real_min(Real a, Real b)
{
    return real_select(a < b, a, b);
}

ALWAYS_INLINE Real real_sqrt(Real x)
{
    return (Real){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}
#endif

ALWAYS_INLINE float lane_sum(Real x)
{
    float sum = 0;
    for (int lane = 0; lane < LANES; lane += 4)
        sum += (x[lane] + x[lane + 2]) + (x[lane + 1] + x[lane + 3]);
    return sum;
}

ALWAYS_INLINE Real real_reciprocal(Real x)
{
    return 1.0F / x;
}

#if defined(__AVX2__)
/* Masks cover whole lanes, so an odd half of one goes alone. A call to memcpy here would have every vector in the
 * caller's loop saved to the stack, tail or no tail. */
ALWAYS_INLINE Words read_bytes(const void *from, int64_t bytes)
{
    const Mask lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    const int32_t whole = (int32_t)(bytes / 4);
    const Words words = (Words)_mm256_maskload_epi32(from, (__m256i)(lanes < whole));
    return bytes % 4 ? words | ((Words)(lanes == whole) & ((const uint16_t *)from)[bytes / 2 - 1]) : words;
}

ALWAYS_INLINE void write_bytes(void *to, Words words, int64_t bytes)
{
    _mm256_maskstore_epi32(to, (__m256i)((Mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(bytes / 4)), (__m256i)words);
    if (bytes % 4)
        ((uint16_t *)to)[bytes / 2 - 1] = (uint16_t)words[bytes / 4];
}
#else
ALWAYS_INLINE Words read_bytes(const void *from, int64_t bytes)
{
    Words words = {0};
    memcpy(&words, from, (size_t)bytes);
    return words;
}

ALWAYS_INLINE void write_bytes(void *to, Words words, int64_t bytes)
{
    memcpy(to, &words, (size_t)bytes);
}
#endif
#endif

/* The lane_sum of each, in the first four lanes. */
ALWAYS_INLINE Real lane_sums(Real a, Real b, Real c, Real d)
{
#if defined(__AVX2__) && !defined(__AVX512F__)
    const Real halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return halves + _mm256_permute2f128_ps(halves, halves, 1);
#else
    return (Real){lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)};
#endif
}

ALWAYS_INLINE float lane_max(Real x)
{
    float top = x[0];
    for (int lane = 1; lane < LANES; lane++)
        top = x[lane] > top ? x[lane] : top;
    return top;
}

/* Within two units in the last place. It saturates at 0 and at e^87, and passes NaN on. */
ALWAYS_INLINE Real real_exp(Real x)
{
    /* e^x = 2^n e^r with n whole. Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits. */
    const float rounder = 12582912.0F;
    x = real_min(splat(87.0F), real_max(splat(-88.0F), x));
    const Real shifted = x * 1.44269504F + (rounder + 127), n = shifted - (rounder + 127);
    const Real r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    /* The terms go in pairs, since a processor has room to overlap only a few long chains. */
    const Real square = r * r, tail = (1.0F / 24 + r * (1.0F / 120)) + square * (1.0F / 720);
    const Real series = (1.0F + r) + square * ((0.5F + r * (1.0F / 6)) + square * tail);
    return series * (Real)((Words)shifted << 23);
}

/* 2 to a power that is not far above 0, as in a softmax. As accurate as real_exp, in fewer steps: the series is a
 * minimax fit between -1/2 and 1/2. */
ALWAYS_INLINE Real real_exp2(Real x)
{
    const float rounder = 12582912.0F;
    x = real_max(splat(-127.0F), x);
    const Real shifted = x + (rounder + 127), r = x - (shifted - (rounder + 127)), square = r * r;
    const Real tail = (0.240222421F + r * 0.0555073374F) + square * (0.00967151281F + r * 0.00132647272F);
    return ((1.0F + r * 0.693146978F) + square * tail) * (Real)((Words)shifted << 23);
}

/* ---- Pairs of bf16 numbers, one pair to a lane, with the first in its low half ---- */

/* Rounds to the nearest, and ties away from zero. A NaN stays one if it began as a bf16 number or in arithmetic. */
ALWAYS_INLINE Real pair_up(Real first, Real second)
{
    return (Real)(((Words)first + 0x8000) >> 16 | (((Words)second + 0x8000) & 0xffff0000U));
}

/* Stores the high half of each lane, from number `at` on in a row of pairs. */
ALWAYS_INLINE void store_high_halves(float *pairs, int64_t at, Real x)
{
    const Words high = (Words)x >> 16;
    const Halves halves = narrow_words(high);
    memcpy(pairs + at / 2, &halves, sizeof halves);
}

/* sum + the two products in each lane. AVX-512 has an instruction for it, on processors that multiply bf16. The other
 * sets do the same slowly, so that any machine can test the kernels that use it. */
ALWAYS_INLINE Real add_pair_products(Real sum, Real a, Real b)
{
#ifdef __AVX512F__
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    sum += (Real)((Words)a & 0xffff0000U) * (Real)((Words)b & 0xffff0000U);
    return sum + (Real)((Words)a << 16) * (Real)((Words)b << 16);
#endif
}

/* ---- Rows in memory, of either real type ---- */

typedef struct {
    char *data; /* NULL for an absent operand */
    bool bf16;
} Row;

/* The next vector of a row: it starts at element `at`, and `left` elements remain, which may be fewer than LANES. */
typedef struct {
    int64_t at, left;
} Span;

#define EACH_VECTOR(span, width)                                                                                       \
    for (Span span = {0, (width)}; (span).left > 0; (span).at += LANES, (span).left -= LANES)

ALWAYS_INLINE Row floats(const float *data)
{
    return (Row){(char *)data, false};
}

ALWAYS_INLINE Row row_from(Row row, int64_t element)
{
    return row.data ? (Row){row.data + element * (row.bf16 ? 2 : 4), row.bf16} : row;
}

/* Lanes past the row's end are 0. */
ALWAYS_INLINE Real load(Row row, Span span)
{
    const bool whole = __builtin_expect(span.left >= LANES, 1);
    if (!row.bf16) {
        const char *from = row.data + 4 * span.at;
        if (whole)
            return *(const UnalignedReal *)from; /* NOLINT(clang-analyzer-core.NullDereference): it is not absent */
        return (Real)read_bytes(from, 4 * span.left);
    }
    Halves halves;
    if (whole) {
        memcpy(&halves, row.data + 2 * span.at, sizeof halves);
    } else {
        const Words tail = read_bytes(row.data + 2 * span.at, 2 * span.left);
        memcpy(&halves, &tail, sizeof halves);
    }
    return (Real)(widen_halves(halves) << 16);
}

/* As bf16_from_float does. */
ALWAYS_INLINE Halves round_to_halves(Real x)
{
    const Words bits = (Words)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    const Mask is_nan = ((Mask)bits & 0x7fffffff) > 0x7f800000;
    const Words high = (rounded | (Words)is_nan) >> 16;
    return narrow_words(high);
}

ALWAYS_INLINE void store(Row row, Span span, Real x)
{
    const bool whole = __builtin_expect(span.left >= LANES, 1);
    if (!row.bf16) {
        if (whole)
            *(UnalignedReal *)(row.data + 4 * span.at) = x;
        else
            write_bytes(row.data + 4 * span.at, (Words)x, 4 * span.left);
        return;
    }
    const Halves halves = round_to_halves(x);
    if (whole) {
        memcpy(row.data + 2 * span.at, &halves, sizeof halves);
    } else {
        Words tail = {0};
        memcpy(&tail, &halves, sizeof halves);
        write_bytes(row.data + 2 * span.at, tail, 2 * span.left);
    }
}

/* For operands that may be absent, which read as 0 and drop what is stored. */
ALWAYS_INLINE Real load_any(Row row, Span span)
{
    return row.data ? load(row, span) : splat(0);
}

ALWAYS_INLINE void store_any(Row row, Span span, Real x)
{
    if (row.data)
        store(row, span, x);
}

ALWAYS_INLINE void add_to(Row row, Span span, Real x)
{
    store(row, span, load(row, span) + x);
}

ALWAYS_INLINE void copy_row(Row to, Row from, int64_t width)
{
    EACH_VECTOR (span, width)
        store(to, span, load(from, span));
}

/* x, with `other` in the lanes past the row's end. */
ALWAYS_INLINE Real within(Span span, Real x, float other)
{
    return span.left >= LANES ? x : real_select(lane_numbers() < (float)span.left, x, splat(other));
}

/* A NaN may be passed over. */
ALWAYS_INLINE float row_max(Row row, int64_t width)
{
    Real top = splat(-INFINITY);
    EACH_VECTOR (span, width)
        top = real_max(within(span, load(row, span), -INFINITY), top);
    return lane_max(top);
}

/* One element, for kernels that scatter. */
ALWAYS_INLINE float get_element(Row row, int64_t index)
{
    return row.bf16 ? bf16_to_float(((const uint16_t *)row.data)[index]) : ((const float *)row.data)[index];
}

ALWAYS_INLINE void set_element(Row row, int64_t index, float x)
{
    if (row.bf16)
        ((uint16_t *)row.data)[index] = bf16_from_float(x);
    else
        ((float *)row.data)[index] = x;
}
