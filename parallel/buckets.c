/* Buckets as values, and the visits to them. */
#include "parallel/buckets.h"

Value bucket_value(Graph *graph, const State *state, int bucket, Role role, Range elements)
{
    if (state->buckets.items[bucket].offset[role] == NOT_KEPT)
        return (Value){0};
    return graph_add_value(graph, (ValueInfo){.dtype = bucket_dtype(&state->buckets.items[bucket], role),
                                              .shape = SHAPE(elements.end - elements.begin),
                                              .source = SOURCE_BUCKET,
                                              .index = bucket,
                                              .role = role,
                                              .start = elements.begin});
}

Value value_within(Value whole, int64_t start, Shape shape)
{
    return graph_add_value(
        whole.graph,
        (ValueInfo){
            .dtype = value_dtype(whole), .shape = shape, .source = SOURCE_WITHIN, .index = whole.id, .start = start});
}

Value parameter_within(Value whole, const State *state, ValueInfo parameter)
{
    const Value part = value_within(whole, state->slots[parameter.index].start, parameter.shape);
    whole.graph->values.items[part.id].name = parameter.name;
    whole.graph->values.items[part.id].role = parameter.role;
    return part;
}

static Value apply_into(Value to, Node node, Shape shape)
{
    Graph *graph = node.in[0].graph;
    node.out[0] = value_exists(to) ? to : graph_new_value(graph, value_dtype(node.in[0]), shape);
    graph_add_node(graph, node);
    return node.out[0];
}

Value transfer(Value to, Value x)
{
    return apply_into(to, (Node){.op = OP_TRANSFER, .in = {x}}, value_shape(x));
}

Value collective(OpKind op, Value to, Value x, Group group)
{
    if (group.size == 1 && !value_exists(to))
        return x;
    const int64_t rows = value_extent(x, 0);
    const int64_t result = op == OP_ALL_GATHER ? rows * group.size : op == OP_REDUCE_SCATTER ? rows / group.size : rows;
    return apply_into(to, (Node){.op = op, .attributes.collective = {.group = group}, .in = {x}},
                      shape_with(value_shape(x), 0, result));
}

int bucket_of(const State *state, Value value, Source source)
{
    return value_exists(value) && value_info(value)->source == source ? state->slots[value_info(value)->index].bucket
                                                                      : -1;
}

Visits find_visits(const Graph *graph, const State *state, Source source)
{
    Visits visits = {0};
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        const Value *operands = source == SOURCE_PARAMETER ? node->in : node->out;
        for (int slot = 0; slot < (source == SOURCE_PARAMETER ? OP_MAX_INPUTS : OP_MAX_OUTPUTS); slot++) {
            const int bucket = bucket_of(state, operands[slot], source);
            const int block = bucket < 0 ? -1 : state->buckets.items[bucket].block;
            if (block < 0)
                continue;
            if (visits.count == 0 || visits.items[visits.count - 1].block != block)
                LIST_PUSH(graph->arena, visits, (Visit){.block = block, .first = i});
            visits.items[visits.count - 1].last = i;
        }
    }
    return visits;
}
