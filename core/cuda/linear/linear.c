/* A linear layer and its two gradients, each one product on cuBLASLt.
 *
 * A bias is F32, but cuBLASLt adds only rows of the result's type. For a BF16 result it is therefore given two rows:
 * the bias rounded, and what rounding lost. Both join the sum in fp32, and together they keep 16 bits of the bias. */
#include "core/cuda/gemm.h"
#include "core/cuda/linear/bias.h"
#include "core/cuda/linear/sizes.h"

/* Where the bias is added. */
typedef enum {
    BIAS_ABSENT,
    BIAS_ONE_ROW,  /* for an F32 result: as it is, or from a copy if it is not aligned */
    BIAS_TWO_ROWS, /* for a BF16 result */
    /* If cuBLASLt offers or launches no algorithm for those, these cost a pass over the result, which is filled first.
     */
    BIAS_ROW_AND_FILL, /* with what rounding lost */
    BIAS_FILL,         /* with the bias, so that a BF16 result has it rounded */
} BiasRoute;

typedef struct {
    GpuGemm *gemm;
    BiasRoute route;
} Product;

/* No algorithm asks for more than 16 bytes. */
enum { FULL_ALIGNMENT_BITS = 4 };

/* Addresses are not known until a launch. So the product for aligned operands, as nearly all are, is prepared ahead,
 * and any other when it is first needed. A plan fixes its addresses, and so the choice too. */
typedef struct {
    Product by_alignment[FULL_ALIGNMENT_BITS + 1]; /* its logarithm */
} Linear;

static GemmMatrix matrix_of(const TensorSpec *tensor, bool transposed, int alignment)
{
    return (GemmMatrix){.stride = tensor_is_dense(tensor) ? shape_width(tensor->shape) : tensor->stride,
                        .transposed = transposed,
                        .alignment = alignment};
}

static GemmShape product_shape(const KernelSpec *spec, BiasRoute route, int alignment)
{
    const TensorSpec *result = &spec->out[0];
    return (GemmShape){.m = shape_rows(result->shape),
                       .n = shape_width(result->shape),
                       .k = linear_sizes(spec).depth,
                       .batch = 1,
                       .operands = spec->in[0].dtype,
                       .result = result->dtype,
                       .a = matrix_of(&spec->in[0], spec->op == OP_LINEAR_WEIGHT_GRADIENT, alignment),
                       .b = matrix_of(&spec->in[1], spec->op == OP_LINEAR, alignment),
                       .c = matrix_of(result, false, (int)int_max(alignment, dtype_bytes(result->dtype))),
                       .alpha = 1,
                       .accumulate = spec->accumulate & 1 || route >= BIAS_ROW_AND_FILL,
                       .bias = route != BIAS_ABSENT && route != BIAS_FILL,
                       .second_bias = route == BIAS_TWO_ROWS};
}

static BiasRoute best_route(const KernelSpec *spec)
{
    return spec->in[2].dtype == DTYPE_NONE   ? BIAS_ABSENT
           : spec->out[0].dtype == DTYPE_F32 ? BIAS_ONE_ROW
                                             : BIAS_TWO_ROWS;
}

/* Returns false if there is none. */
static bool take_next_route(Product *product)
{
    if (product->route == BIAS_ABSENT || product->route == BIAS_FILL)
        return false;
    product->route = product->route == BIAS_TWO_ROWS ? BIAS_ROW_AND_FILL : BIAS_FILL;
    return true;
}

/* By the first route, from the product's own on, for which cuBLASLt offers an algorithm. */
static bool prepare_product(Product *product, const Gpu *gpu, const KernelSpec *spec, int alignment_bits, Error *error)
{
    gpu_gemm_release(product->gemm);
    product->gemm = NULL;
    do {
        const GemmShape shape = product_shape(spec, product->route, 1 << alignment_bits);
        if (gpu_gemm_prepare(&product->gemm, gpu, &shape, error))
            return true;
    } while (take_next_route(product));
    return false;
}

static bool prepare(void **prepared, const Gpu *gpu, const KernelSpec *spec, Error *error)
{
    Linear *linear = *prepared = ARENA_NEW(gpu->arena, Linear, 1);
    for (int i = 0; i < COUNT_OF(linear->by_alignment); i++)
        linear->by_alignment[i].route = best_route(spec);
    return prepare_product(&linear->by_alignment[FULL_ALIGNMENT_BITS], gpu, spec, FULL_ALIGNMENT_BITS, error);
}

static void release(void *prepared)
{
    const Linear *linear = prepared;
    for (int i = 0; i < COUNT_OF(linear->by_alignment); i++)
        gpu_gemm_release(linear->by_alignment[i].gemm);
}

/* Queues whatever must be done to the bias first, and points the product at the outcome. */
static bool route_bias(GemmOperands *operands, BiasRoute route, const GpuTask *task, Error *error)
{
    if (route == BIAS_ABSENT || (route == BIAS_ONE_ROW && (uintptr_t)operands->bias % GEMM_BIAS_ALIGNMENT == 0))
        return true;
    const TensorSpec *result = &task->spec->out[0];
    const LinearSizes sizes = linear_sizes(task->spec);
    char *workspace = operands->workspace;
    const bool fills = route >= BIAS_ROW_AND_FILL;
    const BiasParts parts = {.dtype = result->dtype,
                             .bias = operands->bias,
                             .rounded = route == BIAS_FILL ? NULL : workspace + sizes.rows[0],
                             .rest = fills ? operands->c : workspace + sizes.rows[1],
                             .rows = fills ? shape_rows(result->shape) : 1,
                             .width = shape_width(result->shape),
                             .stride = result->stride};
    split_bias(parts, task->stream);
    operands->bias = parts.rounded;
    operands->second_bias = parts.rest;
    return gpu_check(cudaGetLastError(), "a kernel's launch", error);
}

static bool launch_product(const Product *product, const GpuTask *task, Error *error)
{
    const Operands *given = task->operands;
    GemmOperands operands = {given->out[0], given->in[0], given->in[1], given->in[2], .workspace = given->workspace};
    return route_bias(&operands, product->route, task, error) &&
           gpu_gemm_launch(product->gemm, operands, task->stream, error);
}

/* A refusal follows from the shapes, so it comes at the first launch, and every run takes the same route. */
static bool launch(const GpuTask *task, Error *error)
{
    const Operands *given = task->operands;
    const int bits = __builtin_ctzll((uintptr_t)given->in[0] | (uintptr_t)given->in[1] | (uintptr_t)given->out[0] |
                                     1U << FULL_ALIGNMENT_BITS);
    Product *product = &((Linear *)task->prepared)->by_alignment[bits];
    if (!product->gemm && !prepare_product(product, task->gpu, task->spec, bits, error))
        return false;
    while (!launch_product(product, task, error))
        if (!gpu_gemm_is_refused(product->gemm) || !take_next_route(product) ||
            !prepare_product(product, task->gpu, task->spec, bits, error))
            return false;
    return true;
}

const GpuOp gpu_linear = {launch, prepare, release};
