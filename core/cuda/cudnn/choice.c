/* Opens cuDNN, and tells why an op does without it. */
#include "core/cuda/cudnn/choice.h"

#include "core/cuda/cudnn/frontend.h"

struct CudnnChoice {
    bool wants_cudnn;
    Error absence;                /* why there is no cuDNN, if it is wanted */
    bool told[2][OBSTACLE_COUNT]; /* of attention, and of convolutions. A model's mostly meet the same one. */
};

bool gpu_cudnn_open(Gpu *gpu, Error *error)
{
    bool wanted = false;
    if (!gpu_read_switch(&wanted, "FTRAIN_CUDNN", "cuDNN", error))
        return false;
    gpu->cudnn_choice = ARENA_NEW(gpu->arena, struct CudnnChoice, 1);
    gpu->cudnn_choice->wants_cudnn = gpu_multiplies_bf16(gpu) && wanted;
    /* A run in fp32 loses nothing by a failure, so it is told only when an op in bf16 is prepared. */
    if (gpu->cudnn_choice->wants_cudnn && !cudnn_open(&gpu->cudnn, &gpu->cudnn_choice->absence))
        gpu->cudnn = NULL;
    return true;
}

void gpu_cudnn_close(Gpu *gpu)
{
    cudnn_close(gpu->cudnn);
    gpu->cudnn = NULL;
}

Label gpu_cudnn_library(const Gpu *gpu)
{
    return gpu->cudnn ? cudnn_version() : (Label){"no cuDNN"};
}

bool gpu_cudnn_is_ready(const Gpu *gpu, const KernelSpec *spec)
{
    if (gpu->cudnn_choice->wants_cudnn && !gpu->cudnn)
        gpu_cudnn_tell(gpu, spec, OBSTACLE_ABSENCE, gpu->cudnn_choice->absence.message);
    return gpu->cudnn;
}

void gpu_cudnn_tell(const Gpu *gpu, const KernelSpec *spec, Obstacle obstacle, const char *reason)
{
    const bool convolves = spec->op == OP_CONVOLUTION;
    bool *told = &gpu->cudnn_choice->told[convolves][obstacle];
    if (!*told)
        warning("%s%s on %s takes the slower, plain path: %s", convolves ? "convolution" : "attention",
                spec->op == OP_ATTENTION_GRADIENT ? "'s gradient" : "", shape_text(spec->in[0].shape).text, reason);
    *told = true;
}
