/* NCCL's communicators, each as one of MPI's. Making one waits for all its ranks, as NCCL's does. */
#include "tests/sim/nccl/communicator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_COMMUNICATORS = 64 };

static struct ncclComm communicators[MOST_COMMUNICATORS];
static int communicator_count;

void communicator_check(const struct ncclComm *communicator)
{
    if ((uintptr_t)communicator - (uintptr_t)communicators >= sizeof communicators)
        sim_fail("NCCL is given no communicator");
    if (communicator->state != COMMUNICATOR_OPEN)
        sim_fail("a communicator is used after its end");
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = (int)sim_setting("SIM_NCCL_VERSION", NCCL_VERSION_CODE);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError ? "ncclRemoteError" : "ncclInternalError";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    *uniqueId = (ncclUniqueId){0};
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "simulated %d %d", getpid(), communicator_count);
    return sim_call_fails() ? ncclInternalError : ncclSuccess;
}

static ncclResult_t split(ncclComm_t *out, MPI_Comm parent, int color, int key)
{
    if (communicator_count == MOST_COMMUNICATORS)
        sim_fail("%d communicators were made, which must be a leak", MOST_COMMUNICATORS);
    ncclComm_t made = &communicators[communicator_count++];
    MPI_Comm_split(parent, color, key, &made->mpi);
    /* A message that is too long for its receive is a fault to explain, and not MPI's to report. */
    MPI_Comm_set_errhandler(made->mpi, MPI_ERRORS_RETURN);
    MPI_Comm_rank(made->mpi, &made->rank);
    MPI_Comm_size(made->mpi, &made->size);
    *out = sim_call_fails() ? NULL : made;
    return *out ? ncclSuccess : ncclInternalError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    if (sim_setting("NCCL_NVLS_ENABLE", 2) == 2)
        sim_fail("NCCL is left to use NVLS, whose sums do not repeat");
    ncclUniqueId first = commId;
    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (strncmp(commId.internal, "simulated", strlen("simulated")) != 0 ||
        memcmp(first.internal, commId.internal, sizeof first.internal) != 0)
        sim_fail("all ranks must give ncclCommInitRank one id from ncclGetUniqueId");
    const ncclResult_t status = split(comm, MPI_COMM_WORLD, 0, rank);
    if (status == ncclSuccess && ((*comm)->size != nranks || (*comm)->rank != rank))
        sim_fail("ncclCommInitRank is told rank %d of %d, but it is %d of %d", rank, nranks, (*comm)->rank,
                 (*comm)->size);
    return status;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config)
{
    communicator_check(comm);
    if (color < 0 || config)
        sim_fail("only a split with a color and no config is simulated");
    if (comm->unfinished)
        sim_fail("a communicator is split while it has work queued");
    return split(newcomm, comm->mpi, color, key);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    communicator_check(comm);
    *asyncError = comm->unfinished && sim_setting("SIM_NETWORK_DOWN", 0) ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

/* NCCL's may wait for the other ranks, so this one does. */
ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    communicator_check(comm);
    if (comm->unfinished)
        sim_fail("a communicator is destroyed while it has work queued");
    MPI_Barrier(comm->mpi);
    MPI_Comm_free(&comm->mpi);
    comm->state = COMMUNICATOR_DESTROYED;
    return sim_call_fails() ? ncclInternalError : ncclSuccess;
}

/* As before NCCL 2.22: even in a group, it frees memory at once, which waits for the kernels of every communicator. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    communicator_check(comm);
    comm->state = COMMUNICATOR_ABORTED;
    const time_t deadline = time(NULL) + sim_setting("SIM_PATIENCE", 60);
    for (const struct ncclComm *other = communicators; other < communicators + communicator_count; other++)
        while (other->unfinished && other->state == COMMUNICATOR_OPEN) {
            if (time(NULL) > deadline)
                sim_fail("an abort waits for a collective of a communicator that nobody aborts");
            usleep(1000);
        }
    return ncclSuccess;
}
