/* Joins sibling linears, such as those for queries, keys and values, into one product. Their weights keep their own
 * names and files, but lie side by side in their bucket, where a kernel can read them as one matrix. The gradient then
 * has one product for all the weights, and one that needs no sum for the input. */
#include "core/graph/passes.h"

enum { X, WEIGHT, BIAS };

typedef struct {
    Graph *graph;
    const State *state;
    NodeList nodes;
    int *readers; /* by parameter */
} Joining;

/* A weight that is stored in another type is converted at each use, with its own scale. */
static bool is_joinable(const Joining *joining, Value operand)
{
    const ValueInfo *info = value_info(operand);
    if (info->source != SOURCE_PARAMETER || joining->readers[info->index] > 1)
        return false;
    const Bucket *bucket = &joining->state->buckets.items[joining->state->slots[info->index].bucket];
    return !bucket->sole_copy || bucket->sole_copy == info->dtype;
}

/* Whether `next` is a parameter that begins where `whole` ends, or both are absent. */
static bool follows(const Joining *joining, Value whole, Value next)
{
    if (!value_exists(whole) || !value_exists(next))
        return value_exists(whole) == value_exists(next);
    if (!is_joinable(joining, whole) || !is_joinable(joining, next))
        return false;
    const Slot before = joining->state->slots[value_info(whole)->index];
    const Slot after = joining->state->slots[value_info(next)->index];
    return before.bucket == after.bucket && before.start + shape_count(value_shape(whole)) == after.start;
}

static bool is_next_sibling(const Joining *joining, const Node *linear, const Node *other)
{
    return other->op == OP_LINEAR && other->in[X].id == linear->in[X].id &&
           value_dtype(other->out[0]) == value_dtype(linear->out[0]) &&
           follows(joining, linear->in[WEIGHT], other->in[WEIGHT]) &&
           follows(joining, linear->in[BIAS], other->in[BIAS]);
}

static Value joined(Value whole, Value next)
{
    if (!value_exists(whole))
        return whole;
    ValueInfo info = *value_info(whole);
    info.shape.dim[0] += value_extent(next, 0);
    return graph_add_value(whole.graph, info);
}

static Node slice_of(const Node *sibling, Value whole, int64_t start)
{
    return (Node){.op = OP_SLICE,
                  .attributes.part = {value_shape(whole).rank - 1, start},
                  .in = {whole},
                  .out = {sibling->out[0]},
                  .block = sibling->block};
}

/* If the linear has siblings, adds their one product to the graph, and turns each of them into a slice of that. */
static void join_siblings(const Joining *joining, Node *first)
{
    Graph *graph = joining->graph;
    const Node *end = joining->nodes.items + joining->nodes.count;
    Node all = *first;
    for (Node *other = first + 1; other < end && other->block == first->block; other++) {
        if (!is_next_sibling(joining, &all, other) || changes_between(first, other))
            continue;
        const int64_t start = value_extent(all.in[WEIGHT], 0);
        all.in[WEIGHT] = joined(all.in[WEIGHT], other->in[WEIGHT]);
        all.in[BIAS] = joined(all.in[BIAS], other->in[BIAS]);
        if (all.out[0].id == first->out[0].id)
            all.out[0] = graph_add_value(graph, *value_info(first->out[0]));
        graph->values.items[all.out[0].id].shape =
            shape_with(value_shape(first->out[0]), -1, value_extent(all.in[WEIGHT], 0));
        *other = slice_of(other, all.out[0], start);
    }
    if (all.out[0].id == first->out[0].id)
        return;
    graph_add_node(graph, all);
    *first = slice_of(first, all.out[0], 0);
}

void join_linears(Graph *graph, const State *state)
{
    const Joining joining = {graph, state, graph_take_nodes(graph),
                             ARENA_NEW(graph->arena, int, state->parameters->count)};
    for (int64_t i = 0; i < joining.nodes.count; i++)
        for (const Value *in = joining.nodes.items[i].in; in < joining.nodes.items[i].in + OP_MAX_INPUTS; in++)
            if (value_exists(*in) && value_info(*in)->source == SOURCE_PARAMETER)
                joining.readers[value_info(*in)->index]++;
    for (int64_t i = 0; i < joining.nodes.count; i++) {
        Node *node = &joining.nodes.items[i];
        graph_follow(graph, node);
        if (node->op == OP_LINEAR)
            join_siblings(&joining, node);
        graph_add_node(graph, *node);
    }
}
