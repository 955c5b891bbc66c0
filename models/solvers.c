/* The sampler of every flow model. A phase calls the network once and is repeated, so a solver is a table with a row of
 * coefficients for each call. With classifier-free guidance, the network sees each sample twice in one batch: with its
 * conditions, then without. With a guide, that model is called after it. */
#include "models/solvers.h"

#include "models/nn.h"

/* ---- The schedule ---- */

typedef struct {
    double noise, data;
} Shares;

/* So that a share which a user writes out, such as 0.3, counts as equal to the step's. */
static const double leeway = 1e-9;

static double shift_of(const Model *model, const SampleOptions *options)
{
    return options->shift != 0 ? options->shift : flow_of(model)->shift ? flow_of(model)->shift(model, options) : 1;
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

Range flow_steps(const Model *model, const SampleOptions *options)
{
    int64_t first = 0;
    while (options->image && shares_before(model, options, first).noise > options->strength + leeway)
        first++;
    return (Range){first, options->steps - options->skip_last};
}

/* ---- The solvers. Both keep a base, which starts as x. A call gives a velocity v at x, and then
 *
 *     x = base + to_x * v        base = base + to_base * v
 *
 * Euler's step is one call, with the whole stride for both, so its base is x. Heun's first call takes x the whole
 * stride and the base half, and its second takes both the other half. Its last step is Euler's, as the network is of no
 * use where there is no noise. ---- */

typedef struct {
    Shares at, after;
    float to_x, to_base;
} Call;

typedef struct {
    Call *items;
    int64_t count;
} Calls;

static Calls list_calls(Arena *arena, const Model *model, const SampleOptions *options)
{
    Calls calls = {.items = ARENA_NEW(arena, Call, 2 * options->steps)};
    for (int64_t step = 0; step < options->steps; step++) {
        const Shares from = shares_before(model, options, step), to = shares_before(model, options, step + 1);
        const float stride = (float)flow_toward_data(flow_of(model)) * ((float)from.noise - (float)to.noise);
        const bool corrects = options->heun && step + 1 < options->steps;
        calls.items[calls.count++] = (Call){from, to, stride, corrects ? stride / 2 : stride};
        if (corrects)
            calls.items[calls.count++] = (Call){to, to, stride / 2, stride / 2};
    }
    return calls;
}

/* What all phases of one sampler share. */
typedef struct {
    const Model *model;
    const SampleOptions *options;
    int64_t batch;
    Calls calls;
    Range run, guided; /* of those */
    int64_t branches;  /* 2 if any call needs the null condition, and otherwise 1 */
} Solver;

static Solver solver_for(Arena *arena, const Model *model, const SampleOptions *options, int64_t batch)
{
    const Calls calls = list_calls(arena, model, options);
    const Range steps = flow_steps(model, options);
    const Range run = {steps.begin << options->heun, int_min(steps.end << options->heun, calls.count)};
    Range guided = {run.begin, options->cfg == 1 ? run.begin : run.end};
    for (int64_t i = guided.end - 1; options->cfg_limited && i >= run.begin; i--) {
        guided.end = calls.items[i].at.noise < options->cfg_low - leeway ? i : guided.end;
        guided.begin += calls.items[i].at.noise > options->cfg_high + leeway;
    }
    return (Solver){model, options, batch, calls, run, guided, range_length(guided) > 0 && !options->guide ? 2 : 1};
}

bool flow_guides(const Model *model, const SampleOptions *options)
{
    Arena arena = {0};
    const bool guides = range_length(solver_for(&arena, model, options, 1).guided) > 0;
    arena_free(&arena);
    return guides;
}

typedef enum { NOISE_AT, DATA_AT, NOISE_AFTER, TO_X, TO_BASE } Coefficient;

/* F32, like `call`. */
static Value look_up(const Solver *solver, Coefficient which, Value call)
{
    float *numbers = ARENA_NEW(call.graph->arena, float, solver->calls.count);
    for (int64_t i = 0; i < solver->calls.count; i++) {
        const Call *row = &solver->calls.items[i];
        numbers[i] = (float[]){(float)row->at.noise, (float)row->at.data, (float)row->after.noise, row->to_x,
                               row->to_base}[which];
    }
    return reshape(embedding(constant(call.graph, DTYPE_F32, SHAPE(solver->calls.count, 1), numbers), call),
                   value_shape(call));
}

/* ---- What is kept between calls ---- */

static Shape sample_shape(const Solver *solver)
{
    return model_sample_column(solver->model, solver->options).shape;
}

static Value samples(Graph *graph, const Solver *solver, const char *name)
{
    return variable(graph, name, DTYPE_F32, shape_prepend(solver->batch, sample_shape(solver)));
}

static Value counter(Graph *graph, const Solver *solver, const char *name)
{
    return variable(graph, name, DTYPE_I32, SHAPE(solver->batch * solver->branches));
}

static void start_counter(Graph *graph, const Solver *solver, const char *name, int64_t from)
{
    const Value kept = counter(graph, solver, name);
    assign(kept, fill(graph, DTYPE_I32, value_shape(kept), (double)from));
}

/* Heun's calls are at the steps 0, 1, 1, 2, 2 and so on: each is one more than that of two calls before. */
static void count_call(Graph *graph, const Solver *solver)
{
    const Value call = counter(graph, solver, "call");
    assign(call, convert(call, DTYPE_I32, 1, 1));
    if (!solver->options->heun)
        return;
    const Value step = counter(graph, solver, "step"), next = counter(graph, solver, "next_step");
    const Value after_next = convert(step, DTYPE_I32, 1, 1);
    assign(step, next);
    assign(next, after_next);
}

/* A network, and the variables that hold its conditions. */
typedef struct {
    const Model *model;
    ValueInfo conditions[FLOW_MOST_CONDITIONS];
    int count;
} Network;

/* That of encoded text is the encoded empty prompt. */
static Value null_like(Value condition, const Model *model, int index)
{
    Graph *graph = condition.graph;
    const ValueInfo like = *value_info(condition);
    if (like.source == SOURCE_INPUT && model_encoder_of(model, like.name))
        return input(graph, text_format(graph->arena, NULL_PREFIX "%s", like.name), like.dtype, like.shape);
    return fill(graph, like.dtype, like.shape, flow_null(flow_of(model), index));
}

static Network keep_conditions(Graph *graph, const Solver *solver, const Model *model)
{
    Value conditions[FLOW_MOST_CONDITIONS] = {0};
    Network kept = {model, .count = flow_read_conditions(conditions, graph, model, solver->batch, solver->options)};
    for (int i = 0; i < kept.count; i++) {
        Value both = conditions[i];
        if (solver->branches == 2)
            both = CONCAT(0, both, null_like(both, model, i));
        const char *name = text_format(graph->arena, "%scondition.%d", model->main->prefix, i);
        const Value held = variable(graph, name, value_dtype(both), value_shape(both));
        assign(held, both);
        kept.conditions[i] = *value_info(held);
    }
    return kept;
}

/* ---- Starting from a picture ---- */

static Value for_all_samples(Graph *graph, const Solver *solver, const float *one)
{
    const Shape shape = sample_shape(solver);
    return reshape(repeat(constant(graph, DTYPE_F32, SHAPE(1, 1, shape_count(shape)), one), solver->batch),
                   shape_prepend(solver->batch, shape));
}

static Value noised_image(const Solver *solver, Value noise, Value share)
{
    return lerp(for_all_samples(noise.graph, solver, solver->options->image), noise, share);
}

/* Inpainting: outside the mask, x is the picture with as much noise as is left. In the end that is none. */
static Value restore_kept(const Solver *solver, Value x, Value call)
{
    if (!solver->options->mask)
        return x;
    const Value mask = for_all_samples(x.graph, solver, solver->options->mask);
    const Value share = look_up(solver, NOISE_AFTER, slice(call, 0, 0, solver->batch));
    const Value kept = noised_image(solver, samples(x.graph, solver, "noise"), share), fresh = multiply(x, mask);
    return add(fresh, multiply(kept, convert(mask, DTYPE_F32, -1, 1)));
}

/* ---- The phases ---- */

static void begin_sampling(Graph *graph, const Solver *solver)
{
    const SampleOptions *options = solver->options;
    const int64_t step = flow_steps(solver->model, options).begin;
    const Value x = samples(graph, solver, "x");
    Value start = options->given_noise ? input(graph, "noise", DTYPE_F32, value_shape(x))
                                       : flow_draw_noise(sample_ids(graph, solver->batch), sample_shape(solver),
                                                         options->seed, PURPOSE_SAMPLE_NOISE);
    if (options->mask)
        assign(samples(graph, solver, "noise"), start);
    if (options->image)
        start =
            noised_image(solver, start,
                         fill(graph, DTYPE_F32, SHAPE(solver->batch), flow_noise_share(solver->model, options, step)));
    assign(x, start);
    if (options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);
    start_counter(graph, solver, "call", solver->run.begin);
    if (options->heun) {
        assign(samples(graph, solver, "base"), x);
        start_counter(graph, solver, "step", step);
        start_counter(graph, solver, "next_step", step + 1);
    }
}

/* For so many `copies` of the batch: 2 has those with the null condition too. */
static Value velocity_of(Graph *graph, const Solver *solver, const Network *network, int64_t copies)
{
    const int64_t rows = copies * solver->batch;
    const Value x = samples(graph, solver, "x"), call = slice(counter(graph, solver, "call"), 0, 0, rows);
    FlowInput input = {.seed = solver->options->seed};
    for (int i = 0; i < network->count; i++) {
        const ValueInfo *kept = &network->conditions[i];
        input.conditions[i] = slice(variable(graph, kept->name, kept->dtype, kept->shape), 0, 0, rows);
    }
    input.step = solver->options->heun ? slice(counter(graph, solver, "step"), 0, 0, rows) : call;
    input.t = look_up(solver, flow_of(network->model)->data_at_zero ? NOISE_AT : DATA_AT, call);
    input.x = copies == 1 ? x : CONCAT(0, x, x);
    return flow_velocity(graph, network->model, input);
}

static Value guided_velocity(Graph *graph, const Solver *solver, const Network *strong, const Network *weak)
{
    const double cfg = solver->options->cfg;
    const Value own = velocity_of(graph, solver, strong, solver->branches);
    if (!weak->model)
        return guide(own, cfg);
    enter(graph, weak->model->main);
    const double sign = flow_toward_data(flow_of(strong->model)) * flow_toward_data(flow_of(weak->model));
    return weighted_sum(cfg, own, sign * (1 - cfg), velocity_of(graph, solver, weak, 1));
}

static Value advance(const Solver *solver, Value from, Coefficient which, Value velocity, Value call)
{
    const SampleOptions *options = solver->options;
    /* Even steps need no table of their lengths. */
    if (!options->heun && shift_of(solver->model, options) == 1)
        return weighted_sum(1, from, flow_toward_data(flow_of(solver->model)) / (double)options->steps, velocity);
    const Value stride = reshape(look_up(solver, which, slice(call, 0, 0, 1)), (Shape){0});
    return mix(constant(from.graph, DTYPE_F32, (Shape){0}, &(float){1}), from, stride, velocity);
}

static void take_velocity(Graph *graph, const Solver *solver, Value velocity)
{
    const Value x = samples(graph, solver, "x"), call = counter(graph, solver, "call");
    const Value base = solver->options->heun ? samples(graph, solver, "base") : x;
    assign(x, restore_kept(solver, advance(solver, base, TO_X, velocity, call), call));
    if (solver->options->heun)
        assign(base, advance(solver, base, TO_BASE, velocity, call));
    count_call(graph, solver);
    if (solver->options->trajectory)
        graph_add_output(graph, PORT_FRAME, x);
}

static void add_unguided(Sampler *sampler, const Solver *solver, const Network *strong, int64_t calls)
{
    if (calls == 0)
        return;
    Graph *graph = sampler_add_phase(sampler, calls);
    take_velocity(graph, solver, velocity_of(graph, solver, strong, 1));
}

void flow_sampler(Sampler *sampler, const Model *model)
{
    const Solver solver = solver_for(sampler->arena, model, &sampler->options, sampler->batch);
    const bool guides = range_length(solver.guided) > 0;
    Graph *graph = sampler_add_phase(sampler, 1);
    begin_sampling(graph, &solver);
    const Network strong = keep_conditions(graph, &solver, model);
    const Network weak = guides && sampler->options.guide
                             ? keep_conditions(graph, &solver, sampler->options.guide->model)
                             : (Network){0};

    if (guides) {
        add_unguided(sampler, &solver, &strong, solver.guided.begin - solver.run.begin);
        graph = sampler_add_phase(sampler, range_length(solver.guided));
        take_velocity(graph, &solver, guided_velocity(graph, &solver, &strong, &weak));
    }
    add_unguided(sampler, &solver, &strong, solver.run.end - (guides ? solver.guided.end : solver.run.begin));
    graph = sampler_add_phase(sampler, 1);
    graph_add_output(graph, PORT_SAMPLES, samples(graph, &solver, "x"));
}
