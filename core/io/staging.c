/* Finds where a parameter lies, in the state and in a file. */
#include "core/io/staging.h"

#include "core/base/integer.h"

Staging staging_open(Runtime *runtime)
{
    Staging staging = {.runtime = runtime, .state = runtime_state(runtime)};
    staging.floats = ARENA_NEW(&staging.arena, float, CHUNK);
    staging.halves = ARENA_NEW(&staging.arena, uint16_t, CHUNK);
    return staging;
}

const Bucket *staging_bucket(const Staging *staging, int parameter)
{
    const int bucket = staging->state->slots[parameter].bucket;
    return bucket < 0 ? NULL : &staging->state->buckets.items[bucket];
}

const char *staging_name(Staging *staging, int parameter, Role role)
{
    const char *name = staging->state->parameters->items[parameter].name;
    if (role != ROLE_FIRST && role != ROLE_SECOND)
        return name;
    const char *first = staging->state->slots[parameter].optimizer == OPTIMIZER_ADAMW ? "exp_avg" : MOMENTUM_NAME;
    return text_format(&staging->arena, "%s.%s", name, role == ROLE_FIRST ? first : "exp_avg_sq");
}

Chunk next_chunk(Arena *arena, const State *state, int parameter, Range *elements)
{
    const Slot slot = state->slots[parameter];
    const int64_t begin = int_max(elements->begin, slot.start);
    elements->begin = int_max(begin, int_min(begin + CHUNK, int_min(elements->end, slot.start + slot.count)));
    arena_free(arena);
    return (Chunk){begin - slot.start, elements->begin - begin,
                   state_part(state, parameter, (Range){begin, elements->begin}, arena)};
}
