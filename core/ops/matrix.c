/* Matrix products, and the convolution that is made of them. */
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

/* A matrix product over unfolded pixels. Those are nine times the size of x, so they are made a few at a time: as many
 * as a large cache holds, unless that would take too many launches. */
Value convolve(Value x, Value weight, Value bias, bool doubled, DType result)
{
    enum { CHUNK_BYTES = 8 << 20, MOST_CHUNKS = 64 };
    const int64_t height = value_extent(x, 0) << doubled, width = value_extent(x, 1) << doubled;
    const int64_t out = value_extent(weight, 0), depth = 9 * value_extent(x, 2), pixels = height * width;
    const int64_t count =
        int_min(MOST_CHUNKS, divide_up(pixels * depth * dtype_bytes(value_dtype(weight)), CHUNK_BYTES));
    const Value matrix = reshape(patchify(weight, 1), SHAPE(out, depth));
    LIST(Value) chunks = {0};
    for (int64_t first = 0, size = round_up(divide_up(pixels, count), 8); first < pixels; first += size) {
        const Node unfold = {.op = OP_UNFOLD, .attributes.unfold = {first, doubled}, .in = {x}};
        const Value taps =
            graph_apply(x.graph, unfold, value_dtype(weight), SHAPE(int_min(size, pixels - first), depth));
        LIST_PUSH(x.graph->arena, chunks, matrix_product(taps, matrix, bias, result));
    }
    return reshape(concat(0, chunks.items, chunks.count), SHAPE(height, width, out));
}

const OpDescriptor unfold_op = {"unfold", .gradient = NULL};
