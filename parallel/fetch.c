/* The half of data parallelism that reads weights. FSDP gathers a block's from the other ranks, and offload first
 * uploads this rank's shard. Either way they become an ordinary temporary, which dies with the block's last use of it,
 * so the memory pass keeps just two blocks on the device: the one that runs and the one that is on its way. */
#include "core/ops/build.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

typedef struct {
    Graph *graph;
    const State *state;
    bool ema;
    Value *fetched; /* by bucket: from its block's latest visit */
} Fetching;

/* In bf16 the EMA is rounded into the copies beforehand. */
static Role role_read(const Fetching *fetching, const Bucket *bucket)
{
    if (bucket->offset[ROLE_LOW_PRECISION] != NOT_KEPT)
        return ROLE_LOW_PRECISION;
    return fetching->ema && bucket->offset[ROLE_EMA] != NOT_KEPT ? ROLE_EMA : ROLE_MASTER;
}

static void fetch_block(const Fetching *fetching, int block)
{
    const State *state = fetching->state;
    for (int i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        const Role role = role_read(fetching, bucket);
        if (bucket->block != block || bucket_is_resident(bucket, role))
            continue;
        const Value shard = bucket_value(fetching->graph, state, i, role, bucket->own);
        fetching->fetched[i] =
            collective(OP_ALL_GATHER, (Value){0}, bucket->offloaded ? transfer((Value){0}, shard) : shard,
                       mesh_group(&state->mesh, AXIS_SHARD));
    }
}

/* To the type that a kernel takes, from that in which the parameter is held. */
static Value converted(Value held, int parameter, DType dtype)
{
    if (value_dtype(held) != DTYPE_F8_E4M3)
        return cast(held, dtype);
    const Value scale =
        graph_add_value(held.graph, (ValueInfo){.dtype = DTYPE_F32, .source = SOURCE_SCALE, .index = parameter});
    return graph_apply(held.graph, (Node){.op = OP_DEQUANTISE, .in = {held, scale}}, dtype, value_shape(held));
}

/* A weight that is stored in another type is converted at each use, so that no such copy waits for the backward pass.
 */
static void read_fetched(const Fetching *fetching, Node *node)
{
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
        const int index = bucket_of(fetching->state, node->in[slot], SOURCE_PARAMETER);
        if (index < 0)
            continue;
        const Bucket *bucket = &fetching->state->buckets.items[index];
        ValueInfo stored = *value_info(node->in[slot]);
        stored.role = role_read(fetching, bucket);
        stored.dtype = bucket_dtype(bucket, stored.role);
        const Value fetched = fetching->fetched[index];
        const Value held = value_exists(fetched) ? parameter_within(fetched, fetching->state, stored)
                                                 : graph_add_value(fetching->graph, stored);
        node->in[slot] = converted(held, stored.index, value_dtype(node->in[slot]));
    }
}

void fetch_weights(Graph *graph, const State *state, bool ema)
{
    const Fetching fetching = {graph, state, ema, ARENA_NEW(graph->arena, Value, state->buckets.count)};
    const Visits visits = find_visits(graph, state, SOURCE_PARAMETER);
    const NodeList nodes = graph_take_nodes(graph);
    if (visits.count > 0)
        fetch_block(&fetching, visits.items[0].block);
    for (int64_t i = 0, next = 1; i < nodes.count; i++) {
        Node node = nodes.items[i];
        graph_follow(graph, &node);
        if (next < visits.count && i == visits.items[next - 1].first)
            fetch_block(&fetching, visits.items[next++].block);
        read_fetched(&fetching, &node);
        graph_add_node(graph, node);
    }
}
