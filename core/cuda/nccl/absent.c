/* Takes the place of collectives.c in a build without NCCL. No rank can connect, so nothing else here is reached. */
#include "core/cuda/nccl/collectives.h"

static bool refuse(Error *error)
{
    return error_input(error,
                       "several GPUs need NCCL, and this ftrain was built without it; install NCCL 2.18 or later "
                       "with its header (libnccl-dev) and run make again, or start one rank");
}

bool nccl_connect(Gpu *gpu, const Communicator *communicator, Error *error)
{
    (void)gpu, (void)communicator;
    return refuse(error);
}

bool nccl_poll(const Gpu *gpu, Error *error)
{
    (void)gpu;
    return refuse(error);
}

bool nccl_disconnect(Gpu *gpu, Error *error)
{
    (void)gpu;
    return refuse(error);
}

void nccl_abort(Gpu *gpu)
{
    (void)gpu;
}

const GpuOp gpu_collective = {0};
