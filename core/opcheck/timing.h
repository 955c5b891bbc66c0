/* How long one kernel takes on a backend, by the host's clock. */
#pragma once

#include "core/graph/backend.h"

/* What an input holds: these numbers, over and over. Zeroed, it gives reals between 0 and 1, and integers of 0. */
typedef struct {
    const double *values;
    int64_t count;
} Pattern;

/* The seconds that a launch takes among others that are queued back to back, at best, once the first is over. It
 * allocates the operands itself. `patterns` has one for each input, or is NULL; an op that takes indices or a control
 * tensor needs them to do its usual work. For a collective, all the group's ranks call it together. */
bool timing_measure(double *seconds, Backend *backend, const KernelSpec *spec, const Pattern *patterns, Error *error);

/* The bytes of a kernel's operands. An input that it changes counts twice. */
int64_t timing_bytes(const KernelSpec *spec);
