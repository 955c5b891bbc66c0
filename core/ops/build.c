/* The type and shape rule of each op. */
#include "core/ops/build.h"

#include "core/base/integer.h"

#include <assert.h>

static Value named_leaf(Graph *graph, Source source, const char *name, DType dtype, Shape shape)
{
    for (int id = 1; id < graph->values.count; id++) {
        const ValueInfo *known = &graph->values.items[id];
        if (known->source == source && text_equal(known->name, name))
            return (Value){graph, id};
    }
    return graph_add_value(graph, (ValueInfo){.dtype = dtype, .shape = shape, .source = source, .name = name});
}

Value input(Graph *graph, const char *name, DType dtype, Shape shape)
{
    return named_leaf(graph, SOURCE_INPUT, name, dtype, shape);
}

Value constant(Graph *graph, DType dtype, Shape shape, const void *data)
{
    const void *copy = arena_copy(graph->arena, data, (size_t)(shape_count(shape) * dtype_bytes(dtype)));
    return graph_add_value(graph, (ValueInfo){.dtype = dtype, .shape = shape, .source = SOURCE_CONSTANT, .data = copy});
}

Value variable(Graph *graph, const char *name, DType dtype, Shape shape)
{
    return named_leaf(graph, SOURCE_VARIABLE, name, dtype, shape);
}

void assign(Value target, Value x)
{
    assert(value_info(target)->source == SOURCE_VARIABLE && shape_equal(value_shape(target), value_shape(x)));
    graph_add_node(x.graph, (Node){.op = OP_ASSIGN, .in = {target, x}});
}

/* For an op whose result has the shape of its first input. */
static Value apply(Node node, DType dtype)
{
    return graph_apply(node.in[0].graph, node, dtype, value_shape(node.in[0]));
}

static DType common_dtype(Value a, Value b)
{
    return !value_exists(b) || value_dtype(a) == value_dtype(b) ? value_dtype(a) : DTYPE_F32;
}

/* For an op that works element by element on its first input and, if that is present, its second. */
static Value apply_to_pair(Node node)
{
    assert(!value_exists(node.in[1]) || shape_equal(value_shape(node.in[0]), value_shape(node.in[1])));
    return apply(node, common_dtype(node.in[0], node.in[1]));
}

Value reshape(Value x, Shape shape)
{
    assert(shape_count(shape) == shape_count(value_shape(x)));
    if (shape_equal(shape, value_shape(x)))
        return x;
    return graph_apply(x.graph, (Node){.op = OP_RESHAPE, .in = {x}}, value_dtype(x), shape);
}

Value slice(Value x, int64_t axis, int64_t start, int64_t length)
{
    const Shape shape = value_shape(x);
    axis += axis < 0 ? shape.rank : 0;
    assert(start >= 0 && length > 0 && start + length <= shape.dim[axis]);
    if (length == shape.dim[axis])
        return x;
    return graph_apply(x.graph, (Node){.op = OP_SLICE, .attributes.part = {axis, start}, .in = {x}}, value_dtype(x),
                       shape_with(shape, axis, length));
}

Value section(Value x, int64_t index, int64_t count)
{
    assert(value_extent(x, -1) % count == 0);
    const int64_t width = value_extent(x, -1) / count;
    return slice(x, -1, index * width, width);
}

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
        assert(shape_equal(shape_with(value_shape(part), axis, 0), shape_with(first, axis, 0)));
        dtype = value_dtype(part) == dtype ? dtype : DTYPE_F32;
        extent += value_extent(part, axis);
    }
    return graph_apply(parts[0].graph, node, dtype, shape_with(first, axis, extent));
}

Value fill(Graph *graph, DType dtype, Shape shape, double number)
{
    return graph_apply(graph, (Node){.op = OP_FILL, .attributes.constant = number}, dtype, shape);
}

Value convert(Value x, DType dtype, double scale, double shift)
{
    assert(dtype_is_float(dtype) || (dtype == DTYPE_I32 && value_dtype(x) == DTYPE_I32 && scale == 1));
    return apply((Node){.op = OP_CONVERT, .attributes.convert = {scale, shift}, .in = {x}}, dtype);
}

Value cast(Value x, DType dtype)
{
    return value_dtype(x) == dtype ? x : convert(x, dtype, 1, 0);
}

static Shape patches_shape(int64_t batch, Shape image, int64_t size)
{
    assert(image.rank == 3 && image.dim[1] % size == 0 && image.dim[2] % size == 0);
    return SHAPE(batch, image.dim[1] / size * (image.dim[2] / size), image.dim[0] * size * size);
}

Value patchify(Value x, int64_t size)
{
    return graph_apply(x.graph, (Node){.op = OP_PATCHIFY, .attributes.patch = {.size = size}, .in = {x}},
                       value_dtype(x), patches_shape(value_extent(x, 0), shape_tail(value_shape(x)), size));
}

Value unpatchify(Value x, int64_t size, Shape image)
{
    assert(shape_equal(value_shape(x), patches_shape(value_extent(x, 0), image, size)));
    return graph_apply(x.graph, (Node){.op = OP_PATCHIFY, .attributes.patch = {size, true}, .in = {x}}, value_dtype(x),
                       shape_prepend(value_extent(x, 0), image));
}

/* The shape of ids, with a row of `width` in place of each. */
static Shape row_for_each(Value ids, int64_t width)
{
    Shape shape = value_shape(ids);
    assert(value_dtype(ids) == DTYPE_I32 && shape.rank < SHAPE_MAX_RANK);
    shape.dim[shape.rank++] = width;
    return shape;
}

Value one_hot(Value labels, int64_t classes)
{
    return graph_apply(labels.graph, (Node){.op = OP_ONE_HOT, .in = {labels}}, DTYPE_F32,
                       row_for_each(labels, classes));
}

Value embedding(Value table, Value ids)
{
    return graph_apply(ids.graph, (Node){.op = OP_EMBEDDING, .in = {table, ids}}, DTYPE_F32,
                       row_for_each(ids, value_extent(table, -1)));
}

Value repeat(Value x, int64_t count)
{
    assert(value_shape(x).rank == 3 && value_extent(x, 1) == 1);
    if (count == 1)
        return x;
    return graph_apply(x.graph, (Node){.op = OP_REPEAT, .in = {x}}, value_dtype(x),
                       shape_with(value_shape(x), 1, count));
}

Value draw(Value sample_ids, Shape shape, Draw how, Value cumulative)
{
    assert(value_exists(cumulative) == (how.distribution == DISTRIBUTION_TABLE));
    return graph_apply(sample_ids.graph,
                       (Node){.op = OP_RANDOM, .attributes.draw = how, .in = {sample_ids, cumulative}}, DTYPE_F32,
                       shape_prepend(value_extent(sample_ids, 0), shape));
}

Value drop(Value x, Value sample_ids, Draw how)
{
    assert(value_dtype(x) == DTYPE_F32 || value_dtype(x) == DTYPE_I32);
    return how.rate == 0 ? x
                         : apply((Node){.op = OP_DROP, .attributes.draw = how, .in = {x, sample_ids}}, value_dtype(x));
}

Value pick(Value logits, Value sample_ids, Value position, Value tokens, Pick how)
{
    assert(value_dtype(logits) == DTYPE_F32 && value_shape(logits).rank == 2);
    return graph_apply(logits.graph,
                       (Node){.op = OP_PICK, .attributes.pick = how, .in = {logits, sample_ids, position, tokens}},
                       DTYPE_I32, SHAPE(value_extent(logits, 0)));
}

Value add(Value a, Value b)
{
    return weighted_sum(1, a, 1, b);
}

Value weighted_sum(double weight_a, Value a, double weight_b, Value b)
{
    return apply_to_pair((Node){.op = OP_ADD, .attributes.add = {weight_a, weight_b}, .in = {a, b}});
}

Value lerp(Value a, Value b, Value t)
{
    assert(value_dtype(t) == DTYPE_F32 && shape_equal(value_shape(t), SHAPE(value_extent(a, 0))));
    return apply_to_pair((Node){.op = OP_LERP, .in = {a, b, t}});
}

Value mix(Value weight_a, Value a, Value weight_b, Value b)
{
    assert(value_shape(weight_a).rank == 0 && value_shape(weight_b).rank == 0);
    return apply_to_pair((Node){.op = OP_MIX, .in = {a, b, weight_a, weight_b}});
}

Value pool(Value x)
{
    assert(value_shape(x).rank == 3);
    return graph_apply(x.graph, (Node){.op = OP_POOL, .in = {x}}, value_dtype(x), shape_with(value_shape(x), 1, 1));
}

Value sinusoid(Value t, int64_t width, double scale, double period)
{
    assert(value_dtype(t) == DTYPE_F32 && value_shape(t).rank == 1 && width % 2 == 0);
    return graph_apply(t.graph, (Node){.op = OP_SINUSOID, .attributes.sinusoid = {scale, period}, .in = {t}}, DTYPE_F32,
                       SHAPE(value_extent(t, 0), width));
}

Value activate(Activation activation, Value x, Value gate)
{
    return apply_to_pair((Node){.op = OP_ACTIVATION, .attributes.activation = activation, .in = {x, gate}});
}

Value rope(Value x, Value angles, Rope how)
{
    assert(how.head_width % 2 == 0 && value_shape(x).rank == 3 && value_extent(x, -1) % how.head_width == 0);
    assert(shape_equal(value_shape(angles), SHAPE(value_extent(x, 1), 2, how.head_width / 2)));
    return apply((Node){.op = OP_ROPE, .attributes.rope = how, .in = {x, angles}}, x.graph->precision);
}

static Value normalise_to(DType dtype, Value x, Norm how)
{
    assert(how.kind != NORM_CLAMP && (how.group == 0 || value_extent(x, -1) % how.group == 0));
    return apply((Node){.op = OP_NORM, .attributes.norm = how, .in = {x}}, dtype);
}

Value normalise(Value x, Norm how)
{
    return normalise_to(x.graph->precision, x, how);
}

Value normalise_wide(Value x, Norm how)
{
    return normalise_to(DTYPE_F32, x, how);
}

Value clamp_softly(Value x, Value alpha, Value scale, Value shift)
{
    assert(value_extent(scale, 0) == value_extent(x, -1) && value_extent(shift, 0) == value_extent(x, -1));
    return apply((Node){.op = OP_NORM,
                        .attributes.norm = {.kind = NORM_CLAMP},
                        .in = {[NORM_X] = x, [NORM_ALPHA] = alpha, [NORM_SCALE] = scale, [NORM_SHIFT] = shift}},
                 x.graph->precision);
}

static Node attention_node(OpKind op, Value q, Value k, Value v, Attention how)
{
    const Shape shape = value_shape(q);
    assert(shape.rank == 3 && shape.dim[2] % how.head_width == 0);
    assert(shape_equal(shape, value_shape(k)) && shape_equal(shape, value_shape(v)));
    Node node = {.op = op, .attributes.attention = how, .in = {q, k, v}};
    for (int slot = 0; slot < 3; slot++)
        node.in[slot] = cast(node.in[slot], q.graph->precision);
    return node;
}

Value attention(Value q, Value k, Value v, Attention how)
{
    return biased_attention(q, k, v, (Value){0}, how);
}

Value biased_attention(Value q, Value k, Value v, Value bias, Attention how)
{
    const Shape shape = value_shape(q);
    Node node = attention_node(OP_ATTENTION, q, k, v, how);
    node.in[ATTENTION_BIAS] = bias;
    node.out[1] = graph_new_value(q.graph, DTYPE_F32, SHAPE(shape.dim[0], shape.dim[2] / how.head_width, shape.dim[1]));
    return apply(node, q.graph->precision);
}

Value cached_attention(Value q, Value k, Value v, Cache cache, Attention how)
{
    assert(value_extent(q, 1) == 1 && value_extent(cache.keys, 1) * how.head_width == value_extent(q, 2));
    Node node = attention_node(OP_CACHED_ATTENTION, q, k, v, how);
    node.in[3] = cache.position;
    node.in[4] = cache.keys;
    node.in[5] = cache.values;
    return apply(node, q.graph->precision);
}

Value matrix_product(Value x, Value weight, Value bias, DType result)
{
    assert(value_shape(weight).rank == 2 && value_extent(weight, 1) == value_extent(x, -1));
    assert(result == DTYPE_F32 || result == value_dtype(weight));
    x = cast(x, value_dtype(weight));
    return graph_apply(x.graph, (Node){.op = OP_LINEAR, .in = {x, weight, bias}}, result,
                       shape_with(value_shape(x), -1, value_extent(weight, 0)));
}

Value affine(Value x, Value scale, Value shift, Value base)
{
    assert(value_dtype(scale) == DTYPE_F32 && shape_equal(value_shape(scale), SHAPE(value_extent(x, -1))));
    return apply((Node){.op = OP_AFFINE, .in = {x, scale, shift, base}}, value_dtype(value_exists(base) ? base : x));
}

Value group_norm(Value x, Value weight, Value bias, Norm how)
{
    assert(how.group > 0 && value_extent(x, -1) % how.group == 0);
    Node node = {.op = OP_GROUP_NORM, .attributes.norm = how, .in = {x, weight, bias}};
    node.out[1] = graph_new_value(x.graph, DTYPE_F32, value_shape(weight));
    return affine(x, graph_apply(x.graph, node, DTYPE_F32, value_shape(weight)), node.out[1], (Value){0});
}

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

Value squared_error(Value x, Value target)
{
    assert(shape_equal(value_shape(x), value_shape(target)));
    return graph_apply(x.graph, (Node){.op = OP_SQUARED_ERROR, .in = {x, target}}, DTYPE_F32,
                       SHAPE(value_extent(x, 0)));
}

Value cross_entropy(Value logits, Value targets, Value *correct)
{
    assert(shape_equal(value_shape(logits), row_for_each(targets, value_extent(logits, -1))));
    Node node = {.op = OP_CROSS_ENTROPY, .in = {logits, targets}};
    if (correct)
        node.out[2] = *correct = graph_new_value(logits.graph, DTYPE_F32, value_shape(targets));
    return graph_apply(logits.graph, node, DTYPE_F32, value_shape(targets));
}

Value head_loss(Value x, Value weight, Value targets)
{
    assert(shape_equal(value_shape(x), row_for_each(targets, value_extent(weight, 1))));
    x = cast(x, value_dtype(weight));
    return graph_apply(x.graph, (Node){.op = OP_HEAD_LOSS, .in = {x, weight, targets}}, DTYPE_F32,
                       value_shape(targets));
}
