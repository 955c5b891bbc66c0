/* The gradient pass: walks the nodes backwards, lets each op's rule extend the graph, and adds up what they give. */
#include "core/graph/component.h"
#include "core/graph/passes.h"
#include "core/ops/family.h"

#include <assert.h>

/* The gradient of a slice, waiting to be joined with those of its siblings. */
typedef struct {
    int64_t axis, start;
    Value gradient;
} Piece;

/* What has reached a value so far. */
typedef struct {
    bool trained; /* it depends on a parameter that is not frozen */
    Value whole;
    LIST(Piece) pieces;
} Flow;

static void mark_trained(const Graph *graph, const UpdateRule *rules, Flow *flows)
{
    for (int64_t id = 1; id < graph->values.count; id++) {
        const ValueInfo *value = &graph->values.items[id];
        flows[id].trained = value->source == SOURCE_PARAMETER && !rules[value->index].frozen &&
                            !parameter_is_frozen(&graph->parameters->items[value->index]);
    }
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        bool trained = false;
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            trained |= flows[node->in[slot].id].trained;
        for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
            flows[node->out[slot].id].trained = trained && value_exists(node->out[slot]);
    }
}

static void add_whole(Flow *flow, Value gradient)
{
    flow->whole = value_exists(flow->whole) ? add(flow->whole, gradient) : gradient;
}

/* The waiting piece on `axis` that starts soonest at or after `from`; NULL if there is none. */
static Piece *next_piece(Flow *flow, int64_t axis, int64_t from)
{
    Piece *next = NULL;
    for (int64_t i = 0; i < flow->pieces.count; i++) {
        Piece *piece = &flow->pieces.items[i];
        if (piece->axis == axis && piece->start >= from && (!next || piece->start < next->start))
            next = piece;
    }
    return next;
}

/* Takes as many pieces as fit side by side, and joins them, with zeros between, into a gradient of the whole. Lowering
 * then has each piece written straight into its place. */
static Value join_pieces(Flow *flow, Value value)
{
    Graph *graph = value.graph;
    const int64_t axis = flow->pieces.items[0].axis, extent = value_extent(value, axis);
    LIST(Value) parts = {0};
    for (int64_t at = 0; at < extent;) {
        Piece *piece = next_piece(flow, axis, at);
        Value part;
        if (piece && piece->start == at) {
            part = piece->gradient;
            *piece = flow->pieces.items[--flow->pieces.count];
        } else {
            const int64_t gap = (piece ? piece->start : extent) - at;
            part = fill(graph, value_dtype(value), shape_with(value_shape(value), axis, gap), 0);
        }
        LIST_PUSH(graph->arena, parts, part);
        at += value_extent(part, axis);
    }
    return concat(axis, parts.items, parts.count);
}

/* Once all of a value's readers have been visited. */
static Value collect(Flow *flow, Value value)
{
    while (flow->pieces.count > 0)
        add_whole(flow, join_pieces(flow, value));
    return flow->whole;
}

/* Adds to a parameter's gradient whatever reached it through an op with no "sum" output for it. */
static void settle_parameter(Flow *flow, Value parameter)
{
    const Value gradient = collect(flow, parameter);
    if (!value_exists(gradient))
        return;
    Graph *graph = parameter.graph;
    const int64_t count = shape_count(value_shape(parameter));
    const Value row = reshape(gradient, SHAPE(1, count));
    const Value sum = graph_add_value(graph, (ValueInfo){.dtype = DTYPE_F32,
                                                         .shape = SHAPE(count),
                                                         .source = SOURCE_GRADIENT,
                                                         .name = value_info(parameter)->name,
                                                         .index = value_info(parameter)->index,
                                                         .role = ROLE_GRADIENT});
    graph_add_node(graph, (Node){.op = OP_COLUMN_SUM, .in = {row}, .out = {sum}});
    flow->whole = (Value){0};
}

static void pass_back(Flow *flow, const Node *node, Value input, Value gradient)
{
    assert(value_exists(gradient));
    if (value_info(gradient)->source == SOURCE_GRADIENT)
        return;
    gradient = cast(gradient, value_dtype(input));
    if (node->op == OP_SLICE)
        LIST_PUSH(input.graph->arena, flow->pieces,
                  (Piece){node->attributes.part.axis, node->attributes.part.start, gradient});
    else
        add_whole(flow, gradient);
    if (value_info(input)->source == SOURCE_PARAMETER)
        settle_parameter(flow, input);
}

static void differentiate(Graph *graph, Flow *flows, Node node)
{
    graph->block = node.block;
    Backward backward = {.graph = graph, .node = node};
    bool reached = false;
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        if (!flows[node.out[slot].id].trained)
            continue;
        backward.dout[slot] = collect(&flows[node.out[slot].id], node.out[slot]);
        reached |= value_exists(backward.dout[slot]);
    }
    if (!reached)
        return;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        backward.wanted[slot] = flows[node.in[slot].id].trained;
    if (!op_descriptor(node.op)->gradient) {

        graph_refuse(graph, "%s of %s has no gradient, but lies between a trained parameter and the loss",
                     op_descriptor(node.op)->name, shape_text(value_shape(node.out[0])).text);
    }
    op_descriptor(node.op)->gradient(&backward);
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (backward.wanted[slot])
            pass_back(&flows[node.in[slot].id], &node, node.in[slot], backward.din[slot]);
}

void add_gradients(Graph *graph, Value loss, double scale, const UpdateRule *rules)
{
    Flow *flows = ARENA_NEW(graph->arena, Flow, graph->values.count);
    mark_trained(graph, rules, flows);
    const int64_t forward_count = graph->nodes.count;
    graph->backward = true;
    graph_leave_model(graph);
    flows[loss.id].whole = fill(graph, value_dtype(loss), value_shape(loss), scale);
    for (int64_t i = forward_count - 1; i >= 0; i--)
        differentiate(graph, flows, graph->nodes.items[i]);
    /* So rules need not ask what is wanted: a gradient that leads to no parameter goes here. */
    graph_prune(graph);
}
