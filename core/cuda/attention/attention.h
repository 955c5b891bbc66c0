/* What attention needs of the device's opening and closing. The op itself is `gpu_attention`. */
#pragma once

#include "core/cuda/task.h"

/* Opens cuDNN if it can, unless FTRAIN_CUDNN=0. The device is current, and has its arena. */
bool gpu_attention_open(Gpu *gpu, Error *error);
/* Safe after an opening that failed. */
void gpu_attention_close(Gpu *gpu);
/* For the device's description: cuDNN's version, or "no cuDNN". */
Label gpu_attention_library(const Gpu *gpu);
