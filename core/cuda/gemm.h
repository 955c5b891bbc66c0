/* Matrix products on cuBLASLt, described row-major. Linear layers and the plain path of attention are made of these. */
#pragma once

#include "core/cuda/gemm_sizes.h"
#include "core/cuda/task.h"

typedef struct {
    int64_t stride, batch_stride; /* elements between rows as stored, and between matrices */
    bool transposed;              /* stored the other way round */
    int alignment;                /* bytes that its address will be a multiple of, up to 256 */
} GemmMatrix;

/* The heuristic cannot be told of less, and its kernels fault on less. */
enum { GEMM_BIAS_ALIGNMENT = 16 };

/* c [m, n] = alpha * a [m, k] * b [k, n], for each of `batch` matrices. Sums are taken in fp32. */
typedef struct {
    int64_t m, n, k, batch;
    DType operands, result; /* the result has the operands' type, or F32 */
    GemmMatrix a, b, c;     /* c is never transposed */
    float alpha;
    bool accumulate;  /* adds to c */
    bool bias;        /* adds a row of the result's type, at a multiple of GEMM_BIAS_ALIGNMENT, to every row */
    bool second_bias; /* adds another such row; not with `accumulate` */
} GemmShape;

/* These make and end the handle that all products share. Closing is safe without opening. */
bool gpu_gemm_open(Gpu *gpu, Error *error);
void gpu_gemm_close(Gpu *gpu);

typedef struct GpuGemm GpuGemm;

/* The choice of algorithm follows from the shape alone, so that results repeat. */
bool gpu_gemm_prepare(GpuGemm **out, const Gpu *gpu, const GemmShape *shape, Error *error);
/* Takes NULL too. */
void gpu_gemm_release(GpuGemm *gemm);

typedef struct {
    void *c;
    const void *a, *b, *bias, *second_bias;
    void *workspace; /* gemm_workspace_bytes(m * n * k * batch), at a multiple of 256 */
} GemmOperands;

bool gpu_gemm_launch(GpuGemm *gemm, GemmOperands operands, cudaStream_t stream, Error *error);
/* After a launch that failed: whether it was only that cuBLASLt would start none of its algorithms for this shape. */
bool gpu_gemm_is_refused(const GpuGemm *gemm);
