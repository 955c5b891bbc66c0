/* Losses. Each is its own gradient op. */
#include "core/ops/family.h"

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

Value squared_error(Value x, Value target)
{
    require_alike("squared_error", x, target);
    return graph_apply(x.graph, (Node){.op = OP_SQUARED_ERROR, .in = {x, target}}, DTYPE_F32,
                       SHAPE(value_extent(x, 0)));
}

static void squared_error_gradient(Backward *backward)
{
    graph_add_node(backward->graph, loss_gradient_node(backward, 2));
    backward->din[1] = scaled(backward->din[0], -1);
}

const OpDescriptor squared_error_op = {"squared_error", .in_place = {[1] = SLOT(0)},
                                       .gradient = squared_error_gradient};

static void require_targets(const char *op, Value x, Value targets)
{
    require_shapes(shape_equal(value_shape(x), row_for_each(op, targets, value_extent(x, -1))), op, x,
                   value_shape(targets), "each row must have one target");
}

Value cross_entropy(Value logits, Value targets, Value *correct)
{
    require_targets("cross_entropy", logits, targets);
    Node node = {.op = OP_CROSS_ENTROPY, .in = {logits, targets}};
    if (correct)
        node.out[2] = *correct = graph_new_value(logits.graph, DTYPE_F32, value_shape(targets));
    return graph_apply(logits.graph, node, DTYPE_F32, value_shape(targets));
}

static void cross_entropy_gradient(Backward *backward)
{
    graph_add_node(backward->graph, loss_gradient_node(backward, 2));
}

const OpDescriptor cross_entropy_op = {"cross_entropy", .in_place = {[1] = SLOT(0)},
                                       .gradient = cross_entropy_gradient};

Value head_loss(Value x, Value weight, Value targets)
{
    require_targets("head_loss", x, targets);
    require_shapes(value_extent(weight, 1) == value_extent(x, -1), "head_loss", x, value_shape(weight),
                   "the weight must be [out, in], for an x of [..., in]");
    x = cast(x, value_dtype(weight));
    return graph_apply(x.graph, (Node){.op = OP_HEAD_LOSS, .in = {x, weight, targets}}, DTYPE_F32,
                       value_shape(targets));
}

static void head_loss_gradient(Backward *backward)
{
    Node node = loss_gradient_node(backward, 3);
    node.out[2] = backward_sum(backward, 1);
    graph_add_node(backward->graph, node);
}

const OpDescriptor head_loss_op = {"head_loss", .gradient = head_loss_gradient, .flops = linear_flops};
