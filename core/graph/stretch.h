/* Finds the stretches of a program in which a GPU would wait for its host to launch kernels. */
#pragma once

#include "core/graph/program.h"

/* Instructions in a row on the compute stream, with no event between them. */
typedef struct {
    int64_t count; /* at least 1, even if the first instruction is of another kind */
    bool launch_bound;
} Stretch;

Stretch stretch_from(const Program *program, int64_t first);
