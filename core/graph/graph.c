/* Growing a graph, and the walks over it that passes share. */
#include "core/graph/graph.h"

#include "core/graph/component.h"

#include <stdarg.h>
#include <stdlib.h>

Graph *graph_new(Arena *arena, DType precision, Parameters *parameters)
{
    Graph *graph = ARENA_NEW(arena, Graph, 1);
    *graph = (Graph){.arena = arena, .precision = precision, .parameters = parameters};
    graph_add_value(graph, (ValueInfo){0});
    return graph;
}

Value graph_add_value(Graph *graph, ValueInfo info)
{
    LIST_PUSH(graph->arena, graph->values, info);
    return (Value){graph, (int)graph->values.count - 1};
}

Value graph_new_value(Graph *graph, DType dtype, Shape shape)
{
    return graph_add_value(graph, (ValueInfo){.dtype = dtype, .shape = shape});
}

void graph_add_node(Graph *graph, Node node)
{
    node.block = graph->block;
    node.backward = graph->backward;
    LIST_PUSH(graph->arena, graph->nodes, node);
}

Value graph_apply(Graph *graph, Node node, DType dtype, Shape shape)
{
    node.out[0] = graph_new_value(graph, dtype, shape);
    graph_add_node(graph, node);
    return node.out[0];
}

void graph_add_output(Graph *graph, const char *name, Value value)
{
    LIST_PUSH(graph->arena, graph->outputs, (Output){name, value});
}

Value graph_output(const Graph *graph, const char *name)
{
    for (int64_t i = 0; i < graph->outputs.count; i++)
        if (text_equal(graph->outputs.items[i].name, name))
            return graph->outputs.items[i].value;
    return (Value){0};
}

static const char *block_text(const Graph *graph)
{
    const Component *component = graph->component;
    if (!component)
        return text_format(graph->arena, "block %d", graph->block);
    return text_format(graph->arena, "block %d of %s", graph->block - (int)component->blocks.begin, component->name);
}

void graph_refuse(const Graph *graph, const char *format, ...)
{
    fputs("ftrain: the model has a mistake", stderr);
    if (graph)
        fprintf(stderr, " in %s", graph->layer ? graph->layer : block_text(graph));
    if (graph && graph->latest_parameter)
        fprintf(stderr, ", after it declares %s", graph->latest_parameter);
    fputs(":\n    ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs("\n", stderr);
    _Exit(FAULT_SYSTEM);
}

void graph_leave_model(Graph *graph)
{
    graph->component = NULL;
    graph->layer = graph->latest_parameter = NULL;
}

NodeList graph_take_nodes(Graph *graph)
{
    graph_leave_model(graph);
    const NodeList nodes = graph->nodes;
    graph->nodes = (NodeList){0};
    return nodes;
}

void graph_follow(Graph *graph, const Node *node)
{
    graph->block = node->block;
    graph->backward = node->backward;
}

static bool node_matters(const Node *node, const bool *needed)
{
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        const Value out = node->out[slot];
        if (value_exists(out) && (needed[out.id] || value_info(out)->source != SOURCE_NODE))
            return true;
    }
    return op_descriptor(node->op)->changes != 0;
}

void graph_prune(Graph *graph)
{
    bool *needed = ARENA_NEW(graph->arena, bool, graph->values.count);
    for (int64_t i = 0; i < graph->outputs.count; i++)
        needed[graph->outputs.items[i].value.id] = true;
    /* Walking backwards, the nodes that stay are packed at the end of the list. */
    NodeList *nodes = &graph->nodes;
    int64_t first = nodes->count;
    for (int64_t i = nodes->count - 1; i >= 0; i--) {
        const Node node = nodes->items[i];
        if (!node_matters(&node, needed))
            continue;
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            needed[node.in[slot].id] = true;
        nodes->items[--first] = node;
    }
    if (first > 0)
        *nodes = (NodeList){nodes->items + first, nodes->count - first, nodes->capacity - first};
}

Uses graph_uses(const Graph *graph)
{
    const Uses uses = {ARENA_NEW(graph->arena, int, graph->values.count),
                       ARENA_NEW(graph->arena, int, graph->values.count)};
    for (int64_t id = 0; id < graph->values.count; id++)
        uses.producer[id] = -1;
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            uses.readers[node->in[slot].id]++;
        for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
            if (value_exists(node->out[slot]))
                uses.producer[node->out[slot].id] = i;
    }
    for (int64_t i = 0; i < graph->outputs.count; i++)
        uses.readers[graph->outputs.items[i].value.id]++;
    return uses;
}

static TensorSpec spec_of(Value value)
{
    return value_exists(value) ? tensor_dense(value_dtype(value), value_shape(value)) : (TensorSpec){0};
}

double node_flops(const Node *node)
{
    const OpDescriptor *op = op_descriptor(node->op);
    if (!op->flops)
        return 0;
    KernelSpec spec = {.op = node->op, .attributes = node->attributes};
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        spec.in[slot] = spec_of(node->in[slot]);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        spec.out[slot] = spec_of(node->out[slot]);
    return op->flops(&spec);
}
