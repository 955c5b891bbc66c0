/* Opens a model against its data, and asks it for its graphs. */
#include "core/graph/model.h"

#include "core/base/integer.h"
#include <assert.h>
#include <inttypes.h>

/* Far beyond any model, and low enough that sizes in bytes cannot overflow. */
#define MOST_PARAMETERS 4e12

Graph *sampler_add_phase(Sampler *sampler, int64_t repeats)
{
    Graph *graph = graph_new(sampler->arena, sampler->precision, sampler->parameters);
    LIST_PUSH(sampler->arena, sampler->phases, (SamplerPhase){graph, repeats});
    return graph;
}

static Schema columns_read(const Graph *graph, const Schema *data)
{
    Schema read = *data;
    read.column_count = 0;
    for (int64_t id = 0; id < graph->values.count; id++) {
        const ValueInfo *value = &graph->values.items[id];
        const Column *column = value->source == SOURCE_INPUT ? schema_find(data, value->name) : NULL;
        if (column)
            read.columns[read.column_count++] = *column;
    }
    return read;
}

static Graph *probe(const Model *model, Arena *arena, Parameters *parameters)
{
    if (model->kind->objective) {
        Graph *graph = graph_new(arena, DTYPE_F32, parameters);
        graph_add_output(graph, PORT_LOSS, model->kind->objective(graph, model, 1, 0));
        return graph;
    }
    Sampler sampler = {.arena = arena,
                       .precision = DTYPE_F32,
                       .parameters = parameters,
                       .batch = 1,
                       .options = model->kind->sample_defaults};
    model->kind->sampler(&sampler, model);
    Graph *longest = sampler.phases.items[0].graph;
    for (int64_t i = 1; i < sampler.phases.count; i++)
        longest = sampler.phases.items[i].graph->block > longest->block ? sampler.phases.items[i].graph : longest;
    return longest;
}

Graph *model_probe(const Model *model, Arena *arena)
{
    return probe(model, arena, arena_copy(arena, &model->parameters, sizeof model->parameters));
}

static double elements_of(Shape shape)
{
    double elements = 1;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        elements *= (double)shape.dim[axis];
    return elements;
}

static bool check_size(const Model *model, Error *error)
{
    double size = 0;
    for (int64_t i = 0; i < model->parameters.count; i++)
        size += elements_of(model->parameters.items[i].shape);
    return size <= MOST_PARAMETERS ||
           error_input(error, "this %s has %.3g parameters, and the limit is %.0g; check the keys under model",
                       model->kind->name, size, MOST_PARAMETERS);
}

bool model_open(Model *out, Arena *arena, const ModelKind *kind, const void *spec, const Schema *data, Error *error)
{
    *out = (Model){.kind = kind, .arena = arena, .spec = arena_copy(arena, spec, kind->spec_bytes), .data = *data};
    if (!kind->configure(out, error))
        return false;
    for (Column *column = out->data.columns; column < out->data.columns + out->data.column_count; column++)
        column->limit = text_equal(column->name, "labels")    ? out->traits.classes
                        : text_equal(column->name, "indices") ? out->traits.vocab
                                                              : 0;
    out->traits.parts = out->traits.parts_name ? out->traits.parts : 1;
    /* Writing one graph declares every parameter. Later ones only find them. */
    const Graph *graph = probe(out, arena, &out->parameters);
    out->blocks = graph->block + 1;
    out->rows = 1;
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++)
        if (node->op == OP_LINEAR)
            out->rows = int_max(out->rows, shape_rows(value_shape(node->in[0])));
    out->inputs = columns_read(graph, &out->data);
    return check_size(out, error);
}

bool model_check_sampling(const Model *model, const SampleOptions *options, Error *error)
{
    if (!model->kind->sampler)
        return error_input(error, "model.kind=%s generates nothing, so it cannot be sampled", model->kind->name);
    if (options->cfg != 1 && !model->traits.condition)
        return error_input(error, "cfg=%g asks for guidance, but %s has no labels or attributes to guide by; use cfg=1",
                           options->cfg, model->data.source);
    if (options->cfg != 1 && !model->traits.has_null)
        return error_input(error,
                           "cfg=%g asks for guidance, which needs a null condition, and model.cond_dropout=0 trains "
                           "none; use cfg=1, or train with model.cond_dropout=0.1",
                           options->cfg);
    if (model->kind->sampler_reads & SAMPLER_STEPS && options->skip_last >= options->steps)
        return error_input(error, "skip_last=%" PRId64 " leaves none of the %" PRId64 " steps; skip fewer",
                           options->skip_last, options->steps);
    return true;
}

Graph *model_objective(const Model *model, Arena *arena, DType precision, int64_t batch, uint64_t seed)
{
    Parameters *parameters = arena_copy(arena, &model->parameters, sizeof *parameters);
    Graph *graph = graph_new(arena, precision, parameters);
    graph_add_output(graph, PORT_LOSS, model->kind->objective(graph, model, batch, seed));
    assert(parameters->count == model->parameters.count);
    return graph;
}

Sampler model_sampler(const Model *model, Arena *arena, DType precision, int64_t batch, const SampleOptions *options)
{
    Parameters *parameters = arena_copy(arena, &model->parameters, sizeof *parameters);
    Sampler sampler = {
        .arena = arena, .precision = precision, .parameters = parameters, .batch = batch, .options = *options};
    model->kind->sampler(&sampler, model);
    assert(parameters->count == model->parameters.count);
    return sampler;
}
