/* Random draws. None has a gradient. */
#include "core/ops/family.h"

Value draw(Value sample_ids, Shape shape, Draw how, Value cumulative)
{
    require_shape(value_exists(cumulative) == (how.distribution == DISTRIBUTION_TABLE), "draw", sample_ids,
                  "only DISTRIBUTION_TABLE has a table, and it must have one");
    return graph_apply(sample_ids.graph,
                       (Node){.op = OP_RANDOM, .attributes.draw = how, .in = {sample_ids, cumulative}}, DTYPE_F32,
                       shape_prepend(value_extent(sample_ids, 0), shape));
}

const OpDescriptor random_op = {"random", .gradient = NULL};

Value drop(Value x, Value sample_ids, Draw how)
{
    const DType dtype = value_dtype(x), wide = dtype == DTYPE_BF16 ? DTYPE_F32 : dtype;
    require_shape(wide == DTYPE_F32 || wide == DTYPE_I32, "drop", x, "it must be real or I32");
    if (how.rate == 0)
        return x;
    return cast(apply((Node){.op = OP_DROP, .attributes.draw = how, .in = {cast(x, wide), sample_ids}}, wide), dtype);
}

const OpDescriptor drop_op = {"drop", .in_place = {SLOT(0)}};

Value pick(Value logits, Value sample_ids, Value position, Value tokens, Pick how)
{
    require_shape(value_dtype(logits) == DTYPE_F32 && value_shape(logits).rank == 2, "pick", logits,
                  "it must be F32 [B, V]");
    return graph_apply(logits.graph,
                       (Node){.op = OP_PICK, .attributes.pick = how, .in = {logits, sample_ids, position, tokens}},
                       DTYPE_I32, SHAPE(value_extent(logits, 0)));
}

const OpDescriptor pick_op = {"pick", .changes = SLOT(3)};

TokenChoice choose_tokens(Value sample_ids, int64_t tokens, int64_t count, uint64_t seed)
{
    const int64_t batch = value_extent(sample_ids, 0);
    require_shapes(count > 0 && count <= tokens && batch * tokens <= INT32_MAX, "choose_tokens", sample_ids,
                   SHAPE(tokens, count), "it must choose from 1 to all of the tokens, of which a batch has under 2^31");
    Node node = {.op = OP_CHOOSE, .attributes.draw = {.seed = seed, .purpose = PURPOSE_TOKEN_DROP}, .in = {sample_ids}};
    node.out[1] = graph_new_value(sample_ids.graph, DTYPE_I32, SHAPE(batch, tokens));
    return (TokenChoice){graph_apply(sample_ids.graph, node, DTYPE_I32, SHAPE(batch, count)), node.out[1]};
}

const OpDescriptor choose_op = {"choose", .gradient = NULL};
