/* The CUDA backend's table: memory, streams and events, and the choice of what runs each op.
 * Queueing returns nothing, so the first failure is kept for `await` and `finish`, and nothing is queued after it. */
#include "core/base/integer.h"
#include "core/cuda/capture.h"
#include "core/cuda/device.h"
#include "core/cuda/entry.h"
#include "core/cuda/nccl/check.h"
#include "core/cuda/nccl/collectives.h"

#include <assert.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Backend table; /* first, so that a Backend is a Cuda */
    Arena arena;
    Gpu gpu;
    DescribeOp *describe;
    cudaStream_t streams[STREAM_COUNT];
    LIST(Kernel *) kernels;
    LIST(cudaEvent_t) events;
    GpuGraphs graphs;
    bool failed;
    Error failure;
} Cuda;

struct Kernel {
    KernelSpec spec;
    const GpuOp *op;
    int64_t traffic;
    void *prepared;
};

struct Event {
    cudaEvent_t event;
};

/* Makes a call into the runtime, unless something has failed. */
#define ATTEMPT(cuda, ...) ((cuda)->failed = (cuda)->failed || !GPU_CALL(&(cuda)->failure, __VA_ARGS__))

/* ---- Streams ---- */

static bool cuda_new_event(Backend *backend, Event **out, Error *error)
{
    Cuda *cuda = (Cuda *)backend;
    *out = ARENA_NEW(&cuda->arena, Event, 1);
    if (!GPU_CALL(error, cudaEventCreateWithFlags, &(*out)->event, cudaEventDisableTiming))
        return false;
    LIST_PUSH(&cuda->arena, cuda->events, (*out)->event);
    return true;
}

static void cuda_record(Backend *backend, Stream stream, Event *event)
{
    Cuda *cuda = (Cuda *)backend;
    ATTEMPT(cuda, cudaEventRecord, event->event, cuda->streams[stream]);
}

static void cuda_wait(Backend *backend, Stream stream, Event *event)
{
    Cuda *cuda = (Cuda *)backend;
    ATTEMPT(cuda, cudaStreamWaitEvent, cuda->streams[stream], event->event, 0);
}

/* Whether the answer to a query is that work is under way. */
static bool under_way(Cuda *cuda, cudaError_t status)
{
    if (status == cudaErrorNotReady)
        (void)cudaGetLastError();
    else
        cuda->failed = cuda->failed || !gpu_check(status, "work on the GPU", &cuda->failure);
    return status == cudaErrorNotReady;
}

/* Work that depends on a rank that has failed never ends, so while ranks are connected the host asks and never blocks.
 * This goes before each question, and returns false once there is no point in asking. */
static bool listen_to_ranks(Cuda *cuda, int64_t polls)
{
    /* Spinning answers soonest, but a long wait should leave the core to the loader. */
    if (polls > 300)
        usleep(20);
    cuda->failed = cuda->failed || !nccl_poll(&cuda->gpu, &cuda->failure);
    return !cuda->failed;
}

/* It waits even after a failure, since the caller is then free to release what the queued work uses. */
static void drain(Cuda *cuda)
{
    for (Stream stream = 0; stream < STREAM_COUNT && cuda->gpu.nccl; stream++)
        for (int64_t polls = 0; listen_to_ranks(cuda, polls); polls++)
            if (!under_way(cuda, cudaStreamQuery(cuda->streams[stream])))
                break;
    if (cuda->gpu.nccl && !cuda->failed)
        return;
    if (cuda->gpu.nccl)
        nccl_abort(&cuda->gpu);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++) {
        const cudaError_t status = cuda->streams[stream] ? cudaStreamSynchronize(cuda->streams[stream]) : cudaSuccess;
        cuda->failed = cuda->failed || !gpu_check(status, "work on the GPU", &cuda->failure);
    }
}

static bool cuda_finish(Backend *backend, Error *error)
{
    Cuda *cuda = (Cuda *)backend;
    drain(cuda);
    if (cuda->failed)
        *error = cuda->failure;
    return !cuda->failed;
}

static bool cuda_await(Backend *backend, Event *event, Error *error)
{
    Cuda *cuda = (Cuda *)backend;
    for (int64_t polls = 0; cuda->gpu.nccl && listen_to_ranks(cuda, polls); polls++)
        if (!under_way(cuda, cudaEventQuery(event->event)))
            break;
    if (!cuda->gpu.nccl && !cuda->failed)
        cuda->failed = !gpu_check(cudaEventSynchronize(event->event), "work on the GPU", &cuda->failure);
    return !cuda->failed || cuda_finish(backend, error);
}

/* ---- Other ranks ---- */

static bool cuda_connect(Backend *backend, const Communicator *communicator, Error *error)
{
    const bool connected = nccl_connect(&((Cuda *)backend)->gpu, communicator, error) &&
                           collectives_check(backend, &communicator->mesh, error);
    backend->bytes_sent = 0;
    return connected;
}

static bool cuda_disconnect(Backend *backend, Error *error)
{
    Gpu *gpu = &((Cuda *)backend)->gpu;
    return cuda_finish(backend, error) && (!gpu->nccl || nccl_disconnect(gpu, error));
}

/* ---- Memory ---- */

static void cuda_release(Backend *backend, MemoryKind kind, void *memory, int64_t bytes)
{
    (void)bytes;
    Cuda *cuda = (Cuda *)backend;
    /* Only a caller that has failed leaves collectives unfinished, and the other ranks may never join them. */
    if (cuda->gpu.nccl && under_way(cuda, cudaStreamQuery(cuda->streams[STREAM_COMMUNICATION])) && !cuda->failed)
        cuda->failed = !error_system(&cuda->failure, "the collectives under way were given up");
    drain(cuda);
    const cudaError_t status = kind == MEMORY_DEVICE ? cudaFree(memory) : cudaFreeHost(memory);
    cuda->failed = cuda->failed || !gpu_check(status, "releasing memory", &cuda->failure);
}

static bool allocate_device(Cuda *cuda, size_t bytes, void **out, Error *error)
{
    void *memory = NULL;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (!gpu_check(status, "cudaMalloc", error)) {
        size_t available = 0, total = 0;
        if (status == cudaErrorMemoryAllocation && GPU_CALL(error, cudaMemGetInfo, &available, &total))
            error_system(error,
                         "cannot allocate %s on the GPU, which has %s of its %s free; see with nvidia-smi what else is "
                         "using it, or lower train.micro_batch or sample.batch",
                         text_bytes((int64_t)bytes).text, text_bytes((int64_t)available).text,
                         text_bytes((int64_t)total).text);
        return false;
    }
    /* Any stream may be the first to use it. */
    ATTEMPT(cuda, cudaMemsetAsync, memory, 0, bytes, cuda->streams[STREAM_COMPUTE]);
    if (!cuda_finish(&cuda->table, error)) {
        cuda_release(&cuda->table, MEMORY_DEVICE, memory, (int64_t)bytes);
        return false;
    }
    *out = memory;
    return true;
}

static bool allocate_host(size_t bytes, void **out, Error *error)
{
    void *memory = NULL;
    const cudaError_t status = cudaMallocHost(&memory, bytes);
    if (!gpu_check(status, "cudaMallocHost", error)) {
        if (status == cudaErrorMemoryAllocation)
            error_system(error, "cannot pin %s of the host's memory; free some, or lower train.batch or sample.batch",
                         text_bytes((int64_t)bytes).text);
        return false;
    }
    *out = memset(memory, 0, bytes);
    return true;
}

static bool cuda_allocate(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error)
{
    const size_t size = (size_t)int_max(bytes, 1);
    return kind == MEMORY_DEVICE ? allocate_device((Cuda *)backend, size, out, error) : allocate_host(size, out, error);
}

/* The runtime tells the direction from the addresses. Host memory that is not pinned will do too: the driver passes it
 * through a buffer of its own, and may hold the host until it has. */
static void cuda_copy(Backend *backend, Stream stream, void *to, const void *from, int64_t bytes)
{
    Cuda *cuda = (Cuda *)backend;
    if (bytes > 0)
        ATTEMPT(cuda, cudaMemcpyAsync, to, from, (size_t)bytes, cudaMemcpyDefault, cuda->streams[stream]);
}

/* ---- Kernels ---- */

static const GpuOp *op_for(OpKind op)
{
    switch (op) {
    case OP_LINEAR:
    case OP_LINEAR_INPUT_GRADIENT:
    case OP_LINEAR_WEIGHT_GRADIENT: return &gpu_linear;
    case OP_ATTENTION:
    case OP_ATTENTION_GRADIENT: return &gpu_attention;
    case OP_CONVOLUTION: return &gpu_convolution;
    case OP_ALL_REDUCE:
    case OP_REDUCE_SCATTER:
    case OP_ALL_GATHER:
    case OP_EXCHANGE: return &gpu_collective;
    default: return gpu_kernel(op);
    }
}

static int64_t workspace_bytes(const Backend *backend, const KernelSpec *spec)
{
    (void)backend;
    return cuda_workspace_bytes(spec);
}

static bool cuda_prepare(Backend *backend, const KernelSpec *spec, Kernel **out, Error *error)
{
    Cuda *cuda = (Cuda *)backend;
    Kernel *kernel = ARENA_NEW(&cuda->arena, Kernel, 1);
    *kernel = (Kernel){.spec = *spec, .op = op_for(spec->op)};
    assert(kernel->op);
    if (cuda->describe(spec->op)->traffic)
        kernel->traffic = cuda->describe(spec->op)->traffic(spec);
    if (kernel->op->prepare && !kernel->op->prepare(&kernel->prepared, &cuda->gpu, &kernel->spec, error))
        return false;
    LIST_PUSH(&cuda->arena, cuda->kernels, kernel);
    *out = kernel;
    return true;
}

static void cuda_launch(Backend *backend, Stream stream, const Kernel *kernel, const Operands *operands)
{
    Cuda *cuda = (Cuda *)backend;
    if (cuda->failed)
        return;
    backend->bytes_sent += kernel->traffic;
    const GpuTask task = {&cuda->gpu, &kernel->spec, operands, cuda->streams[stream], kernel->prepared};
    cuda->failed = !kernel->op->launch(&task, &cuda->failure) ||
                   !gpu_check(cudaGetLastError(), "a kernel's launch", &cuda->failure);
    if (cuda->failed)
        error_context(&cuda->failure, "cannot run %s for %s", cuda->describe(kernel->spec.op)->name,
                      shape_text(kernel->spec.in[0].shape).text);
}

/* ---- Captures ---- */

static bool cuda_begin_capture(Backend *backend)
{
    Cuda *cuda = (Cuda *)backend;
    cuda->gpu.capturing = !cuda->failed && gpu_graphs_begin(&cuda->graphs, cuda->streams[STREAM_COMPUTE]);
    return cuda->gpu.capturing;
}

/* A launch that failed meanwhile has spoiled only the capture. */
static Capture *cuda_end_capture(Backend *backend)
{
    Cuda *cuda = (Cuda *)backend;
    const Error *failure = cuda->failed ? &cuda->failure : NULL;
    cuda->failed = cuda->gpu.capturing = false;
    return (Capture *)gpu_graphs_end(&cuda->graphs, &cuda->arena, cuda->streams[STREAM_COMPUTE], failure);
}

static void cuda_replay(Backend *backend, Capture *capture)
{
    Cuda *cuda = (Cuda *)backend;
    ATTEMPT(cuda, cudaGraphLaunch, (cudaGraphExec_t)capture, cuda->streams[STREAM_COMPUTE]);
}

/* ---- Opening ---- */

/* Nothing that fails here could harm a result, and nobody is left to tell. */
static void cuda_close(Backend *backend)
{
    Cuda *cuda = (Cuda *)backend;
    if (cuda->gpu.nccl)
        nccl_abort(&cuda->gpu);
    drain(cuda);
    gpu_graphs_close(&cuda->graphs);
    for (int64_t i = 0; i < cuda->kernels.count; i++)
        if (cuda->kernels.items[i]->op->release)
            cuda->kernels.items[i]->op->release(cuda->kernels.items[i]->prepared);
    device_close(&cuda->gpu);
    for (int64_t i = 0; i < cuda->events.count; i++)
        (void)cudaEventDestroy(cuda->events.items[i]);
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (cuda->streams[stream])
            (void)cudaStreamDestroy(cuda->streams[stream]);
    arena_free(&cuda->arena);
}

static bool set_up(Cuda *cuda, CudaOptions options, Error *error)
{
    DeviceFacts facts;
    if (!gpu_graphs_open(&cuda->graphs, error) || !device_open(&cuda->gpu, &facts, options, error))
        return false;
    /* A GPU runs faster on a larger micro-batch, so nothing short of all its memory is ample. */
    cuda->table = (Backend){.name = "cuda",
                            .description = facts.description,
                            .fast_bf16 = gpu_multiplies_bf16(&cuda->gpu),
                            .lacks_bf16 = !gpu_multiplies_bf16(&cuda->gpu),
                            .tf32 = cuda->gpu.tf32,
                            .asynchronous = true,
                            .total_bytes = facts.total_bytes,
                            .memory_bytes = facts.memory_bytes,
                            .ample_bytes = facts.memory_bytes,
                            .close = cuda_close,
                            .connect = cuda_connect,
                            .disconnect = cuda_disconnect,
                            .allocate = cuda_allocate,
                            .release = cuda_release,
                            .copy = cuda_copy,
                            .workspace_bytes = workspace_bytes,
                            .prepare = cuda_prepare,
                            .launch = cuda_launch,
                            .begin_capture = cuda_begin_capture,
                            .end_capture = cuda_end_capture,
                            .replay = cuda_replay,
                            .new_event = cuda_new_event,
                            .record = cuda_record,
                            .wait = cuda_wait,
                            .await = cuda_await,
                            .finish = cuda_finish};
    /* Other GPUs wait for a collective, so its blocks go before those of the work that it overlaps. Lower is sooner. */
    for (Stream stream = 0; stream < STREAM_COUNT; stream++)
        if (!GPU_CALL(error, cudaStreamCreateWithPriority, &cuda->streams[stream], cudaStreamNonBlocking,
                      stream == STREAM_COMMUNICATION ? -1 : 0))
            return false;
    return true;
}

static bool open_backend(Backend **out, CudaOptions options, DescribeOp *describe, Error *error)
{
    Arena arena = {0};
    Cuda *cuda = ARENA_NEW(&arena, Cuda, 1);
    cuda->arena = arena;
    cuda->gpu.arena = &cuda->arena;
    cuda->describe = describe;
    if (!set_up(cuda, options, error)) {
        cuda_close(&cuda->table);
        return false;
    }
    *out = &cuda->table;
    return true;
}

const CudaEntry ftrain_cuda = {CUDA_INTERFACE, open_backend};
