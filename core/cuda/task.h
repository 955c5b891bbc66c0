/* The line between the CUDA backend and what it runs: our own kernels, and the wrappers of NVIDIA's libraries.
 * Both C and C++ include this. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/graph/backend.h"

/* What ops may know of the open device, and the handles that they share. The backend owns all of it. */
typedef struct {
    Arena *arena;   /* lasts until the backend is closed */
    int capability; /* 90 for sm_90 */
    int multiprocessors;
    bool tf32;      /* as in Backend */
    bool capturing; /* so a library that refuses a launch may only be refusing the capture */
    struct cublasLtContext *cublas;
    struct cudnnContext *cudnn; /* NULL where cuDNN is not used */
    const char *cudnn_device;   /* NULL; or, with no handle, the JSON of an absent device that cuDNN is to plan for */
    struct CudnnChoice *cudnn_choice;
    struct Nccl *nccl; /* while ranks are connected */
} Gpu;

/* Ampere is the first that does, and the first with TF32. */
enum { FIRST_BF16_CAPABILITY = 80 };

static inline bool gpu_multiplies_bf16(const Gpu *gpu)
{
    return gpu->capability >= FIRST_BF16_CAPABILITY;
}

typedef struct {
    const Gpu *gpu;
    const KernelSpec *spec;
    const Operands *operands; /* its workspace has cuda_workspace_bytes(spec), of any content */
    cudaStream_t stream;
    void *prepared; /* what `prepare` gave */
} GpuTask;

typedef struct {
    /* Queues the work and returns at once. After it, the backend asks cudaGetLastError about any kernel launch. */
    bool (*launch)(const GpuTask *task, Error *error);
    /* Both may be NULL. */
    bool (*prepare)(void **prepared, const Gpu *gpu, const KernelSpec *spec, Error *error);
    void (*release)(void *prepared);
} GpuOp;

/* Whether a call into the CUDA runtime succeeded. If not, the error names the call, and the remedy if one is known. */
bool gpu_check(cudaError_t status, const char *call, Error *error);
#define GPU_CALL(error, function, ...) gpu_check(function(__VA_ARGS__), #function, error)
/* Reads an environment variable by which a user does without `what`: 0 for that, and 1 or unset to have it. */
bool gpu_read_switch(bool *on, const char *variable, const char *what, Error *error);

/* Our own kernel for an op; NULL for those below. */
const GpuOp *gpu_kernel(OpKind op);
/* LINEAR and its two gradients. */
extern const GpuOp gpu_linear;
/* ATTENTION and its gradient. */
extern const GpuOp gpu_attention;
extern const GpuOp gpu_convolution;

#ifdef __cplusplus
}
#endif
