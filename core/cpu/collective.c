/* Each collective is a series of rounds, and a round a set of messages straight between ranks. */
#include "core/cpu/collective.h"

#include "core/base/integer.h"

#include <string.h>

/* In elements: what a round of a sum brings in from all ranks together, the least from each, and what is added up at
 * once, in the nearest cache. */
enum { ROUND_ELEMENTS = 1 << 21, LEAST_PIECE = 1 << 14, STRETCH = 2048 };

static bool is_sum(const KernelSpec *spec)
{
    return spec->op == OP_ALL_REDUCE || spec->op == OP_REDUCE_SCATTER;
}

/* A sum is cut into a part for each rank to add up, and each part into pieces of this size, one for each round. */
static int64_t piece_size(const KernelSpec *spec)
{
    const int size = spec->attributes.collective.group.size;
    return int_min(divide_up(shape_count(spec->in[0].shape), size), int_max(LEAST_PIECE, ROUND_ELEMENTS / size));
}

int64_t collective_workspace_bytes(const KernelSpec *spec)
{
    return is_sum(spec) ? spec->attributes.collective.group.size * piece_size(spec) * dtype_bytes(spec->in[0].dtype)
                        : 0;
}

/* Bytes of a tensor. */
typedef struct {
    int64_t offset, size;
} Stretch;

/* Empty, in a round that the part has no piece for. */
static Stretch piece_of(const KernelSpec *spec, int member, int64_t round)
{
    const Range part = range_part(shape_count(spec->in[0].shape), 1, member, spec->attributes.collective.group.size);
    const int64_t begin = int_min(part.end, part.begin + round * piece_size(spec)),
                  bytes = dtype_bytes(spec->in[0].dtype);
    return (Stretch){begin * bytes, int_min(piece_size(spec), part.end - begin) * bytes};
}

static void send(const Collectives *collectives, const Group *group, int member, const void *bytes, int64_t size)
{
    *collectives->bytes_sent += size;
    world_send(collectives->world, group_rank(group, member), bytes, size);
}

static char *inbox(const Pending *pending, int member)
{
    return (char *)pending->operands.workspace +
           member * piece_size(pending->spec) * dtype_bytes(pending->spec->in[0].dtype);
}

static void scatter_pieces(const Collectives *collectives, const Pending *pending, int64_t round)
{
    const Group *group = &pending->spec->attributes.collective.group;
    const Stretch own = piece_of(pending->spec, group->index, round);
    /* Each rank starts with its next neighbour, so that they do not all call on the first at once. */
    for (int step = 1; step < group->size; step++) {
        const int member = (group->index + step) % group->size;
        const Stretch theirs = piece_of(pending->spec, member, round);
        world_receive(collectives->world, group_rank(group, member), inbox(pending, member), own.size);
        send(collectives, group, member, (const char *)pending->operands.in[0] + theirs.offset, theirs.size);
    }
}

static void add_pieces(const Collectives *collectives, const Pending *pending, int64_t round)
{
    const KernelSpec *spec = pending->spec;
    const Group *group = &spec->attributes.collective.group;
    const DType dtype = spec->in[0].dtype;
    const Stretch own = piece_of(spec, group->index, round);
    const int64_t bytes = dtype_bytes(dtype),
                  skipped = spec->op == OP_ALL_REDUCE ? 0 : piece_of(spec, group->index, 0).offset;
    float sums[STRETCH];
    for (int64_t at = 0; at < own.size; at += STRETCH * bytes) {
        Move move = {.to = {sums, DTYPE_F32, 0}, .rows = 1, .width = int_min(STRETCH, (own.size - at) / bytes)};
        for (int member = 0; member < group->size; member++) {
            char *piece =
                member == group->index ? (char *)pending->operands.in[0] + own.offset : inbox(pending, member);
            move.from = (Block){piece + at, dtype, 0};
            move.accumulate = member > 0;
            collectives->kernels->move(&move);
        }
        collectives->kernels->move(
            &(Move){.to = {(char *)pending->operands.out[0] + own.offset - skipped + at, dtype, 0},
                    .from = move.to,
                    .rows = 1,
                    .width = move.width});
    }
}

/* Part `member` of y, or of an all-reduce the piece of it that this round has summed. */
static Stretch result_of(const KernelSpec *spec, int member, int64_t round)
{
    const int64_t bytes = tensor_bytes(&spec->in[0]);
    return spec->op == OP_ALL_GATHER ? (Stretch){member * bytes, bytes} : piece_of(spec, member, round);
}

static void share_results(const Collectives *collectives, const Pending *pending, int64_t round)
{
    const Group *group = &pending->spec->attributes.collective.group;
    char *y = pending->operands.out[0];
    const Stretch own = result_of(pending->spec, group->index, round);
    if (pending->spec->op == OP_ALL_GATHER && y + own.offset != pending->operands.in[0])
        memcpy(y + own.offset, pending->operands.in[0], (size_t)own.size);
    for (int step = 1; step < group->size; step++) {
        const int member = (group->index + step) % group->size;
        const Stretch theirs = result_of(pending->spec, member, round);
        world_receive(collectives->world, group_rank(group, member), y + theirs.offset, theirs.size);
        send(collectives, group, member, y + own.offset, own.size);
    }
}

static void exchange(const Collectives *collectives, const Pending *pending)
{
    const KernelSpec *spec = pending->spec;
    const Collective *how = &spec->attributes.collective;
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (spec->out[slot].dtype)
            world_receive(collectives->world, group_rank(&how->group, how->from[slot]), pending->operands.out[slot],
                          tensor_bytes(&spec->out[slot]));
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (spec->in[slot].dtype)
            send(collectives, &how->group, how->to, pending->operands.in[slot], tensor_bytes(&spec->in[slot]));
}

/* Once the round before has arrived. Returns false if there are no more. */
static bool post_round(const Collectives *collectives, const Pending *pending, int64_t round)
{
    const KernelSpec *spec = pending->spec;
    if (!is_sum(spec)) {
        if (round == 0 && spec->op == OP_ALL_GATHER)
            share_results(collectives, pending, 0);
        else if (round == 0)
            exchange(collectives, pending);
        return round == 0;
    }
    const int64_t pieces =
        divide_up(divide_up(shape_count(spec->in[0].shape), spec->attributes.collective.group.size), piece_size(spec));
    if (round > pieces)
        return false;
    if (round > 0)
        add_pieces(collectives, pending, round - 1);
    if (round > 0 && spec->op == OP_ALL_REDUCE)
        share_results(collectives, pending, round - 1);
    scatter_pieces(collectives, pending, round);
    return true;
}

void collectives_queue(Collectives *collectives, const KernelSpec *spec, const Operands *operands)
{
    LIST_PUSH(collectives->arena, collectives->queue, (Pending){spec, *operands});
}

int64_t collectives_count(const Collectives *collectives)
{
    return collectives->retired + collectives->queue.count;
}

void collectives_advance(Collectives *collectives, int64_t count)
{
    while (collectives->world) {
        if (collectives->retired + collectives->next < count)
            world_wait(collectives->world);
        else if (!world_poll(collectives->world) || collectives->queue.count == 0)
            return;
        const Pending *pending = &collectives->queue.items[collectives->next];
        world_name_messages(collectives->world, op_descriptor(pending->spec->op)->name);
        if (post_round(collectives, pending, collectives->round++))
            continue;
        collectives->round = 0;
        if (++collectives->next == collectives->queue.count) {
            collectives->retired += collectives->queue.count;
            collectives->next = collectives->queue.count = 0;
        }
    }
}
