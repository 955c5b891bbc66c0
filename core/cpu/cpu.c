/* The CPU backend's table: memory, the choice of kernels, and the threads that run them. */
#include "core/cpu/cpu.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/cpu/collective.h"
#include "core/cpu/convolution.h"
#include "core/cpu/pool.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    THREADED_ELEMENTS = 1 << 14, /* that are worth waking a thread for */
    AMPLE_ROWS_PER_THREAD = 512,
};

typedef struct {
    Backend table; /* first, so that a Backend is a Cpu */
    Arena arena;
    GemmMachine machine;
    bool multiplies_pairs; /* as in Task */
    Pool *pool;            /* NULL until a kernel is prepared, since a backend may only be planned for */
    Collectives collectives;
} Cpu;

struct Event {
    int64_t collectives; /* that come before it */
};

struct Kernel {
    KernelSpec spec;
    const CpuOp *op; /* NULL for a matrix product, a convolution or a collective */
    Gemm *gemm;
    CpuConvolution *convolution;
    int parts;
    int64_t scratch_floats;
    bool multiplies_pairs;
};

/* ---- Memory ---- */

static bool cpu_allocate(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error)
{
    (void)backend, (void)kind;
    void *memory = mmap(NULL, (size_t)int_max(bytes, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return error_system(error, "cannot allocate %s: %s", text_bytes(bytes).text, strerror(errno));
    /* Every step sweeps the whole arena, which small pages would make a sweep of the TLB too. It is only a hint. */
    madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
    *out = memory;
    return true;
}

static void cpu_release(Backend *backend, MemoryKind kind, void *memory, int64_t bytes)
{
    (void)backend, (void)kind;
    munmap(memory, (size_t)int_max(bytes, 1));
}

static void cpu_copy(Backend *backend, Stream stream, void *to, const void *from, int64_t bytes)
{
    (void)backend, (void)stream;
    memcpy(to, from, (size_t)bytes);
}

/* ---- Kernels ---- */

static Kernel kernel_of(const Cpu *cpu, const KernelSpec *spec)
{
    Kernel kernel = {
        .spec = *spec, .op = cpu->machine.kernels->ops[spec->op], .multiplies_pairs = cpu->multiplies_pairs};
    if (kernel.op) {
        const double elements = (double)int_max(shape_count(spec->in[0].shape), shape_count(spec->out[0].shape));
        const OpDescriptor *op = op_descriptor(spec->op);
        const double work = op->flops ? fmax(elements, op->flops(spec) / 64) : elements;
        kernel.parts = (int)fmax(1, fmin(cpu->machine.threads, work / THREADED_ELEMENTS));
        kernel.scratch_floats = kernel.op->scratch ? kernel.op->scratch(spec) : 0;
    } else if (spec->op == OP_CONVOLUTION) {
        kernel.parts = convolution_parts(&cpu->machine, spec);
        kernel.scratch_floats = convolution_scratch(&cpu->machine, spec);
    } else {
        assert(spec->op == OP_LINEAR || spec->op == OP_LINEAR_INPUT_GRADIENT || spec->op == OP_LINEAR_WEIGHT_GRADIENT);
        kernel.parts = gemm_parts(&cpu->machine, spec);
        kernel.scratch_floats = gemm_scratch(&cpu->machine, spec);
    }
    kernel.scratch_floats = round_up(kernel.scratch_floats, BUFFER_ALIGNMENT / sizeof(float));
    return kernel;
}

static int64_t cpu_workspace_bytes(const Backend *backend, const KernelSpec *spec)
{
    if (op_descriptor(spec->op)->traffic)
        return collective_workspace_bytes(spec);
    const Kernel kernel = kernel_of((const Cpu *)backend, spec);
    return kernel.parts * kernel.scratch_floats * (int64_t)sizeof(float);
}

static bool cpu_prepare(Backend *backend, const KernelSpec *spec, Kernel **out, Error *error)
{
    Cpu *cpu = (Cpu *)backend;
    Kernel *kernel = *out = ARENA_NEW(&cpu->arena, Kernel, 1);
    if (op_descriptor(spec->op)->traffic) {
        kernel->spec = *spec;
        return true;
    }
    *kernel = kernel_of(cpu, spec);
    if (!cpu->pool && !pool_open(&cpu->pool, cpu->machine.threads, error))
        return false;
    if (spec->op == OP_CONVOLUTION)
        return convolution_prepare(&kernel->convolution, &cpu->arena, &cpu->machine, spec, error);
    return kernel->op || gemm_prepare(&kernel->gemm, &cpu->arena, &cpu->machine, spec, error);
}

static Task task_of(const Kernel *kernel, const Operands *operands, int part)
{
    float *workspace = operands->workspace;
    return (Task){&kernel->spec,
                  operands,
                  part,
                  kernel->parts,
                  workspace ? workspace + part * kernel->scratch_floats : NULL,
                  kernel->scratch_floats,
                  kernel->multiplies_pairs};
}

typedef struct {
    const Kernel *kernel;
    const Operands *operands;
} Launch;

static void run_part(const void *launch, int part)
{
    const Kernel *kernel = ((const Launch *)launch)->kernel;
#ifdef __x86_64__
    /* Numbers below 1e-38 count as 0. Some processors take a hundred times as long over each of them. */
    const unsigned modes = _mm_getcsr(), flush_to_zero = 0x8040;
    _mm_setcsr(modes | flush_to_zero);
#endif
    const Task task = task_of(kernel, ((const Launch *)launch)->operands, part);
    if (kernel->op)
        kernel->op->run(&task);
    else if (kernel->convolution)
        convolution_run(kernel->convolution, &task);
    else
        gemm_run(kernel->gemm, &task);
#ifdef __x86_64__
    _mm_setcsr(modes);
#endif
}

static void run_kernel(const Cpu *cpu, const Kernel *kernel, const Operands *operands)
{
    pool_run(cpu->pool, kernel->parts, run_part, &(Launch){kernel, operands});
    const Task task = task_of(kernel, operands, 0);
    if (kernel->gemm)
        gemm_finish(kernel->gemm, &task);
    else if (kernel->op && kernel->op->finish)
        kernel->op->finish(&task);
}

static void cpu_launch(Backend *backend, Stream stream, const Kernel *kernel, const Operands *operands)
{
    Cpu *cpu = (Cpu *)backend;
    if (stream == STREAM_COMMUNICATION)
        collectives_queue(&cpu->collectives, &kernel->spec, operands);
    else
        run_kernel(cpu, kernel, operands);
    collectives_advance(&cpu->collectives, 0);
}

/* ---- Streams. All but that for communication have done their work by the time it is queued. ---- */

static bool cpu_connect(Backend *backend, const Communicator *communicator, Error *error)
{
    (void)error;
    Cpu *cpu = (Cpu *)backend;
    cpu->collectives = (Collectives){.arena = &cpu->arena,
                                     .world = communicator->world,
                                     .kernels = cpu->machine.kernels,
                                     .bytes_sent = &backend->bytes_sent};
    return true;
}

static bool cpu_new_event(Backend *backend, Event **out, Error *error)
{
    (void)error;
    *out = ARENA_NEW(&((Cpu *)backend)->arena, Event, 1);
    return true;
}

static void cpu_record(Backend *backend, Stream stream, Event *event)
{
    event->collectives = stream == STREAM_COMMUNICATION ? collectives_count(&((Cpu *)backend)->collectives) : 0;
}

static void cpu_wait(Backend *backend, Stream stream, Event *event)
{
    if (stream == STREAM_COMMUNICATION || event->collectives == 0)
        return;
    const double began = host_seconds();
    collectives_advance(&((Cpu *)backend)->collectives, event->collectives);
    backend->seconds_waited += host_seconds() - began;
}

static bool cpu_await(Backend *backend, Event *event, Error *error)
{
    cpu_wait(backend, STREAM_COMPUTE, event);
    const GemmMachine *machine = &((const Cpu *)backend)->machine;
    for (int i = 0; i < machine->threads; i++)
        if (!worker_check(machine->workers[i], error))
            return false;
    return true;
}

static bool cpu_finish(Backend *backend, Error *error)
{
    Event last;
    cpu_record(backend, STREAM_COMMUNICATION, &last);
    return cpu_await(backend, &last, error);
}

/* ---- Opening ---- */

static void cpu_close(Backend *backend)
{
    Cpu *cpu = (Cpu *)backend;
    pool_close(cpu->pool);
    for (int i = 0; i < cpu->machine.threads; i++)
        worker_close(cpu->machine.workers[i]);
    arena_free(&cpu->arena);
}

static const KernelSet *choose_kernels(Isa widest, OneDnnFeatures features, const char **name)
{
#ifdef __x86_64__
    if (widest <= ISA_AVX512 && features.avx512) {
        *name = features.bf16 ? "AVX-512 with bf16" : "AVX-512";
        return &kernels_avx512;
    }
    if (widest <= ISA_AVX2 && features.avx2 && __builtin_cpu_supports("fma")) {
        *name = "AVX2";
        return &kernels_avx2;
    }
#else
    (void)widest, (void)features;
#endif
    *name = "portable kernels";
    return &kernels_portable;
}

/* AMD's cores multiply pairs of bf16 at twice their peak in fp32. Intel's have the instruction, but are not known to
 * gain by it. */
static bool multiplies_pairs(CpuOptions options, OneDnnFeatures features)
{
#ifdef __x86_64__
    if (options.widest == ISA_AVX512 && features.avx512)
        return features.bf16 && (options.never_widen || __builtin_cpu_is("amd"));
#else
    (void)features;
#endif
    return options.never_widen;
}

Label cpu_build_text(void)
{
#ifdef __x86_64__
    const char *sets = "AVX-512, AVX2 and portable";
#else
    const char *sets = "portable";
#endif
    Label label;
    snprintf(label.text, sizeof label.text, "%s kernels, %.32s", sets, onednn_version().text);
    return label;
}

bool cpu_open(Backend **out, CpuOptions options, Error *error)
{
    const OneDnnFeatures features = onednn_features();
    const int64_t memory = options.memory_bytes ? options.memory_bytes : host_memory();
    Arena arena = {0};
    Cpu *cpu = ARENA_NEW(&arena, Cpu, 1);
    cpu->arena = arena;
    /* The system, the data and the program itself need some of the memory. On a CPU small micro-batches are as fast as
     * large ones, so `auto` leaves most of it to them. */
    cpu->table = (Backend){.name = "cpu",
                           .fast_bf16 = features.bf16,
                           .total_bytes = memory,
                           .memory_bytes = memory / 10 * 9,
                           .ample_bytes = memory / 3,
                           .ample_rows = AMPLE_ROWS_PER_THREAD * int_max(2, options.threads),
                           .host = &cpu->table,
                           .close = cpu_close,
                           .connect = cpu_connect,
                           .disconnect = cpu_finish,
                           .allocate = cpu_allocate,
                           .release = cpu_release,
                           .copy = cpu_copy,
                           .workspace_bytes = cpu_workspace_bytes,
                           .prepare = cpu_prepare,
                           .launch = cpu_launch,
                           .new_event = cpu_new_event,
                           .record = cpu_record,
                           .wait = cpu_wait,
                           .await = cpu_await,
                           .finish = cpu_finish};
    /* Without bf16 instructions oneDNN emulates them at a third of its fp32 speed, and under AVX2 not at all. */
    const char *isa = NULL;
    cpu->machine = (GemmMachine){.threads = options.threads,
                                 .native_bf16 = features.bf16 || (options.never_widen && features.avx512),
                                 .kernels = choose_kernels(options.widest, features, &isa),
                                 .workers = ARENA_NEW(&cpu->arena, Worker *, options.threads)};
    cpu->multiplies_pairs = multiplies_pairs(options, features);
    snprintf(cpu->table.description.text, sizeof cpu->table.description.text, "%s, %.32s", isa, onednn_version().text);
    for (int i = 0; i < options.threads; i++) {
        if (!worker_open(&cpu->machine.workers[i], error)) {
            cpu_close(&cpu->table);
            return false;
        }
    }
    *out = &cpu->table;
    return true;
}
