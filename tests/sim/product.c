/* The arithmetic of the cuBLASLt stand-in. Operands are checked and widened a column at a time, and summed in fp32. */
#include "tests/sim/product.h"

#include "core/base/dtype.h"
#include "core/base/integer.h"

#include <stdlib.h>
#include <string.h>

enum { LANES = 4, PANEL_VECTORS = 8, PANEL_ROWS = LANES * PANEL_VECTORS, POISON = 0xff, SPOILED_BYTES = 4096 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static void *column_of(const SimProduct *product, int which, int64_t item, int64_t column)
{
    static const char *const names[] = {"cuBLASLt, for A,", "cuBLASLt, for B,", "cuBLASLt, for C,", "cuBLASLt, for D,"};
    const SimMatrix *matrix = &product->matrix[which];
    const int64_t size = sim_element_bytes(matrix->type);
    char *start = (char *)product->address[which] + (item * matrix->batch_stride + column * matrix->leading) * size;
    sim_check(start, (size_t)(matrix->rows * size), which == SIM_D ? SIM_WRITE : SIM_READ, names[which]);
    return start;
}

static float element(cudaDataType type, const void *array, int64_t index)
{
    return type == CUDA_R_32F ? ((const float *)array)[index] : bf16_to_float(((const uint16_t *)array)[index]);
}

static float operand(const SimProduct *product, cudaDataType type, const void *array, int64_t index)
{
    union {
        float number;
        uint32_t bits;
    } x = {element(type, array, index)};
    x.bits &= product->tf32 ? 0xffffe000U : ~0U;
    return x.number;
}

/* Lays out A or B in panels of `height` of its m or n lines. Within a panel, the `depth` elements of a line lie
 * `height` apart. */
static void pack(float *out, const SimProduct *product, int which, int64_t item, int64_t height, int64_t depth)
{
    const SimMatrix *matrix = &product->matrix[which];
    const bool columns_are_lines = product->transposed[which] == (which == SIM_A);
    for (int64_t column = 0; column < matrix->columns; column++) {
        const void *stored = column_of(product, which, item, column);
        if (columns_are_lines) {
            float *line = out + column / height * height * depth + column % height;
            for (int64_t row = 0; row < matrix->rows; row++)
                line[row * height] = operand(product, matrix->type, stored, row);
            continue;
        }
        for (int64_t first = 0; first < matrix->rows; first += height)
            for (int64_t row = first; row < int_min(first + height, matrix->rows); row++)
                out[first * depth + column * height + row - first] = operand(product, matrix->type, stored, row);
    }
}

/* Nearly all of the time goes here, and it touches only the packed copies. */
__attribute__((no_sanitize("address", "undefined"))) static void multiply_panel(Vector *out, const Vector *panel,
                                                                                const float *line, int64_t depth)
{
    Vector sums[PANEL_VECTORS] = {0};
    for (int64_t k = 0; k < depth; k++)
#pragma GCC unroll 8
        for (int v = 0; v < PANEL_VECTORS; v++)
            sums[v] += panel[k * PANEL_VECTORS + v] * line[k];
    memcpy(out, sums, sizeof sums);
}

static void store_column(const SimProduct *product, int64_t item, int64_t column, const float *sums)
{
    const SimMatrix *result = &product->matrix[SIM_D];
    const void *old = product->beta != 0 ? column_of(product, SIM_C, item, column) : NULL;
    void *out = column_of(product, SIM_D, item, column);
    for (int64_t row = 0; row < result->rows; row++) {
        float value = product->alpha * sums[row];
        if (old)
            value += product->beta * element(result->type, old, row);
        if (product->bias)
            value += element(result->type, product->bias, row);
        if (result->type == CUDA_R_32F)
            ((float *)out)[row] = value;
        else
            ((uint16_t *)out)[row] = bf16_from_float(value);
    }
}

void sim_product_run(const void *data)
{
    const SimProduct *product = data;
    const SimMatrix *first = &product->matrix[SIM_A], *result = &product->matrix[SIM_D];
    const int64_t m = round_up(result->rows, PANEL_ROWS), n = result->columns;
    const int64_t k = product->transposed[SIM_A] ? first->rows : first->columns;
    if (product->bias)
        sim_check(product->bias, (size_t)(result->rows * sim_element_bytes(result->type)), SIM_READ, "cuBLASLt's bias");
    /* The library may use all of the workspace. Spoiling its start shows up a caller who keeps something there. */
    if (product->workspace_bytes > 0) {
        sim_check(product->workspace, product->workspace_bytes, SIM_WRITE, "cuBLASLt, for its workspace,");
        memset(product->workspace, POISON, (size_t)int_min((int64_t)product->workspace_bytes, SPOILED_BYTES));
    }
    float *a = calloc((size_t)(m * k + m * n + k * n), sizeof *a);
    if (!a)
        sim_fail("the host has no room for a product");
    float *sums = a + m * k, *b = sums + m * n;
    for (int64_t item = 0; item < result->batch; item++) {
        pack(a, product, SIM_A, item, PANEL_ROWS, k);
        pack(b, product, SIM_B, item, 1, k);
        for (int64_t row = 0; row < m; row += PANEL_ROWS)
            for (int64_t column = 0; column < n; column++)
                multiply_panel((Vector *)(sums + column * m + row), (Vector *)(a + row * k), b + column * k, k);
        for (int64_t column = 0; column < n; column++)
            store_column(product, item, column, sums + column * m);
    }
    free(a);
}
