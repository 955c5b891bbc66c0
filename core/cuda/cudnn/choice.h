/* Whether cuDNN is used. Each op that it can do has a plain path too, and says so when bf16 has to take that. */
#pragma once

#include "core/cuda/task.h"

/* Opens cuDNN if it can, unless FTRAIN_CUDNN=0. The device is current, and has its arena. */
bool gpu_cudnn_open(Gpu *gpu, Error *error);
/* Safe after an opening that failed. */
void gpu_cudnn_close(Gpu *gpu);
/* For the device's description: cuDNN's version, or "no cuDNN". */
Label gpu_cudnn_library(const Gpu *gpu);

typedef enum { OBSTACLE_ABSENCE, OBSTACLE_LAYOUT, OBSTACLE_PLAN, OBSTACLE_ADDRESS, OBSTACLE_COUNT } Obstacle;

/* For an op that would gain by it. It tells of a library that is wanted and absent. */
bool gpu_cudnn_is_ready(const Gpu *gpu, const KernelSpec *spec);
/* Warns that an op takes its plain path. */
void gpu_cudnn_tell(const Gpu *gpu, const KernelSpec *spec, Obstacle obstacle, const char *reason);
