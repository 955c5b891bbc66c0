/* The event pass. The program's order is the truth: wherever two instructions on different streams touch the same
 * bytes and one writes them, the later must wait for the earlier. Streams run in order, so it is enough to wait for
 * the latest such instruction of each other stream, and only if no earlier wait already implies it. */
#include "core/base/integer.h"
#include "core/graph/passes.h"

/* For each stream, the latest of its instructions that is known to be done; -1 for none. */
typedef struct {
    int64_t done[PROGRAM_STREAMS];
} Clock;

static bool overlap(const Access *a, const Access *b)
{
    return a->address->space == b->address->space &&
           a->address->offset < b->address->offset + tensor_bytes(b->tensor) &&
           b->address->offset < a->address->offset + tensor_bytes(a->tensor);
}

static bool conflict(const Program *program, int64_t first, int64_t second)
{
    Access a[MAX_ACCESSES], b[MAX_ACCESSES];
    const int a_count = program_accesses(program, &program->instructions.items[first], a);
    const int b_count = program_accesses(program, &program->instructions.items[second], b);
    for (int i = 0; i < a_count; i++)
        for (int j = 0; j < b_count; j++)
            if ((a[i].writes || b[j].writes) && overlap(&a[i], &b[j]))
                return true;
    return false;
}

void place_events(Program *program, Arena *arena)
{
    Instruction *instructions = program->instructions.items;
    Clock *after = ARENA_NEW(arena, Clock, program->instructions.count); /* what holds once an instruction is done */
    int64_t *previous = ARENA_NEW(arena, int64_t, program->instructions.count); /* on the same stream */
    Clock start, latest;
    for (int stream = 0; stream < PROGRAM_STREAMS; stream++)
        start.done[stream] = latest.done[stream] = -1;

    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Stream own = instructions[i].stream;
        previous[i] = latest.done[own];
        Clock clock = previous[i] < 0 ? start : after[previous[i]];
        for (int other = 0; other < PROGRAM_STREAMS; other++) {
            int64_t cause = latest.done[other];
            while (cause > clock.done[other] && !conflict(program, cause, i))
                cause = previous[cause];
            if (cause <= clock.done[other])
                continue;
            if (!instructions[cause].record)
                instructions[cause].record = ++program->event_count;
            instructions[i].wait[other] = instructions[cause].record;
            for (int stream = 0; stream < PROGRAM_STREAMS; stream++)
                clock.done[stream] = int_max(clock.done[stream], after[cause].done[stream]);
        }
        clock.done[own] = latest.done[own] = i;
        after[i] = clock;
    }
}
