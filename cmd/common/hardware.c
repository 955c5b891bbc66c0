/* Opens the backends. */
#include "cmd/common/hardware.h"

#include "cmd/common/ranks.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/option.h"
#include "core/cpu/cpu.h"
#include "core/cuda/cuda.h"
#include "core/team/launcher.h"

#include <inttypes.h>

/* This rank's cores, shared evenly with the ranks of its machine that may run on any of them. */
static int64_t share_of_cores(Team *team)
{
    const Seat seat = team_seat(team);
    Arena arena = {0};
    const cpu_set_t mine = ranks_own_place(NO_GPU).cores;
    cpu_set_t both, *all = ARENA_NEW(&arena, cpu_set_t, seat.local_size);
    team_gather_locally(team, &mine, sizeof mine, all);
    int rivals = 0;
    for (int i = 0; i < seat.local_size; i++) {
        CPU_AND(&both, &mine, &all[i]);
        rivals += CPU_COUNT(&both) > 0;
    }
    arena_free(&arena);
    return int_max(1, int_min(host_cores() / int_max(1, rivals), host_quota() / seat.local_size));
}

/* Open MPI binds each of one or two ranks to a single core unless it is told not to, and nothing else would show it. */
static void warn_if_bound(Team *team, int64_t share, int64_t threads)
{
    const Launcher launcher = launcher_find();
    if (!launcher.name)
        return;
    const int64_t fair = team_least(team, host_unbound_cores() / team_seat(team).local_size);
    if (share < fair && (threads == OPTION_AUTO || threads > share))
        warning("%s has bound a rank to %" PRId64 " core%s, though there are %" PRId64 " for each; give it %s",
                launcher.name, share, share == 1 ? "" : "s", fair, launcher.unbind);
}

/* Leaves the backend NULL where the CPU is to be used. */
static bool open_gpu(Backend **out, const Hardware *hardware, Team *team, Error *error)
{
    const DeviceChoice wanted = hardware->device;
    if (wanted == DEVICE_CPU || (wanted == DEVICE_AUTO && !team_any(team, cuda_present())))
        return true;
    const Seat seat = team_seat(team);
    const CudaOptions options = {.device = seat.local_rank,
                                 .in_team = seat.size > 1,
                                 .needs_bf16 = hardware->precision == PRECISION_BF16,
                                 .unchecked = hardware->unchecked};
    const bool opened = cuda_open(out, options, error);
    if (!opened && wanted == DEVICE_CUDA)
        return error_context(error, "cannot use run.device=cuda");
    /* A job in which only some ranks have a GPU was surely meant to use them. */
    if (wanted == DEVICE_AUTO && team_any(team, opened) && !opened)
        return error_context(error, "other ranks have a GPU, but this one cannot (run.device=cpu uses none)");
    if (!opened)
        warning("using the CPU, not the GPU: %s", error->message);
    return true;
}

/* Plans are the same on all ranks, so they must fit the smallest. */
static void agree_on_memory(Backend *backend, Team *team, int sharers)
{
    backend->memory_bytes = team_least(team, backend->memory_bytes / sharers);
    backend->ample_bytes = team_least(team, backend->ample_bytes / sharers);
}

bool hardware_open(Backend **out, Hardware *hardware, Team *team, Error *error)
{
    Backend *cpu = *out = NULL;
    if (!open_gpu(out, hardware, team, error))
        return false;
    hardware->device = *out ? DEVICE_CUDA : DEVICE_CPU;
    /* The number of threads decides the order of sums, and ranks that repeat each other's work must get the same bits.
     */
    const int64_t share = team_least(team, share_of_cores(team));
    ranks_print(team, *out ? team_seat(team).local_rank : NO_GPU);
    warn_if_bound(team, share, hardware->threads);
    hardware->threads = hardware->threads == OPTION_AUTO ? share : hardware->threads;
    if (!cpu_open(&cpu, (CpuOptions){.threads = (int)hardware->threads}, error))
        return false;
    agree_on_memory(cpu, team, team_seat(team).local_size);
    if (*out)
        agree_on_memory(*out, team, 1);
    *out = *out ? *out : cpu;
    (*out)->host = cpu;
    const bool slow_bf16 = team_any(team, !(*out)->fast_bf16);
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
