/* Attention, over a whole sequence or for one token with a KV cache. */
#include "core/ops/family.h"

static int64_t attention_columns(const Attributes *attributes)
{
    return attributes->attention.head_width;
}

#define ATTENTION_ROWS (SLOT(0) | SLOT(1) | SLOT(2))

static Node attention_node(OpKind op, Value q, Value k, Value v, Attention how)
{
    require_heads("attention", q, how.head_width);
    require_alike("attention", q, k);
    require_alike("attention", q, v);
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

static void attention_gradient(Backward *backward)
{
    const Node *forward = &backward->node;
    require_shape(!value_exists(forward->in[ATTENTION_BIAS]), "attention", forward->in[0],
                  "with a bias it has no gradient");
    Node node = {
        .op = OP_ATTENTION_GRADIENT,
        .attributes = forward->attributes,
        .in = {forward->in[0], forward->in[1], forward->in[2], forward->out[0], forward->out[1], backward->dout[0]}};
    for (int slot = 0; slot < 3; slot++)
        node.out[slot] = backward->din[slot] = value_like(forward->in[slot]);
    graph_add_node(backward->graph, node);
}

static double attention_flops(const KernelSpec *spec)
{
    const double products = (spec->op == OP_ATTENTION ? 2 : 5) * (spec->attributes.attention.causal ? 0.5 : 1);
    return 2 * products * (double)shape_count(spec->in[0].shape) * (double)spec->in[1].shape.dim[1];
}

const OpDescriptor attention_op = {"attention", .strided_in = ATTENTION_ROWS, .gradient = attention_gradient,
                                   .split_rule = {ATTENTION_ROWS, SLOT(3), .column_group = attention_columns},
                                   .flops = attention_flops};
const OpDescriptor attention_gradient_op = {"attention_gradient", .strided_in = ATTENTION_ROWS,
                                            .strided_out = ALL_SLOTS, .flops = attention_flops};

Value cached_attention(Value q, Value k, Value v, Cache cache, Attention how)
{
    require_shapes(value_extent(q, 1) == 1 && value_extent(cache.keys, 1) * how.head_width == value_extent(q, 2),
                   "cached_attention", q, value_shape(cache.keys),
                   "they must be [B, 1, heads * head_width] and [B, heads, T, head_width]");
    Node node = attention_node(OP_CACHED_ATTENTION, q, k, v, how);
    node.in[3] = cache.position;
    node.in[4] = cache.keys;
    node.in[5] = cache.values;
    return apply(node, q.graph->precision);
}

/* On average the caches are half full. */
static double cached_attention_flops(const KernelSpec *spec)
{
    return 2 * (double)shape_count(spec->in[4].shape);
}

const OpDescriptor cached_attention_op = {
    "cached_attention", .changes = SLOT(4) | SLOT(5), .strided_in = ATTENTION_ROWS,
    .split_rule = {ATTENTION_ROWS, .per_head = SLOT(4) | SLOT(5), .column_group = attention_columns},
    .flops = cached_attention_flops};
