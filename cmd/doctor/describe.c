/* Measures this machine, and writes the description that step-time estimates are made from. */
#include "cmd/common/outputs.h"
#include "cmd/doctor/doctor.h"
#include "core/base/file.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "parallel/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "# Measured by ftrain doctor"

/* Every figure is the best of so many passes over them all, so that a busy spell spoils none for good. */
enum { PASSES = 5 };
enum { MOST_OPS = 6, COPIED_BYTES = 64 << 20, SUMMED_ELEMENTS = 1 << 23 };

/* Ops that share a rate in a description. Each list ends with a zero. */
enum { PRODUCTS, ATTENTION, STREAMING, FAMILIES };
static const OpKind families[FAMILIES][MOST_OPS + 1] = {
    [PRODUCTS] = {OP_LINEAR, OP_LINEAR_INPUT_GRADIENT, OP_LINEAR_WEIGHT_GRADIENT},
    [ATTENTION] = {OP_ATTENTION, OP_ATTENTION_GRADIENT},
    [STREAMING] = {OP_ADD, OP_NORM, OP_NORM_GRADIENT, OP_ACTIVATION, OP_ACTIVATION_GRADIENT, OP_UPDATE},
};

/* `work` is in FLOPs, bytes or launches. */
typedef struct {
    double work, seconds;
} Probe;

typedef struct {
    Probe ops[2][FAMILIES][MOST_OPS]; /* in fp32 and in bf16 */
    Probe launch, host_update, copy, sum, hop;
} Probes;

/* The ranks of a machine are timed together, as they would run, and the slowest counts. */
static void keep_best(Probe *probe, World *world, double work, double seconds)
{
    seconds = 1e-12 * (double)-world_min(world, -(int64_t)(1e12 * seconds));
    if (probe->seconds == 0 || seconds < probe->seconds)
        *probe = (Probe){work, seconds};
}

static bool probe_op(Probe *probe, const Doctor *doctor, Backend *backend, OpKind op, DType precision, Error *error)
{
    Arena arena = {0};
    const OpRow *row = op_typical_row(op);
    const Setting setting = doctor_timed_setting(doctor, row, &arena);
    Variant variant = variant_full(row, &setting, precision);
    if (!variant_suits(&variant, backend))
        variant = variant_full(row, &setting, DTYPE_F32);
    const KernelSpec spec = variant_spec(&variant);
    double seconds = 0;
    const bool timed = doctor_time_variant(&seconds, backend, &variant, &arena, error);
    arena_free(&arena);
    if (timed)
        keep_best(probe, doctor->world,
                  op_descriptor(op)->flops ? op_descriptor(op)->flops(&spec) : (double)kernel_bytes(&spec), seconds);
    return timed;
}

static bool probe_kernel(Probe *probe, const Doctor *doctor, KernelSpec spec, double work, Error *error)
{
    double seconds = 0;
    if (!timing_measure(&seconds, doctor->backend, &spec, NULL, error))
        return false;
    keep_best(probe, doctor->world, work, seconds);
    return true;
}

static bool probe_copy(Probe *probe, const Doctor *doctor, Error *error)
{
    Backend *backend = doctor->backend;
    void *host = NULL, *device = NULL;
    bool ok = backend->allocate(backend, MEMORY_HOST, COPIED_BYTES, &host, error) &&
              backend->allocate(backend, MEMORY_DEVICE, COPIED_BYTES, &device, error);
    if (ok)
        memset(host, 1, COPIED_BYTES);
    /* The first copy may have to map the pages. */
    for (int i = 0; ok && i < 2; i++) {
        const double start = host_seconds();
        backend->copy(backend, STREAM_UPLOAD, device, host, COPIED_BYTES);
        ok = backend->finish(backend, error);
        if (ok)
            keep_best(probe, doctor->world, COPIED_BYTES, host_seconds() - start);
    }
    if (device)
        backend->release(backend, MEMORY_DEVICE, device, COPIED_BYTES);
    if (host)
        backend->release(backend, MEMORY_HOST, host, COPIED_BYTES);
    return ok;
}

static bool probe_links(Probes *probes, const Doctor *doctor, Error *error)
{
    const RankInfo info = world_rank_info(doctor->world);
    const Collective among_all = {.group = {AXIS_ALL, info.size, info.rank, 0, 1}};
    const TensorSpec large = tensor_dense(DTYPE_F32, SHAPE(SUMMED_ELEMENTS)),
                     small = tensor_dense(DTYPE_F32, SHAPE(info.size));
    const KernelSpec sum = {OP_ALL_REDUCE, .attributes.collective = among_all, .in = {large}, .out = {large}},
                     hop = {OP_ALL_REDUCE, .attributes.collective = among_all, .in = {small}, .out = {small}};
    return probe_kernel(&probes->sum, doctor, sum, (double)op_descriptor(sum.op)->traffic(&sum), error) &&
           probe_kernel(&probes->hop, doctor, hop, log2(info.size), error);
}

static bool probe_all(Probes *probes, const Doctor *doctor, Error *error)
{
    for (int narrow = 0; narrow < 2; narrow++)
        for (int family = 0; family < FAMILIES; family++)
            for (int i = 0; families[family][i]; i++)
                if (!probe_op(&probes->ops[narrow][family][i], doctor, doctor->backend, families[family][i],
                              narrow ? DTYPE_BF16 : DTYPE_F32, error))
                    return false;
    const KernelSpec least = {OP_FILL, .out = {tensor_dense(DTYPE_F32, SHAPE(1))}};
    return probe_kernel(&probes->launch, doctor, least, 1, error) && probe_copy(&probes->copy, doctor, error) &&
           probe_op(&probes->host_update, doctor, doctor->backend->host, OP_UPDATE, DTYPE_BF16, error) &&
           (world_rank_info(doctor->world).size == 1 || probe_links(probes, doctor, error));
}

/* To three digits, which is more than a second measurement would repeat. */
static double rounded(double figure)
{
    Label text;
    snprintf(text.text, sizeof text.text, "%.3g", figure);
    return strtod(text.text, NULL);
}

/* In `unit`s of work a second, for all the probes run one after another. */
static double rate_of(const Probe *probes, int count, double unit)
{
    Probe total = {0};
    for (int i = 0; i < count; i++)
        total = (Probe){total.work + probes[i].work, total.seconds + probes[i].seconds};
    return rounded(total.work / total.seconds / unit);
}

/* A sum among all ranks goes at the pace of the slowest links that it uses. */
static void describe_links(Machine *machine, const Probes *probes, RankInfo info)
{
    const double gbs = rate_of(&probes->sum, 1, 1e9);
    machine->per_machine = info.local_size;
    machine->latency_us = rounded(1e6 * probes->hop.seconds / probes->hop.work);
    machine->link_gbs = info.local_size == info.size ? gbs : fmax(gbs, machine->link_gbs);
    if (info.local_size < info.size)
        machine->network_gbs = rounded(gbs / info.local_size);
}

/* What was not measured stays as the built-in description has it. */
static void describe(Machine *machine, const Probes *probes, const Doctor *doctor)
{
    const Backend *backend = doctor->backend;
    const RankInfo info = world_rank_info(doctor->world);
    machine->name = backend->description.text;
    machine->threads = doctor->hardware.threads;
    /* Memory is exact, so that `auto` chooses in a plan as it will in the launch. */
    machine->host_memory_gib = (double)host_memory() / 0x1p30;
    machine->memory_gib = (double)backend->total_bytes / 0x1p30;
    machine->efficiency = 1;
    machine->fast_bf16 = backend->fast_bf16;
    machine->fp32_tflops = rate_of(probes->ops[0][PRODUCTS], MOST_OPS, 1e12);
    machine->bf16_tflops = rate_of(probes->ops[1][PRODUCTS], MOST_OPS, 1e12);
    machine->attention_fp32_tflops = rate_of(probes->ops[0][ATTENTION], MOST_OPS, 1e12);
    machine->attention_bf16_tflops = rate_of(probes->ops[1][ATTENTION], MOST_OPS, 1e12);
    Probe streaming[2 * MOST_OPS];
    for (int i = 0; i < 2 * MOST_OPS; i++)
        streaming[i] = probes->ops[i % 2][STREAMING][i / 2];
    machine->memory_gbs = rate_of(streaming, 2 * MOST_OPS, 1e9);
    machine->host_gbs = rate_of(&probes->host_update, 1, 1e9);
    machine->host_link_gbs = rate_of(&probes->copy, 1, 1e9);
    machine->launch_us = rounded(1e6 * probes->launch.seconds);
    if (info.size == 1 && backend->host == backend)
        machine->per_machine = int_max(1, host_cores() / machine->threads);
    if (info.size > 1)
        describe_links(machine, probes, info);
}

static bool measure(Probes *probes, Doctor *doctor, Error *error)
{
    const bool alone = world_rank_info(doctor->world).size == 1;
    if (!alone && !doctor_connect(doctor, error))
        return false;
    for (int pass = 0; pass < (doctor->quick ? 1 : PASSES); pass++) {
        note("measuring, pass %d\n", pass + 1);
        if (!probe_all(probes, doctor, error))
            return false;
    }
    return alone || doctor->backend->disconnect(doctor->backend, error);
}

static bool is_description(const char *path, const void *context)
{
    (void)context;
    Mapping file;
    Error unreadable;
    const bool is = file_map(&file, path, &unreadable) &&
                    memmem(file.bytes, (size_t)file.size, SIGNATURE, strlen(SIGNATURE)) == file.bytes;
    file_unmap(&file);
    return is;
}

static bool create(NewFile *out, Arena *arena, const char *path, bool force, Error *error)
{
    const OutputRule rule = output_rule(arena, NULL, force);
    const OutputFile output = {"name", path, "a description that doctor wrote", .is_same_kind = is_description};
    return output_check(&path, arena, &rule, output, error) && file_create(out, arena, path, error);
}

bool doctor_describe(Doctor *doctor, Arena *arena, const char *path, bool force, Error *error)
{
    const bool leads = world_is_root(doctor->world);
    NewFile file = {0};
    Probes probes = {0};
    Machine machine;
    bool done = (!leads || create(&file, arena, path, force, error)) &&
                hardware_open(&doctor->backend, &doctor->hardware, doctor->world, error) &&
                machine_load(&machine, arena, machine_guess(doctor->backend), error) && measure(&probes, doctor, error);
    if (done && leads) {
        describe(&machine, &probes, doctor);
        const char *text = text_format(arena, SIGNATURE ", for ftrain plan --hardware.%s\n%s",
                                       world_rank_info(doctor->world).size > 1
                                           ? ""
                                           : " The links between ranks are assumed: mpirun measures them.",
                                       machine_text(arena, &machine));
        done = file_write_at(&file, 0, text, (int64_t)strlen(text), error) && file_commit(&file, error);
        fputs(text, stdout);
    }
    file_discard(&file);
    return done;
}
