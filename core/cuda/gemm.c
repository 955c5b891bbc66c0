/* Products on cuBLASLt. It reads matrices by columns, so it sees each of ours transposed, and is asked for
 * c' = b' * a': its A is our b, and its B our a. Its D is our c, and its C whatever is added to that. */
#include "core/cuda/gemm.h"

#include <assert.h>
#include <cublasLt.h>

/* The heuristic sometimes offers an algorithm that cuBLASLt then refuses to launch, so the next best are kept too. */
enum { MOST_ALGORITHMS = 3 };

struct GpuGemm {
    GemmShape shape;
    const Gpu *gpu;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatrixLayout_t row; /* the second bias, seen as a matrix whose rows all lie in one place; or NULL */
    cublasLtMatmulHeuristicResult_t offers[MOST_ALGORITHMS];
    int offered, refused;
    uint64_t workspace_bytes;
};

static bool check(cublasStatus_t status, const char *call, Error *error)
{
    return status == CUBLAS_STATUS_SUCCESS || error_system(error, "%s failed: %s", call, cublasLtGetStatusName(status));
}

#define CALL(function, ...) check(function(__VA_ARGS__), #function, error)
/* An attribute is passed by address, and must have exactly the type that cublasLt.h gives it. */
#define SET(kind, object, name, Type, value)                                                                           \
    CALL(cublasLt##kind##SetAttribute, object, name, &(Type){value}, sizeof(Type))

bool gpu_gemm_open(Gpu *gpu, Error *error)
{
    return CALL(cublasLtCreate, &gpu->cublas);
}

void gpu_gemm_close(Gpu *gpu)
{
    if (gpu->cublas)
        (void)cublasLtDestroy(gpu->cublas);
}

/* A matrix that is [rows, columns] in the product. */
static bool describe_matrix(cublasLtMatrixLayout_t *out, DType dtype, int64_t rows, int64_t columns, GemmMatrix matrix,
                            int64_t batch, Error *error)
{
    assert(dtype == DTYPE_F32 || dtype == DTYPE_BF16);
    const uint64_t width = matrix.transposed ? rows : columns, height = matrix.transposed ? columns : rows;
    if (!CALL(cublasLtMatrixLayoutCreate, out, dtype == DTYPE_F32 ? CUDA_R_32F : CUDA_R_16BF, width, height,
              matrix.stride))
        return false;
    return batch == 1 ||
           (SET(MatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch) &&
            SET(MatrixLayout, *out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, matrix.batch_stride));
}

static bool describe_matrices(GpuGemm *gemm, Error *error)
{
    const GemmShape *s = &gemm->shape;
    return describe_matrix(&gemm->a, s->operands, s->m, s->k, s->a, s->batch, error) &&
           describe_matrix(&gemm->b, s->operands, s->k, s->n, s->b, s->batch, error) &&
           describe_matrix(&gemm->c, s->result, s->m, s->n, s->c, s->batch, error) &&
           (!s->second_bias || describe_matrix(&gemm->row, s->result, s->m, s->n, (GemmMatrix){0}, s->batch, error));
}

static bool set_bias(const GpuGemm *gemm, const void *bias, Error *error)
{
    return SET(MatmulDesc, gemm->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, bias);
}

static bool describe_operation(GpuGemm *gemm, Error *error)
{
    const GemmShape *shape = &gemm->shape;
    const cublasComputeType_t compute =
        gemm->gpu->tf32 && shape->operands == DTYPE_F32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    if (!CALL(cublasLtMatmulDescCreate, &gemm->operation, compute, CUDA_R_32F) ||
        !SET(MatmulDesc, gemm->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
             shape->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) ||
        !SET(MatmulDesc, gemm->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
             shape->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N))
        return false;
    /* The heuristic does not read the bias, but may take its alignment from its address. */
    const void *aligned_as_bias = (const void *)GEMM_BIAS_ALIGNMENT; /* NOLINT(performance-no-int-to-ptr) */
    return !shape->bias ||
           (SET(MatmulDesc, gemm->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS) &&
            set_bias(gemm, aligned_as_bias, error));
}

static bool state_limits(const GpuGemm *gemm, cublasLtMatmulPreference_t limits, Error *error)
{
    const GemmShape *shape = &gemm->shape;
    /* The other ways to join partial sums round each of them to the result's type. */
    return SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
               CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
           SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, gemm->workspace_bytes) &&
           SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t, shape->b.alignment) &&
           SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t, shape->a.alignment) &&
           SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t, shape->c.alignment) &&
           SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t, shape->c.alignment);
}

static bool choose_algorithm(GpuGemm *gemm, Error *error)
{
    cublasLtMatmulPreference_t limits = NULL;
    if (!CALL(cublasLtMatmulPreferenceCreate, &limits))
        return false;
    const bool ok =
        state_limits(gemm, limits, error) &&
        CALL(cublasLtMatmulAlgoGetHeuristic, gemm->gpu->cublas, gemm->operation, gemm->b, gemm->a,
             gemm->row ? gemm->row : gemm->c, gemm->c, limits, MOST_ALGORITHMS, gemm->offers, &gemm->offered) &&
        (gemm->offered > 0 || error_system(error, "cuBLASLt has no algorithm for it")) &&
        check(gemm->offers[0].state, "cublasLtMatmulAlgoGetHeuristic", error);
    (void)cublasLtMatmulPreferenceDestroy(limits);
    return ok;
}

static bool name_product(const GemmShape *shape, Error *error)
{
    return error_context(error, "the product of %s and %s in %s",
                         shape_text(SHAPE(shape->batch, shape->m, shape->k)).text,
                         shape_text(SHAPE(shape->batch, shape->k, shape->n)).text, dtype_name(shape->operands));
}

bool gpu_gemm_prepare(GpuGemm **out, const Gpu *gpu, const GemmShape *shape, Error *error)
{
    assert(!shape->c.transposed && !(shape->second_bias && shape->accumulate) && shape->batch <= INT32_MAX);
    GpuGemm *gemm = ARENA_NEW(gpu->arena, GpuGemm, 1);
    *gemm = (GpuGemm){.shape = *shape,
                      .gpu = gpu,
                      .workspace_bytes = gemm_workspace_bytes(shape->m * shape->n * shape->k * shape->batch)};
    if (!describe_matrices(gemm, error) || !describe_operation(gemm, error) || !choose_algorithm(gemm, error)) {
        gpu_gemm_release(gemm);
        return name_product(shape, error);
    }
    *out = gemm;
    return true;
}

void gpu_gemm_release(GpuGemm *gemm)
{
    if (!gemm)
        return;
    const cublasLtMatrixLayout_t layouts[] = {gemm->a, gemm->b, gemm->c, gemm->row};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i])
            (void)cublasLtMatrixLayoutDestroy(layouts[i]);
    if (gemm->operation)
        (void)cublasLtMatmulDescDestroy(gemm->operation);
}

bool gpu_gemm_is_refused(const GpuGemm *gemm)
{
    return gemm->refused == gemm->offered;
}

/* With these nothing has been queued. A grid that is too large gives the second. */
static bool is_refusal(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_EXECUTION_FAILED;
}

bool gpu_gemm_launch(GpuGemm *gemm, GemmOperands operands, cudaStream_t stream, Error *error)
{
    const GemmShape *shape = &gemm->shape;
    const float beta = shape->accumulate || shape->second_bias ? 1 : 0;
    if (shape->bias && !set_bias(gemm, operands.bias, error))
        return name_product(shape, error);
    cublasStatus_t status = CUBLAS_STATUS_NOT_SUPPORTED;
    /* The scalars and the description are read before the call returns, so the next launch may change them. */
    while (is_refusal(status) && !gpu_gemm_is_refused(gemm)) {
        status = cublasLtMatmul(gemm->gpu->cublas, gemm->operation, &shape->alpha, operands.b, gemm->b, operands.a,
                                gemm->a, &beta, gemm->row ? operands.second_bias : operands.c,
                                gemm->row ? gemm->row : gemm->c, operands.c, gemm->c, &gemm->offers[gemm->refused].algo,
                                operands.workspace, gemm->workspace_bytes, stream);
        if (gemm->gpu->capturing)
            break;
        gemm->refused += is_refusal(status);
    }
    return check(status, "cublasLtMatmul", error) || name_product(shape, error);
}
