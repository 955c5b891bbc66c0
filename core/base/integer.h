/* Small arithmetic on sizes and counts. */
#pragma once

#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t int_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t int_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t count, int64_t by)
{
    return (count + by - 1) / by;
}

static inline int64_t round_up(int64_t count, int64_t multiple)
{
    return divide_up(count, multiple) * multiple;
}

/* The greatest. */
static inline int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* The half-open range [begin, end). */
typedef struct {
    int64_t begin, end;
} Range;

static inline int64_t range_length(Range range)
{
    return range.end - range.begin;
}

/* Part number `part` of [0, count) cut into `parts` nearly equal ranges that begin at multiples of `grain`. */
static inline Range range_part(int64_t count, int64_t grain, int64_t part, int64_t parts)
{
    const int64_t grains = divide_up(count, grain);
    return (Range){int_min(count, grains * part / parts * grain), int_min(count, grains * (part + 1) / parts * grain)};
}

/* The size of equal pieces of at most `limit`, which is a multiple of `grain`. */
static inline int64_t even_piece(int64_t total, int64_t limit, int64_t grain)
{
    return int_min(total, round_up(divide_up(total, divide_up(total, limit)), grain));
}

/* `size` from `begin` on, or as many as there are before `end`. */
static inline Range range_piece(int64_t begin, int64_t size, int64_t end)
{
    return (Range){begin, int_min(end, begin + size)};
}
