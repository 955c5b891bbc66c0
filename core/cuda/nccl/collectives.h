/* The GPUs of a job, joined by NCCL. This header needs nothing of NCCL's. */
#pragma once

#include "core/cuda/task.h"

/* All ranks call it together. It refuses two ranks on one GPU. It may set `gpu->nccl` even if it fails. */
bool nccl_connect(Gpu *gpu, const Communicator *communicator, Error *error);
/* NCCL has no timeout, so any wait for the GPU must call this now and then. It ends the process if another rank has
 * failed, and returns false if the network has. */
bool nccl_poll(const Gpu *gpu, Error *error);

/* Both of these clear `gpu->nccl`. */

/* All ranks call it together, with their streams idle. */
bool nccl_disconnect(Gpu *gpu, Error *error);
/* Ends the collectives that are queued, without waiting for any rank. Their results are undefined. */
void nccl_abort(Gpu *gpu);

/* ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER and EXCHANGE. */
extern const GpuOp gpu_collective;
