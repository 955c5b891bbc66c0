/* The table of our own kernels. */
#include "core/cuda/task.h"

#define DECLARE(op, name) void queue_##name(const GpuTask *task);
#define ENTRY(op, name)                                                                                                \
    case op: return &unprepared<queue_##name>;

KERNEL_OPS(DECLARE)

/* A launch reports its failure through cudaGetLastError, which the backend asks. */
template <void (*queue)(const GpuTask *)> static bool launch_by(const GpuTask *task, Error * /*error*/)
{
    queue(task);
    return true;
}

template <void (*queue)(const GpuTask *)> static const GpuOp unprepared = {launch_by<queue>, nullptr, nullptr};

const GpuOp *gpu_kernel(OpKind op)
{
    switch (op) {
        KERNEL_OPS(ENTRY)
    default: return nullptr;
    }
}
