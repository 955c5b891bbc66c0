/* What the families of ops share. */
#include "core/ops/family.h"

Value apply(Node node, DType dtype)
{
    return graph_apply(node.in[0].graph, node, dtype, value_shape(node.in[0]));
}

Shape row_for_each(const char *op, Value ids, int64_t width)
{
    Shape shape = value_shape(ids);
    require_shape(value_dtype(ids) == DTYPE_I32 && shape.rank < SHAPE_MAX_RANK, op, ids, "ids must be I32");
    shape.dim[shape.rank++] = width;
    return shape;
}

Value value_like(Value value)
{
    return value_exists(value) ? graph_new_value(value.graph, value_dtype(value), value_shape(value)) : value;
}

Value scaled(Value x, double scale)
{
    return scale == 1 ? x : convert(x, value_dtype(x), scale, 0);
}

Value backward_sum(Backward *backward, int slot)
{
    if (!backward->wanted[slot])
        return (Value){0};
    const ValueInfo input = *value_info(backward->node.in[slot]);
    const Source source = input.source == SOURCE_PARAMETER ? SOURCE_GRADIENT : SOURCE_NODE;
    backward->din[slot] =
        graph_add_value(backward->graph, (ValueInfo){.dtype = DTYPE_F32,
                                                     .shape = input.shape,
                                                     .source = source,
                                                     .name = source == SOURCE_GRADIENT ? input.name : NULL,
                                                     .index = input.index,
                                                     .role = ROLE_GRADIENT});
    return backward->din[slot];
}

Node gradient_node(Backward *backward, OpKind op)
{
    backward->din[0] = value_like(backward->node.in[0]);
    return (Node){.op = op, .attributes = backward->node.attributes, .out = {backward->din[0]}};
}

int64_t one_column(const Attributes *attributes)
{
    (void)attributes;
    return 1;
}
