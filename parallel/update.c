/* Writes the optimizer's step into the graph, so that it is planned and run like everything else. A rank updates only
 * its own elements of each bucket, and does so on the host if that is where they are. */
#include "core/ops/build.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

static Value control_value(Graph *graph, const State *state, Value squares)
{
    const Group all = mesh_group(&state->mesh, AXIS_ALL);
    /* Ranks differ in their number of terms. */
    if (all.size > 1)
        squares = collective(OP_ALL_REDUCE, (Value){0},
                             reshape(pool(reshape(squares, SHAPE(1, value_extent(squares, 0), 1))), SHAPE(1)), all);
    Node node = {.op = OP_CONTROL, .attributes.optimizer = *state->optimizer, .in = {squares}};
    node.in[1] = input(graph, PORT_RATE, DTYPE_F32, SHAPE(1));
    node.in[2] = graph_add_value(graph, (ValueInfo){.dtype = DTYPE_I64, .shape = SHAPE(1), .source = SOURCE_UPDATES});
    return graph_apply(graph, node, DTYPE_F32, SHAPE(CONTROL_COUNT));
}

/* Neighbours with the same rule share a segment, so most buckets have only one. The last takes in the padding. */
static void add_segments(Node *node, Graph *graph, const State *state, int index, const UpdateRule *rules)
{
    const Bucket *bucket = &state->buckets.items[index];
    LIST(int64_t) ends = {0};
    LIST(float) rates = {0};
    for (int64_t i = 0; i < state->parameters->count; i++) {
        const Slot slot = state->slots[i];
        const float rate = (float)rules[i].rate, decay = (float)rules[i].weight_decay;
        if (slot.bucket != index || slot.start >= bucket->own.end)
            continue;
        if (slot.start <= bucket->own.begin)
            ends.count = rates.count = 0;
        if (ends.count > 0 && rates.items[rates.count - 2] == rate && rates.items[rates.count - 1] == decay)
            continue;
        if (ends.count > 0)
            ends.items[ends.count - 1] = slot.start - bucket->own.begin;
        LIST_PUSH(graph->arena, ends, bucket->own.end - bucket->own.begin);
        LIST_PUSH(graph->arena, rates, rate);
        LIST_PUSH(graph->arena, rates, decay);
    }
    ValueInfo table = {.dtype = DTYPE_I64,
                       .shape = SHAPE(ends.count),
                       .source = SOURCE_CONSTANT,
                       .data = ends.items,
                       .host = bucket->offloaded};
    node->in[UPDATE_ENDS] = graph_add_value(graph, table);
    table.dtype = DTYPE_F32, table.shape = SHAPE(ends.count, 2), table.data = rates.items;
    node->in[UPDATE_RATES] = graph_add_value(graph, table);
}

/* Under ZeRO-1 and ZeRO-2 every rank reads all of the weights, and has just made only its own. */
static void publish(Graph *graph, const State *state, int index)
{
    const Bucket *bucket = &state->buckets.items[index];
    const Role role = bucket->offset[ROLE_LOW_PRECISION] != NOT_KEPT ? ROLE_LOW_PRECISION : ROLE_MASTER;
    if (bucket->sharded && bucket_is_resident(bucket, role))
        collective(OP_ALL_GATHER, bucket_value(graph, state, index, role, (Range){0, bucket->size}),
                   bucket_value(graph, state, index, role, bucket->own), mesh_group(&state->mesh, AXIS_SHARD));
}

static void add_momentum(Graph *graph, const State *state, int index, Value control)
{
    const Range own = state->buckets.items[index].own;
    Node node = {.op = OP_MOMENTUM, .attributes.optimizer = *state->optimizer, .in = {[2] = control}};
    node.in[0] = bucket_value(graph, state, index, ROLE_GRADIENT, own);
    node.in[1] = bucket_value(graph, state, index, ROLE_FIRST, own);
    graph_add_node(graph, node);
}

static void update_bucket(Graph *graph, const State *state, int index, const UpdateRule *rules, Value control)
{
    static const int slot_of[ROLE_COUNT] = {
        [ROLE_MASTER] = UPDATE_WEIGHT, [ROLE_LOW_PRECISION] = UPDATE_ROUNDED, [ROLE_GRADIENT] = UPDATE_GRADIENT,
        [ROLE_FIRST] = UPDATE_FIRST,   [ROLE_SECOND] = UPDATE_SECOND,         [ROLE_EMA] = UPDATE_EMA,
    };
    const Bucket *bucket = &state->buckets.items[index];
    Node node = {.op = OP_UPDATE, .attributes.optimizer = *state->optimizer, .in = {[UPDATE_CONTROL] = control}};
    node.attributes.optimizer.kind = bucket->optimizer;
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (role != ROLE_FIRST || bucket->optimizer != OPTIMIZER_MUON)
            node.in[slot_of[role]] = bucket_value(graph, state, index, role, bucket->own);
    add_segments(&node, graph, state, index, rules);
    graph_add_node(graph, node);
    publish(graph, state, index);
}

void add_update(Graph *graph, const State *state, const UpdateRule *rules, Value squares)
{
    const Value control = control_value(graph, state, squares);
    const Value on_host = transfer(graph_add_value(graph, (ValueInfo){.dtype = DTYPE_F32,
                                                                      .shape = SHAPE(CONTROL_COUNT),
                                                                      .source = SOURCE_PORT,
                                                                      .name = PORT_CONTROL}),
                                   control);
    const Bucket *buckets = state->buckets.items;
    for (int i = 0; i < state->buckets.count; i++)
        if (buckets[i].optimizer == OPTIMIZER_MUON)
            add_momentum(graph, state, i, buckets[i].offloaded ? on_host : control);
    orthogonalise_gradients(graph, state);
    for (int i = 0; i < state->buckets.count; i++)
        if (!buckets[i].frozen)
            update_bucket(graph, state, i, rules, buckets[i].offloaded ? on_host : control);
}

void add_rounding(Graph *graph, const State *state, Role role)
{
    for (int i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        const Value to = bucket_value(graph, state, i, ROLE_LOW_PRECISION, bucket->own);
        if (bucket->frozen || !value_exists(to))
            continue;
        graph_add_node(graph, (Node){.op = OP_ASSIGN, .in = {to, bucket_value(graph, state, i, role, bucket->own)}});
        publish(graph, state, i);
    }
}
