/* The gradient rule of each op, written with the ops themselves. */
#include "core/ops/backward.h"
#include "core/ops/build.h"

#include <assert.h>

static Value value_like(Value value)
{
    return value_exists(value) ? graph_new_value(value.graph, value_dtype(value), value_shape(value)) : value;
}

/* Sets and returns the value that a "sum" output should be, for it to become the gradient of input `slot`. For a
 * parameter that is its gradient itself, so nothing is copied. Absent if the gradient is not wanted. */
static Value backward_sum(Backward *backward, int slot)
{
    if (!backward->wanted[slot])
        return (Value){0};
    const ValueInfo input = *value_info(backward->node.in[slot]);
    const Source source = input.source == SOURCE_PARAMETER ? SOURCE_GRADIENT : SOURCE_NODE;
    backward->din[slot] = graph_add_value(
        backward->graph, (ValueInfo){.dtype = DTYPE_F32, .shape = input.shape, .source = source, .index = input.index});
    return backward->din[slot];
}

/* A node with the forward one's attributes, whose first output is the gradient of the first input. */
static Node gradient_node(Backward *backward, OpKind op)
{
    backward->din[0] = value_like(backward->node.in[0]);
    return (Node){.op = op, .attributes = backward->node.attributes, .out = {backward->din[0]}};
}

void reshape_gradient(Backward *backward)
{
    backward->din[0] = reshape(backward->dout[0], value_shape(backward->node.in[0]));
}

/* This is the gradient of the part alone. The pass joins the parts once it has them all. */
void slice_gradient(Backward *backward)
{
    backward->din[0] = backward->dout[0];
}

void concat_gradient(Backward *backward)
{
    const int64_t axis = backward->node.attributes.part.axis;
    int64_t start = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS && value_exists(backward->node.in[slot]); slot++) {
        const int64_t length = value_extent(backward->node.in[slot], axis);
        backward->din[slot] = slice(backward->dout[0], axis, start, length);
        start += length;
    }
}

static Value scaled(Value x, double scale)
{
    return scale == 1 ? x : convert(x, value_dtype(x), scale, 0);
}

void convert_gradient(Backward *backward)
{
    backward->din[0] = scaled(backward->dout[0], backward->node.attributes.convert.scale);
}

void patchify_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_PATCHIFY);
    node.attributes.patch.inverse = !node.attributes.patch.inverse;
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}

void embedding_gradient(Backward *backward)
{
    graph_add_node(backward->graph, (Node){.op = OP_EMBEDDING_GRADIENT,
                                           .in = {backward->dout[0], backward->node.in[1]},
                                           .out = {backward_sum(backward, 0)}});
}

void repeat_gradient(Backward *backward)
{
    backward->din[0] = pool(backward->dout[0]);
}

void pool_gradient(Backward *backward)
{
    backward->din[0] = repeat(backward->dout[0], value_extent(backward->node.in[0], 1));
}

void mix_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_MIX_GRADIENT);
    for (int slot = 0; slot < 4; slot++)
        node.in[slot] = backward->node.in[slot];
    node.in[4] = backward->dout[0];
    node.out[1] = backward->din[1] = value_like(node.in[1]);
    node.out[2] = backward_sum(backward, 2);
    node.out[3] = backward_sum(backward, 3);
    graph_add_node(backward->graph, node);
}

void add_gradient(Backward *backward)
{
    backward->din[0] = scaled(backward->dout[0], backward->node.attributes.add.weight_a);
    backward->din[1] = scaled(backward->dout[0], backward->node.attributes.add.weight_b);
}

void activation_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_ACTIVATION_GRADIENT);
    node.in[0] = backward->node.in[0];
    node.in[1] = backward->node.in[1];
    node.in[2] = backward->dout[0];
    node.out[1] = backward->din[1] = value_like(node.in[1]);
    graph_add_node(backward->graph, node);
}

void rope_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_ROPE);
    node.attributes.rope.inverse = !node.attributes.rope.inverse;
    node.in[0] = backward->dout[0];
    node.in[1] = backward->node.in[1];
    graph_add_node(backward->graph, node);
}

void norm_gradient(Backward *backward)
{
    const Node *forward = &backward->node;
    const Value addend = forward->in[NORM_ADDEND], y = forward->out[NORM_Y], dy = backward->dout[NORM_Y];
    Node node = gradient_node(backward, OP_NORM_GRADIENT);
    node.in[NORM_X] = value_exists(addend) ? forward->out[NORM_TOTAL] : forward->in[NORM_X];
    node.in[NORM_DTOTAL] = backward->dout[NORM_TOTAL];
    node.in[NORM_ALPHA] = forward->in[NORM_ALPHA];
    node.in[NORM_SCALE] = forward->in[NORM_SCALE];
    node.in[NORM_DY] = value_exists(dy) ? dy : fill(backward->graph, value_dtype(y), value_shape(y), 0);
    node.in[NORM_ANGLES] = forward->in[NORM_ANGLES];
    node.out[NORM_DALPHA] = backward_sum(backward, NORM_ALPHA);
    node.out[NORM_DSCALE] = backward_sum(backward, NORM_SCALE);
    node.out[NORM_DSHIFT] = backward_sum(backward, NORM_SHIFT);
    backward->din[NORM_ADDEND] = node.out[NORM_DX];
    if (backward->wanted[NORM_ADDEND] && value_dtype(addend) != value_dtype(node.out[NORM_DX]))
        node.out[NORM_DADDEND] = backward->din[NORM_ADDEND] = value_like(addend);
    graph_add_node(backward->graph, node);
}

void linear_gradient(Backward *backward)
{
    Graph *graph = backward->graph;
    const Value x = backward->node.in[0], weight = backward->node.in[1];
    const Value dy = cast(backward->dout[0], value_dtype(x));
    if (backward->wanted[2])
        graph_add_node(graph,
                       (Node){.op = OP_COLUMN_SUM, .in = {backward->dout[0]}, .out = {backward_sum(backward, 2)}});
    if (backward->wanted[1])
        graph_add_node(graph,
                       (Node){.op = OP_LINEAR_WEIGHT_GRADIENT, .in = {dy, x}, .out = {backward_sum(backward, 1)}});
    /* Last, so that dx is still in cache for the op that reads it. */
    backward->din[0] =
        graph_apply(graph, (Node){.op = OP_LINEAR_INPUT_GRADIENT, .in = {dy, weight}}, value_dtype(x), value_shape(x));
}

void attention_gradient(Backward *backward)
{
    const Node *forward = &backward->node;
    assert(!value_exists(forward->in[ATTENTION_BIAS]));
    Node node = {
        .op = OP_ATTENTION_GRADIENT,
        .attributes = forward->attributes,
        .in = {forward->in[0], forward->in[1], forward->in[2], forward->out[0], forward->out[1], backward->dout[0]}};
    for (int slot = 0; slot < 3; slot++)
        node.out[slot] = backward->din[slot] = value_like(forward->in[slot]);
    graph_add_node(backward->graph, node);
}

/* The forward op once more, with `dloss` after its `inputs`, so that it gives dx in place of the loss. */
static Node loss_gradient_node(Backward *backward, int inputs)
{
    Node node = {.op = backward->node.op};
    for (int slot = 0; slot < inputs; slot++)
        node.in[slot] = backward->node.in[slot];
    node.in[inputs] = backward->dout[0];
    node.out[1] = backward->din[0] = value_like(node.in[0]);
    return node;
}

void squared_error_gradient(Backward *backward)
{
    graph_add_node(backward->graph, loss_gradient_node(backward, 2));
    backward->din[1] = scaled(backward->din[0], -1);
}

void cross_entropy_gradient(Backward *backward)
{
    graph_add_node(backward->graph, loss_gradient_node(backward, 2));
}

void head_loss_gradient(Backward *backward)
{
    Node node = loss_gradient_node(backward, 3);
    node.out[2] = backward_sum(backward, 1);
    graph_add_node(backward->graph, node);
}

void hand_over_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_HAND_OVER);
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}

/* Each one's gradient is its dual. A value that all ranks have alike has its whole gradient on each of them. */
void collective_gradient(Backward *backward)
{
    const OpKind op = backward->node.op;
    if (op == OP_ALL_REDUCE) {
        backward->din[0] = backward->dout[0];
        return;
    }
    const OpKind of_gather = backward->node.attributes.collective.fans_out ? OP_REDUCE_SCATTER : OP_OWN_ROWS;
    Node node = gradient_node(backward, op == OP_FAN_OUT      ? OP_ALL_REDUCE
                                        : op == OP_ALL_GATHER ? of_gather
                                                              : OP_ALL_GATHER);
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}
