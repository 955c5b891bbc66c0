/* The flow-matching objective. */
#include "models/solvers.h"

#include "core/ops/functional.h"

const char *const time_distribution_names[] = {"parabolic", "logit_normal", "uniform", NULL};

static Shape subject_shape(const Model *model)
{
    return schema_find(&model->data, model->traits.subject)->shape;
}

/* NULL unless the subject is the mean of a VAE's posterior. */
static const Column *deviation_column(const Model *model)
{
    return text_equal(model->traits.subject, "latents") ? schema_find(&model->data, "latents_std") : NULL;
}

/* Of a column that may be NULL. */
static bool check_like_subject(const Model *model, const Column *column, Error *error)
{
    return !column || shape_equal(column->shape, subject_shape(model)) ||
           error_input(error, "%s: a row of '%s' has the shape %s, but one of '%s' has %s; they must be equal",
                       model->data.source, column->name, shape_text(column->shape).text, model->traits.subject,
                       shape_text(subject_shape(model)).text);
}

bool flow_configure(Model *model, Flow flow, Error *error)
{
    model->method = arena_copy(model->arena, &flow, sizeof flow);
    model->traits.is_flow = true;
    const Column *t = schema_find(&model->data, "t");
    if (!check_like_subject(model, schema_find(&model->data, "noise"), error) ||
        !check_like_subject(model, deviation_column(model), error))
        return false;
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

static Value draw_times(Value at, const Flow *flow, uint64_t seed)
{
    static const Distribution distributions[] = {[TIME_PARABOLIC] = DISTRIBUTION_TABLE,
                                                 [TIME_LOGIT_NORMAL] = DISTRIBUTION_LOGIT_NORMAL,
                                                 [TIME_UNIFORM] = DISTRIBUTION_UNIFORM};
    Draw how = {.seed = seed, .purpose = PURPOSE_TIME, .distribution = distributions[flow->t]};
    /* Shifting the share of noise by k shifts that of data by 1 / k. */
    if (flow->t_shift != 0 && flow->t_shift != 1)
        how.shift = flow->data_at_zero ? flow->t_shift : 1 / flow->t_shift;
    return draw(at, (Shape){0}, how, flow->t == TIME_PARABOLIC ? parabolic_table(at.graph) : (Value){0});
}

Value flow_draw_noise(Value sample_ids, Shape shape, uint64_t seed, Purpose purpose)
{
    return draw(sample_ids, shape, (Draw){.seed = seed, .purpose = purpose, .distribution = DISTRIBUTION_NORMAL},
                (Value){0});
}

int flow_read_conditions(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *options)
{
    const Flow *flow = flow_of(model);
    if (flow->conditions)
        flow->conditions(out, graph, model, batch, options);
    else if (flow->condition)
        out[0] = flow->condition(graph, model, batch);
    else if (model->traits.condition)
        out[0] = column(graph, model, model->traits.condition, batch);
    int count = 0;
    while (count < FLOW_MOST_CONDITIONS && value_exists(out[count]))
        count++;
    return count;
}

static Value predict(Graph *graph, const Model *model, FlowInput input)
{
    const Flow *flow = flow_of(model);
    return flow->network ? flow->network(graph, model, input)
                         : flow->velocity(graph, model, input.x, input.t, input.conditions[0]);
}

/* A power of the noise share, for a network that predicts the data. The floor keeps nearly clean samples from counting
 * for everything. */
static Value noise_share_to(double exponent, const Flow *flow, Value t)
{
    return floored_power(flow->data_at_zero ? t : convert(t, DTYPE_F32, -1, 1), 0.05, exponent);
}

Value flow_velocity(Graph *graph, const Model *model, FlowInput input)
{
    const Value prediction = predict(graph, model, input);
    if (flow_of(model)->target != FLOW_DATA)
        return prediction;
    return lerp(fill(graph, DTYPE_F32, value_shape(input.x), 0), weighted_sum(1, prediction, -1, input.x),
                noise_share_to(-1, flow_of(model), input.t));
}

Value flow_objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    const Flow *flow = flow_of(model);
    const Value at = sample_ids(graph, batch);
    Value data = column(graph, model, model->traits.subject, batch);
    if (deviation_column(model)) {
        const Value deviation = column(graph, model, "latents_std", batch);
        data = add(data, multiply(deviation, flow_draw_noise(at, subject_shape(model), seed, PURPOSE_POSTERIOR)));
    }
    const Value noise = schema_find(&model->data, "noise")
                            ? column(graph, model, "noise", batch)
                            : flow_draw_noise(at, subject_shape(model), seed, PURPOSE_NOISE);
    FlowInput input = {.t = schema_find(&model->data, "t") ? column(graph, model, "t", batch)
                                                           : draw_times(at, flow, seed),
                       .seed = seed};
    /* The draw is the same for each, so a sample loses all of its conditions or none. */
    for (int i = 0, count = flow_read_conditions(input.conditions, graph, model, batch, NULL); i < count; i++)
        input.conditions[i] = drop(
            input.conditions[i], at,
            (Draw){
                .seed = seed, .purpose = PURPOSE_CONDITION, .rate = flow->dropout, .replacement = flow_null(flow, i)});

    input.x = flow->data_at_zero ? lerp(data, noise, input.t) : lerp(noise, data, input.t);
    const Value prediction = predict(graph, model, input);
    if (flow->target == FLOW_DATA) {
        const Value error = squared_error(prediction, data);
        return multiply(error, noise_share_to(-2, flow, input.t));
    }
    return squared_error(prediction, weighted_sum(flow_toward_data(flow), data, -flow_toward_data(flow), noise));
}
