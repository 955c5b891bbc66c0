/* FLUX's transformer, as two networks. Every block is modulated by vectors that depend only on the time, the guidance
 * and the prompt, and whose linears are over a quarter of the weights. So one network makes those vectors for all steps
 * at once, and is gone before the other, the denoiser, is loaded. */
#include "models/flux/parts.h"

enum { EXPANSION = 4, WAVES = 256, ROPE_BASE = 10000 };
#define EPSILON 1e-6

static int64_t width_of(const FluxConfig *config)
{
    return config->transformer.heads * config->transformer.head_width;
}

/* The share of noise before step `step`, and 0 after the last. Larger pictures spend more steps in heavy noise. */
static float sigma(const FluxConfig *config, const SampleOptions *options, int64_t step)
{
    const int64_t tokens = options->height / 2 * (options->width / 2);
    const double along = (double)(tokens - config->schedule.base_tokens) /
                         (double)(config->schedule.max_tokens - config->schedule.base_tokens);
    const double dynamic =
        exp(config->schedule.base_shift + along * (config->schedule.max_shift - config->schedule.base_shift));
    const double shift = config->schedule.dynamic ? dynamic : config->schedule.shift,
                 even = 1 - (double)step / (double)options->steps;
    return (float)(shift * even / (1 + (shift - 1) * even));
}

/* ---- Modulation ---- */

/* diffusers does these sums in the model's precision. In bf16 a guidance of 3.5 becomes 3504, which turns the fastest
 * waves by radians, so the pictures that people know depend on the rounding. */
static float rounded(const Graph *graph, float x)
{
    return graph->precision == DTYPE_BF16 ? bf16_to_float(bf16_from_float(x)) : x;
}

static Value embed(Scope scope, const FluxConfig *config, Value x)
{
    const Value hidden = project(scope, "linear_1", x, width_of(config), SPLIT_NONE);
    return project(scope, "linear_2", activate(ACTIVATION_SILU, hidden, (Value){0}), width_of(config), SPLIT_NONE);
}

static Value embed_numbers(Scope scope, const FluxConfig *config, float *numbers, int64_t steps)
{
    for (int64_t i = 0; i < steps; i++)
        numbers[i] = rounded(scope.graph, 1000 * rounded(scope.graph, numbers[i]));
    const Value waves = sinusoid(constant(scope.graph, DTYPE_F32, SHAPE(steps), numbers), WAVES, 1, ROPE_BASE);
    return cast(embed(scope, config, reshape(waves, SHAPE(1, steps, WAVES))), DTYPE_F32);
}

static Value conditioning(Graph *graph, const FluxConfig *config, const SampleOptions *options)
{
    const Scope scope = child(root(graph), "time_text_embed");
    float *numbers = ARENA_NEW(graph->arena, float, options->steps);
    for (int64_t i = 0; i < options->steps; i++)
        numbers[i] = rounded(graph, 1000 * sigma(config, options, i)) / 1000;
    Value sum = embed_numbers(child(scope, "timestep_embedder"), config, numbers, options->steps);
    for (int64_t i = 0; i < options->steps; i++)
        numbers[i] = (float)options->guidance;
    if (config->transformer.guided)
        sum = add(sum, embed_numbers(child(scope, "guidance_embedder"), config, numbers, options->steps));
    const Value pooled = sample_input(graph, "pooled", graph->precision, SHAPE(config->transformer.pooled_width));
    const Value text =
        embed(child(scope, "text_embedder"), config, reshape(pooled, SHAPE(1, 1, value_extent(pooled, 1))));
    return cast(activate(ACTIVATION_SILU, add(sum, repeat(text, options->steps)), (Value){0}), graph->precision);
}

/* In the order in which the denoiser takes them: twelve for a double block, three for a single, two for the end. */
static int64_t vector_count(const FluxConfig *config)
{
    return 12 * config->transformer.doubles + 3 * config->transformer.singles + 2;
}

int64_t flux_modulation_width(const FluxConfig *config)
{
    return vector_count(config) * width_of(config);
}

static void run_modulation(Sampler *sampler, const Model *model)
{
    const FluxConfig *config = model->spec;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Value c = conditioning(graph, config, &sampler->options);
    const int64_t width = width_of(config);
    Value *parts = ARENA_NEW(graph->arena, Value, vector_count(config)), *next = parts;
    for (int64_t i = 0; i < config->transformer.doubles; i++) {
        const Scope block = begin_layer(child(root(graph), "transformer_blocks"), i);
        *next++ = project(block, "norm1.linear", c, 6 * width, SPLIT_OUT);
        *next++ = project(block, "norm1_context.linear", c, 6 * width, SPLIT_OUT);
    }
    for (int64_t i = 0; i < config->transformer.singles; i++)
        *next++ = project(begin_layer(child(root(graph), "single_transformer_blocks"), i), "norm.linear", c, 3 * width,
                          SPLIT_OUT);
    begin_block(root(graph));
    *next++ = project(root(graph), "norm_out.linear", c, 2 * width, SPLIT_OUT);
    graph_add_output(graph, PORT_SAMPLES, concat(-1, parts, next - parts));
}

/* ---- The denoiser ---- */

/* What every block is given in one step. */
typedef struct {
    const FluxConfig *config;
    Value vectors; /* F32: all of the modulation's, side by side */
    int64_t taken;
    Value angles;
} Step;

static Value next_vector(Step *step)
{
    return section(step->vectors, step->taken++, vector_count(step->config));
}

static Value modulate(Value x, Value shift, Value scale)
{
    return affine(normalise(x, (Norm){.kind = NORM_LAYER, .epsilon = EPSILON}), convert(scale, DTYPE_F32, 1, 1), shift,
                  (Value){0});
}

static Value modulate_next(Step *step, Value x)
{
    const Value shift = next_vector(step);
    return modulate(x, shift, next_vector(step));
}

static Value add_gated(Step *step, Value x, Value branch)
{
    return affine(branch, next_vector(step), (Value){0}, x);
}

/* The names of one stream's attention weights. */
typedef struct {
    const char *q, *k, *v, *q_norm, *k_norm, *out, *mlp;
} Names;

static const Names image_names = {"attn.to_q",   "attn.to_k",     "attn.to_v", "attn.norm_q",
                                  "attn.norm_k", "attn.to_out.0", "ff"};
static const Names text_names = {"attn.add_q_proj",   "attn.add_k_proj", "attn.add_v_proj", "attn.norm_added_q",
                                 "attn.norm_added_k", "attn.to_add_out", "ff_context"};

typedef struct {
    Value q, k, v;
} Heads;

static Value normed_heads(Scope block, const FluxConfig *config, const char *name, const char *norm, Value h)
{
    const int64_t head_width = config->transformer.head_width;
    const Value weight = reshape(vector(child(block, norm), "weight", head_width), SHAPE(1, 1, head_width));
    const Value scale = reshape(repeat(weight, config->transformer.heads), SHAPE(width_of(config)));
    const Value x = project(block, name, h, width_of(config), SPLIT_OUT);
    return affine(normalise(x, (Norm){.kind = NORM_RMS, .group = head_width, .epsilon = EPSILON}), scale, (Value){0},
                  (Value){0});
}

static Heads heads_of(Scope block, const FluxConfig *config, const Names *names, Value h)
{
    Heads heads = {.q = normed_heads(block, config, names->q, names->q_norm, h)};
    heads.k = normed_heads(block, config, names->k, names->k_norm, h);
    heads.v = project(block, names->v, h, width_of(config), SPLIT_OUT);
    return heads;
}

static Value attend(const Step *step, Heads heads)
{
    const Rope how = {.head_width = step->config->transformer.head_width, .adjacent = true};
    const Value q = rope(heads.q, step->angles, how);
    return attention(q, rope(heads.k, step->angles, how), heads.v, (Attention){.head_width = how.head_width});
}

/* All that one stream of a double block does after attention. */
static Value finish_stream(Scope block, Step *step, const Names *names, Value x, Value attended)
{
    const int64_t width = width_of(step->config);
    const Scope mlp = child(block, names->mlp);
    x = add_gated(step, x, project(block, names->out, attended, width, SPLIT_IN));
    const Value hidden = project(mlp, "net.0.proj", modulate_next(step, x), EXPANSION * width, SPLIT_OUT);
    return add_gated(step, x, project(mlp, "net.2", activate(ACTIVATION_GELU, hidden, (Value){0}), width, SPLIT_IN));
}

/* The picture and the text have weights of their own, and attend to each other. */
static void double_block(Scope block, Step *step, Value *image, Value *text)
{
    Step of_image = *step, of_text = *step;
    of_text.taken += 6;
    step->taken += 12;
    const Heads a = heads_of(block, step->config, &text_names, modulate_next(&of_text, *text));
    const Heads b = heads_of(block, step->config, &image_names, modulate_next(&of_image, *image));
    Heads both = {.q = CONCAT(1, a.q, b.q)};
    both.k = CONCAT(1, a.k, b.k);
    both.v = CONCAT(1, a.v, b.v);
    const Value y = attend(step, both);
    const int64_t words = value_extent(*text, 1);
    *text = finish_stream(block, &of_text, &text_names, *text, slice(y, 1, 0, words));
    *image = finish_stream(block, &of_image, &image_names, *image, slice(y, 1, words, value_extent(*image, 1)));
}

/* Attention and the MLP run side by side, and one linear takes both. */
static Value single_block(Scope block, Step *step, Value x)
{
    const int64_t width = width_of(step->config);
    const Value h = modulate_next(step, x);
    const Value y = attend(step, heads_of(block, step->config, &image_names, h));
    const Value hidden =
        linear(child(block, "proj_mlp"), h,
               (Linear){.out = EXPANSION * width, .bias = true, .split = SPLIT_OUT, .sections = EXPANSION});
    const Value both = CONCAT(-1, y, activate(ACTIVATION_GELU, hidden, (Value){0}));
    return add_gated(step, x,
                     linear(child(block, "proj_out"), both,
                            (Linear){.out = width, .bias = true, .split = SPLIT_IN, .sections = 1 + EXPANSION}));
}

/* A token's position is (0, row, column), or all zeros for text. Each axis turns its share of a head's pairs. */
static Value token_angles(Graph *graph, const FluxConfig *config, const SampleOptions *options)
{
    const int64_t columns = options->width / 2, cells = options->height / 2 * columns,
                  half = config->transformer.head_width / 2;
    double *angles = ARENA_NEW(graph->arena, double, (options->text_length + cells) * half),
           *next = angles + options->text_length * half;
    for (int64_t cell = 0; cell < cells; cell++) {
        const int64_t position[3] = {0, cell / columns, cell % columns};
        for (int axis = 0; axis < 3; axis++)
            for (int64_t i = 0; i < config->transformer.axes[axis]; i += 2)
                *next++ = (double)position[axis] * pow(ROPE_BASE, -(double)i / (double)config->transformer.axes[axis]);
    }
    return rotations(graph, angles, options->text_length + cells, half);
}

static Value velocity(Scope top, Step *step, Value latents, Value words)
{
    const FluxConfig *config = step->config;
    const Linear in = {.out = width_of(config), .bias = true, .wide = true};
    Value image = linear(child(top, "x_embedder"), latents, in),
          text = linear(child(top, "context_embedder"), words, in);
    for (int64_t i = 0; i < config->transformer.doubles; i++)
        double_block(begin_layer(child(top, "transformer_blocks"), i), step, &image, &text);
    Value x = CONCAT(1, text, image);
    for (int64_t i = 0; i < config->transformer.singles; i++)
        x = single_block(begin_layer(child(top, "single_transformer_blocks"), i), step, x);
    begin_block(top);
    /* Here, and only here, the scale comes before the shift. */
    const Value scale = next_vector(step);
    x = modulate(slice(x, 1, value_extent(words, 1), value_extent(latents, 1)), next_vector(step), scale);
    return linear(child(top, "proj_out"), x, (Linear){.out = config->transformer.channels, .bias = true, .wide = true});
}

/* What is carried from one step to the next. */
typedef struct {
    Value x, text, modulation, step;
} Carried;

static Carried carried(Graph *graph, const FluxConfig *config, const SampleOptions *options)
{
    Carried all = {.x = variable(graph, "x", DTYPE_F32,
                                 SHAPE(1, options->height / 2 * (options->width / 2), config->transformer.channels))};
    all.text =
        variable(graph, "text", graph->precision, SHAPE(1, options->text_length, config->transformer.text_width));
    all.modulation =
        variable(graph, "modulation", graph->precision, SHAPE(1, options->steps, flux_modulation_width(config)));
    all.step = variable(graph, "step", DTYPE_I32, SHAPE(1));
    return all;
}

static void begin_denoising(Graph *graph, const FluxConfig *config, const SampleOptions *options)
{
    const Carried all = carried(graph, config, options);
    const Shape shape = SHAPE(config->vae.channels, options->height, options->width);
    const Draw how = {.seed = options->seed, .purpose = PURPOSE_SAMPLE_NOISE, .distribution = DISTRIBUTION_NORMAL};
    assign(all.x, patchify(options->given_noise ? sample_input(graph, "noise", DTYPE_F32, shape)
                                                : draw(sample_ids(graph, 1), shape, how, (Value){0}),
                           2));
    assign(all.text, input(graph, "text", graph->precision, value_shape(all.text)));
    assign(all.modulation, input(graph, "modulation", graph->precision, value_shape(all.modulation)));
    assign(all.step, fill(graph, DTYPE_I32, SHAPE(1), 0));
}

/* Row `step` of a table, as an F32 vector. */
static Value row_at(Value rows, Value step)
{
    const Shape shape = value_shape(rows);
    return reshape(embedding(reshape(rows, SHAPE(shape_rows(shape), shape_width(shape))), step),
                   SHAPE(shape_width(shape)));
}

static void euler_step(Graph *graph, const FluxConfig *config, const SampleOptions *options)
{
    const Carried all = carried(graph, config, options);
    const int64_t channels = config->transformer.channels;
    float *strides = ARENA_NEW(graph->arena, float, (options->steps * channels));
    for (int64_t i = 0; i < options->steps * channels; i++)
        strides[i] = sigma(config, options, i / channels + 1) - sigma(config, options, i / channels);

    Step step = {
        .config = config, .vectors = row_at(all.modulation, all.step), .angles = token_angles(graph, config, options)};
    const Value v = velocity(root(graph), &step, all.x, all.text);
    assign(all.x, affine(v, row_at(constant(graph, DTYPE_F32, SHAPE(options->steps, channels), strides), all.step),
                         (Value){0}, all.x));
    assign(all.step, convert(all.step, DTYPE_I32, 1, 1));
}

static void run_denoiser(Sampler *sampler, const Model *model)
{
    const FluxConfig *config = model->spec;
    const SampleOptions *options = &sampler->options;
    begin_denoising(sampler_add_phase(sampler, 1), config, options);
    euler_step(sampler_add_phase(sampler, options->steps - options->skip_last), config, options);
    Graph *end = sampler_add_phase(sampler, 1);
    graph_add_output(
        end, PORT_SAMPLES,
        unpatchify(carried(end, config, options).x, 2, SHAPE(config->vae.channels, options->height, options->width)));
}

static bool configure(Model *model, Error *error)
{
    (void)error;
    const FluxConfig *config = model->spec;
    model->traits =
        (ModelTraits){.parts = config->transformer.heads, .parts_name = "the transformer's num_attention_heads"};
    return true;
}

/* Each passes over the other's tensors. Between them they refuse a file that has more than both. */
const ModelKind flux_modulation_kind = {
    .name = "modulation",
    .spec_bytes = sizeof(FluxConfig),
    .unused = {"[!t]*", "transformer_blocks.*"},
    .configure = configure,
    .sampler = run_modulation,
    .sample_defaults = SMALLEST_SAMPLE,
};

const ModelKind flux_denoiser_kind = {
    .name = "denoiser",
    .spec_bytes = sizeof(FluxConfig),
    .unused = {"time_text_embed.*", "*norm*.linear.*"},
    .configure = configure,
    .sampler = run_denoiser,
    .sample_defaults = SMALLEST_SAMPLE,
};
