/* fp8 in its e4m3fn form: a sign, 4 bits of exponent with a bias of 7, and 3 of mantissa. It has no infinity. Every
 * value is exact in bf16. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/philox.h"

enum { FP8_LARGEST = 448, FP8_NAN = 0x7f /* with either sign */, FP8_REBIAS = 127 - 7 };

/* Of anything but a NaN. Both backends compile it. */
SHARED_INLINE float fp8_to_float(uint8_t byte)
{
    const uint32_t size = byte & 0x7fU;
    FloatBits number;
    number.bits = (size << 20) + ((uint32_t)FP8_REBIAS << 23);
    number.real = size < 8 ? (float)size / 512 : number.real;
    number.bits |= (byte & 0x80U) << 24;
    return number.real;
}

/* Rounds to nearest, ties to even. Whatever is larger than the largest value becomes that. */
static inline uint8_t fp8_from_float(float real)
{
    FloatBits size, small;
    size.real = real;
    const uint32_t sign = size.bits >> 24 & 0x80U;
    size.bits &= 0x7fffffffU;
    size.real = size.real < (float)FP8_LARGEST ? size.real : (float)FP8_LARGEST;
    /* Floats of this size are as far apart as fp8's subnormals, so the sum is rounded to one of those. */
    small.real = size.real + 16384;
    const uint32_t normal = (size.bits + 0x7ffff + (size.bits >> 20 & 1) - ((uint32_t)FP8_REBIAS << 23)) >> 20;
    return (uint8_t)(sign | (size.real < 1.0F / 64 ? small.bits & 0xfU : normal));
}
