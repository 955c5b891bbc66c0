/* The sampler of every flow model. With guidance, the network sees each sample twice in one batch: with its conditions,
 * then without. */
#include "models/solvers.h"

/* ---- The schedule ---- */

typedef struct {
    double noise, data;
} Shares;

static double shift_of(const Model *model, const SampleOptions *options)
{
    return flow_of(model)->shift ? flow_of(model)->shift(model, options) : 1;
}

static Shares shares_before(const Model *model, const SampleOptions *options, int64_t step)
{
    const double shift = shift_of(model, options), steps = (double)options->steps;
    const double noise = (steps - (double)step) / steps, sum = 1 + (shift - 1) * noise;
    return (Shares){shift * noise / sum, (double)step / steps / sum};
}

float flow_noise_share(const Model *model, const SampleOptions *options, int64_t step)
{
    return (float)shares_before(model, options, step).noise;
}

static float time_of(const Model *model, const SampleOptions *options, int64_t step)
{
    const Shares shares = shares_before(model, options, step);
    return (float)(flow_of(model)->data_at_zero ? shares.noise : shares.data);
}

/* What a step multiplies the velocity by. */
static float stride_of(const Model *model, const SampleOptions *options, int64_t step)
{
    return (float)flow_toward_data(flow_of(model)) *
           (flow_noise_share(model, options, step) - flow_noise_share(model, options, step + 1));
}

/* F32, like `step`: the number that `each` gives for it. */
static Value look_up(float (*each)(const Model *, const SampleOptions *, int64_t), const Model *model,
                     const SampleOptions *options, Value step)
{
    float *numbers = ARENA_NEW(step.graph->arena, float, options->steps);
    for (int64_t i = 0; i < options->steps; i++)
        numbers[i] = each(model, options, i);
    return reshape(embedding(constant(step.graph, DTYPE_F32, SHAPE(options->steps, 1), numbers), step),
                   value_shape(step));
}

/* ---- The phases ---- */

/* The variables that hold the conditions, for both branches of guidance. */
typedef struct {
    ValueInfo each[FLOW_MOST_CONDITIONS];
    int count;
} KeptConditions;

static Value moving_samples(Graph *graph, const Sampler *sampler, const Model *model)
{
    return variable(graph, "x", DTYPE_F32,
                    shape_prepend(sampler->batch, model_sample_column(model, &sampler->options).shape));
}

static Value step_counter(Graph *graph, const Sampler *sampler)
{
    return variable(graph, "step", DTYPE_I32, SHAPE(sampler->batch * (sampler->options.cfg == 1 ? 1 : 2)));
}

static KeptConditions begin_sampling(Graph *graph, const Sampler *sampler, const Model *model)
{
    const SampleOptions *options = &sampler->options;
    const Value x = moving_samples(graph, sampler, model);
    assign(x, options->given_noise ? input(graph, "noise", DTYPE_F32, value_shape(x))
                                   : flow_draw_noise(sample_ids(graph, sampler->batch), shape_tail(value_shape(x)),
                                                     options->seed, PURPOSE_SAMPLE_NOISE));
    if (options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);

    Value conditions[FLOW_MOST_CONDITIONS] = {0};
    KeptConditions kept = {.count = flow_read_conditions(conditions, graph, model, sampler->batch, options)};
    for (int i = 0; i < kept.count; i++) {
        Value both = conditions[i];
        if (options->cfg != 1)
            both = CONCAT(0, both, fill(graph, value_dtype(both), value_shape(both), flow_null(flow_of(model), i)));
        const Value held =
            variable(graph, text_format(graph->arena, "condition.%d", i), value_dtype(both), value_shape(both));
        assign(held, both);
        kept.each[i] = *value_info(held);
    }
    const Value step = step_counter(graph, sampler);
    assign(step, fill(graph, DTYPE_I32, value_shape(step), 0));
    return kept;
}

/* Even steps need no table of their lengths. */
static Value advance(const Model *model, const SampleOptions *options, Value x, Value velocity, Value step)
{
    if (shift_of(model, options) == 1)
        return weighted_sum(1, x, flow_toward_data(flow_of(model)) / (double)options->steps, velocity);
    const Value stride = reshape(look_up(stride_of, model, options, slice(step, 0, 0, 1)), (Shape){0});
    return mix(constant(x.graph, DTYPE_F32, (Shape){0}, &(float){1}), x, stride, velocity);
}

static void euler_step(Graph *graph, const Sampler *sampler, const Model *model, const KeptConditions *kept)
{
    const SampleOptions *options = &sampler->options;
    const Value x = moving_samples(graph, sampler, model);
    FlowInput input = {.seed = options->seed};
    for (int i = 0; i < kept->count; i++)
        input.conditions[i] = variable(graph, kept->each[i].name, kept->each[i].dtype, kept->each[i].shape);
    input.step = step_counter(graph, sampler);
    input.t = look_up(time_of, model, options, input.step);
    input.x = options->cfg == 1 ? x : CONCAT(0, x, x);

    assign(x, advance(model, options, x, guide(flow_velocity(graph, model, input), options->cfg), input.step));
    assign(input.step, convert(input.step, DTYPE_I32, 1, 1));
    if (options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);
}

void flow_sampler(Sampler *sampler, const Model *model)
{
    const KeptConditions kept = begin_sampling(sampler_add_phase(sampler, 1), sampler, model);
    euler_step(sampler_add_phase(sampler, sampler->options.steps - sampler->options.skip_last), sampler, model, &kept);
    Graph *end = sampler_add_phase(sampler, 1);
    graph_add_output(end, PORT_SAMPLES, moving_samples(end, sampler, model));
}
