/* A communicator for each group of ranks in the mesh, and the collective ops on them. */
#include "core/cuda/nccl/collectives.h"

#include "core/base/host.h"
#include "core/cuda/nccl/library.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long a rank whose peer has gone listens for the cause, before it blames the network. */
enum { LISTENING_SECONDS = 2 };

typedef struct Nccl {
    NcclLibrary library;
    Communicator communicator;
    int device;
    ncclComm_t along[AXIS_COUNT];  /* NULL where this rank is alone */
    ncclComm_t opened[AXIS_COUNT]; /* each of those once */
    int count;
} Nccl;

static bool check(const Nccl *nccl, ncclResult_t status, const char *call, Error *error)
{
    if (status == ncclSuccess)
        return true;
    const char *detail = nccl->library.ncclGetLastError(NULL);
    error_system(error, "%s failed: %s%s%s; NCCL_DEBUG=WARN says more", call, nccl->library.ncclGetErrorString(status),
                 *detail ? ": " : "", detail);
    const double deadline = host_seconds() + LISTENING_SECONDS;
    while ((status == ncclRemoteError || status == ncclSystemError) && host_seconds() < deadline) {
        nccl->communicator.poll(nccl->communicator.world);
        usleep(1000);
    }
    return false;
}

#define NCCL_CALL(nccl, error, function, ...) check(nccl, (nccl)->library.function(__VA_ARGS__), #function, error)

/* ---- Connecting ---- */

/* What each rank tells the others. */
typedef struct {
    ncclUniqueId id; /* the first rank's counts */
    int version, visible_gpus;
    cudaUUID_t gpu;
    char host[64]; /* NCCL_HOSTID, by which NCCL takes ranks on one GPU for different machines */
} Greeting;

static bool write_greeting(Nccl *nccl, Greeting *out, Error *error)
{
    struct cudaDeviceProp properties;
    if (!GPU_CALL(error, cudaGetDevice, &nccl->device) ||
        !GPU_CALL(error, cudaGetDeviceProperties, &properties, nccl->device) ||
        !GPU_CALL(error, cudaGetDeviceCount, &out->visible_gpus))
        return false;
    out->gpu = properties.uuid;
    const char *host = getenv("NCCL_HOSTID");
    snprintf(out->host, sizeof out->host, "%s", host ? host : "");
    return NCCL_CALL(nccl, error, ncclGetVersion, &out->version) &&
           (nccl->communicator.mesh.rank > 0 || NCCL_CALL(nccl, error, ncclGetUniqueId, &out->id));
}

static bool check_greetings(const Greeting *all, int count, Error *error)
{
    for (int rank = 1; rank < count; rank++) {
        if (all[rank].version != all[0].version)
            return error_input(error, "rank 0 has NCCL %d and rank %d has %d; install one version on every machine",
                               all[0].version, rank, all[rank].version);
        for (int other = 0; other < rank; other++)
            if (memcmp(&all[rank].gpu, &all[other].gpu, sizeof(cudaUUID_t)) == 0 &&
                strcmp(all[rank].host, all[other].host) == 0)
                return error_input(error,
                                   "ranks %d and %d would share a GPU (they see %d); start no more ranks on a machine "
                                   "than it has GPUs, check CUDA_VISIBLE_DEVICES, or use run.device=cpu",
                                   other, rank, all[rank].visible_gpus);
    }
    return true;
}

/* A communicator takes much of a GPU's memory, so axes that have the same ranks share one. */
static ncclComm_t find_communicator(const Nccl *nccl, const Group *wanted)
{
    for (Axis axis = 0; axis < AXIS_COUNT; axis++) {
        const Group group = mesh_group(&nccl->communicator.mesh, axis);
        if (nccl->along[axis] && group.size == wanted->size && group.stride == wanted->stride)
            return nccl->along[axis];
    }
    return NULL;
}

static bool open_communicators(Nccl *nccl, ncclUniqueId id, Error *error)
{
    const Group all = mesh_group(&nccl->communicator.mesh, AXIS_ALL);
    if (!NCCL_CALL(nccl, error, ncclCommInitRank, &nccl->along[AXIS_ALL], all.size, id, all.index))
        return false;
    nccl->opened[nccl->count++] = nccl->along[AXIS_ALL];
    for (Axis axis = 0; axis < AXIS_ALL; axis++) {
        const Group group = mesh_group(&nccl->communicator.mesh, axis);
        nccl->along[axis] = find_communicator(nccl, &group);
        if (nccl->along[axis] || group.size == 1)
            continue;
        if (!NCCL_CALL(nccl, error, ncclCommSplit, nccl->along[AXIS_ALL], group.first, group.index, &nccl->along[axis],
                       NULL))
            return false;
        nccl->opened[nccl->count++] = nccl->along[axis];
    }
    return true;
}

bool nccl_connect(Gpu *gpu, const Communicator *communicator, Error *error)
{
    Nccl *nccl = ARENA_NEW(gpu->arena, Nccl, 1);
    nccl->communicator = *communicator;
    const int ranks = mesh_group(&communicator->mesh, AXIS_ALL).size;
    Greeting own = {0}, *all = ARENA_NEW(gpu->arena, Greeting, ranks);
    /* A rank that waits in NCCL cannot hear that another has failed. So all that is likely to fail comes first. */
    if (!nccl_load(&nccl->library, error) || !write_greeting(nccl, &own, error))
        return false;
    communicator->gather(communicator->world, &own, sizeof own, all);
    gpu->nccl = nccl;
    return check_greetings(all, ranks, error) && open_communicators(nccl, all[0].id, error);
}

bool nccl_poll(const Gpu *gpu, Error *error)
{
    const Nccl *nccl = gpu->nccl;
    nccl->communicator.poll(nccl->communicator.world);
    for (int i = 0; i < nccl->count; i++) {
        ncclResult_t status = ncclSuccess;
        if (!NCCL_CALL(nccl, error, ncclCommGetAsyncError, nccl->opened[i], &status) ||
            !check(nccl, status, "a collective", error))
            return false;
    }
    return true;
}

bool nccl_disconnect(Gpu *gpu, Error *error)
{
    Nccl *nccl = gpu->nccl;
    /* Destroying may wait for the others, so first hear that all have come this far. */
    const int ranks = mesh_group(&nccl->communicator.mesh, AXIS_ALL).size;
    nccl->communicator.gather(nccl->communicator.world, "", 1, ARENA_NEW(gpu->arena, char, ranks));
    while (nccl->count > 0)
        if (!NCCL_CALL(nccl, error, ncclCommDestroy, nccl->opened[--nccl->count])) {
            nccl_abort(gpu);
            return false;
        }
    gpu->nccl = NULL;
    return true;
}

typedef struct {
    const Nccl *nccl;
    ncclComm_t communicator;
    pthread_t thread;
    bool started;
} Abort;

static void *abort_communicator(void *argument)
{
    const Abort *job = argument;
    /* A new thread is on the first GPU, and would take memory there. */
    (void)cudaSetDevice(job->nccl->device);
    (void)job->nccl->library.ncclCommAbort(job->communicator);
    return NULL;
}

/* All at once, since freeing one communicator may wait for a kernel that only the abort of another ends. A group does
 * that only from NCCL 2.22 on. Something has failed already, and that is what the user is told. */
void nccl_abort(Gpu *gpu)
{
    Nccl *nccl = gpu->nccl;
    Abort jobs[AXIS_COUNT];
    for (int i = 0; i < nccl->count; i++) {
        jobs[i] = (Abort){nccl, .communicator = nccl->opened[i]};
        jobs[i].started = pthread_create(&jobs[i].thread, NULL, abort_communicator, &jobs[i]) == 0;
    }
    for (int i = 0; i < nccl->count; i++)
        if (jobs[i].started)
            pthread_join(jobs[i].thread, NULL);
        else
            abort_communicator(&jobs[i]);
    gpu->nccl = NULL;
}

/* ---- The ops ---- */

/* Only floats are summed. Anything else is moved as bytes. */
static ncclDataType_t type_of(const TensorSpec *tensor)
{
    return tensor->dtype == DTYPE_F32 ? ncclFloat32 : tensor->dtype == DTYPE_BF16 ? NCCL_BFLOAT16 : ncclUint8;
}

static size_t count_of(const TensorSpec *tensor)
{
    return (size_t)(type_of(tensor) == ncclUint8 ? tensor_bytes(tensor) : shape_count(tensor->shape));
}

static bool post_messages(const GpuTask *task, ncclComm_t communicator, Error *error)
{
    const Nccl *nccl = task->gpu->nccl;
    const TensorSpec *in = task->spec->in, *out = task->spec->out;
    const Collective *how = &task->spec->attributes.collective;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (in[slot].dtype && !NCCL_CALL(nccl, error, ncclSend, task->operands->in[slot], count_of(&in[slot]),
                                         type_of(&in[slot]), how->to, communicator, task->stream))
            return false;
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (out[slot].dtype && !NCCL_CALL(nccl, error, ncclRecv, task->operands->out[slot], count_of(&out[slot]),
                                          type_of(&out[slot]), how->from[slot], communicator, task->stream))
            return false;
    return true;
}

/* A send waits for its receive, so only in one group can two ranks send to each other. */
static bool exchange(const GpuTask *task, ncclComm_t communicator, Error *error)
{
    const Nccl *nccl = task->gpu->nccl;
    if (!check(nccl, nccl->library.ncclGroupStart(), "ncclGroupStart", error))
        return false;
    const bool posted = post_messages(task, communicator, error);
    const ncclResult_t status = nccl->library.ncclGroupEnd();
    return posted && check(nccl, status, "ncclGroupEnd", error);
}

/* The overlaps that op.h allows are exactly those that NCCL takes as in place. */
static bool launch_collective(const GpuTask *task, Error *error)
{
    const Nccl *nccl = task->gpu->nccl;
    assert(nccl);
    const KernelSpec *spec = task->spec;
    ncclComm_t communicator = nccl->along[spec->attributes.collective.group.axis];
    if (spec->op == OP_EXCHANGE)
        return exchange(task, communicator, error);
    const void *x = task->operands->in[0];
    void *y = task->operands->out[0];
    const ncclDataType_t type = type_of(&spec->in[0]);
    if (spec->op == OP_ALL_GATHER)
        return NCCL_CALL(nccl, error, ncclAllGather, x, y, count_of(&spec->in[0]), type, communicator, task->stream);
    assert(type != ncclUint8 && spec->in[0].dtype == spec->out[0].dtype);
    const size_t count = count_of(&spec->out[0]);
    if (spec->op == OP_ALL_REDUCE)
        return NCCL_CALL(nccl, error, ncclAllReduce, x, y, count, type, ncclSum, communicator, task->stream);
    return NCCL_CALL(nccl, error, ncclReduceScatter, x, y, count, type, ncclSum, communicator, task->stream);
}

const GpuOp gpu_collective = {.launch = launch_collective};
