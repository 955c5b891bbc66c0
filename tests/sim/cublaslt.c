/* A stand-in for cuBLASLt. It takes only what the backend has reason to ask, and holds that to the documented rules,
 * many of which the library itself does not check. */
#include "core/base/integer.h"
#include "tests/sim/product.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum { ASSUMED_ALIGNMENT = 256, WIDEST_LOAD = 16, OFFERS = 2 };

#define REQUIRE(condition, ...) ((condition) ? (void)0 : sim_fail("cuBLASLt: " __VA_ARGS__))

typedef struct {
    int32_t operation[2];
    uint32_t epilogue;
    int32_t bias_type; /* -1 for that of D */
    const void *bias;
    bool tf32;
} Description;

typedef struct {
    uint64_t workspace_bytes;
    uint32_t reductions, alignment[SIM_MATRICES];
} Preference;

/* An algorithm serves the problem and the preferences that it was chosen for. */
typedef struct {
    uint64_t problem;
    Preference preference;
    int place; /* among the heuristic's offers */
} Algorithm;

_Static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t), "an algorithm is passed by value");

static cublasStatus_t next_status(void)
{
    return sim_call_fails() ? CUBLAS_STATUS_INTERNAL_ERROR : CUBLAS_STATUS_SUCCESS;
}

/* `out` is the address of a handle. */
static cublasStatus_t create(void *out, const void *initial, size_t bytes)
{
    if (sim_call_fails())
        return CUBLAS_STATUS_INTERNAL_ERROR;
    void *object = malloc(bytes);
    if (!object)
        return CUBLAS_STATUS_ALLOC_FAILED;
    memcpy(object, initial, bytes);
    memcpy(out, &object, sizeof object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t destroy(void *object)
{
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_field(void *field, size_t field_bytes, const void *value, size_t bytes)
{
    REQUIRE(bytes == field_bytes, "an attribute of %zu bytes is given %zu", field_bytes, bytes);
    memcpy(field, value, bytes);
    return next_status();
}

#define SET(field) set_field(&(field), sizeof(field), value, bytes)

size_t cublasLtGetVersion(void)
{
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_ALLOC_FAILED: return "CUBLAS_STATUS_ALLOC_FAILED";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
    default: return "CUBLAS_STATUS_INTERNAL_ERROR";
    }
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return cublasLtGetStatusName(status);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *out)
{
    return create(out, "", 1);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return destroy(handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading)
{
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16BF, "type %d is not simulated", type);
    const SimMatrix matrix = {type, .batch = 1, .rows = (int64_t)rows, .columns = (int64_t)columns, .leading = leading};
    return create(out, &matrix, sizeof matrix);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    return destroy(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void *value,
                                                size_t bytes)
{
    SimMatrix *matrix = (SimMatrix *)layout;
    switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(matrix->batch);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(matrix->batch_stride);
    default: sim_fail("cuBLASLt: layout attribute %d is not simulated", attribute);
    }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t compute, cudaDataType_t scale)
{
    const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    REQUIRE((compute == CUBLAS_COMPUTE_32F || tf32) && scale == CUDA_R_32F, "sums and scales must be fp32");
    const Description description = {
        {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT, .bias_type = -1, .tf32 = tf32};
    return create(out, &description, sizeof description);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description)
{
    return destroy(description);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes)
{
    Description *description = (Description *)handle;
    switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(description->operation[SIM_A]);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(description->operation[SIM_B]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(description->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(description->bias);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return SET(description->bias_type);
    default: sim_fail("cuBLASLt: product attribute %d is not simulated", attribute);
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out)
{
    Preference preference = {.reductions = CUBLASLT_REDUCTION_SCHEME_MASK};
    for (int i = 0; i < SIM_MATRICES; i++)
        preference.alignment[i] = ASSUMED_ALIGNMENT;
    return create(out, &preference, sizeof preference);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return destroy(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t bytes)
{
    Preference *preference = (Preference *)handle;
    switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(preference->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(preference->reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(preference->alignment[SIM_A]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(preference->alignment[SIM_B]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(preference->alignment[SIM_C]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(preference->alignment[SIM_D]);
    default: sim_fail("cuBLASLt: preference %d is not simulated", attribute);
    }
}

/* Whether no two matrices of a batch share an element: they follow one another, or lie side by side in the columns. */
static bool batch_is_disjoint(const SimMatrix *matrix)
{
    return matrix->batch == 1 || matrix->batch_stride >= (matrix->columns - 1) * matrix->leading + matrix->rows ||
           (matrix->batch_stride >= matrix->rows &&
            (matrix->batch - 1) * matrix->batch_stride + matrix->rows <= matrix->leading);
}

static void check_shapes(const SimProduct *product)
{
    const SimMatrix *a = &product->matrix[SIM_A], *b = a + SIM_B, *c = a + SIM_C, *d = a + SIM_D;
    for (const SimMatrix *matrix = a; matrix <= d; matrix++) {
        const int name = 'A' + (int)(matrix - a);
        REQUIRE(matrix->rows > 0 && matrix->columns > 0 && matrix->batch > 0, "%c is empty", name);
        REQUIRE(int_max(matrix->columns, matrix->leading) <= INT32_MAX, "%c is too large", name);
        /* The manual allows C alone a leading dimension of 0, to add one column to all. */
        REQUIRE(matrix->leading >= matrix->rows || (matrix == c && c->leading == 0),
                "%c has %lld rows, but a leading dimension of %lld", name, (long long)matrix->rows,
                (long long)matrix->leading);
        REQUIRE(matrix->batch == d->batch, "%c and D differ in their batches", name);
    }
    const bool turn_a = product->transposed[SIM_A], turn_b = product->transposed[SIM_B];
    REQUIRE((turn_a ? a->columns : a->rows) == d->rows && (turn_b ? b->rows : b->columns) == d->columns &&
                (turn_a ? a->rows : a->columns) == (turn_b ? b->columns : b->rows),
            "the shapes of A, B and D do not make a product");
    REQUIRE(c->rows == d->rows && c->columns == d->columns, "C and D differ in shape");
    REQUIRE(a->type == b->type && c->type == d->type && (d->type == a->type || d->type == CUDA_R_32F),
            "no product has these types");
    REQUIRE(batch_is_disjoint(d), "the matrices of D overlap");
}

static SimProduct checked_product(const Description *description, const cublasLtMatrixLayout_t *layouts)
{
    SimProduct product = {0};
    for (int i = 0; i < SIM_MATRICES; i++)
        product.matrix[i] = *(const SimMatrix *)layouts[i];
    for (int i = SIM_A; i <= SIM_B; i++) {
        product.transposed[i] = description->operation[i] == CUBLAS_OP_T;
        REQUIRE(product.transposed[i] || description->operation[i] == CUBLAS_OP_N, "an operation is neither N nor T");
    }
    REQUIRE(description->epilogue == CUBLASLT_EPILOGUE_DEFAULT || description->epilogue == CUBLASLT_EPILOGUE_BIAS,
            "epilogue %u is not simulated", description->epilogue);
    REQUIRE(description->bias_type == -1 || description->bias_type == (int32_t)product.matrix[SIM_D].type,
            "a bias has the type of D");
    check_shapes(&product);
    return product;
}

static uint64_t fingerprint(const SimProduct *product, const Description *description)
{
    uint64_t hash = description->epilogue * 4 + product->transposed[SIM_A] * 2 + product->transposed[SIM_B];
    for (size_t i = 0; i < sizeof product->matrix; i++)
        hash = hash * 1000003 + ((const unsigned char *)product->matrix)[i];
    return hash;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    REQUIRE(handle && wanted > 0, "the heuristic needs a handle, and room for a result");
    const Description *description = (const Description *)operation;
    const SimProduct product = checked_product(description, (cublasLtMatrixLayout_t[]){a, b, c, d});
    Algorithm algorithm = {fingerprint(&product, description), .preference = *(const Preference *)preference};
    REQUIRE(!(algorithm.preference.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "split sums must be kept to the compute type");
    for (int i = 0; i < SIM_MATRICES; i++) {
        const uint32_t alignment = algorithm.preference.alignment[i];
        REQUIRE(alignment >= sim_element_bytes(product.matrix[i].type) && !(alignment & (alignment - 1)),
                "%c is promised an alignment of %u", 'A' + i, alignment);
    }
    *found = 0;
    if (product.matrix[SIM_A].type == CUDA_R_16BF && sim_setting("SIM_CAPABILITY", 90) < 80)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (description->epilogue != CUBLASLT_EPILOGUE_DEFAULT && sim_setting("SIM_NO_EPILOGUES", 0))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (product.matrix[SIM_C].leading == 0 && sim_setting("SIM_NO_BROADCAST", 0))
        return CUBLAS_STATUS_SUCCESS;
    for (; algorithm.place < int_min(wanted, OFFERS); algorithm.place++) {
        cublasLtMatmulHeuristicResult_t *result = &results[(*found)++];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = algorithm.preference.workspace_bytes};
        memcpy(&result->algo, &algorithm, sizeof algorithm);
    }
    return next_status();
}

static void check_addresses(const SimProduct *product, const Preference *promised)
{
    for (int i = 0; i < SIM_MATRICES; i++)
        REQUIRE((uintptr_t)product->address[i] % promised->alignment[i] == 0,
                "%c is not aligned to %u bytes, as the heuristic was told", 'A' + i, promised->alignment[i]);
    REQUIRE((uintptr_t)product->bias % WIDEST_LOAD == 0, "the bias is not aligned to %d bytes", WIDEST_LOAD);
    REQUIRE(product->address[SIM_D] != product->address[SIM_A] && product->address[SIM_D] != product->address[SIM_B],
            "D lies over A or B");
    REQUIRE(product->address[SIM_C] != product->address[SIM_D] ||
                memcmp(&product->matrix[SIM_C], &product->matrix[SIM_D], sizeof(SimMatrix)) == 0,
            "C and D share an address but not a layout");
    REQUIRE(product->workspace_bytes >= promised->workspace_bytes, "the workspace is less than the algorithm needs");
    REQUIRE(product->workspace_bytes == 0 || (uintptr_t)product->workspace % ASSUMED_ALIGNMENT == 0,
            "the workspace is not aligned to %d bytes", ASSUMED_ALIGNMENT);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *chosen, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    REQUIRE(handle && chosen, "a product needs a handle, and an algorithm from the heuristic");
    const Description *description = (const Description *)operation;
    SimProduct product =
        checked_product(description, (cublasLtMatrixLayout_t[]){a_layout, b_layout, c_layout, d_layout});
    Algorithm algorithm;
    memcpy(&algorithm, chosen, sizeof algorithm);
    REQUIRE(algorithm.problem == fingerprint(&product, description), "the algorithm was chosen for another product");
    if (description->epilogue == CUBLASLT_EPILOGUE_BIAS) {
        product.bias = description->bias;
        REQUIRE(product.bias, "the epilogue has no bias");
    }
    memcpy(product.address, (const void *[]){a, b, c, d}, sizeof product.address);
    product.tf32 = description->tf32;
    REQUIRE(!product.tf32 || product.matrix[SIM_A].type == CUDA_R_32F, "TF32 is for operands in fp32");
    product.alpha = *(const float *)alpha;
    product.beta = *(const float *)beta;
    product.workspace = workspace;
    product.workspace_bytes = workspace_bytes;
    check_addresses(&product, &algorithm.preference);
    if (algorithm.place < sim_setting("SIM_REFUSED_ALGORITHMS", 0))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if ((product.bias && sim_setting("SIM_REFUSED_EPILOGUES", 0)) ||
        (sim_is_captured(stream) && sim_setting("SIM_SPOILED_CAPTURES", 0) == 2))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (sim_call_fails())
        return CUBLAS_STATUS_INTERNAL_ERROR;
    sim_enqueue(stream, sim_product_run, &product, sizeof product);
    return CUBLAS_STATUS_SUCCESS;
}
