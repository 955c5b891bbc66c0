/* Opens a model against its data, and asks it for its graphs. */
#include "core/graph/model.h"

#include "core/graph/segment.h"
#include "core/io/model_weights.h"
#include "core/ops/build.h"

#include <inttypes.h>

/* Far beyond any model, and low enough that sizes in bytes cannot overflow. */
#define MOST_PARAMETERS 4e12

/* ---- Graphs ---- */

Graph *sampler_add_phase(Sampler *sampler, int64_t repeats)
{
    Graph *graph = graph_new(sampler->arena, sampler->precision, sampler->parameters);
    graph_enter(graph, sampler->component);
    LIST_PUSH(sampler->arena, sampler->phases, (SamplerPhase){graph, repeats});
    return graph;
}

static void write_objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    graph_enter(graph, model->main);
    Value total = model->kind->objective(graph, model, batch, seed);
    if (shape_count(value_shape(total)) != batch)
        graph_refuse(graph, "the objective gives %s for a batch of %" PRId64 ": it must give a loss for each sample",
                     shape_text(value_shape(total)).text, batch);
    for (int64_t i = 0; i < graph->losses.count; i++) {
        const GraphLoss term = graph->losses.items[i];
        total = term.weight == 0 ? total : weighted_sum(1, total, term.weight, term.each);
        graph_add_output(graph, term.port, term.each);
    }
    graph_add_output(graph, PORT_LOSS, total);
}

/* A graph may not add to the model's own list. */
static Parameters *borrowed_parameters(const Model *model, Arena *arena)
{
    Parameters *parameters = arena_copy(arena, &model->parameters, sizeof *parameters);
    parameters->capacity = parameters->count;
    return parameters;
}

static void require_no_new_parameters(const Graph *graph, const Model *model)
{
    if (graph->parameters->count > model->parameters.count)
        graph_refuse(graph, "%s is declared only at some batch sizes or sampling options",
                     graph->parameters->items[model->parameters.count].name);
}

static Graph *objective_for(bool training, const Model *model, Arena *arena, DType precision, int64_t batch,
                            uint64_t seed)
{
    Graph *graph = graph_new(arena, precision, borrowed_parameters(model, arena));
    graph->training = training;
    write_objective(graph, model, batch, seed);
    require_no_new_parameters(graph, model);
    return graph;
}

Graph *model_objective(const Model *model, Arena *arena, DType precision, int64_t batch, uint64_t seed)
{
    return objective_for(true, model, arena, precision, batch, seed);
}

Graph *model_evaluation(const Model *model, Arena *arena, DType precision, int64_t batch, uint64_t seed)
{
    return objective_for(false, model, arena, precision, batch, seed);
}

static Sampler write_phases(Sampler sampler, const Model *model, const Segment *segment)
{
    sampler.component = segment->component;
    segment->phases(&sampler, model);
    /* Such as the terms of a loss, where the objective's network is called. */
    for (int64_t i = 0; i < sampler.phases.count; i++)
        graph_prune(sampler.phases.items[i].graph);
    return sampler;
}

Sampler segment_sampler(const Model *model, const Segment *segment, Arena *arena, DType precision, int64_t batch,
                        const SampleOptions *options)
{
    const Sampler sampler = write_phases(
        (Sampler){arena, precision, borrowed_parameters(model, arena), batch, .options = *options}, model, segment);
    require_no_new_parameters(sampler.phases.items[0].graph, model);
    return sampler;
}

Sampler model_sampler(const Model *model, Arena *arena, DType precision, int64_t batch, const SampleOptions *options)
{
    return segment_sampler(model, model->sampler, arena, precision, batch, options);
}

/* A model that is never trained has no data, and its default size may be vast. */
SampleOptions model_probe_options(const Model *model)
{
    SampleOptions options = model->sample_defaults;
    options.cfg = model->traits.has_null && model->traits.condition ? 2 : 1;
    options.text_length = int_min(options.text_length, 1);
    if (model->traits.size_multiple && !model->kind->objective)
        options.height = options.width = model->traits.size_multiple;
    return options;
}

SampleOptions guide_probe_options(const Model *model, int64_t guide)
{
    SampleOptions options = model_probe_options(model);
    options.cfg = 2;
    options.guide = &model->guides.items[guide];
    return options;
}

Graph *model_probe(const Model *model, Arena *arena)
{
    if (model->kind->objective)
        return model_objective(model, arena, DTYPE_F32, 1, 0);
    const SampleOptions options = model_probe_options(model);
    const Sampler sampler = model_sampler(model, arena, DTYPE_F32, 1, &options);
    Graph *longest = sampler.phases.items[0].graph;
    for (int64_t i = 1; i < sampler.phases.count; i++)
        longest =
            sampler.phases.items[i].graph->nodes.count > longest->nodes.count ? sampler.phases.items[i].graph : longest;
    return longest;
}

/* ---- Opening. Writing each graph for one sample declares every parameter. Later ones only find them. ---- */

static void add_columns_read(Schema *read, const Graph *graph, const Schema *data)
{
    const Uses uses = graph_uses(graph);
    for (int64_t id = 0; id < graph->values.count; id++) {
        const ValueInfo *value = &graph->values.items[id];
        const Column *column =
            value->source == SOURCE_INPUT && uses.readers[id] ? schema_find(data, value->name) : NULL;
        if (column && !schema_find(read, column->name))
            read->columns[read->column_count++] = *column;
    }
}

static void mark_parameters_read(bool *reads, const Graph *graph)
{
    const Uses uses = graph_uses(graph);
    for (int64_t id = 0; id < graph->values.count; id++)
        if (graph->values.items[id].source == SOURCE_PARAMETER && uses.readers[id])
            reads[graph->values.items[id].index] = true;
}

static void survey_objective(Model *model, const Graph *graph, bool *reads)
{
    components_survey(model, graph, true);
    mark_parameters_read(reads, graph);
    add_columns_read(&model->inputs, graph, &model->data);
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++)
        if (node->op == OP_LINEAR && value_info(node->in[1])->source == SOURCE_PARAMETER)
            model->rows = int_max(model->rows, shape_rows(value_shape(node->in[0])));
    for (int64_t i = 0; i < graph->losses.count; i++)
        LIST_PUSH(model->arena, model->losses[graph->training], graph->losses.items[i].port);
}

/* The data's columns, but for those that a segment makes for the sampler. */
static Schema without_encoded(const Model *model)
{
    const char *names[SCHEMA_MAX_COLUMNS];
    for (int i = 0; i < model->data.column_count; i++)
        names[i] = model_encoder_of(model, model->data.columns[i].name) ? NULL : model->data.columns[i].name;
    return schema_select(&model->data, names, model->data.column_count);
}

static void survey_segment(Model *model, Segment *segment, const Sampler *sampler)
{
    bool *reads = ARENA_NEW(model->arena, bool, model->parameters.count);
    segment->reads = reads;
    const Schema given = without_encoded(model);
    for (int64_t i = 0; i < sampler->phases.count; i++) {
        const Graph *graph = sampler->phases.items[i].graph;
        components_survey(model, graph, segment == model->sampler);
        mark_parameters_read(reads, graph);
        if (segment == model->sampler)
            add_columns_read(&model->conditions, graph, &given);
    }
    for (int64_t i = 0; i < model->parameters.count; i++)
        segment->size += reads[i] ? shape_count(model->parameters.items[i].shape) : 0;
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

/* The phases that it has without guidance, and then any that it has with each kind of it. */
static Sampler probe_segment(Model *model, Segment *segment)
{
    segment->component = segment->component ? segment->component : model->main;
    Sampler sampler = {model->arena, DTYPE_F32, &model->parameters, 1, .options = model_probe_options(model)};
    const double guided = sampler.options.cfg;
    sampler.options.cfg = 1;
    sampler = write_phases(sampler, model, segment);
    sampler.options.cfg = guided;
    if (guided != 1 && segment != model->features)
        sampler = write_phases(sampler, model, segment);
    for (int64_t i = 0; segment == model->sampler && i < model->guides.count; i++) {
        sampler.options = guide_probe_options(model, i);
        sampler = write_phases(sampler, model, segment);
    }
    return sampler;
}

static void require_main_in_objective(const Model *model)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->objective_reads[i] && model->parameters.items[i].component == model->main)
            return;
    graph_refuse(
        NULL,
        "the objective reads no parameter of the main component, %s: after another one, call enter(graph, model->main)",
        model->main->name);
}

static bool probe(Model *model, Error *error)
{
    Graph *objectives[2] = {0};
    for (int i = 0; model->kind->objective && i < COUNT_OF(objectives); i++) {
        objectives[i] = graph_new(model->arena, DTYPE_F32, &model->parameters);
        objectives[i]->training = i == 0;
        write_objective(objectives[i], model, 1, 0);
    }
    Sampler *samplers = ARENA_NEW(model->arena, Sampler, model->segments.count);
    for (int64_t i = 0; i < model->segments.count; i++)
        samplers[i] = probe_segment(model, model->segments.items[i]);
    const Sampler features = model->features ? probe_segment(model, model->features) : (Sampler){0};
    if (!check_size(model, error))
        return false;

    bool *reads = ARENA_NEW(model->arena, bool, model->parameters.count);
    model->objective_reads = reads;
    model->inputs = schema_select(&model->data, NULL, 0);
    model->rows = 1;
    for (int i = 0; i < COUNT_OF(objectives) && objectives[i]; i++)
        survey_objective(model, objectives[i], reads);
    const Schema given = without_encoded(model);
    model->conditions = schema_select(&given, &model->traits.condition, 1);
    for (int64_t i = 0; i < model->segments.count; i++)
        survey_segment(model, model->segments.items[i], &samplers[i]);
    if (model->features)
        survey_segment(model, model->features, &features);
    components_finish(model);
    if (model->kind->objective && !model->main->alone)
        require_main_in_objective(model);
    return true;
}

/* Of `like`, it reads the kind, the arena, the keys, the data, the additions and the guides. */
static bool open_like(Model *out, Model like, Error *error)
{
    const ModelKind *kind = like.kind;
    *out = (Model){.kind = kind,
                   .arena = like.arena,
                   .spec = arena_copy(like.arena, like.spec, kind->spec_bytes),
                   .data = like.data,
                   .sample_defaults = kind->sample_defaults};
    for (int64_t i = 0; i < like.guides.count; i++)
        LIST_PUSH(like.arena, out->guides, like.guides.items[i]);
    if (!kind->configure(out, error))
        return false;
    for (Column *column = out->data.columns; column < out->data.columns + out->data.column_count; column++)
        column->limit = text_equal(column->name, "labels")    ? out->traits.classes
                        : text_equal(column->name, "indices") ? out->traits.vocab
                                                              : column->limit;
    out->traits.parts = out->traits.parts_name ? out->traits.parts : 1;
    if (kind->sampler && !out->sampler)
        model_add_segment(out, (Segment){.name = kind->name, .phases = kind->sampler});
    components_settle_main(out);
    for (int64_t i = 0; i < like.additions.count; i++) {
        const Addition addition = like.additions.items[i];
        LIST_PUSH(like.arena, out->additions, addition);
        if (!addition.add(out, addition.spec, error))
            return false;
    }
    if (out->traits.size_multiple || model_decoder(out)) {
        const Shape shape = schema_find(&out->data, out->traits.subject)->shape;
        out->sample_defaults.height = shape.dim[shape.rank - 2];
        out->sample_defaults.width = shape_width(shape);
    }
    components_begin(out);
    return probe(out, error);
}

static bool open_with_storage(Model *out, Model like, Error *error)
{
    if (!open_like(out, like, error))
        return false;
    model_follow_files(out);
    return true;
}

bool model_open(Model *out, Arena *arena, const ModelKind *kind, const void *spec, const Schema *data, Error *error)
{
    return open_with_storage(out, (Model){kind, arena, arena_copy(arena, spec, kind->spec_bytes), .data = *data},
                             error);
}

bool model_add_guide(Model *model, Guide guide, Error *error)
{
    LIST_PUSH(model->arena, model->guides, guide);
    return open_with_storage(model, *model, error);
}

bool model_extend(Model *model, Addition addition, Error *error)
{
    LIST_PUSH(model->arena, model->additions, addition);
    return open_with_storage(model, *model, error);
}

/* `other` has no guides.  */
static bool check_same_parameters(const Model *model, const Model *other, Error *error)
{
    int64_t next = 0;
    for (const Parameter *own = model->parameters.items; own < model->parameters.items + model->parameters.count;
         own++) {
        if (!model_component(other, own->component->name))
            continue;
        if (next == other->parameters.count)
            return error_input(error, "it would have other parameters");
        const Parameter *its = &other->parameters.items[next++];
        if (!text_equal(own->name, its->name) || !shape_equal(own->shape, its->shape))
            return error_input(error, "'%s' would be %s for one and %s for another", own->name,
                               shape_text(own->shape).text, shape_text(its->shape).text);
    }
    return next == other->parameters.count || error_input(error, "it would have other parameters");
}

bool model_reshape(Model *out, const Model *model, const Schema *data, Error *error)
{
    Model like = {model->kind, model->arena, model->spec, .data = *data};
    like.additions = model->additions;
    return open_like(out, like, error) &&
           (check_same_parameters(model, out, error) ||
            error_input(error, "%s has samples of several shapes, which model.kind=%s cannot take: %s; use one shape",
                        data->source, model->kind->name, error->message));
}

/* ---- Sampling ---- */

bool model_check_sampling(const Model *model, const SampleOptions *options, Error *error)
{
    if (!model->kind->sampler)
        return error_input(error, "model.kind=%s generates nothing, so it cannot be sampled", model->kind->name);
    const bool needs_null = options->cfg != 1 && !options->guide;
    if (needs_null && !model->traits.condition && model->text_inputs.count)
        return error_input(error, "cfg=%g asks for classifier-free guidance, which %s has not; use cfg=1", options->cfg,
                           model->kind->name);
    if (needs_null && !model->traits.condition)
        return error_input(error, "cfg=%g asks for guidance, but %s has no labels or attributes to guide by; use cfg=1",
                           options->cfg, model->data.source);
    if (needs_null && !model->traits.has_null)
        return error_input(error,
                           "cfg=%g asks for guidance, which needs a null condition, and model.cond_dropout=0 trains "
                           "none; use cfg=1, or train with model.cond_dropout=0.1",
                           options->cfg);
    if (model->kind->sampler_reads & SAMPLER_STEPS && options->skip_last >= options->steps)
        return error_input(error, "skip_last=%" PRId64 " leaves none of the %" PRId64 " steps; skip fewer",
                           options->skip_last, options->steps);
    return true;
}

Column model_sample_column(const Model *model, const SampleOptions *options)
{
    Column column = *schema_find(&model->data, model->traits.subject);
    column.dtype = column.dtype == DTYPE_U8 ? DTYPE_F32 : column.dtype;
    if (model->traits.size_multiple && options->height)
        column.shape = shape_with(shape_with(column.shape, -2, options->height), -1, options->width);
    return column;
}
