/* The cost of each instruction, and the clocks that add them up. */
#include "parallel/replay.h"

#include <assert.h>

/* ---- Costs, in seconds ---- */

/* Arithmetic and memory overlap, but not perfectly, so a kernel takes somewhat longer than the slower of the two. */
static double kernel_seconds(const Machine *machine, const KernelSpec *spec)
{
    const OpDescriptor *op = op_descriptor(spec->op);
    const bool bf16 = spec->in[0].dtype == DTYPE_BF16,
               attends = spec->op == OP_ATTENTION || spec->op == OP_ATTENTION_GRADIENT;
    const double tflops = attends ? (bf16 ? machine->attention_bf16_tflops : machine->attention_fp32_tflops)
                                  : (bf16 ? machine->bf16_tflops : machine->fp32_tflops);
    const double arithmetic = op->flops ? op->flops(spec) / (1e12 * tflops) : 0;
    return hypot(arithmetic, (double)kernel_bytes(spec) / (1e9 * machine->memory_gbs));
}

/* A ring that spans machines leaves each through the network cards of all its members there. */
static double collective_seconds(const Machine *machine, const KernelSpec *spec)
{
    const Group *group = &spec->attributes.collective.group;
    const bool exchange = spec->op == OP_EXCHANGE, spans = (int64_t)group->size * group->stride > machine->per_machine;
    const double together = exchange ? 1 : fmax(1, (double)machine->per_machine / group->stride);
    const double gbs = spans ? fmin(machine->link_gbs, together * machine->network_gbs) : machine->link_gbs;
    const double bytes = (double)(exchange ? int_max(op_descriptor(spec->op)->traffic(spec), kernel_bytes(spec) / 2)
                                           : op_descriptor(spec->op)->traffic(spec));
    return bytes / (1e9 * gbs) + 1e-6 * machine->latency_us * (exchange ? 1 : log2(group->size));
}

static double seconds_of(const Machine *machine, const KernelSpec *spec, int stream)
{
    if (!machine)
        return op_descriptor(spec->op)->flops ? op_descriptor(spec->op)->flops(spec) : 0;
    double seconds = 0;
    if (stream == STREAM_COMPUTE)
        seconds = kernel_seconds(machine, spec);
    else if (stream == STREAM_COMMUNICATION)
        seconds = collective_seconds(machine, spec);
    else if (stream == STREAM_HOST)
        seconds = (double)kernel_bytes(spec) / (1e9 * machine->host_gbs);
    else
        seconds = (double)tensor_bytes(&spec->in[0]) / (1e9 * machine->host_link_gbs);
    return seconds / machine->efficiency + 1e-6 * machine->launch_us;
}

/* ---- Clocks ---- */

/* When a rank was ready for each of its messages to, or from, one neighbour. */
typedef LIST(double) Times;

typedef struct {
    const Program *program;
    int64_t next;
    bool posted; /* the next instruction is an exchange, and the neighbours have been told */
    double clocks[PROGRAM_STREAMS], busy;
    double *events, *costs;
    Times sent[2], received[2];
} Player;

typedef struct {
    Arena arena;
    const Machine *machine;
    Player *players;
    int count;
} Play;

/* The next rank is side 0, and the one before side 1, unless they are the same. */
static int side_of(const Play *play, int rank, int neighbour)
{
    return neighbour != (rank + 1) % play->count;
}

/* Tells of one message, and moves `start` on to when the other end is ready for it. False if that is not yet known. */
static bool meet(Play *play, int rank, int neighbour, bool sends, double ready, double *start)
{
    Player *own = &play->players[rank], *other = &play->players[neighbour];
    Times *mine = &(sends ? own->sent : own->received)[side_of(play, rank, neighbour)];
    const Times *theirs = &(sends ? other->received : other->sent)[side_of(play, neighbour, rank)];
    if (!own->posted)
        LIST_PUSH(&play->arena, *mine, ready);
    if (theirs->count < mine->count)
        return false;
    *start = fmax(*start, theirs->items[mine->count - 1]);
    return true;
}

static bool meet_all(Play *play, int rank, const KernelSpec *spec, double *start)
{
    const Collective *how = &spec->attributes.collective;
    const double ready = *start;
    bool met = !spec->in[0].dtype || meet(play, rank, how->to, true, ready, start);
    for (int slot = 0; slot < OP_MAX_OUTPUTS && spec->out[slot].dtype; slot++)
        if (slot == 0 || how->from[slot] != how->from[slot - 1])
            met &= meet(play, rank, how->from[slot], false, ready, start);
    play->players[rank].posted = !met;
    return met;
}

/* Runs a rank until it ends, or has to wait for a neighbour. Returns whether it got anywhere. */
static bool advance(Play *play, int rank)
{
    Player *player = &play->players[rank];
    const int64_t from = player->next;
    const bool was_posted = player->posted;
    for (; player->next < player->program->instructions.count; player->next++) {
        const Instruction *instruction = &player->program->instructions.items[player->next];
        const KernelSpec *spec = &player->program->kernels.items[instruction->kernel];
        /* On a CPU the same cores do the work of every stream. */
        double *clock =
            &player->clocks[play->machine && play->machine->device == MACHINE_CPU ? 0 : instruction->stream];
        double start = *clock;
        for (int stream = 0; stream < PROGRAM_STREAMS; stream++)
            start = fmax(start, player->events[instruction->wait[stream]]);
        /* Only the ranks along one pipeline are played. */
        if (spec->op == OP_EXCHANGE && spec->attributes.collective.group.axis == AXIS_PIPELINE &&
            !meet_all(play, rank, spec, &start))
            break;
        double *cost = &player->costs[instruction->kernel * PROGRAM_STREAMS + instruction->stream];
        *cost = *cost > 0 ? *cost : seconds_of(play->machine, spec, instruction->stream);
        *clock = start + *cost;
        player->busy += instruction->stream == STREAM_COMPUTE ? *cost : 0;
        if (instruction->record)
            player->events[instruction->record] = *clock;
    }
    return player->next > from || player->posted != was_posted;
}

Replayed replay(const Program *const *programs, int count, const Machine *machine)
{
    Play play = {.machine = machine, .count = count};
    play.players = ARENA_NEW(&play.arena, Player, count);
    for (int rank = 0; rank < count; rank++)
        play.players[rank] =
            (Player){.program = programs[rank],
                     .events = ARENA_NEW(&play.arena, double, programs[rank]->event_count + 1),
                     .costs = ARENA_NEW(&play.arena, double, programs[rank]->kernels.count *PROGRAM_STREAMS)};
    for (bool moving = true; moving;) {
        moving = false;
        for (int rank = 0; rank < count; rank++)
            moving |= advance(&play, rank);
    }
    Replayed result = {0};
    for (const Player *player = play.players; player < play.players + count; player++) {
        assert(player->next == player->program->instructions.count);
        result.busy += player->busy / count;
        for (int stream = 0; stream < PROGRAM_STREAMS; stream++)
            result.seconds = fmax(result.seconds, player->clocks[stream]);
    }
    arena_free(&play.arena);
    return result;
}
