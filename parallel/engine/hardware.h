/* Chooses a rank's device, precision and threads, so that all ranks choose alike and those of a machine share it. */
#pragma once

#include "core/graph/backend.h"

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceChoice;
typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16 } PrecisionChoice;

static inline DType precision_dtype(PrecisionChoice precision)
{
    return precision == PRECISION_BF16 ? DTYPE_BF16 : DTYPE_F32;
}

typedef struct {
    DeviceChoice device;
    PrecisionChoice precision;
    bool tf32;
    int64_t threads; /* or OPTION_AUTO */
    bool unchecked;  /* as in CudaOptions */
    bool announced;  /* it has been opened before in this launch */
} Hardware;

/* All ranks call it together, and the first time it prints their table. It leaves nothing in `hardware` as auto; a
 * named choice that cannot be had is an error. Close the backend even after a failure. */
bool hardware_open(Backend **out, Hardware *hardware, World *world, Error *error);
/* Takes NULL too. */
void hardware_close(Backend *backend);
