/* Matrix products and convolutions. */
#include "core/ops/family.h"

Value matrix_product(Value x, Value weight, Value bias, DType result)
{
    require_shapes(value_shape(weight).rank == 2 && value_extent(weight, 1) == value_extent(x, -1), "linear", x,
                   value_shape(weight), "the weight must be [out, in], for an x of [..., in]");
    require_shape(result == DTYPE_F32 || result == value_dtype(weight), "linear", weight,
                  "the result must be F32, or of the weight's type");
    x = cast(x, value_dtype(weight));
    return graph_apply(x.graph, (Node){.op = OP_LINEAR, .in = {x, weight, bias}}, result,
                       shape_with(value_shape(x), -1, value_extent(weight, 0)));
}

static void linear_gradient(Backward *backward)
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

double linear_flops(const KernelSpec *spec)
{
    /* In all three products, the operands' rows times the weight's elements. */
    const TensorSpec *weight = spec->op == OP_LINEAR_WEIGHT_GRADIENT ? &spec->out[0] : &spec->in[1];
    return 2.0 * (double)shape_rows(spec->in[0].shape) * (double)shape_count(weight->shape);
}

const OpDescriptor linear_op = {"linear",
                                .strided_in = SLOT(0),
                                .strided_out = ALL_SLOTS,
                                .gradient = linear_gradient,
                                .split_rule = {SLOT(0), .by_rows = true},
                                .flops = linear_flops};
const OpDescriptor linear_input_gradient_op = {"linear_input_gradient", .strided_in = SLOT(0), .strided_out = ALL_SLOTS,
                                               .flops = linear_flops};
const OpDescriptor linear_weight_gradient_op = {"linear_weight_gradient", .strided_in = ALL_SLOTS,
                                                .flops = linear_flops};
const OpDescriptor column_sum_op = {"column_sum", .strided_in = ALL_SLOTS};

static Value apply_convolution(Value x, Value weight, Value bias, bool halves, DType result)
{
    const Shape image = value_shape(x);
    const int64_t out = value_extent(weight, 0);
    require_shapes(image.rank == 3 && shape_equal(value_shape(weight), SHAPE(out, image.dim[2], 3, 3)), "convolve", x,
                   value_shape(weight), "the weight must be [N, C, 3, 3], for an x of [H, W, C]");
    require_shape(!halves || (image.dim[0] | image.dim[1]) % 2 == 0, "convolve", x, "only even sides can be halved");
    bias = value_exists(bias) ? bias : fill(x.graph, DTYPE_F32, SHAPE(out), 0);
    const Node node = {.op = OP_CONVOLUTION,
                       .attributes.convolution.halves = halves,
                       .in = {cast(x, value_dtype(weight)), weight, bias}};
    return graph_apply(x.graph, node, result, SHAPE(image.dim[0] >> halves, image.dim[1] >> halves, out));
}

/* Each pixel of x [H, W, C] becomes four. */
static Value enlarge(Value x)
{
    const int64_t height = value_extent(x, 0), width = value_extent(x, 1), channels = value_extent(x, 2);
    x = repeat(reshape(x, SHAPE(height * width, 1, channels)), 2);
    return reshape(repeat(reshape(x, SHAPE(height, 1, 2 * width * channels)), 2),
                   SHAPE(2 * height, 2 * width, channels));
}

Value convolve(Value x, Value weight, Value bias, bool doubled, DType result)
{
    return apply_convolution(doubled ? enlarge(x) : x, weight, bias, false, result);
}

Value convolve_halving(Value x, Value weight, Value bias, DType result)
{
    return apply_convolution(x, weight, bias, true, result);
}

static double convolution_flops(const KernelSpec *spec)
{
    return 2.0 * (double)shape_rows(spec->out[0].shape) * (double)shape_count(spec->in[1].shape);
}

const OpDescriptor convolution_op = {"convolution", .flops = convolution_flops};
const OpDescriptor unfold_op = {"unfold", .gradient = NULL};
