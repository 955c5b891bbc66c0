/* What takes the place of frontend.cpp in a build without cuDNN or its frontend. */
#include "core/cuda/cudnn/frontend.h"

static bool refuse(Error *error)
{
    return error_system(error, "this ftrain was built without cuDNN; run make again, which says how to get it");
}

Label cudnn_version(void)
{
    return (Label){"no cuDNN"};
}

bool cudnn_open(struct cudnnContext **out, Error *error)
{
    (void)out;
    return refuse(error);
}

void cudnn_close(struct cudnnContext *handle)
{
    (void)handle;
}

bool cudnn_plan(CudnnPlan **out, const Gpu *gpu, const FusedProblem *problem, Error *error)
{
    (void)out, (void)gpu, (void)problem;
    return refuse(error);
}

bool cudnn_plan_convolution(CudnnPlan **out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error)
{
    (void)out, (void)gpu, (void)spec, (void)room;
    return refuse(error);
}

void cudnn_plan_release(CudnnPlan *plan)
{
    (void)plan;
}

int64_t cudnn_plan_workspace_bytes(const CudnnPlan *plan)
{
    (void)plan;
    return 0;
}

bool cudnn_plan_launch(const CudnnPlan *plan, const FusedOperands *operands, cudaStream_t stream, Error *error)
{
    (void)plan, (void)operands, (void)stream;
    return refuse(error);
}
