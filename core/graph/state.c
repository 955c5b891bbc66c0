/* Sorts parameters into buckets, shares the buckets out, and lays out what this rank keeps. */
#include "core/graph/state.h"

#include "core/graph/component.h"

#include <string.h>

DType bucket_dtype(const Bucket *bucket, Role role)
{
    return bucket->sole_copy ? bucket->sole_copy : role == ROLE_LOW_PRECISION ? DTYPE_BF16 : DTYPE_F32;
}

static int64_t reserve(State *state, MemoryKind kind, int64_t bytes)
{
    int64_t *used = kind == MEMORY_HOST ? &state->host_bytes : &state->bytes;
    const int64_t offset = *used + (kind == MEMORY_HOST ? HOST_STATE : 0);
    *used += round_up(bytes, BUFFER_ALIGNMENT);
    return offset;
}

static DType sole_copy_of(const State *state, const Parameter *parameter)
{
    if (!parameter_is_frozen(parameter))
        return DTYPE_NONE;
    return !parameter->matrix ? DTYPE_F32 : parameter->storage ? parameter->storage : state->precision;
}

/* An empty one of the kind that a parameter belongs in, on the ranks that hold it. */
static Bucket bucket_for(const State *state, int64_t index)
{
    const Parameter *parameter = &state->parameters->items[index];
    return (Bucket){.block = parameter->matrix ? parameter->block : -1,
                    .matrix = parameter->matrix,
                    .frozen = state->slots[index].frozen,
                    .optimizer = state->slots[index].optimizer,
                    .sole_copy = sole_copy_of(state, parameter),
                    .placement = parameter->placement};
}

static int find_bucket(State *state, Bucket wanted)
{
    for (int i = (int)state->buckets.count - 1; i >= 0; i--) {
        const Bucket *bucket = &state->buckets.items[i];
        if (bucket->block == wanted.block && bucket->frozen == wanted.frozen && bucket->optimizer == wanted.optimizer &&
            bucket->sole_copy == wanted.sole_copy && bucket->placement == wanted.placement)
            return i;
    }
    LIST_PUSH(state->arena, state->buckets, wanted);
    return (int)state->buckets.count - 1;
}

static bool keeps(const State *state, const Bucket *bucket, Role role)
{
    if (bucket->sole_copy)
        return role == (bucket->sole_copy == DTYPE_F32 ? ROLE_MASTER : ROLE_LOW_PRECISION);
    const Optimizer *optimizer = state->optimizer;
    const bool rounded = bucket->matrix && state->precision == DTYPE_BF16, trained = optimizer && !bucket->frozen;
    switch (role) {
    case ROLE_MASTER: return optimizer || !rounded; /* even if a group freezes it, since a resumed run may thaw it */
    case ROLE_LOW_PRECISION: return rounded;
    case ROLE_GRADIENT: return trained;
    case ROLE_FIRST: return trained && (bucket->optimizer != OPTIMIZER_SGD || optimizer->momentum != 0);
    case ROLE_SECOND: return trained && bucket->optimizer == OPTIMIZER_ADAMW;
    default: return trained && optimizer->ema != 0;
    }
}

bool state_keeps(const State *state, int parameter, Role role)
{
    const Bucket bucket = bucket_for(state, parameter);
    return keeps(state, &bucket, role);
}

/* The mildest sharding that includes a role. */
static Sharding sharded_from(Role role, DType precision)
{
    if (role == (precision == DTYPE_F32 ? ROLE_MASTER : ROLE_LOW_PRECISION))
        return SHARD_WEIGHTS;
    return role == ROLE_GRADIENT ? SHARD_GRADIENTS : SHARD_OPTIMIZER;
}

static void share_out(Bucket *bucket, const StateSharding *sharding, DType precision)
{
    const Mesh *mesh = &sharding->mesh;
    const Group shards = mesh_group(mesh, AXIS_SHARD), tensor = mesh_group(mesh, AXIS_TENSOR);
    const bool sharded = bucket->matrix && shards.size > 1;
    bucket->offloaded = bucket->matrix && sharding->offload;
    if (sharded) {
        bucket->size = round_up(bucket->size, (int64_t)shards.size * UPDATE_GRAIN);
        for (Role role = 0; role < ROLE_COUNT; role++)
            bucket->sharded |=
                (unsigned)(sharding->offload ||
                           sharding->level >= sharded_from(role, bucket->sole_copy ? bucket->sole_copy : precision))
                << role;
    }
    bucket->own = bucket_own(bucket, mesh);
    const Group data = mesh_group(mesh, sharded ? AXIS_REPLICA : AXIS_DATA);
    const int twins = bucket->placement == PARAMETER_SPLIT ? 1 : tensor.size;
    const Range duty = range_part(bucket->own.end - bucket->own.begin, UPDATE_GRAIN,
                                  (int64_t)data.index * twins + tensor.index % twins, (int64_t)data.size * twins);
    bucket->duty = (Range){bucket->own.begin + duty.begin, bucket->own.begin + duty.end};
}

/* Under Muon, AdamW takes what the rules do not give to it. */
static OptimizerKind optimizer_of(const Optimizer *optimizer, const UpdateRule *rule)
{
    return rule->muon ? OPTIMIZER_MUON : optimizer->kind == OPTIMIZER_MUON ? OPTIMIZER_ADAMW : optimizer->kind;
}

static void fill_buckets(State *state, const UpdateRule *rules, const StateSharding *sharding)
{
    for (int64_t i = 0; i < state->parameters->count; i++) {
        const Parameter *parameter = &state->parameters->items[i];
        Slot *slot = &state->slots[i];
        *slot = (Slot){.bucket = -1, .frozen = (rules && rules[i].frozen) || parameter_is_frozen(parameter)};
        if (rules && !slot->frozen && state->optimizer)
            slot->optimizer = optimizer_of(state->optimizer, &rules[i]);
        if (sharding->holds && !sharding->holds[i])
            continue;
        slot->bucket = find_bucket(state, bucket_for(state, i));
        slot->start = state->buckets.items[slot->bucket].size;
        slot->count = shape_count(parameter->shape) /
                      (parameter->placement == PARAMETER_SPLIT ? sharding->mesh.size[AXIS_TENSOR] : 1);
        state->buckets.items[slot->bucket].size += round_up(slot->count, UPDATE_GRAIN);
    }
    for (int64_t i = 0; i < state->buckets.count; i++)
        share_out(&state->buckets.items[i], sharding, state->precision);
}

State *state_new(Arena *arena, const Parameters *parameters, DType precision, const Optimizer *optimizer,
                 const UpdateRule *rules, const StateSharding *sharding)
{
    const StateSharding lone = {.mesh = LONE_MESH};
    sharding = sharding ? sharding : &lone;
    State *state = ARENA_NEW(arena, State, 1);
    *state = (State){.arena = arena,
                     .parameters = parameters,
                     .optimizer = optimizer ? arena_copy(arena, optimizer, sizeof *optimizer) : NULL,
                     .precision = precision,
                     .mesh = sharding->mesh,
                     .slots = ARENA_NEW(arena, Slot, parameters->count)};
    fill_buckets(state, rules, sharding);
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const int64_t start = state->bytes;
        for (int64_t i = 0; i < state->buckets.count; i++) {
            Bucket *bucket = &state->buckets.items[i];
            const Range kept = bucket_kept(bucket, role);
            bucket->offset[role] = keeps(state, bucket, role)
                                       ? reserve(state, bucket->offloaded ? MEMORY_HOST : MEMORY_DEVICE,
                                                 (kept.end - kept.begin) * dtype_bytes(bucket_dtype(bucket, role)))
                                       : NOT_KEPT;
        }
        state->role_bytes[role] = state->bytes - start;
    }
    state->updates_offset = optimizer ? reserve(state, MEMORY_DEVICE, sizeof(int64_t)) : NOT_KEPT;
    state->scales_offset = NOT_KEPT;
    for (int64_t i = 0; i < state->buckets.count && state->scales_offset == NOT_KEPT; i++)
        if (state->buckets.items[i].sole_copy == DTYPE_F8_E4M3)
            state->scales_offset = reserve(state, MEMORY_DEVICE, parameters->count * (int64_t)sizeof(float));
    return state;
}

int64_t state_add_constant(State *state, MemoryKind kind, const void *data, int64_t bytes)
{
    for (int64_t i = 0; i < state->constants.count; i++) {
        const Constant *known = &state->constants.items[i];
        if (known->bytes == bytes && state_memory(known->offset) == kind &&
            memcmp(known->data, data, (size_t)bytes) == 0)
            return known->offset;
    }
    const Constant constant = {arena_copy(state->arena, data, (size_t)bytes), bytes, reserve(state, kind, bytes)};
    LIST_PUSH(state->arena, state->constants, constant);
    return constant.offset;
}

Range bucket_own(const Bucket *bucket, const Mesh *mesh)
{
    const Group shards = mesh_group(mesh, AXIS_SHARD);
    return bucket->matrix ? range_part(bucket->size, UPDATE_GRAIN, shards.index, shards.size)
                          : (Range){0, bucket->size};
}

Range bucket_kept(const Bucket *bucket, Role role)
{
    return bucket->sharded >> role & 1 ? bucket->own : (Range){0, bucket->size};
}

bool bucket_is_resident(const Bucket *bucket, Role role)
{
    return !bucket->offloaded && !(bucket->sharded >> role & 1);
}

int64_t bucket_offset(const Bucket *bucket, Role role, int64_t element)
{
    if (bucket->offset[role] == NOT_KEPT)
        return NOT_KEPT;
    return bucket->offset[role] + (element - bucket_kept(bucket, role).begin) * dtype_bytes(bucket_dtype(bucket, role));
}

int64_t state_offset(const State *state, int parameter, Role role)
{
    const Slot slot = state->slots[parameter];
    return slot.bucket < 0 ? NOT_KEPT : bucket_offset(&state->buckets.items[slot.bucket], role, slot.start);
}

bool state_mark_gradient(const State *state, const ValueInfo *gradient, bool *marks)
{
    const bool marked = marks[gradient->index];
    for (int64_t i = gradient->index, left = shape_count(gradient->shape); left > 0; i++) {
        if (state->slots[i].bucket != state->slots[gradient->index].bucket)
            continue;
        marks[i] = true;
        left -= state->slots[i].count;
    }
    return marked;
}

int64_t state_scale_offset(const State *state, int parameter)
{
    return state->scales_offset + parameter * (int64_t)sizeof(float);
}

Part state_part(const State *state, int parameter, Range elements, Arena *arena)
{
    const Parameter *whole = &state->parameters->items[parameter];
    const Slot slot = state->slots[parameter];
    /* The whole is a series of stretches, which go to the ranks of the group in turn. */
    Group tensor = {.size = 1};
    int64_t stretch = slot.count;
    if (whole->placement == PARAMETER_SPLIT) {
        tensor = mesh_group(&state->mesh, AXIS_TENSOR);
        stretch /= int_max(1, whole->sections) * (whole->split == SPLIT_IN ? whole->shape.dim[0] : 1);
    }
    Part part = {0};
    const int64_t end = int_min(slot.count, elements.end - slot.start);
    for (int64_t local = int_max(0, elements.begin - slot.start); local < end;) {
        const int64_t first = (local / stretch * tensor.size + tensor.index) * stretch + local % stretch;
        const int64_t count = int_min(end - local, stretch - local % stretch);
        LIST_PUSH(arena, part, (Run){first, count, local});
        local += count;
    }
    return part;
}
