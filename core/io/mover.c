/* Finds where a parameter lies, in the state and in a file. */
#include "core/io/mover.h"

#include "core/base/integer.h"

Mover mover_open(Runtime *runtime)
{
    Mover mover = {.runtime = runtime, .state = runtime_state(runtime)};
    mover.floats = ARENA_NEW(&mover.arena, float, CHUNK);
    mover.halves = ARENA_NEW(&mover.arena, uint16_t, CHUNK);
    return mover;
}

const Bucket *mover_bucket(const Mover *mover, int parameter)
{
    const int bucket = mover->state->slots[parameter].bucket;
    return bucket < 0 ? NULL : &mover->state->buckets.items[bucket];
}

const char *mover_name(Mover *mover, int parameter, Role role)
{
    const char *name = mover->state->parameters->items[parameter].name;
    if (role != ROLE_FIRST && role != ROLE_SECOND)
        return name;
    const char *first = mover->state->optimizer->kind == OPTIMIZER_SGD ? "momentum_buffer" : "exp_avg";
    return text_format(&mover->arena, "%s.%s", name, role == ROLE_FIRST ? first : "exp_avg_sq");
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
