/* cuDNN's fused attention and its convolution, as C. frontend.cpp provides it through cudnn-frontend, and absent.c
 * stands in its place in a build without that. */
#pragma once

#include "core/cuda/task.h"

#ifdef __cplusplus
extern "C" {
#endif

/* "cuDNN 9.19.0", once it has been opened. */
Label cudnn_version(void);
/* Loads the library, and makes a handle for the current device. The error says what is missing. */
bool cudnn_open(struct cudnnContext **out, Error *error);
/* Takes NULL too. */
void cudnn_close(struct cudnnContext *handle);

/* Those from FUSED_DY on belong to the gradient. */
typedef enum {
    FUSED_Q,
    FUSED_K,
    FUSED_V,
    FUSED_Y,
    FUSED_LOG_SUMS,
    FUSED_DY,
    FUSED_DQ,
    FUSED_DK,
    FUSED_DV,
    FUSED_COUNT
} FusedRole;

/* Of every address, and of every stride but those of the log sums. cuDNN needs it, but does not check. */
enum { FUSED_ALIGNMENT = 16 };

/* The axes are sample, head, token and element. The log sums are F32 and dense, with one element; the rest are BF16. */
typedef struct {
    DType dtype;
    int64_t dim[4], stride[4];
} FusedTensor;

typedef struct {
    bool gradient, causal;
    float scale;
    FusedTensor tensors[FUSED_COUNT];
} FusedProblem;

static inline int fused_tensor_count(const FusedProblem *problem)
{
    return problem->gradient ? FUSED_COUNT : FUSED_DY;
}

typedef struct CudnnPlan CudnnPlan;

/* A plan that gives the same bits every time. The error says why cuDNN has none. */
bool cudnn_plan(CudnnPlan **out, const Gpu *gpu, const FusedProblem *problem, Error *error);

/* cuDNN fuses a bias only where the channels are multiples of this. */
enum { CONVOLUTION_GRAIN = 8 };
/* The tensors of a convolution's plan. The filters have their channels last. */
enum { CONVOLUTION_X, CONVOLUTION_FILTERS, CONVOLUTION_BIAS, CONVOLUTION_Y, CONVOLUTION_TENSORS };

/* The same for a CONVOLUTION op, with a workspace of at most `room`. */
bool cudnn_plan_convolution(CudnnPlan **out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error);

/* Takes NULL too. */
void cudnn_plan_release(CudnnPlan *plan);
int64_t cudnn_plan_workspace_bytes(const CudnnPlan *plan);

typedef struct {
    void *tensors[FUSED_COUNT], *workspace;
} FusedOperands;

bool cudnn_plan_launch(const CudnnPlan *plan, const FusedOperands *operands, cudaStream_t stream, Error *error);

#ifdef __cplusplus
}
#endif
