/* Opens the backends. */
#include "parallel/engine/hardware.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/option.h"
#include "core/cpu/cpu.h"
#include "core/cuda/cuda.h"
#include "core/world/launcher.h"
#include "parallel/engine/ranks.h"

#include <inttypes.h>

/* This rank's cores, shared evenly with the ranks of its machine that may run on any of them. */
static int64_t share_of_cores(World *world)
{
    const RankInfo info = world_rank_info(world);
    Arena arena = {0};
    const cpu_set_t mine = ranks_own_location(NO_GPU).cores;
    cpu_set_t both, *all = ARENA_NEW(&arena, cpu_set_t, info.local_size);
    world_all_gather_local(world, &mine, sizeof mine, all);
    int rivals = 0;
    for (int i = 0; i < info.local_size; i++) {
        CPU_AND(&both, &mine, &all[i]);
        rivals += CPU_COUNT(&both) > 0;
    }
    arena_free(&arena);
    return int_max(1, int_min(host_cores() / int_max(1, rivals), host_quota() / info.local_size));
}

/* Open MPI binds each of one or two ranks to a single core unless it is told not to, and nothing else would show it. */
static void warn_if_bound(World *world, int64_t share, int64_t threads)
{
    const Launcher launcher = launcher_find();
    if (!launcher.name)
        return;
    const int64_t fair = world_min(world, host_unbound_cores() / world_rank_info(world).local_size);
    if (share < fair && (threads == OPTION_AUTO || threads > share))
        warning("%s has bound a rank to %" PRId64 " core%s, though there are %" PRId64 " for each; give it %s",
                launcher.name, share, share == 1 ? "" : "s", fair, launcher.unbind);
}

/* Leaves the backend NULL where the CPU is to be used. */
static bool open_gpu(Backend **out, const Hardware *hardware, World *world, Error *error)
{
    const DeviceChoice wanted = hardware->device;
    if (wanted == DEVICE_CPU || (wanted == DEVICE_AUTO && !world_any(world, cuda_present())))
        return true;
    const RankInfo info = world_rank_info(world);
    const CudaOptions options = {.device = info.local_rank,
                                 .distributed = info.size > 1,
                                 .needs_bf16 = hardware->precision == PRECISION_BF16,
                                 .tf32 = hardware->tf32,
                                 .unchecked = hardware->unchecked};
    const bool opened = cuda_open(out, options, error);
    if (!opened && wanted == DEVICE_CUDA)
        return error_context(error, "cannot use run.device=cuda");
    /* A job in which only some ranks have a GPU was surely meant to use them. */
    if (wanted == DEVICE_AUTO && world_any(world, opened) && !opened)
        return error_context(error, "other ranks have a GPU, but this one cannot (run.device=cpu uses none)");
    if (!opened)
        warning("using the CPU, not the GPU: %s", error->message);
    return true;
}

/* Plans are the same on all ranks, so they must fit the smallest. */
static void agree_on_memory(Backend *backend, World *world, int sharers)
{
    backend->memory_bytes = world_min(world, backend->memory_bytes / sharers);
    backend->ample_bytes = world_min(world, backend->ample_bytes / sharers);
}

bool hardware_open(Backend **out, Hardware *hardware, World *world, Error *error)
{
    Backend *cpu = *out = NULL;
    if (!open_gpu(out, hardware, world, error))
        return false;
    hardware->device = *out ? DEVICE_CUDA : DEVICE_CPU;
    /* The number of threads decides the order of sums, and ranks that repeat each other's work must get the same bits.
     */
    const int64_t share = world_min(world, share_of_cores(world));
    if (!hardware->announced) {
        ranks_print(world, *out ? world_rank_info(world).local_rank : NO_GPU);
        warn_if_bound(world, share, hardware->threads);
        if (hardware->tf32 && world_any(world, !*out || !(*out)->tf32))
            warning("run.tf32 has no effect on a CPU, or on a GPU before sm_80");
    }
    hardware->announced = true;
    hardware->threads = hardware->threads == OPTION_AUTO ? share : hardware->threads;
    if (!cpu_open(&cpu, (CpuOptions){.threads = (int)hardware->threads}, error))
        return false;
    agree_on_memory(cpu, world, world_rank_info(world).local_size);
    if (*out)
        agree_on_memory(*out, world, 1);
    *out = *out ? *out : cpu;
    (*out)->host = cpu;
    const bool slow_bf16 = world_any(world, !(*out)->fast_bf16);
    if (hardware->precision == PRECISION_AUTO)
        hardware->precision = slow_bf16 ? PRECISION_FP32 : PRECISION_BF16;
    return true;
}

void hardware_close(Backend *backend)
{
    if (!backend)
        return;
    if (backend->host && backend->host != backend)
        backend->host->close(backend->host);
    backend->close(backend);
}
