/* Fills a kernel's operands on the device, and times rounds of launches. */
#include "core/opcheck/timing.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/opcheck/opcheck.h"

enum { ROUNDS = 3, MOST_LAUNCHES = 200, COLLECTIVE_LAUNCHES = 4, NOISE_COUNT = 4099 };

/* In seconds: a round long enough to hide the wait at its end, and a launch too long to be worth several rounds. */
static const double ROUND_TIME = 0.01, SLOW_LAUNCH = 0.1;

int64_t timing_bytes(const KernelSpec *spec)
{
    int64_t bytes = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const TensorSpec tensor = operand_spec(spec, slot);
        if (tensor.dtype != DTYPE_NONE)
            bytes += shape_count(tensor.shape) * dtype_bytes(tensor.dtype)
                     << (op_descriptor(spec->op)->changes >> slot & 1);
    }
    return bytes;
}

/* Not zeros, which a GPU multiplies faster because they take less power. */
static Pattern noise(DType dtype, Arena *arena)
{
    double *values = ARENA_NEW(arena, double, NOISE_COUNT);
    for (int i = 0; dtype_is_float(dtype) && i < NOISE_COUNT; i++)
        values[i] = philox_uniform(philox_draw(0, PURPOSE_SYNTHETIC, (uint64_t)i, 0).word[0]);
    return (Pattern){values, NOISE_COUNT};
}

/* The host sends the pattern once, and the device doubles it. */
static void fill_input(Backend *backend, char *device, const TensorSpec *tensor, Pattern pattern, Arena *arena)
{
    pattern = pattern.values ? pattern : noise(tensor->dtype, arena);
    const int64_t bytes = tensor_bytes(tensor);
    char *host = ARENA_NEW(arena, char, pattern.count *dtype_bytes(tensor->dtype));
    for (int64_t i = 0; i < pattern.count; i++)
        element_store(tensor->dtype, host, i, pattern.values[i]);
    int64_t filled = int_min(bytes, pattern.count * dtype_bytes(tensor->dtype));
    backend->copy(backend, STREAM_COMPUTE, device, host, filled);
    for (; filled < bytes; filled *= 2)
        backend->copy(backend, STREAM_COMPUTE, device + filled, device, int_min(filled, bytes - filled));
}

typedef struct {
    Backend *backend;
    Stream stream;
    Kernel *kernel;
    Operands operands;
} Launch;

static bool time_round(double *each, const Launch *launch, int count, Error *error)
{
    const double start = host_seconds();
    for (int i = 0; i < count; i++)
        launch->backend->launch(launch->backend, launch->stream, launch->kernel, &launch->operands);
    const bool ok = launch->backend->finish(launch->backend, error);
    *each = (host_seconds() - start) / count;
    return ok;
}

/* Ranks must launch a collective equally often, so there the clock decides nothing. */
static bool time_rounds(double *best, const Launch *launch, Error *error)
{
    double each = 0;
    if (!time_round(&each, launch, 1, error) || !time_round(best, launch, 1, error))
        return false;
    const bool alone = launch->stream != STREAM_COMMUNICATION;
    const int count = alone ? (int)fmin(MOST_LAUNCHES, ceil(ROUND_TIME / *best)) : COLLECTIVE_LAUNCHES;
    for (int round = 0; round < ROUNDS && !(alone && *best > SLOW_LAUNCH); round++) {
        if (!time_round(&each, launch, count, error))
            return false;
        *best = fmin(*best, each);
    }
    return true;
}

bool timing_measure(double *seconds, Backend *backend, const KernelSpec *spec, const Pattern *patterns, Error *error)
{
    int64_t offset[SLOT_COUNT + 1] = {0};
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const TensorSpec tensor = operand_spec(spec, slot);
        offset[slot + 1] = offset[slot] + (tensor.dtype ? round_up(tensor_bytes(&tensor), BUFFER_ALIGNMENT) : 0);
    }
    const int64_t bytes = offset[SLOT_COUNT] + backend->workspace_bytes(backend, spec);
    Launch launch = {backend, .stream = stream_for(spec->op)};
    void *device = NULL;
    if (!backend->prepare(backend, spec, &launch.kernel, error) ||
        !backend->allocate(backend, MEMORY_DEVICE, bytes, &device, error))
        return false;
    launch.operands = operands_at(spec, device, offset, offset[SLOT_COUNT]);

    Arena arena = {0};
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (spec->in[slot].dtype != DTYPE_NONE)
            fill_input(backend, launch.operands.in[slot], &spec->in[slot], patterns ? patterns[slot] : (Pattern){0},
                       &arena);
    const bool ok = backend->finish(backend, error) && time_rounds(seconds, &launch, error);
    backend->release(backend, MEMORY_DEVICE, device, bytes);
    arena_free(&arena);
    return ok;
}
