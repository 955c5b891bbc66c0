/* The table of element types. */
#include "core/base/dtype.h"

#include "core/base/fp8.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int bytes;
    bool is_float;
} dtypes[DTYPE_COUNT] = {
    [DTYPE_NONE] = {"none", 0, false},      [DTYPE_F32] = {"F32", 4, true},    [DTYPE_BF16] = {"BF16", 2, true},
    [DTYPE_I32] = {"I32", 4, false},        [DTYPE_I64] = {"I64", 8, false},   [DTYPE_U8] = {"U8", 1, false},
    [DTYPE_F16] = {"F16", 2, true},         [DTYPE_F64] = {"F64", 8, true},    [DTYPE_I8] = {"I8", 1, false},
    [DTYPE_I16] = {"I16", 2, false},        [DTYPE_U16] = {"U16", 2, false},   [DTYPE_U32] = {"U32", 4, false},
    [DTYPE_U64] = {"U64", 8, false},        [DTYPE_BOOL] = {"BOOL", 1, false}, [DTYPE_F8_E4M3] = {"F8_E4M3", 1, true},
    [DTYPE_F8_E5M2] = {"F8_E5M2", 1, true},
};

int64_t dtype_bytes(DType dtype)
{
    return dtypes[dtype].bytes;
}

bool dtype_is_float(DType dtype)
{
    return dtypes[dtype].is_float;
}

const char *dtype_name(DType dtype)
{
    return dtypes[dtype].name;
}

DType dtype_from_name(const char *name)
{
    for (DType dtype = DTYPE_F32; dtype < DTYPE_COUNT; dtype++)
        if (strcmp(name, dtypes[dtype].name) == 0)
            return dtype;
    return DTYPE_NONE;
}

static float f16_to_float(uint16_t half)
{
    const int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = ldexpf((float)(exponent ? fraction + 1024 : 2 * fraction), exponent - 25);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return half >> 15 ? -size : size;
}

static inline double get(DType dtype, const char *array, int64_t index)
{
#define READ(Type) (*(Type *)memcpy(&(Type){0}, array + index * (int64_t)sizeof(Type), sizeof(Type)))
    switch (dtype) {
    case DTYPE_F32: return READ(float);
    case DTYPE_BF16: return bf16_to_float(READ(uint16_t));
    case DTYPE_I32: return READ(int32_t);
    case DTYPE_I64: return (double)READ(int64_t);
    case DTYPE_U8: return READ(uint8_t);
    case DTYPE_F16: return f16_to_float(READ(uint16_t));
    case DTYPE_F64: return READ(double);
    case DTYPE_I8: return READ(int8_t);
    case DTYPE_I16: return READ(int16_t);
    case DTYPE_U16: return READ(uint16_t);
    case DTYPE_U32: return READ(uint32_t);
    case DTYPE_U64: return (double)READ(uint64_t);
    case DTYPE_BOOL: return READ(uint8_t) != 0;
    case DTYPE_F8_E4M3: return (READ(uint8_t) & FP8_NAN) == FP8_NAN ? NAN : fp8_to_float(READ(uint8_t));
    case DTYPE_F8_E5M2: return f16_to_float((uint16_t)(READ(uint8_t) << 8));
    default: assert(!"an element has a type"); return 0;
    }
#undef READ
}

double dtype_get(DType dtype, const void *array, int64_t index)
{
    return get(dtype, array, index);
}

void dtype_to_floats(float *out, DType dtype, const void *array, int64_t count)
{
    if (dtype == DTYPE_F32) {
        memcpy(out, array, (size_t)count * sizeof *out);
        return;
    }
    if (dtype == DTYPE_BF16) {
        for (int64_t i = 0; i < count; i++)
            out[i] = (float)get(DTYPE_BF16, array, i);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)get(dtype, array, i);
}

int64_t dtype_find_non_finite(DType dtype, const void *array, int64_t count)
{
    if (dtype == DTYPE_F8_E4M3) {
        const uint8_t *plus = memchr(array, FP8_NAN, (size_t)count);
        const uint8_t *minus = memchr(array, FP8_NAN | 0x80, (size_t)(plus ? plus - (const uint8_t *)array : count));
        return minus || plus ? (minus ? minus : plus) - (const uint8_t *)array : -1;
    }
    /* A bf16 is the upper half of a float, and that has all of the exponent. */
    enum { EXPONENT = 0x7F80 };
    const int64_t step = dtype_bytes(dtype);
    const uint8_t *upper = (const uint8_t *)array + step - 2;
    for (int64_t i = 0; i < count; i++) {
        uint16_t half = 0;
        memcpy(&half, upper + i * step, sizeof half);
        if ((half & EXPONENT) == EXPONENT)
            return i;
    }
    return -1;
}
