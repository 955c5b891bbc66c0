/* The hardware that `ftrain plan` plans for, which need not be present. */
#pragma once

#include "cmd/common/settings.h"
#include "parallel/machine.h"

typedef struct {
    int ranks, nodes;
    Hardware hardware;    /* with nothing left as auto */
    Machine machine;      /* as named, or else the likeliest that is built in */
    bool described;       /* the user named the hardware, or its memory */
    int64_t memory_bytes; /* of each rank's device, before the allowance; 0 if it is not known */
    Backend *backend;     /* which can size kernels, but not run them */
    Backend gpu;
} Target;

/* From --ranks, --nodes, --memory and the settings. The target must not be moved. Close it even after a failure. */
bool target_open(Target *out, const Invocation *call, const Settings *settings, Error *error);
/* For a launch that is evidently not meant for this machine. */
void target_lift_limits(Target *target);
void target_close(Target *target);
