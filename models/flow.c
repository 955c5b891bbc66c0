/* The flow-matching objective and its sampler. */
#include "models/flow.h"

const char *const time_distribution_names[] = {"parabolic", "logit_normal", "uniform", NULL};

static Shape subject_shape(const Model *model)
{
    return schema_find(&model->data, model->traits.subject)->shape;
}

static const Flow *flow_of(const Model *model)
{
    return model->method;
}

bool flow_configure(Model *model, Flow flow, Error *error)
{
    model->method = arena_copy(model->arena, &flow, sizeof flow);
    const Column *noise = schema_find(&model->data, "noise"), *t = schema_find(&model->data, "t");
    if (noise && !shape_equal(noise->shape, subject_shape(model)))
        return error_input(error, "%s: a row of 'noise' has the shape %s, but one of '%s' has %s; they must be equal",
                           model->data.source, shape_text(noise->shape).text, model->traits.subject,
                           shape_text(subject_shape(model)).text);
    if (t && t->shape.rank != 0)
        return error_input(error, "%s: a row of 't' has the shape %s, but must be one number", model->data.source,
                           shape_text(t->shape).text);
    return true;
}

/* A thousand evenly spaced times, of which the middle ones, the hardest to learn, come up most. */
static Value parabolic_table(Graph *graph)
{
    enum { POINTS = 1000 };
    double sums[POINTS], total = 0;
    for (int i = 0; i < POINTS; i++) {
        const double from_middle = i / (POINTS - 1.0) - 0.5;
        sums[i] = total += 2 - 7.7 * from_middle * from_middle;
    }
    float cumulative[POINTS];
    for (int i = 0; i < POINTS; i++)
        cumulative[i] = (float)(sums[i] / total);
    return constant(graph, DTYPE_F32, SHAPE(POINTS), cumulative);
}

static Value draw_times(Value at, TimeDistribution kind, uint64_t seed)
{
    static const Distribution distributions[] = {[TIME_PARABOLIC] = DISTRIBUTION_TABLE,
                                                 [TIME_LOGIT_NORMAL] = DISTRIBUTION_LOGIT_NORMAL,
                                                 [TIME_UNIFORM] = DISTRIBUTION_UNIFORM};
    return draw(at, (Shape){0}, (Draw){.seed = seed, .purpose = PURPOSE_TIME, .distribution = distributions[kind]},
                kind == TIME_PARABOLIC ? parabolic_table(at.graph) : (Value){0});
}

static Value draw_noise(Value at, const Model *model, uint64_t seed, Purpose purpose)
{
    return draw(at, subject_shape(model), (Draw){.seed = seed, .purpose = purpose, .distribution = DISTRIBUTION_NORMAL},
                (Value){0});
}

static Value read_condition(Graph *graph, const Model *model, int64_t batch)
{
    const Flow *flow = flow_of(model);
    return flow->condition ? flow->condition(graph, model, batch)
                           : column(graph, model, model->traits.condition, batch);
}

Value flow_objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    const Flow *flow = flow_of(model);
    const Value at = sample_ids(graph, batch);
    const Value data = column(graph, model, model->traits.subject, batch);
    const Value noise = schema_find(&model->data, "noise") ? column(graph, model, "noise", batch)
                                                           : draw_noise(at, model, seed, PURPOSE_NOISE);
    const Value t = schema_find(&model->data, "t") ? column(graph, model, "t", batch) : draw_times(at, flow->t, seed);
    const Value condition =
        drop(read_condition(graph, model, batch), at,
             (Draw){.seed = seed, .purpose = PURPOSE_CONDITION, .rate = flow->dropout, .replacement = flow->null});

    const Value x = flow->data_at_zero ? lerp(data, noise, t) : lerp(noise, data, t);
    const Value velocity = flow->velocity(graph, model, x, t, condition);
    return squared_error(velocity, weighted_sum(1, data, -1, noise));
}

/* ---- Sampling. With guidance, the network sees each sample twice in one batch: with its condition, then without. */

static Value moving_samples(Graph *graph, const Sampler *sampler, const Model *model)
{
    return variable(graph, "x", DTYPE_F32, shape_prepend(sampler->batch, subject_shape(model)));
}

/* Returns the condition for both branches, as a variable. */
static Value begin_sampling(Graph *graph, const Sampler *sampler, const Model *model)
{
    const Flow *flow = flow_of(model);
    const SampleOptions *options = &sampler->options;
    const Value x = moving_samples(graph, sampler, model);
    assign(x, options->given_noise
                  ? input(graph, "noise", DTYPE_F32, value_shape(x))
                  : draw_noise(sample_ids(graph, sampler->batch), model, options->seed, PURPOSE_SAMPLE_NOISE));
    if (options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);

    Value condition = read_condition(graph, model, sampler->batch);
    if (options->cfg != 1)
        condition = CONCAT(0, condition, fill(graph, value_dtype(condition), value_shape(condition), flow->null));
    const Value kept = variable(graph, "condition", value_dtype(condition), value_shape(condition));
    assign(kept, condition);
    const Shape rows = SHAPE(value_extent(condition, 0));
    assign(variable(graph, "step", DTYPE_I32, rows), fill(graph, DTYPE_I32, rows, 0));
    return kept;
}

static Value step_times(Graph *graph, const Flow *flow, int64_t steps)
{
    float *times = ARENA_NEW(graph->arena, float, steps);
    for (int64_t i = 0; i < steps; i++)
        times[i] = (float)((double)(flow->data_at_zero ? steps - i : i) / (double)steps);
    return constant(graph, DTYPE_F32, SHAPE(steps, 1), times);
}

static void euler_step(Graph *graph, const Sampler *sampler, const Model *model, ValueInfo kept)
{
    const Flow *flow = flow_of(model);
    const SampleOptions *options = &sampler->options;
    const Value x = moving_samples(graph, sampler, model);
    const Value condition = variable(graph, kept.name, kept.dtype, kept.shape);
    const Value step = variable(graph, "step", DTYPE_I32, SHAPE(kept.shape.dim[0]));
    const Value t = reshape(embedding(step_times(graph, flow, options->steps), step), value_shape(step));

    const Value velocity =
        guide(flow->velocity(graph, model, options->cfg == 1 ? x : CONCAT(0, x, x), t, condition), options->cfg);
    assign(x, weighted_sum(1, x, 1 / (double)options->steps, velocity));
    assign(step, convert(step, DTYPE_I32, 1, 1));
    if (options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);
}

void flow_sampler(Sampler *sampler, const Model *model)
{
    const Value condition = begin_sampling(sampler_add_phase(sampler, 1), sampler, model);
    euler_step(sampler_add_phase(sampler, sampler->options.steps - sampler->options.skip_last), sampler, model,
               *value_info(condition));
    Graph *end = sampler_add_phase(sampler, 1);
    graph_add_output(end, PORT_SAMPLES, moving_samples(end, sampler, model));
}
