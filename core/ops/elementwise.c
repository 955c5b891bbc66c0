/* Ops that work element by element. */
#include "core/ops/family.h"

#define ELEMENTWISE .split_rule = {SLOT(0) | SLOT(1), .by_rows = true, .column_group = one_column}

static DType common_dtype(Value a, Value b)
{
    return !value_exists(b) || value_dtype(a) == value_dtype(b) ? value_dtype(a) : DTYPE_F32;
}

/* For an op that works element by element on its first input and, if that is present, its second. */
static Value apply_to_pair(Node node)
{
    if (node.op != OP_ACTIVATION || value_exists(node.in[1]))
        require_alike(op_descriptor(node.op)->name, node.in[0], node.in[1]);
    return apply(node, common_dtype(node.in[0], node.in[1]));
}

/* ---- Of one operand ---- */

Value fill(Graph *graph, DType dtype, Shape shape, double number)
{
    return graph_apply(graph, (Node){.op = OP_FILL, .attributes.constant = number}, dtype, shape);
}

const OpDescriptor fill_op = {"fill", .strided_out = ALL_SLOTS};

Value convert(Value x, DType dtype, double scale, double shift)
{
    require_shape(dtype_is_float(dtype) || (dtype == DTYPE_I32 && value_dtype(x) == DTYPE_I32 && scale == 1), "convert",
                  x, "the result must be real, or else I32 from I32 with a scale of 1");
    return apply((Node){.op = OP_CONVERT, .attributes.convert = {scale, shift}, .in = {x}}, dtype);
}

Value cast(Value x, DType dtype)
{
    return value_dtype(x) == dtype ? x : convert(x, dtype, 1, 0);
}

static void convert_gradient(Backward *backward)
{
    backward->din[0] = scaled(backward->dout[0], backward->node.attributes.convert.scale);
}

const OpDescriptor convert_op = {
    "convert",  .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS, .in_place = {SLOT(0)}, .gradient = convert_gradient,
    ELEMENTWISE};

/* Only fetch_weights adds it, once the gradients are taken. */
const OpDescriptor dequantise_op = {"dequantise", .gradient = NULL};

Value sinusoid(Value t, int64_t width, double scale, double period)
{
    require_shapes(value_dtype(t) == DTYPE_F32 && value_shape(t).rank == 1 && width % 2 == 0, "sinusoid", t,
                   SHAPE(width), "t must be F32 [B], and the width even");
    return graph_apply(t.graph, (Node){.op = OP_SINUSOID, .attributes.sinusoid = {scale, period}, .in = {t}}, DTYPE_F32,
                       SHAPE(value_extent(t, 0), width));
}

const OpDescriptor sinusoid_op = {"sinusoid", .gradient = NULL};

Value floored_power(Value x, double least, double exponent)
{
    require_shape(value_dtype(x) == DTYPE_F32 && least > 0, "floored_power", x, "it must be F32, and `least` above 0");
    return apply((Node){.op = OP_POWER, .attributes.power = {least, exponent}, .in = {x}}, DTYPE_F32);
}

const OpDescriptor power_op = {"power", .in_place = {SLOT(0)}};

/* ---- Of two ---- */

Value add(Value a, Value b)
{
    return weighted_sum(1, a, 1, b);
}

Value weighted_sum(double weight_a, Value a, double weight_b, Value b)
{
    return apply_to_pair((Node){.op = OP_ADD, .attributes.add = {weight_a, weight_b}, .in = {a, b}});
}

static void add_gradient(Backward *backward)
{
    backward->din[0] = scaled(backward->dout[0], backward->node.attributes.add.weight_a);
    backward->din[1] = scaled(backward->dout[0], backward->node.attributes.add.weight_b);
}

const OpDescriptor add_op = {"add",
                             .strided_in = ALL_SLOTS,
                             .strided_out = ALL_SLOTS,
                             .in_place = {SLOT(0) | SLOT(1)},
                             .gradient = add_gradient,
                             ELEMENTWISE};

Value multiply(Value a, Value b)
{
    return apply_to_pair((Node){.op = OP_MULTIPLY, .in = {a, b}});
}

static void multiply_gradient(Backward *backward)
{
    backward->din[0] = multiply(backward->dout[0], backward->node.in[1]);
    backward->din[1] = multiply(backward->dout[0], backward->node.in[0]);
}

const OpDescriptor multiply_op = {"multiply",
                                  .strided_in = ALL_SLOTS,
                                  .strided_out = ALL_SLOTS,
                                  .in_place = {SLOT(0) | SLOT(1)},
                                  .gradient = multiply_gradient,
                                  ELEMENTWISE};

Value lerp(Value a, Value b, Value t)
{
    require_shapes(value_dtype(t) == DTYPE_F32 && shape_equal(value_shape(t), SHAPE(value_extent(a, 0))), "lerp", a,
                   value_shape(t), "t must be F32 [B]");
    return apply_to_pair((Node){.op = OP_LERP, .in = {a, b, t}});
}

const OpDescriptor lerp_op = {"lerp", .in_place = {SLOT(0) | SLOT(1)}};

Value mix(Value weight_a, Value a, Value weight_b, Value b)
{
    require_shapes(value_shape(weight_a).rank == 0 && value_shape(weight_b).rank == 0, "mix", weight_a,
                   value_shape(weight_b), "the weights must be scalars");
    return apply_to_pair((Node){.op = OP_MIX, .in = {a, b, weight_a, weight_b}});
}

static void mix_gradient(Backward *backward)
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

const OpDescriptor mix_op = {"mix",
                             .strided_in = SLOT(0) | SLOT(1),
                             .strided_out = ALL_SLOTS,
                             .in_place = {SLOT(0) | SLOT(1)},
                             .gradient = mix_gradient,
                             ELEMENTWISE};
const OpDescriptor mix_gradient_op = {"mix_gradient", .strided_in = SLOT(0) | SLOT(1) | SLOT(4),
                                      .strided_out = SLOT(0) | SLOT(1), .in_place = {SLOT(4)}};

Value activate(Activation activation, Value x, Value gate)
{
    return apply_to_pair((Node){.op = OP_ACTIVATION, .attributes.activation = activation, .in = {x, gate}});
}

static void activation_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_ACTIVATION_GRADIENT);
    node.in[0] = backward->node.in[0];
    node.in[1] = backward->node.in[1];
    node.in[2] = backward->dout[0];
    node.out[1] = backward->din[1] = value_like(node.in[1]);
    graph_add_node(backward->graph, node);
}

const OpDescriptor activation_op = {"activation",
                                    .strided_in = ALL_SLOTS,
                                    .strided_out = ALL_SLOTS,
                                    .in_place = {SLOT(0) | SLOT(1)},
                                    .gradient = activation_gradient,
                                    ELEMENTWISE};
const OpDescriptor activation_gradient_op = {"activation_gradient", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS,
                                             .in_place = {SLOT(0) | SLOT(2), SLOT(1)}};

/* ---- Scaling by column, and by sample ---- */

/* As AFFINE takes it. */
static Value row_per_sample(const char *op, Value x, Value rows)
{
    if (!value_exists(rows))
        return rows;
    const Shape given = value_shape(rows), each = SHAPE(value_extent(x, 0), value_extent(x, -1));
    if (shape_equal(given, shape_tail(each)))
        return rows;
    require_shapes(value_shape(x).rank > 1 &&
                       (shape_equal(given, each) || shape_equal(given, SHAPE(each.dim[0], 1, each.dim[1]))),
                   op, x, given, "for [B, ..., D], the second must be [D], [B, D] or [B, 1, D]");
    return reshape(rows, each);
}

static Value apply_affine(const char *op, double offset, Value x, Value scale, Value shift, Value base)
{
    scale = row_per_sample(op, x, scale);
    shift = row_per_sample(op, x, shift);
    if (value_exists(shift))
        require_alike(op, scale, shift);
    if (value_exists(base))
        require_alike(op, x, base);
    const AffineRows how = {.tokens = shape_rows(value_shape(x)) / shape_rows(value_shape(scale)), .offset = offset};
    return apply((Node){.op = OP_AFFINE, .attributes.affine = how, .in = {x, scale, shift, base}},
                 value_dtype(value_exists(base) ? base : x));
}

Value affine(Value x, Value scale, Value shift, Value base)
{
    return apply_affine("affine", 0, x, scale, shift, base);
}

Value modulate(Value x, Value shift, Value scale)
{
    return apply_affine("modulate", 1, x, scale, shift, (Value){0});
}

Value add_gated(Value base, Value gate, Value x)
{
    return apply_affine("add_gated", 0, x, gate, (Value){0}, base);
}

static void affine_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_AFFINE_GRADIENT);
    node.in[0] = backward->din[3] = backward->dout[0];
    node.in[1] = backward->node.in[1];
    /* Under a scale that is not learned, x need not be kept. */
    node.in[2] = backward->wanted[1] ? backward->node.in[0] : (Value){0};
    node.out[1] = backward_sum(backward, 1);
    node.out[2] = backward_sum(backward, 2);
    graph_add_node(backward->graph, node);
}

static void start_affine_at(Attributes *attributes, int64_t row)
{
    attributes->affine.first_row = row;
}

const OpDescriptor affine_op = {"affine",
                                .strided_in = ALL_SLOTS,
                                .strided_out = ALL_SLOTS,
                                .in_place = {SLOT(0) | SLOT(3)},
                                .gradient = affine_gradient,
                                .split_rule = {SLOT(0) | SLOT(3), SLOT(1) | SLOT(2), .by_rows = true,
                                               .column_group = one_column, .start_at = start_affine_at}};
const OpDescriptor affine_gradient_op = {"affine_gradient", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS,
                                         .in_place = {SLOT(0) | SLOT(2)}};
