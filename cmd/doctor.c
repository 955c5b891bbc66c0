/* ftrain doctor: describes the machine, and tests and times every kernel and collective on it. */
#include "cmd/doctor/doctor.h"

#include "cmd/common/settings.h"
#include "cmd/common/unread.h"
#include "core/cpu/cpu.h"
#include "core/cuda/cuda.h"
#include "core/cuda/self_check.h"
#include "core/opcheck/compare.h"

#include <fnmatch.h>
#include <string.h>

/* The typical settings give a GPU's micro-batch, and a CPU takes this one. */
enum { CPU_BATCH = 8 };

static bool any_wanted(const Doctor *doctor, int first, int end)
{
    Arena arena = {0};
    bool wanted = false;
    for (char *rest = text_copy(&arena, doctor->pattern); rest;) {
        const char *pattern = strsep(&rest, ",");
        for (int op = first; op < end; op++)
            wanted |= fnmatch(pattern, op_descriptor(op)->name, 0) == 0;
    }
    arena_free(&arena);
    return wanted;
}

static bool check_pattern(const Doctor *doctor, Arena *arena, Error *error)
{
    if (any_wanted(doctor, FIRST_KERNEL, world_rank_info(doctor->world).size > 1 ? OP_COUNT : FIRST_COLLECTIVE))
        return true;
    if (any_wanted(doctor, FIRST_COLLECTIVE, OP_COUNT))
        return error_input(error, "--op %s names only collectives; run it under mpirun -n 2", doctor->pattern);
    NameList names = {0};
    for (int op = FIRST_KERNEL; op < OP_COUNT; op++)
        LIST_PUSH(arena, names, op_descriptor(op)->name);
    return error_input(error, "--op %s matches no op; %s", doctor->pattern,
                       suggest_among(arena, doctor->pattern, names.items, names.count));
}

/* ---- The ops ---- */

/* Large numbers and NaNs are left to the op test, whose references know what each result may lose to them. */
static bool compare_row(Comparison *comparison, const OpRow *row, bool quick, Error *error)
{
    Arena arena = {0};
    const Variants variants = variants_of(row, &arena);
    bool ok = true;
    for (const Variant *variant = variants.items; ok && variant < variants.items + variants.count; variant++)
        if (!variant->loud && !variant->spoiled && variant->setting->offset == 0 &&
            (!quick || variant->setting == row->settings))
            ok = compare_variant(comparison, variant, error);
    arena_free(&arena);
    return ok;
}

Setting doctor_timed_setting(const Doctor *doctor, const OpRow *row, Arena *arena)
{
    Setting setting = row->typical;
    if (doctor->hardware.device == DEVICE_CPU && *setting.sizes == 'B')
        setting.sizes = text_format(arena, "B%d%s", CPU_BATCH, setting.sizes + strcspn(setting.sizes, " "));
    return setting;
}

bool doctor_time_variant(double *seconds, Backend *backend, const Variant *variant, Arena *arena, Error *error)
{
    const KernelSpec spec = variant_spec(variant);
    Pattern patterns[OP_MAX_INPUTS];
    variant_patterns(patterns, variant, arena);
    return timing_measure(seconds, backend, &spec, patterns, error) ||
           error_context(error, "while timing it at %s", variant->setting->sizes);
}

static bool check_kernel(Doctor *doctor, OpKind op)
{
    report_check(doctor, op_descriptor(op)->name);
    Finding finding = {0};
    Comparison comparison = {.subject = doctor->backend, .reference = doctor->reference};
    bool ok = true;
    for (const OpRow *row = op_rows; ok && row < op_rows + op_row_count; row++)
        ok = row->op != op || compare_row(&comparison, row, doctor->quick, &finding.error);

    /* The ranks of a machine are timed together, as they would run. */
    world_barrier(doctor->world);
    Arena arena = {0};
    const OpRow *row = op_typical_row(op);
    const Setting setting = doctor_timed_setting(doctor, row, &arena);
    KernelSpec timed[2];
    for (int i = 0; i < 2; i++) {
        const Variant variant = variant_full(row, &setting, i ? DTYPE_BF16 : DTYPE_F32);
        timed[i] = variant_spec(&variant);
        if (ok && !doctor->quick && (i == 0 || variant.narrow) && variant_suits(&variant, doctor->backend))
            ok = doctor_time_variant(&finding.seconds[i], doctor->backend, &variant, &arena, &finding.error);
    }
    finding.failed = !ok;
    finding.checks = comparison.checks;
    finding.worst = comparison.worst;
    ok = report_finding(doctor, &finding, timed, setting.sizes);
    arena_free(&arena);
    return ok;
}

/* A backend keeps its first failure, and does nothing after it. */
static bool recover(Doctor *doctor, Error *error)
{
    if (!world_any(doctor->world, !doctor->backend->finish(doctor->backend, error)))
        return true;
    hardware_close(doctor->backend);
    return hardware_open(&doctor->backend, &doctor->hardware, doctor->world, error) ||
           error_context(error, "the device did not recover, so check the remaining ops one at a time with --op");
}

static bool check_kernels(Doctor *doctor, Error *error)
{
    if (any_wanted(doctor, FIRST_KERNEL, FIRST_COLLECTIVE))
        report_heading(doctor, doctor->hardware.device == DEVICE_CUDA ? "Kernels, against the CPU's"
                                                                      : "Kernels, against the portable ones");
    for (int op = FIRST_KERNEL; op < FIRST_COLLECTIVE; op++)
        if (any_wanted(doctor, op, op + 1) && !check_kernel(doctor, op) && !recover(doctor, error))
            return false;
    return true;
}

static bool check_collectives(Doctor *doctor, Error *error)
{
    if (world_rank_info(doctor->world).size == 1 || !any_wanted(doctor, FIRST_COLLECTIVE, OP_COUNT))
        return true;
    if (!doctor_connect(doctor, error))
        return false;
    report_libraries(doctor, "libnccl.");
    report_heading(doctor, "Collectives, against the host's sums");
    for (int op = FIRST_COLLECTIVE; op < OP_COUNT; op++)
        if (any_wanted(doctor, op, op + 1) && !check_collective(doctor, op, error))
            return false;
    return doctor->backend->disconnect(doctor->backend, error);
}

/* ---- The command ---- */

/* A GPU that cannot be opened is a failure, although `auto` has gone on to the CPU. */
static bool check_gpu(Doctor *doctor, DeviceChoice wanted, Error *error)
{
    const bool on_gpu = doctor->hardware.device == DEVICE_CUDA;
    if (!on_gpu && (wanted == DEVICE_CPU || !world_any(doctor->world, cuda_present()))) {
        report(doctor, "gpu       %s\n", wanted == DEVICE_CPU ? "not tried" : "none: no NVIDIA driver shows one");
        return true;
    }
    report(doctor, "start-up  ");
    Finding finding = {0};
    Backend *gpu = NULL;
    finding.failed =
        on_gpu ? !self_check(doctor->backend, &finding.error) : !cuda_open(&gpu, (CudaOptions){0}, &finding.error);
    hardware_close(gpu);
    return report_verdict(doctor, &finding) || recover(doctor, error);
}

static bool examine(Doctor *doctor, Error *error)
{
    const DeviceChoice wanted = doctor->hardware.device;
    report_system(doctor);
    if (!hardware_open(&doctor->backend, &doctor->hardware, doctor->world, error))
        return false;
    report_devices(doctor);
    const CpuOptions reference = {.threads = (int)doctor->hardware.threads,
                                  .widest = doctor->hardware.device == DEVICE_CUDA ? ISA_AVX512 : ISA_PORTABLE};
    if (!cpu_open(&doctor->reference, reference, error) || !check_gpu(doctor, wanted, error) ||
        !check_kernels(doctor, error) || !check_collectives(doctor, error))
        return false;
    report(doctor, "\n%d passed, %d failed\n", doctor->checks - doctor->failures, doctor->failures);
    return doctor->failures == 0 ||
           error_system(error, "%d of %d checks failed; please paste all of the above into a bug report",
                        doctor->failures, doctor->checks);
}

static bool run_doctor(Invocation *call, Error *error)
{
    Settings settings;
    if (!settings_read(&settings, (Config){.arena = call->arena, .sections = settings_sections}, call, error))
        return false;
    unread_warn(call, NULL);
    const char *pattern = invocation_flag(call, "--op");
    Doctor doctor = {.world = call->world,
                     .hardware = settings.run.hardware,
                     .pattern = pattern ? pattern : "*",
                     .quick = invocation_flag(call, "--quick") != NULL};
    doctor.hardware.unchecked = true;
    const char *description = invocation_flag(call, "--describe");
    if (description && pattern)
        return error_input(error, "--describe times the ops that a description needs; leave out --op");
    const bool done = description ? doctor_describe(&doctor, call->arena, path_expand(call->arena, description),
                                                    invocation_flag(call, "--force"), error)
                                  : check_pattern(&doctor, call->arena, error) && examine(&doctor, error);
    hardware_close(doctor.reference);
    hardware_close(doctor.backend);
    return done;
}

static const Flag doctor_flags[] = {
    {"--op", "PATTERNS", .help = "checks only the ops that match, such as 'linear,attention*'"},
    {"--quick", .help = "tries one small size of each op, and times nothing; with --describe, measures only once"},
    {"--describe", "FILE", .help = "in place of the checks, measures the machine for 'ftrain plan --hardware FILE'"},
    {"--force", .help = "lets --describe replace a file that is not an earlier description"},
    {0},
};

const Command doctor_command = {
    .name = "doctor",
    .operand = "",
    .summary = "Report hardware and libraries, then test and time every kernel and collective.",
    .details = "A GPU's kernels are compared with the CPU's, and the CPU's with its portable ones. Under mpirun it\n"
               "checks every rank, and the collectives too. It reads run.device and run.threads. It carries on after\n"
               "a failure, and then exits 1. Paste its output into a bug report.",
    .flags = doctor_flags,
    .run = run_doctor,
    .reads = (const char *const[]){"!run.precision", READS_HARDWARE, NULL},
};
