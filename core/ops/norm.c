/* Norms, and the rotary positions that they can be fused with. */
#include "core/ops/family.h"

Value rope(Value x, Value angles, Rope how)
{
    require_heads("rope", x, how.head_width);
    const int64_t tokens =
        value_extent(angles, 0) == value_extent(x, 1) ? value_extent(x, 1) : shape_rows(value_shape(x));
    require_shapes(how.head_width % 2 == 0 && shape_equal(value_shape(angles), SHAPE(tokens, 2, how.head_width / 2)),
                   "rope", x, value_shape(angles), "the angles must be [T, 2, head_width / 2], or have B * T for T");
    return apply((Node){.op = OP_ROPE, .attributes.rope = how, .in = {x, angles}}, x.graph->precision);
}

static void rope_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_ROPE);
    node.attributes.rope.inverse = !node.attributes.rope.inverse;
    node.in[0] = backward->dout[0];
    node.in[1] = backward->node.in[1];
    graph_add_node(backward->graph, node);
}

static int64_t rope_columns(const Attributes *attributes)
{
    return attributes->rope.head_width;
}

const OpDescriptor rope_op = {"rope",
                              .strided_in = SLOT(0),
                              .strided_out = ALL_SLOTS,
                              .in_place = {SLOT(0)},
                              .gradient = rope_gradient,
                              .split_rule = {SLOT(0), .column_group = rope_columns}};

static Value normalise_to(DType dtype, Value x, Value weight, Value bias, Norm how)
{
    require_shapes(how.kind != NORM_CLAMP && (how.group == 0 || value_extent(x, -1) % how.group == 0), "norm", x,
                   SHAPE(how.group), "the group of a layer or RMS norm must divide the last axis");
    return apply(
        (Node){.op = OP_NORM, .attributes.norm = how, .in = {[NORM_X] = x, [NORM_SCALE] = weight, [NORM_SHIFT] = bias}},
        dtype);
}

Value normalise(Value x, Norm how)
{
    return normalise_to(x.graph->precision, x, (Value){0}, (Value){0}, how);
}

Value normalise_wide(Value x, Norm how)
{
    return normalise_to(DTYPE_F32, x, (Value){0}, (Value){0}, how);
}

Value normalise_weighted(Value x, Value weight, Value bias, Norm how)
{
    require_row("norm", x, weight);
    require_row("norm", x, bias);
    weight = cast(weight, DTYPE_F32);
    return normalise_to(x.graph->precision, x, weight, value_exists(bias) ? cast(bias, DTYPE_F32) : bias, how);
}

Value clamp_softly(Value x, Value alpha, Value scale, Value shift)
{
    require_row("clamp_softly", x, scale);
    require_row("clamp_softly", x, shift);
    return apply((Node){.op = OP_NORM,
                        .attributes.norm = {.kind = NORM_CLAMP},
                        .in = {[NORM_X] = x, [NORM_ALPHA] = alpha, [NORM_SCALE] = scale, [NORM_SHIFT] = shift}},
                 x.graph->precision);
}

static void norm_gradient(Backward *backward)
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

static int64_t norm_columns(const Attributes *attributes)
{
    return attributes->norm.kind == NORM_CLAMP ? 1 : attributes->norm.group;
}

#define NORM_ROWS (SLOT(NORM_X) | SLOT(NORM_ADDEND))

const OpDescriptor norm_op = {
    "norm",
    .strided_in = NORM_ROWS | SLOT(NORM_SCALE) | SLOT(NORM_SHIFT) | SLOT(NORM_GATE),
    .strided_out = ALL_SLOTS,
    .in_place = {[NORM_TOTAL] = SLOT(NORM_X) | SLOT(NORM_ADDEND)},
    .gradient = norm_gradient,
    .split_rule = {SLOT(NORM_X), SLOT(NORM_SCALE) | SLOT(NORM_SHIFT), .by_rows = true, .column_group = norm_columns}};
const OpDescriptor norm_gradient_op = {"norm_gradient", .strided_in = NORM_ROWS | SLOT(NORM_DY),
                                       .strided_out = SLOT(NORM_DX) | SLOT(NORM_DADDEND),
                                       .in_place = {[NORM_DX] = SLOT(NORM_DTOTAL), [NORM_DADDEND] = SLOT(NORM_DY)}};

Value group_norm(Value x, Value weight, Value bias, Norm how)
{
    require_shapes(how.group > 0 && value_extent(x, -1) % how.group == 0, "group_norm", x, SHAPE(how.group),
                   "the group must divide the last axis");
    Node node = {.op = OP_GROUP_NORM, .attributes.norm = how, .in = {x, weight, bias}};
    node.out[1] = graph_new_value(x.graph, DTYPE_F32, value_shape(weight));
    return affine(x, graph_apply(x.graph, node, DTYPE_F32, value_shape(weight)), node.out[1], (Value){0});
}

const OpDescriptor group_norm_op = {"group_norm", .gradient = NULL};
