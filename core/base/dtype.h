/* Element types, and conversions between them on the host. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Graphs compute in F32 and BF16, index with I32 and I64, and take pictures as U8. Frozen weights may be held in
 * F8_E4M3. The rest occur only in files. */
typedef enum {
    DTYPE_NONE,
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_U8,
    DTYPE_F16,
    DTYPE_F64,
    DTYPE_I8,
    DTYPE_I16,
    DTYPE_U16,
    DTYPE_U32,
    DTYPE_U64,
    DTYPE_BOOL,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_COUNT
} DType;

int64_t dtype_bytes(DType dtype);
bool dtype_is_float(DType dtype);
/* As safetensors spells it: "F32". */
const char *dtype_name(DType dtype);
/* DTYPE_NONE if there is no such type. */
DType dtype_from_name(const char *name);

/* Element `index` of an array of any type, which need not be aligned. */
double dtype_get(DType dtype, const void *array, int64_t index);
/* Reads `count` elements of any type, which need not be aligned. */
void dtype_to_floats(float *out, DType dtype, const void *array, int64_t count);

/* The index of the first NaN or infinity in an aligned array of F32, BF16 or F8_E4M3, or -1. */
int64_t dtype_find_non_finite(DType dtype, const void *array, int64_t count);

typedef union {
    float real;
    uint32_t bits;
} FloatBits;

static inline float bf16_to_float(uint16_t half)
{
    return (FloatBits){.bits = (uint32_t)half << 16}.real;
}

/* Rounds to nearest, ties to even. NaN stays NaN. */
static inline uint16_t bf16_from_float(float real)
{
    const uint32_t bits = (FloatBits){.real = real}.bits;
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
