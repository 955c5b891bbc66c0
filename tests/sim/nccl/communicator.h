/* What the two halves of NCCL's stand-in share. It runs over MPI, which the program must have started. */
#pragma once

#include "core/cuda/nccl/library.h"
#include "tests/sim/sim.h"

#include <mpi.h>

/* Never freed, so that a use after its end can be told. */
struct ncclComm {
    MPI_Comm mpi;
    int rank, size;
    _Atomic enum { COMMUNICATOR_OPEN, COMMUNICATOR_ABORTED, COMMUNICATOR_DESTROYED } state;
    int64_t unfinished; /* calls whose work is queued */
};

void communicator_check(const struct ncclComm *communicator);
