/* The line between the CPU backend and its kernels. The backend owns the threads, and cuts each launch into parts.
 * A kernel does one part, and is compiled once for each instruction set. */
#pragma once

#include "core/base/integer.h"
#include "core/graph/backend.h"

typedef struct {
    const KernelSpec *spec;
    const Operands *operands;
    int part, parts;
    float *scratch;         /* this part's own, aligned for vectors */
    int64_t scratch_floats; /* from one part's to the next's */
    bool multiplies_pairs;  /* a kernel may use add_pair_products, which is quicker here than two multiply-adds */
} Task;

typedef struct {
    void (*run)(const Task *task);
    /* The floats of scratch that each part needs. NULL for none. */
    int64_t (*scratch)(const KernelSpec *spec);
    /* Runs as part 0, once all parts are done, to add up their sums in a fixed order. May be NULL. */
    void (*finish)(const Task *task);
} CpuOp;

/* A block of real numbers, whose rows begin `stride` elements apart. */
typedef struct {
    void *data;
    DType dtype;
    int64_t stride;
} Block;

/* to = from + bias, or to += from + bias. `bias` has one for each column, or is NULL. */
typedef struct {
    Block to, from;
    int64_t rows, width;
    const float *bias;
    bool accumulate;
} Move;

static inline Block block_at(Block matrix, int64_t row, int64_t column)
{
    matrix.data = (char *)matrix.data + (row * matrix.stride + column) * dtype_bytes(matrix.dtype);
    return matrix;
}

/* c [m, n] = a [m, k] * b [k, n] + bias, or c += that if c is F32. a and b have one type. A transposed matrix is stored
 * the other way round. */
typedef struct {
    Block a, b, c;
    int64_t m, n, k;
    bool a_transposed, b_transposed, accumulate;
    const float *bias;
} Multiplication;

static inline Multiplication multiplication_part(const Multiplication *whole, Range rows, Range columns, Range depth)
{
    Multiplication part = *whole;
    part.m = range_length(rows);
    part.n = range_length(columns);
    part.k = range_length(depth);
    part.a = part.a_transposed ? block_at(part.a, depth.begin, rows.begin) : block_at(part.a, rows.begin, depth.begin);
    part.b =
        part.b_transposed ? block_at(part.b, columns.begin, depth.begin) : block_at(part.b, depth.begin, columns.begin);
    part.c = block_at(part.c, rows.begin, columns.begin);
    part.bias = part.bias ? part.bias + columns.begin : NULL;
    return part;
}

typedef struct {
    void (*run)(const Multiplication *product, float *scratch);
    /* In floats. It looks at no data, and grows with the sizes. */
    int64_t (*scratch)(const Multiplication *product);
} Multiplier;

/* Winograd's convolution makes a patch of 4 by 4 results with 36 multiplications a channel, in place of 144. Pixels and
 * filters each become 36 matrices, those are multiplied pair by pair, and the products become the result. */
enum { WINOGRAD_STEP = 4, WINOGRAD_PLANES = 36 };

/* Dense matrices `width` wide, which begin `stride` floats apart. */
typedef struct {
    float *data;
    int64_t width, stride;
} Planes;

/* Pixels and results are dense, with their channels last, for `down` by `across` patches. The first have a border. */
typedef struct {
    void (*filters)(Planes to, const float *filters, int64_t count); /* from [count, width, 3, 3]: a row for each */
    void (*pixels)(Planes to, const float *pixels, int64_t down, int64_t across); /* a row for each patch */
    void (*products)(float *result, Planes from, int64_t down, int64_t across);
} Winograd;

typedef struct {
    const CpuOp *ops[OP_COUNT]; /* NULL for the matrix products, which are gemm.c's */
    void (*move)(const Move *move);
    const Multiplier *multiplier; /* NULL where oneDNN is used in its place */
    const Winograd *winograd;
} KernelSet;

extern const KernelSet kernels_portable, kernels_avx2, kernels_avx512;
