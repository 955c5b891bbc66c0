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
