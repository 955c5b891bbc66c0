/* Streams parameters from files into the state. */
#include "core/io/weights.h"

#include "core/base/integer.h"
#include "core/io/safetensors.h"
#include "core/io/staging.h"

#include <inttypes.h>
#include <string.h>

/* Into the staging buffer's floats: from `tensor`, which may be NULL, as far as it goes. The rest is drawn from the
 * seed. */
static void read_floats(Staging *staging, int parameter, const Chunk *chunk, const StoredTensor *tensor, uint64_t seed)
{
    for (const Run *run = chunk->runs.items; run < chunk->runs.items + chunk->runs.count; run++) {
        float *to = staging->floats + (run->local - chunk->local);
        const int64_t stored = tensor ? int_min(run->count, int_max(0, shape_count(tensor->shape) - run->first)) : 0;
        if (stored > 0)
            dtype_to_floats(to, tensor->dtype, (const char *)tensor->data + run->first * dtype_bytes(tensor->dtype),
                            stored);
        if (stored < run->count)
            parameter_initialise(&staging->state->parameters->items[parameter], seed, run->first + stored,
                                 run->count - stored, to + stored);
    }
}

static bool put_chunk(Staging *staging, int parameter, unsigned roles, const Chunk *chunk, const StoredTensor *tensor,
                      uint64_t seed, Error *error)
{
    /* bf16 that is only kept as bf16 is copied as it is. */
    const bool copies = roles == ROLE_BIT(ROLE_LOW_PRECISION) && tensor && tensor->dtype == DTYPE_BF16 &&
                        shape_equal(tensor->shape, staging->state->parameters->items[parameter].shape);
    if (copies) {
        for (const Run *run = chunk->runs.items; run < chunk->runs.items + chunk->runs.count; run++)
            memcpy(staging->halves + (run->local - chunk->local), (const char *)tensor->data + 2 * run->first,
                   (size_t)(2 * run->count));
    } else {
        read_floats(staging, parameter, chunk, tensor, seed);
        for (int64_t i = 0; roles & ROLE_BIT(ROLE_LOW_PRECISION) && i < chunk->count; i++)
            staging->halves[i] = bf16_from_float(staging->floats[i]);
    }
    const bool are_weights = tensor && !(roles & (ROLE_BIT(ROLE_FIRST) | ROLE_BIT(ROLE_SECOND)));
    if (are_weights && (copies ? dtype_find_non_finite(DTYPE_BF16, staging->halves, chunk->count)
                               : dtype_find_non_finite(DTYPE_F32, staging->floats, chunk->count)) >= 0)
        return error_input(error,
                           "'%s' holds NaN or an infinity; use weights from before their run diverged, or if they "
                           "overflowed in float16, a wider copy",
                           tensor->name);
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const int64_t offset = state_offset(staging->state, parameter, role), size = dtype_bytes(role_dtype(role));
        const void *elements = role == ROLE_LOW_PRECISION ? (void *)staging->halves : (void *)staging->floats;
        if (roles & ROLE_BIT(role) &&
            !runtime_write(staging->runtime, offset + chunk->local * size, elements, chunk->count * size, error))
            return false;
    }
    return true;
}

/* Sets each of `roles` that the state keeps, whole or sharded. Only what this rank keeps is read, or drawn. */
static bool put_parameter(Staging *staging, int parameter, unsigned roles, const StoredTensor *tensor, uint64_t seed,
                          Error *error)
{
    const Bucket *bucket = staging_bucket(staging, parameter);
    if (!bucket)
        return true;
    for (Role role = 0; role < ROLE_COUNT; role++)
        roles &= bucket->offset[role] == NOT_KEPT ? ~ROLE_BIT(role) : ~0U;
    Arena arena = {0};
    bool put = true;
    for (int sharded = 0; sharded < 2; sharded++) {
        const unsigned alike = roles & (sharded ? bucket->sharded : ~bucket->sharded);
        Range elements = sharded ? bucket->own : (Range){0, bucket->size};
        for (Chunk chunk; put && alike && (chunk = next_chunk(&arena, staging->state, parameter, &elements)).count > 0;)
            put = put_chunk(staging, parameter, alike, &chunk, tensor, seed, error);
    }
    arena_free(&arena);
    return put;
}

static bool load_roles(Staging *staging, const WeightSource *source, unsigned roles, Error *error)
{
    const Parameters *parameters = staging->state->parameters;
    WeightFiles files;
    bool loaded = weight_files_open(&files, parameters, source, error);
    for (int i = 0; loaded && i < parameters->count; i++) {
        const char *name = weight_source_name(source, &parameters->items[i]);
        if (!weight_source_loads(source, &parameters->items[i]) || !staging_bucket(staging, i))
            continue;
        const StoredTensor *tensor = NULL;
        loaded = weight_files_read(&tensor, &files, name, error) &&
                 (put_parameter(staging, i, roles, tensor, source->seed, error) ||
                  (tensor && error_context(error, "%s", source->path)));
        weight_files_forget(&files);
    }
    weight_files_close(&files);
    return loaded;
}

bool weights_load(Runtime *runtime, const WeightSource *source, Error *error)
{
    Staging staging = staging_open(runtime);
    const bool loaded =
        load_roles(&staging, source, ROLE_BIT(ROLE_MASTER) | ROLE_BIT(ROLE_LOW_PRECISION) | ROLE_BIT(ROLE_EMA), error);
    arena_free(&staging.arena);
    return loaded;
}

/* NULL unless AdamW now has a parameter that another optimizer had. */
static const char *new_to_adamw(Staging *staging, const Safetensors *file)
{
    const Parameters *parameters = staging->state->parameters;
    for (int i = 0; i < parameters->count; i++)
        if (state_keeps(staging->state, i, ROLE_SECOND) &&
            safetensors_find(file, text_format(&staging->arena, "%s." MOMENTUM_NAME, parameters->items[i].name)))
            return parameters->items[i].name;
    return NULL;
}

static bool restore_moments(Staging *staging, const Safetensors *file, Error *error)
{
    const State *state = staging->state;
    /* All of AdamW's moments share one age, so it cannot go on with some and begin with others. */
    const char *changed = new_to_adamw(staging, file);
    if (changed) {
        warning("%s has another optimizer's momentum for %s, which adamw now trains; all moments start at zero",
                file->path, changed);
        return true;
    }
    int64_t kept = 0, found = 0;
    for (int i = 0; i < state->parameters->count; i++) {
        for (Role role = ROLE_FIRST; role <= ROLE_SECOND; role++) {
            if (!state_keeps(state, i, role))
                continue;
            file_forget(&file->mapping);
            const StoredTensor *tensor = safetensors_find(file, staging_name(staging, i, role));
            kept++;
            found += tensor != NULL;
            if (tensor && !(weight_check(file->path, tensor, state->parameters->items[i].shape, error) &&
                            put_parameter(staging, i, ROLE_BIT(role), tensor, 0, error)))
                return false;
        }
    }
    const StoredTensor *updates = safetensors_find(file, UPDATES_TENSOR);
    if (!updates || updates->dtype != DTYPE_I64 || updates->shape.rank != 0)
        return error_input(error, "%s has no count of updates, so ftrain did not write it", file->path);
    if (found < kept)
        warning("%s lacks %" PRId64 " of the %" PRId64 " moments that this optimizer keeps; they start at zero",
                file->path, kept - found, kept);
    /* Adam corrects for moments that started at zero by their age, so new ones start its count again. */
    return (kept > 0 && found == 0) ||
           runtime_write(staging->runtime, state->updates_offset, updates->data, sizeof(int64_t), error);
}

bool weights_restore(Runtime *runtime, const char *folder, Error *error)
{
    Staging staging = staging_open(runtime);
    const WeightSource weights = {.path = path_join(&staging.arena, folder, WEIGHTS_FILE)};
    const WeightSource ema = {.path = path_join(&staging.arena, folder, EMA_FILE)};
    const bool has_ema = staging.state->optimizer->ema != 0 && path_is_file(ema.path);
    Safetensors moments = {0};
    const bool restored = weights_load(runtime, &weights, error) &&
                          (!has_ema || load_roles(&staging, &ema, ROLE_BIT(ROLE_EMA), error)) &&
                          safetensors_open(&moments, path_join(&staging.arena, folder, OPTIMIZER_FILE), error) &&
                          restore_moments(&staging, &moments, error);
    safetensors_close(&moments);
    arena_free(&staging.arena);
    return restored;
}
