/* Streams parameters from files into the state. */
#include "core/io/weights.h"

#include "core/base/fp8.h"
#include "core/base/integer.h"
#include "core/io/lora_file.h"
#include "core/io/safetensors.h"
#include "core/io/staging.h"

#include <inttypes.h>
#include <string.h>

/* One parameter's weights or moments, on their way. */
typedef struct {
    int parameter;
    ScaledTensor stored; /* what this lacks is drawn from the seed; it may have no tensor at all */
    uint64_t seed;
    float fp8_scale; /* if it is held in that */
} Loading;

/* Into the staging buffer's floats. */
static void read_floats(Staging *staging, const Loading *loading, const Chunk *chunk)
{
    for (const Run *run = chunk->runs.items; run < chunk->runs.items + chunk->runs.count; run++)
        parameter_to_floats(staging->floats + (run->local - chunk->local),
                            &staging->state->parameters->items[loading->parameter], loading->stored, loading->seed,
                            (Range){run->first, run->first + run->count});
}

/* A power of two, so that the weights are exact in bf16. It comes from the whole tensor, and so is the same in every
 * layout. */
static float choose_fp8_scale(Staging *staging, const Loading *loading)
{
    const StoredTensor *tensor = loading->stored.tensor;
    if (tensor && tensor->dtype == DTYPE_F8_E4M3)
        return loading->stored.scale;
    const Init init = staging->state->parameters->items[loading->parameter].init;
    float largest = tensor ? 0 : (float)(init.size * (init.kind == INIT_NORMAL ? 8 : 1));
    for (int64_t first = 0; tensor && first < shape_count(tensor->shape); first += CHUNK) {
        const int64_t count = int_min(CHUNK, shape_count(tensor->shape) - first);
        const float *floats = staging->floats;
        scaled_to_floats(staging->floats, loading->stored, first, count);
#pragma omp simd reduction(max : largest)
        for (int64_t i = 0; i < count; i++)
            largest = fabsf(floats[i]) > largest ? fabsf(floats[i]) : largest;
    }
    return isnormal(largest / FP8_LARGEST) ? exp2f(ceilf(log2f(largest / FP8_LARGEST))) : 1;
}

/* From the staging buffer's floats into its room for a narrower type. */
static void round_floats(const Staging *staging, DType dtype, float fp8_scale, int64_t count)
{
    const float *floats = staging->floats, inverse = 1 / fp8_scale;
    uint8_t *bytes = (uint8_t *)staging->halves;
    for (int64_t i = 0; dtype == DTYPE_BF16 && i < count; i++)
        staging->halves[i] = bf16_from_float(floats[i]);
    if (dtype != DTYPE_F8_E4M3)
        return;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        bytes[i] = fp8_from_float(floats[i] * inverse);
}

static bool put_chunk(Staging *staging, const Loading *loading, unsigned roles, const Chunk *chunk, Error *error)
{
    const int parameter = loading->parameter;
    const Bucket *bucket = staging_bucket(staging, parameter);
    const StoredTensor *tensor = loading->stored.tensor;
    const DType narrow = roles & ROLE_BIT(ROLE_LOW_PRECISION) ? bucket_dtype(bucket, ROLE_LOW_PRECISION) : DTYPE_NONE;
    /* What is kept only in the file's own narrow type is copied as it is. */
    const bool copies = roles == ROLE_BIT(ROLE_LOW_PRECISION) && tensor && tensor->dtype == narrow &&
                        (narrow == DTYPE_F8_E4M3 || loading->stored.scale == 1) &&
                        shape_equal(tensor->shape, staging->state->parameters->items[parameter].shape);
    if (copies) {
        const int64_t size = dtype_bytes(narrow);
        for (const Run *run = chunk->runs.items; run < chunk->runs.items + chunk->runs.count; run++)
            memcpy((char *)staging->halves + size * (run->local - chunk->local),
                   (const char *)tensor->data + size * run->first, (size_t)(size * run->count));
    } else {
        read_floats(staging, loading, chunk);
        round_floats(staging, narrow, loading->fp8_scale, chunk->count);
    }
    const bool are_weights = tensor && !(roles & (ROLE_BIT(ROLE_FIRST) | ROLE_BIT(ROLE_SECOND)));
    if (are_weights && (copies ? dtype_find_non_finite(narrow, staging->halves, chunk->count)
                               : dtype_find_non_finite(DTYPE_F32, staging->floats, chunk->count)) >= 0)
        return error_input(error,
                           "'%s' holds NaN or an infinity; use weights from before their run diverged, or if they "
                           "overflowed in float16, a wider copy",
                           tensor->name);
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const int64_t offset = state_offset(staging->state, parameter, role),
                      size = dtype_bytes(bucket_dtype(bucket, role));
        const void *elements = role == ROLE_LOW_PRECISION ? (void *)staging->halves : (void *)staging->floats;
        if (roles & ROLE_BIT(role) &&
            !runtime_write(staging->runtime, offset + chunk->local * size, elements, chunk->count * size, error))
            return false;
    }
    return true;
}

/* Sets each of `roles` that the state keeps, whole or sharded. Only what this rank keeps is read, or drawn. */
static bool put_parameter(Staging *staging, int parameter, unsigned roles, ScaledTensor stored, uint64_t seed,
                          Error *error)
{
    const Bucket *bucket = staging_bucket(staging, parameter);
    if (!bucket)
        return true;
    for (Role role = 0; role < ROLE_COUNT; role++)
        roles &= bucket->offset[role] == NOT_KEPT ? ~ROLE_BIT(role) : ~0U;
    Loading loading = {parameter, stored, seed, .fp8_scale = 1};
    if (bucket->sole_copy == DTYPE_F8_E4M3)
        loading.fp8_scale = choose_fp8_scale(staging, &loading);
    bool put = bucket->sole_copy != DTYPE_F8_E4M3 ||
               runtime_write(staging->runtime, state_scale_offset(staging->state, parameter), &loading.fp8_scale,
                             sizeof(float), error);
    Arena arena = {0};
    for (int sharded = 0; sharded < 2; sharded++) {
        const unsigned alike = roles & (sharded ? bucket->sharded : ~bucket->sharded);
        Range elements = sharded ? bucket->own : (Range){0, bucket->size};
        for (Chunk chunk; put && alike && (chunk = next_chunk(&arena, staging->state, parameter, &elements)).count > 0;)
            put = put_chunk(staging, &loading, alike, &chunk, error);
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
        ScaledTensor stored;
        loaded = weight_files_read(&stored, &files, name, error) &&
                 (put_parameter(staging, i, roles, stored, source->seed, error) ||
                  (stored.tensor && error_context(error, "%s", source->path)));
        weight_files_forget(&files);
    }
    weight_files_close(&files);
    return loaded;
}

static bool load_lora_layer(Staging *staging, const Lora *lora, LoraFile *file, const LoraLayer *layer, unsigned roles,
                            Error *error)
{
    static const char *const parts[] = {LORA_DOWN, LORA_UP};
    Arena arena = {0};
    StoredTensor both[2];
    bool loaded = lora_file_read(&both[0], &both[1], &arena, file, layer, lora->strength / lora->scale, error);
    for (int i = 0; loaded && i < COUNT_OF(both); i++) {
        const int parameter = parameters_find(staging->state->parameters,
                                              lora_parameter_name(&arena, lora, layer->adapted.layer, parts[i]));
        loaded = parameter >= 0 && shape_equal(both[i].shape, staging->state->parameters->items[parameter].shape)
                     ? put_parameter(staging, parameter, roles, (ScaledTensor){&both[i], 1}, 0, error)
                     : error_input(error, "it has changed since it was checked; run the command again");
    }
    weight_files_forget(&file->files);
    arena_free(&arena);
    return loaded || error_context(error, "%s", lora->path);
}

/* The layers that its file lacks are drawn. */
static bool load_lora(Staging *staging, const WeightSource *source, unsigned roles, Error *error)
{
    const Lora *lora = source->lora;
    LoraFile file = {0};
    bool loaded =
        (!lora->trained || load_roles(staging, &(WeightSource){.seed = source->seed, .lora = lora}, roles, error)) &&
        (!lora->path || lora_file_open(&file, staging->state->parameters, lora->path, error));
    for (int64_t i = 0; loaded && i < file.layers.count; i++)
        loaded = load_lora_layer(staging, lora, &file, &file.layers.items[i], roles, error);
    lora_file_close(&file);
    return loaded;
}

bool weights_load(Runtime *runtime, const WeightSource *source, Error *error)
{
    const unsigned roles = ROLE_BIT(ROLE_MASTER) | ROLE_BIT(ROLE_LOW_PRECISION) | ROLE_BIT(ROLE_EMA);
    Staging staging = staging_open(runtime);
    const bool loaded = (source->lora ? load_lora : load_roles)(&staging, source, roles, error);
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
                            put_parameter(staging, i, ROLE_BIT(role), (ScaledTensor){tensor, 1}, 0, error)))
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
