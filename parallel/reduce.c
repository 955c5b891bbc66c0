/* The half of data parallelism that sums gradients. Every mode is the same three stages, and leaves out those that have
 * one rank: a reduce-scatter among the shards, an all-reduce among the replicas, and one among the tensor-parallel
 * ranks for a gradient that is partial.
 *
 * Where a rank keeps the whole gradient (DDP, ZeRO-1), micro-batches add up in it, and only the last is reduced. Where
 * it keeps a shard (ZeRO-2, FSDP, offload), each visit to a block makes a temporary, which is reduced and added to
 * that. */
#include "core/ops/build.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

typedef struct {
    int64_t visits_left;
    bool begun;   /* the state holds some of this step's gradient */
    Value local;  /* the temporary of the visit at hand */
    Value summed; /* a reduced shard that has yet to reach the state */
    Value before; /* of an offloaded gradient: what the state holds so far, on its way to the device */
    Value total;  /* and all of it, until its squares are summed */
} Progress;

typedef struct {
    Graph *graph;
    const State *state;
    Progress *buckets;
    bool *written; /* by parameter: in its temporary */
    LIST(Value) squares;
} Reduction;

static Value kept_gradient(const Reduction *reduction, int bucket, Range elements)
{
    return bucket_value(reduction->graph, reduction->state, bucket, ROLE_GRADIENT, elements);
}

/* Finishes a bucket's `own` elements, where they lie. */
static void sum_copies(const Reduction *reduction, const Bucket *bucket, Value own)
{
    const Mesh *mesh = &reduction->state->mesh;
    const Group copies = mesh_group(mesh, bucket->matrix ? AXIS_REPLICA : AXIS_DATA);
    if (copies.size > 1)
        collective(OP_ALL_REDUCE, own, own, copies);
    if (bucket->placement == PARAMETER_PARTIAL)
        collective(OP_ALL_REDUCE, own, own, mesh_group(mesh, AXIS_TENSOR));
}

static void add_square_sum(Reduction *reduction, int index, Value own)
{
    const Bucket *bucket = &reduction->state->buckets.items[index];
    if (bucket->duty.begin == bucket->duty.end)
        return;
    const Value duty =
        value_within(own, bucket->duty.begin - bucket->own.begin, SHAPE(bucket->duty.end - bucket->duty.begin));
    LIST_PUSH(reduction->graph->arena, reduction->squares,
              graph_apply(reduction->graph, (Node){.op = OP_SQUARE_SUM, .in = {duty}}, DTYPE_F32, SHAPE(1)));
}

static void reduce_resident(const Reduction *reduction, int index)
{
    const Bucket *bucket = &reduction->state->buckets.items[index];
    const Value own = kept_gradient(reduction, index, bucket->own);
    if (bucket->sharded)
        collective(OP_REDUCE_SCATTER, own, kept_gradient(reduction, index, (Range){0, bucket->size}),
                   mesh_group(&reduction->state->mesh, AXIS_SHARD));
    sum_copies(reduction, bucket, own);
}

/* ---- Gradients that pass through temporaries ---- */

/* An offloaded gradient is added to on the device too. That doubles its copies, but the host never has to wait. */
static void upload_so_far(const Reduction *reduction, int index)
{
    const Bucket *bucket = &reduction->state->buckets.items[index];
    Progress *progress = &reduction->buckets[index];
    if (bucket->offloaded && progress->begun && !value_exists(progress->before))
        progress->before = transfer((Value){0}, kept_gradient(reduction, index, bucket->own));
}

static void write_to_temporaries(const Reduction *reduction, Node *node)
{
    const State *state = reduction->state;
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        const int bucket = bucket_of(state, node->out[slot], SOURCE_GRADIENT);
        if (bucket < 0 || bucket_is_resident(&state->buckets.items[bucket], ROLE_GRADIENT))
            continue;
        const ValueInfo gradient = *value_info(node->out[slot]);
        /* Without a reduction, it is needed as soon as this visit ends. */
        if (!state->buckets.items[bucket].sharded)
            upload_so_far(reduction, bucket);
        Value *local = &reduction->buckets[bucket].local;
        if (!value_exists(*local))
            *local = graph_new_value(reduction->graph, DTYPE_F32, SHAPE(state->buckets.items[bucket].size));
        node->out[slot] = parameter_within(*local, state, gradient);
        node->accumulate |= (uint8_t)(state_mark_gradient(state, &gradient, reduction->written) << slot);
    }
}

static void zero(Value local, int64_t begin, int64_t end)
{
    if (begin < end)
        graph_add_node(local.graph, (Node){.op = OP_FILL, .out = {value_within(local, begin, SHAPE(end - begin))}});
}

/* Padding, and any parameter that the visit gave no gradient, would otherwise hold whatever was there before. */
static void zero_gaps(const Reduction *reduction, int bucket, Value local)
{
    const State *state = reduction->state;
    int64_t end = 0;
    for (int64_t i = 0; i < state->parameters->count; i++) {
        if (state->slots[i].bucket != bucket || !reduction->written[i])
            continue;
        zero(local, end, state->slots[i].start);
        end = state->slots[i].start + state->slots[i].count;
        reduction->written[i] = false;
    }
    zero(local, end, state->buckets.items[bucket].size);
}

static void reduce_temporary(const Reduction *reduction, int index)
{
    const Bucket *bucket = &reduction->state->buckets.items[index];
    Progress *progress = &reduction->buckets[index];
    if (!value_exists(progress->local))
        progress->local = graph_new_value(reduction->graph, DTYPE_F32, SHAPE(bucket->size));
    zero_gaps(reduction, index, progress->local);
    const Value to = progress->begun || bucket->offloaded ? (Value){0} : kept_gradient(reduction, index, bucket->own);
    progress->summed =
        collective(OP_REDUCE_SCATTER, to, progress->local, mesh_group(&reduction->state->mesh, AXIS_SHARD));
    progress->local = (Value){0};
    upload_so_far(reduction, index);
}

static void keep_shard(const Reduction *reduction, int index)
{
    const Bucket *bucket = &reduction->state->buckets.items[index];
    Progress *progress = &reduction->buckets[index];
    const Value kept = kept_gradient(reduction, index, bucket->own);
    const Value total = bucket->offloaded ? progress->summed : kept;
    if (progress->begun) {
        const Value before = bucket->offloaded ? progress->before : kept;
        graph_add_node(
            reduction->graph,
            (Node){.op = OP_ADD, .attributes.add = {1, 1}, .in = {progress->summed, before}, .out = {total}});
    }
    if (progress->visits_left == 0)
        sum_copies(reduction, bucket, total);
    if (progress->visits_left == 0 && bucket->offloaded)
        progress->total = total;
    if (bucket->offloaded)
        transfer(kept, total);
    progress->begun = true;
    progress->summed = progress->before = (Value){0};
}

static void sum_offloaded_squares(Reduction *reduction)
{
    for (int i = 0; i < reduction->state->buckets.count; i++) {
        if (value_exists(reduction->buckets[i].total))
            add_square_sum(reduction, i, reduction->buckets[i].total);
        reduction->buckets[i].total = (Value){0};
    }
}

/* ---- The pass ---- */

/* A shard is left alone for one more visit after each of its reductions, so that no kernel waits for them. Block -1
 * ends the step. */
static void end_visit(Reduction *reduction, int block)
{
    const State *state = reduction->state;
    sum_offloaded_squares(reduction);
    for (int i = 0; i < state->buckets.count; i++)
        if (value_exists(reduction->buckets[i].summed))
            keep_shard(reduction, i);
    for (int i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        if (bucket->block != block || bucket->frozen)
            continue;
        const bool last = --reduction->buckets[i].visits_left <= 0;
        if (!bucket_is_resident(bucket, ROLE_GRADIENT))
            reduce_temporary(reduction, i);
        else if (last)
            reduce_resident(reduction, i);
        if (bucket->offloaded && !bucket->sharded)
            keep_shard(reduction, i);
    }
}

/* A reduction shares its stream with the collectives that the block's last kernels wait for, so it comes after them. */
static int64_t end_of_visit(const NodeList *nodes, const Visits *visits, int64_t visit)
{
    const int64_t last = visits->items[visit].last,
                  limit = visit + 1 < visits->count ? visits->items[visit + 1].first : nodes->count;
    int64_t end = last;
    while (end + 1 < limit && nodes->items[end + 1].backward && nodes->items[end + 1].block == nodes->items[last].block)
        end++;
    return end;
}

Value reduce_gradients(Graph *graph, const State *state)
{
    Reduction reduction = {.graph = graph,
                           .state = state,
                           .buckets = ARENA_NEW(graph->arena, Progress, state->buckets.count),
                           .written = ARENA_NEW(graph->arena, bool, state->parameters->count)};
    const Visits visits = find_visits(graph, state, SOURCE_GRADIENT);
    for (int64_t visit = 0; visit < visits.count; visit++)
        for (int i = 0; i < state->buckets.count; i++)
            reduction.buckets[i].visits_left += state->buckets.items[i].block == visits.items[visit].block;

    const NodeList nodes = graph_take_nodes(graph);
    for (int64_t visit = 0, i = 0; visit <= visits.count; visit++) {
        for (const int64_t end = visit < visits.count ? end_of_visit(&nodes, &visits, visit) : nodes.count - 1;
             i <= end; i++) {
            Node node = nodes.items[i];
            graph_follow(graph, &node);
            write_to_temporaries(&reduction, &node);
            graph_add_node(graph, node);
        }
        end_visit(&reduction, visit < visits.count ? visits.items[visit].block : -1);
    }
    sum_offloaded_squares(&reduction);
    /* Backwards, which is the order in which their reductions end. */
    for (int i = (int)state->buckets.count - 1; i >= 0; i--)
        if (!state->buckets.items[i].frozen && !state->buckets.items[i].offloaded)
            add_square_sum(&reduction, i, kept_gradient(&reduction, i, state->buckets.items[i].own));
    return reduction.squares.count ? concat(0, reduction.squares.items, reduction.squares.count)
                                   : fill(graph, DTYPE_F32, SHAPE(1), 0);
}
