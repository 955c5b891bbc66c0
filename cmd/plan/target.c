/* Works out the device, precision, threads and memory as a launch would, without opening a GPU. */
#include "cmd/plan/target.h"

#include "core/base/host.h"
#include "core/config/number.h"
#include "core/cpu/cpu.h"
#include "core/cuda/cuda.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define GIB ((double)(1 << 30))
#define NO_LIMIT (INT64_MAX / 4)

static bool parse_memory(int64_t *out, const char *text, Error *error)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"K", 0x1p10},
                 {"M", 0x1p20},   {"G", 0x1p30},   {"T", 0x1p40},   {"kB", 1e3},     {"MB", 1e6},
                 {"GB", 1e9},     {"TB", 1e12},    {"B", 1}};
    char *unit = NULL;
    const double amount = strtod(text, &unit);
    unit += strspn(unit, " ");
    for (int i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && amount * units[i].bytes >= 1 && amount * units[i].bytes < 0x1p60) {
            *out = (int64_t)(amount * units[i].bytes);
            return true;
        }
    }
    return error_input(error, "--memory %s is not an amount of memory; write it as in 80GiB or 500MB", text);
}

/* Leaves 0 if the flag, such as "--ranks", is not given. */
static bool parse_count(int *out, const Invocation *call, const char *flag, Error *error)
{
    const char *text = invocation_flag(call, flag);
    int64_t count = 0;
    if (text && !(number_parse_whole(&count, text) && count >= 1 && count <= MOST_RANKS))
        return error_input(error, "%s %s is not a number of %s; give a whole number from 1 to %d", flag, text, flag + 2,
                           MOST_RANKS);
    *out = (int)count;
    return true;
}

static bool parse_flags(Target *target, const Invocation *call, Error *error)
{
    const char *memory = invocation_flag(call, "--memory");
    return parse_count(&target->ranks, call, "--ranks", error) && parse_count(&target->nodes, call, "--nodes", error) &&
           (!memory || parse_memory(&target->memory_bytes, memory, error));
}

/* Either number follows from the other, by the GPUs that the description's machine has. A CPU takes a rank for each
 * node; without a description or --nodes, its ranks are taken to share this machine. */
static bool place_ranks(Target *target, const Invocation *call, bool named, Error *error)
{
    Machine *machine = &target->machine;
    const bool gpu = target->hardware.device == DEVICE_CUDA;
    const int64_t filled = target->nodes * (gpu ? machine->per_machine : 1);
    if (!target->ranks && filled > MOST_RANKS)
        return error_input(error, "--nodes %d makes more than the %d ranks that a job may have", target->nodes,
                           MOST_RANKS);
    if (!target->ranks)
        target->ranks = filled ? (int)filled : world_rank_info(call->world).size;
    if (named && gpu && filled && target->ranks > filled)
        warning("this takes each node to have more than the %" PRId64 " GPUs of the usual machine with the %s",
                machine->per_machine, machine->name);
    if (target->nodes && target->ranks % target->nodes != 0)
        return error_input(error,
                           "--ranks %d does not divide among --nodes %d; it counts the ranks of all nodes, so use %d",
                           target->ranks, target->nodes, (int)round_up(target->ranks, target->nodes));
    if (target->nodes || (!named && !gpu))
        machine->per_machine = target->ranks / int_max(1, target->nodes);
    target->nodes = (int)divide_up(target->ranks, machine->per_machine);
    return true;
}

static int64_t gpu_workspace_bytes(const Backend *backend, const KernelSpec *spec)
{
    (void)backend;
    return cuda_workspace_bytes(spec);
}

static bool choose_device(Target *target, const char *named, Error *error)
{
    DeviceChoice *device = &target->hardware.device;
    const DeviceChoice described = target->machine.device == MACHINE_CUDA ? DEVICE_CUDA : DEVICE_CPU;
    if (*device == DEVICE_AUTO)
        *device = named ? described : cuda_present() ? DEVICE_CUDA : DEVICE_CPU;
    return !named || *device == described ||
           error_input(error, "run.device=%s, but the hardware '%s' is a %s device; change one of them",
                       device_names[*device], named, device_names[described]);
}

static bool open_cpu(Target *target, bool named, Error *error)
{
    const Machine *machine = &target->machine;
    const bool gpu = target->hardware.device == DEVICE_CUDA;
    const int64_t sharers = int_max(1, int_min(target->ranks, machine->per_machine));
    if (target->hardware.threads == OPTION_AUTO)
        target->hardware.threads = named && !gpu ? machine->threads : int_max(1, host_cores() / sharers);
    int64_t memory = (named ? (int64_t)(GIB * (gpu ? machine->host_memory_gib : machine->memory_gib))
                      : gpu ? NO_LIMIT
                            : host_memory()) /
                     sharers;
    if (!gpu)
        memory = target->memory_bytes = target->memory_bytes ? target->memory_bytes : int_max(1, memory);
    return cpu_open(&target->backend, (CpuOptions){.threads = (int)target->hardware.threads, .memory_bytes = memory},
                    error);
}

bool target_open(Target *out, const Invocation *call, const Settings *settings, Error *error)
{
    const char *named = settings->parallel.hardware;
    *out = (Target){.hardware = settings->run.hardware, .described = named || invocation_flag(call, "--memory")};
    if (!parse_flags(out, call, error) || (named && !machine_load(&out->machine, call->arena, named, error)) ||
        !choose_device(out, named, error))
        return false;
    const bool gpu = out->hardware.device == DEVICE_CUDA;
    if ((!named && !machine_load(&out->machine, call->arena, gpu ? "a100" : "cpu", error)) ||
        !place_ranks(out, call, named, error) || !open_cpu(out, named, error))
        return false;
    if (gpu) {
        out->memory_bytes = !out->memory_bytes && named ? (int64_t)(GIB * out->machine.memory_gib) : out->memory_bytes;
        const int64_t usable = out->memory_bytes ? cuda_usable_bytes(out->memory_bytes, out->ranks > 1) : NO_LIMIT;
        out->gpu = (Backend){.name = "cuda",
                             .fast_bf16 = true,
                             .asynchronous = true,
                             .memory_bytes = usable,
                             .ample_bytes = usable,
                             .host = out->backend,
                             .workspace_bytes = gpu_workspace_bytes};
        out->backend = &out->gpu;
    }
    const bool fast_bf16 = named ? out->machine.fast_bf16 : out->backend->fast_bf16;
    if (out->hardware.precision == PRECISION_AUTO)
        out->hardware.precision = fast_bf16 ? PRECISION_BF16 : PRECISION_FP32;
    if (out->hardware.tf32 && (!gpu || out->described))
        warning("run.tf32 has no effect on %s",
                gpu ? "the estimates, which take fp32 matmuls at their full precision" : "a CPU");
    return true;
}

void target_lift_limits(Target *target)
{
    target->memory_bytes = 0;
    target->backend->memory_bytes = target->backend->ample_bytes = NO_LIMIT;
}

void target_close(Target *target)
{
    if (target->backend)
        target->backend->host->close(target->backend->host);
}
