/* Entering components, adding to the loss, and norms with parameters. */
#include "models/nn.h"

#include <string.h>

Scope enter(Graph *graph, const Component *component)
{
    if (!component)
        graph_refuse(graph, "enter is given no component: add it in configure, with model_add_component");
    graph_enter(graph, component);
    return root(graph);
}

void add_loss(Graph *graph, const char *name, double weight, Value each)
{
    enum { LONGEST_NAME = 24 };
    if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] || strlen(name) > LONGEST_NAME ||
        text_equal(name, "val"))
        graph_refuse(graph, "add_loss cannot take the name '%s': use up to %d of a-z, 0-9 and _, other than 'val'",
                     name, LONGEST_NAME);
    if (value_shape(each).rank != 1)
        graph_refuse(graph, "add_loss cannot take %s: it must be [B]", shape_text(value_shape(each)).text);
    const GraphLoss term = {text_format(graph->arena, "%s_loss", name), weight, cast(each, DTYPE_F32)};
    for (int64_t i = 0; i < graph->losses.count; i++) {
        GraphLoss *known = &graph->losses.items[i];
        if (!text_equal(known->port, term.port))
            continue;
        if (known->weight != weight)
            graph_refuse(graph, "add_loss is given the weights %g and %g for '%s'", known->weight, weight, name);
        known->each = add(known->each, term.each);
        return;
    }
    if (graph->losses.count == GRAPH_MOST_LOSSES)
        graph_refuse(graph, "add_loss is given more than %d names", GRAPH_MOST_LOSSES);
    LIST_PUSH(graph->arena, graph->losses, term);
}

Value for_each_sample(Value table, int64_t batch)
{
    const int64_t tokens = value_extent(table, 0), size = shape_count(value_shape(table));
    return reshape(repeat(reshape(table, SHAPE(1, 1, size)), batch), SHAPE(batch, tokens, size / tokens));
}

/* With an element for each column of x. */
static Value norm_parameter(Scope scope, const char *name, Value x, Norm how, double start)
{
    const int64_t width = value_extent(x, -1), group = how.group ? how.group : width;
    const Value own = parameter(scope, name, SHAPE(group), (Init){INIT_CONSTANT, start});
    return group == width ? own : reshape(repeat(reshape(own, SHAPE(1, 1, group)), width / group), SHAPE(width));
}

Value layer_norm(Scope scope, Value x, Norm how)
{
    how.kind = NORM_LAYER;
    const Value weight = norm_parameter(scope, "weight", x, how, 1);
    return normalise_weighted(x, weight, norm_parameter(scope, "bias", x, how, 0), how);
}

Value rms_norm(Scope scope, Value x, Norm how)
{
    how.kind = NORM_RMS;
    return normalise_weighted(x, norm_parameter(scope, "weight", x, how, 1), (Value){0}, how);
}
