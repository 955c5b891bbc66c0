/* Ops that move elements and compute nothing: views, joins, patches and lookups. */
#include "core/ops/family.h"

#include <assert.h>

/* ---- Views and joins ---- */

Value reshape(Value x, Shape shape)
{
    require_shapes(shape_count(shape) == shape_count(value_shape(x)), "reshape", x, shape,
                   "they must have as many elements");
    if (shape_equal(shape, value_shape(x)))
        return x;
    return graph_apply(x.graph, (Node){.op = OP_RESHAPE, .in = {x}}, value_dtype(x), shape);
}

static void reshape_gradient(Backward *backward)
{
    backward->din[0] = reshape(backward->dout[0], value_shape(backward->node.in[0]));
}

const OpDescriptor reshape_op = {"reshape", .gradient = reshape_gradient};

Value slice(Value x, int64_t axis, int64_t start, int64_t length)
{
    const Shape shape = value_shape(x);
    axis += axis < 0 ? shape.rank : 0;
    require_shape(axis >= 0 && axis < shape.rank, "slice", x, "it has no such axis");
    require_shapes(start >= 0 && length > 0 && start + length <= shape.dim[axis], "slice", x,
                   shape_with(shape, axis, length), "the part must lie within the whole, from its start on");
    if (length == shape.dim[axis])
        return x;
    return graph_apply(x.graph, (Node){.op = OP_SLICE, .attributes.part = {axis, start}, .in = {x}}, value_dtype(x),
                       shape_with(shape, axis, length));
}

Value section(Value x, int64_t index, int64_t count)
{
    require_shapes(count > 0 && value_extent(x, -1) % count == 0, "section", x, SHAPE(count),
                   "that many sections must divide the last axis");
    const int64_t width = value_extent(x, -1) / count;
    return slice(x, -1, index * width, width);
}

/* This is the gradient of the part alone. The pass joins the parts once it has them all. */
static void slice_gradient(Backward *backward)
{
    backward->din[0] = backward->dout[0];
}

const OpDescriptor slice_op = {"slice", .gradient = slice_gradient};

Value concat(int64_t axis, const Value *parts, int64_t count)
{
    assert(parts && count > 0);
    if (count == 1)
        return parts[0];
    const Shape first = value_shape(parts[0]);
    Node node = {.op = OP_CONCAT, .attributes.part = {.axis = axis < 0 ? axis + first.rank : axis}};
    DType dtype = value_dtype(parts[0]);
    int64_t extent = 0;
    /* More parts than a node has slots are joined in groups first. */
    const int64_t slots = int_min(count, OP_MAX_INPUTS);
    for (int64_t slot = 0; slot < slots; slot++) {
        const Range group = range_part(count, 1, slot, slots);
        const Value part = node.in[slot] = concat(axis, parts + group.begin, group.end - group.begin);
        require_shapes(value_shape(part).rank == first.rank &&
                           shape_equal(shape_with(value_shape(part), node.attributes.part.axis, 0),
                                       shape_with(first, node.attributes.part.axis, 0)),
                       "concat", parts[0], value_shape(part), "they may differ only along the axis that is joined");
        dtype = value_dtype(part) == dtype ? dtype : DTYPE_F32;
        extent += value_extent(part, axis);
    }
    return graph_apply(parts[0].graph, node, dtype, shape_with(first, axis, extent));
}

static void concat_gradient(Backward *backward)
{
    const int64_t axis = backward->node.attributes.part.axis;
    int64_t start = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS && value_exists(backward->node.in[slot]); slot++) {
        const int64_t length = value_extent(backward->node.in[slot], axis);
        backward->din[slot] = slice(backward->dout[0], axis, start, length);
        start += length;
    }
}

const OpDescriptor concat_op = {"concat", .gradient = concat_gradient};

/* ---- Patches ---- */

static Shape patches_shape(const char *op, Value x, Shape image, int64_t size)
{
    require_shapes(image.rank == 3 && image.dim[1] % size == 0 && image.dim[2] % size == 0, op, x, SHAPE(size, size),
                   "images must be [B, C, H, W], in whole patches");
    return SHAPE(value_extent(x, 0), image.dim[1] / size * (image.dim[2] / size), image.dim[0] * size * size);
}

Value patchify(Value x, int64_t size)
{
    return graph_apply(x.graph, (Node){.op = OP_PATCHIFY, .attributes.patch = {.size = size}, .in = {x}},
                       value_dtype(x), patches_shape("patchify", x, shape_tail(value_shape(x)), size));
}

Value unpatchify(Value x, int64_t size, Shape image)
{
    const Shape patches = patches_shape("unpatchify", x, image, size);
    require_shapes(shape_equal(value_shape(x), patches), "unpatchify", x, patches,
                   "the second is the shape of the image's patches");
    return graph_apply(x.graph, (Node){.op = OP_PATCHIFY, .attributes.patch = {size, true}, .in = {x}}, value_dtype(x),
                       shape_prepend(value_extent(x, 0), image));
}

static void patchify_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_PATCHIFY);
    node.attributes.patch.inverse = !node.attributes.patch.inverse;
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}

const OpDescriptor patchify_op = {"patchify", .gradient = patchify_gradient};

/* ---- Lookups ---- */

Value one_hot(Value labels, int64_t classes)
{
    return graph_apply(labels.graph, (Node){.op = OP_ONE_HOT, .in = {labels}}, DTYPE_F32,
                       row_for_each("one_hot", labels, classes));
}

const OpDescriptor one_hot_op = {"one_hot", .gradient = NULL};

Value embedding(Value table, Value ids)
{
    return graph_apply(ids.graph, (Node){.op = OP_EMBEDDING, .in = {table, ids}}, DTYPE_F32,
                       row_for_each("embedding", ids, value_extent(table, -1)));
}

static void embedding_gradient(Backward *backward)
{
    graph_add_node(backward->graph, (Node){.op = OP_EMBEDDING_GRADIENT,
                                           .in = {backward->dout[0], backward->node.in[1]},
                                           .out = {backward_sum(backward, 0)}});
}

const OpDescriptor embedding_op = {"embedding", .gradient = embedding_gradient,
                                   .split_rule = {SLOT(0), .column_group = one_column}};
const OpDescriptor embedding_gradient_op = {"embedding_gradient", .gradient = NULL};

/* ---- Over a sample's tokens ---- */

Value gather_tokens(Value x, TokenChoice choice)
{
    require_shapes(shape_equal(value_shape(x), row_for_each("gather_tokens", choice.places, value_extent(x, -1))),
                   "gather_tokens", x, value_shape(choice.places), "it must have the tokens that were chosen from");
    return embedding(x, choice.chosen);
}

Value scatter_tokens(Value x, TokenChoice choice, Value filler)
{
    const int64_t width = value_extent(x, -1);
    require_shapes(shape_equal(value_shape(x), row_for_each("scatter_tokens", choice.chosen, width)), "scatter_tokens",
                   x, value_shape(choice.chosen), "it must have the tokens that were chosen");
    const Value rows = reshape(x, SHAPE(shape_rows(value_shape(x)), width));
    return embedding(CONCAT(0, rows, reshape(filler, SHAPE(1, width))), choice.places);
}

Value repeat(Value x, int64_t count)
{
    require_shape(value_shape(x).rank == 3 && value_extent(x, 1) == 1, "repeat", x, "it must be [B, 1, D]");
    if (count == 1)
        return x;
    return graph_apply(x.graph, (Node){.op = OP_REPEAT, .in = {x}}, value_dtype(x),
                       shape_with(value_shape(x), 1, count));
}

static void repeat_gradient(Backward *backward)
{
    backward->din[0] = pool(backward->dout[0]);
}

const OpDescriptor repeat_op = {"repeat", .gradient = repeat_gradient};

Value pool(Value x)
{
    require_shape(value_shape(x).rank == 3, "pool", x, "it must be [B, T, D]");
    return graph_apply(x.graph, (Node){.op = OP_POOL, .in = {x}}, value_dtype(x), shape_with(value_shape(x), 1, 1));
}

static void pool_gradient(Backward *backward)
{
    backward->din[0] = repeat(backward->dout[0], value_extent(backward->node.in[0], 1));
}

const OpDescriptor pool_op = {"pool", .gradient = pool_gradient};
