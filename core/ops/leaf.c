/* The values that a graph starts from, and giving a variable its next one. */
#include "core/ops/family.h"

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
    require_shape(value_info(target)->source == SOURCE_VARIABLE, "assign", target, "the target must be a variable");
    require_alike("assign", target, x);
    graph_add_node(x.graph, (Node){.op = OP_ASSIGN, .in = {target, x}});
}

const OpDescriptor assign_op = {"assign", .changes = SLOT(0)};
