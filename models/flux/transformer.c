/* FLUX's transformer. Every block is modulated by vectors that depend only on the time, the guidance and the prompt,
 * and whose linears are over a quarter of the weights. So for sampling one segment makes those vectors for all steps at
 * once, and is gone before the other, the denoiser, is loaded. In training each block makes its own. */
#include "models/flux/flux.h"
#include "models/pretrained/parts.h"
#include "models/solvers.h"

enum { EXPANSION = 4, WAVES = 256, ROPE_BASE = 10000 };
#define EPSILON 1e-6

static int64_t width_of(const FluxTransformer *config)
{
    return config->heads * config->head_width;
}

/* ---- Modulation ---- */

/* diffusers does these sums in the model's precision. In bf16 a guidance of 3.5 becomes 3504, which turns the fastest
 * waves by radians, so the pictures that people know depend on the rounding. */
static float rounded(const Graph *graph, float x)
{
    return graph->precision == DTYPE_BF16 ? bf16_to_float(bf16_from_float(x)) : x;
}

static Value embed(Scope scope, const FluxTransformer *config, Value x)
{
    const Value hidden = project(scope, "linear_1", x, width_of(config), SPLIT_NONE);
    return project(scope, "linear_2", activate(ACTIVATION_SILU, hidden, (Value){0}), width_of(config), SPLIT_NONE);
}

/* Of numbers F32 [N], which are a thousand times the time or the guidance. */
static Value embed_numbers(Scope scope, const FluxTransformer *config, Value numbers)
{
    return cast(embed(scope, config, sinusoid(numbers, WAVES, 1, ROPE_BASE)), DTYPE_F32);
}

/* [N, width], from those two and the pooled prompt: one for each, or one for all. */
static Value conditioning(Graph *graph, const FluxTransformer *config, Value times, Value guidances, Value pooled)
{
    const Scope scope = child(root(graph), "time_text_embed");
    Value sum = embed_numbers(child(scope, "timestep_embedder"), config, times);
    if (config->guided)
        sum = add(sum, embed_numbers(child(scope, "guidance_embedder"), config, guidances));
    Value text = embed(child(scope, "text_embedder"), config, pooled);
    if (value_extent(text, 0) < value_extent(sum, 0))
        text = reshape(for_each_sample(text, value_extent(sum, 0)), value_shape(sum));
    return cast(activate(ACTIVATION_SILU, add(sum, text), (Value){0}), graph->precision);
}

static Value thousand_times(Graph *graph, double guidance, int64_t count)
{
    return fill(graph, DTYPE_F32, SHAPE(count), rounded(graph, 1000 * rounded(graph, (float)guidance)));
}

/* F32: so many vectors side by side. */
static Value modulation(Scope block, const char *name, Value conditioning, int64_t count)
{
    const Linear how = {.out = count * value_extent(conditioning, -1), .bias = true, .split = SPLIT_IN, .wide = true};
    return linear(child(block, name), conditioning, how);
}

/* In the order in which the denoiser takes them: twelve for a double block, three for a single, two for the end. */
static int64_t vector_count(const FluxTransformer *config)
{
    return 12 * config->doubles + 3 * config->singles + 2;
}

void flux_modulate(Sampler *sampler, const Model *model)
{
    const FluxTransformer *config = model->main->spec;
    const int64_t steps = sampler->options.steps;
    Graph *graph = sampler_add_phase(sampler, 1);
    float *times = ARENA_NEW(graph->arena, float, steps);
    for (int64_t i = 0; i < steps; i++) {
        const float share = rounded(graph, 1000 * flow_noise_share(model, &sampler->options, i)) / 1000;
        times[i] = rounded(graph, 1000 * rounded(graph, share));
    }
    const Value guidances = thousand_times(graph, sampler->options.guidance, steps);
    const Value c = conditioning(graph, config, constant(graph, DTYPE_F32, SHAPE(steps), times), guidances,
                                 input(graph, CLIP_POOLED, graph->precision, SHAPE(1, config->pooled_width)));
    Value *parts = ARENA_NEW(graph->arena, Value, vector_count(config)), *next = parts;
    for (int64_t i = 0; i < config->doubles; i++) {
        const Scope block = begin_layer(child(root(graph), "transformer_blocks"), i);
        *next++ = cast(modulation(block, "norm1.linear", c, 6), graph->precision);
        *next++ = cast(modulation(block, "norm1_context.linear", c, 6), graph->precision);
    }
    for (int64_t i = 0; i < config->singles; i++) {
        const Scope block = begin_layer(child(root(graph), "single_transformer_blocks"), i);
        *next++ = cast(modulation(block, "norm.linear", c, 3), graph->precision);
    }
    begin_block(root(graph));
    *next++ = cast(modulation(root(graph), "norm_out.linear", c, 2), graph->precision);
    const Value all = concat(-1, parts, next - parts);
    graph_add_output(graph, PORT_SAMPLES, reshape(all, shape_prepend(1, value_shape(all))));
}

/* ---- The denoiser ---- */

/* What every block is given in one step. It has one of the first two, with a row for each sample. */
typedef struct {
    Value ahead; /* F32: all of the modulation's vectors, side by side */
    Value conditioning;
    int64_t taken; /* of those vectors */
    const FluxTransformer *config;
    Value angles;
} Step;

/* Those of one linear, which are taken in turn. */
typedef struct {
    Value items[6];
    int taken;
} Vectors;

static Vectors vectors_of(Step *step, Scope block, const char *name, int count)
{
    const bool is_ahead = value_exists(step->ahead);
    const Value all = is_ahead ? step->ahead : modulation(block, name, step->conditioning, count);
    Vectors vectors = {0};
    for (int i = 0; i < count; i++)
        vectors.items[i] = is_ahead ? section(all, step->taken++, vector_count(step->config)) : section(all, i, count);
    return vectors;
}

static Value normed_and_modulated(Value x, Value shift, Value scale)
{
    return modulate(normalise(x, (Norm){.kind = NORM_LAYER, .epsilon = EPSILON}), shift, scale);
}

static Value modulate_next(Vectors *vectors, Value x)
{
    vectors->taken += 2;
    return normed_and_modulated(x, vectors->items[vectors->taken - 2], vectors->items[vectors->taken - 1]);
}

static Value add_gated_next(Vectors *vectors, Value x, Value branch)
{
    return add_gated(x, vectors->items[vectors->taken++], branch);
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

/* Linears that are declared one after another share a product. */
static Heads project_heads(Scope block, const Names *names, Value h)
{
    const int64_t width = value_extent(h, -1);
    Heads heads = {.q = project(block, names->q, h, width, SPLIT_OUT)};
    heads.k = project(block, names->k, h, width, SPLIT_OUT);
    heads.v = project(block, names->v, h, width, SPLIT_OUT);
    return heads;
}

/* Without `angles` nothing is turned. */
static Value normed_and_turned(Scope norm, const FluxTransformer *config, Value x, Value angles)
{
    x = rms_norm(norm, x, (Norm){.group = config->head_width, .epsilon = EPSILON});
    return value_exists(angles) ? rope(x, angles, (Rope){.head_width = config->head_width, .adjacent = true}) : x;
}

static Heads place_heads(Scope block, const FluxTransformer *config, const Names *names, Heads heads, Value angles)
{
    heads.q = normed_and_turned(child(block, names->q_norm), config, heads.q, angles);
    heads.k = normed_and_turned(child(block, names->k_norm), config, heads.k, angles);
    return heads;
}

static Value attend(const FluxTransformer *config, Heads heads)
{
    return attention(heads.q, heads.k, heads.v, (Attention){.head_width = config->head_width});
}

/* All that one stream of a double block does after attention. */
static Value finish_stream(Scope block, Vectors *vectors, const Names *names, Value x, Value attended)
{
    const int64_t width = value_extent(x, -1);
    const Scope mlp = child(block, names->mlp);
    x = add_gated_next(vectors, x, project(block, names->out, attended, width, SPLIT_IN));
    const Value hidden = project(mlp, "net.0.proj", modulate_next(vectors, x), EXPANSION * width, SPLIT_OUT);
    return add_gated_next(vectors, x,
                          project(mlp, "net.2", activate(ACTIVATION_GELU, hidden, (Value){0}), width, SPLIT_IN));
}

/* The picture and the text have weights of their own, and attend to each other. */
static void double_block(Scope block, Step *step, Value *image, Value *text)
{
    Vectors of_image = vectors_of(step, block, "norm1.linear", 6);
    Vectors of_text = vectors_of(step, block, "norm1_context.linear", 6);
    const int64_t words = value_extent(*text, 1);
    /* The text's angles are all 0. */
    Heads a = project_heads(block, &text_names, modulate_next(&of_text, *text));
    a = place_heads(block, step->config, &text_names, a, (Value){0});
    Heads b = project_heads(block, &image_names, modulate_next(&of_image, *image));
    b = place_heads(block, step->config, &image_names, b, slice(step->angles, 0, words, value_extent(*image, 1)));
    Heads both = {.q = CONCAT(1, a.q, b.q)};
    both.k = CONCAT(1, a.k, b.k);
    both.v = CONCAT(1, a.v, b.v);
    const Value y = attend(step->config, both);
    *text = finish_stream(block, &of_text, &text_names, *text, slice(y, 1, 0, words));
    *image = finish_stream(block, &of_image, &image_names, *image, slice(y, 1, words, value_extent(*image, 1)));
}

/* Attention and the MLP run side by side, and one linear takes both. */
static Value single_block(Scope block, Step *step, Value x)
{
    const int64_t width = width_of(step->config);
    Vectors vectors = vectors_of(step, block, "norm.linear", 3);
    const Value h = modulate_next(&vectors, x);
    const Heads heads = project_heads(block, &image_names, h);
    const Value hidden =
        linear(child(block, "proj_mlp"), h,
               (Linear){.out = EXPANSION * width, .bias = true, .split = SPLIT_OUT, .sections = EXPANSION});
    const Value y = attend(step->config, place_heads(block, step->config, &image_names, heads, step->angles));
    const Value both = CONCAT(-1, y, activate(ACTIVATION_GELU, hidden, (Value){0}));
    return add_gated_next(&vectors, x,
                          linear(child(block, "proj_out"), both,
                                 (Linear){.out = width, .bias = true, .split = SPLIT_IN, .sections = 1 + EXPANSION}));
}

/* A token's position is (0, row, column), or all zeros for text. Each axis turns its share of a head's pairs. */
static Value token_angles(Graph *graph, const FluxTransformer *config, int64_t words, Shape latents)
{
    const int64_t columns = latents.dim[2] / FLUX_PATCH, cells = latents.dim[1] / FLUX_PATCH * columns,
                  half = config->head_width / 2;
    double *angles = ARENA_NEW(graph->arena, double, (words + cells) * half), *next = angles + words * half;
    for (int64_t cell = 0; cell < cells; cell++) {
        const int64_t position[3] = {0, cell / columns, cell % columns};
        for (int axis = 0; axis < 3; axis++)
            for (int64_t i = 0; i < config->axes[axis]; i += 2)
                *next++ = (double)position[axis] * pow(ROPE_BASE, -(double)i / (double)config->axes[axis]);
    }
    return rotations(graph, angles, words + cells, half);
}

static Value run_blocks(Scope top, Step *step, Value latents, Value words)
{
    const FluxTransformer *config = step->config;
    const Linear in = {.out = width_of(config), .bias = true, .wide = true};
    Value image = linear(child(top, "x_embedder"), latents, in),
          text = linear(child(top, "context_embedder"), words, in);
    for (int64_t i = 0; i < config->doubles; i++)
        double_block(begin_layer(child(top, "transformer_blocks"), i), step, &image, &text);
    Value x = CONCAT(1, text, image);
    for (int64_t i = 0; i < config->singles; i++)
        x = single_block(begin_layer(child(top, "single_transformer_blocks"), i), step, x);
    begin_block(top);
    /* Here, and only here, the scale comes before the shift. */
    const Vectors last = vectors_of(step, top, "norm_out.linear", 2);
    x = normed_and_modulated(slice(x, 1, value_extent(words, 1), value_extent(latents, 1)), last.items[1],
                             last.items[0]);
    return linear(child(top, "proj_out"), x, (Linear){.out = config->channels, .bias = true, .wide = true});
}

/* After the text come either the vectors that were made ahead, or the last two. */
enum { CONDITION_TEXT, CONDITION_MODULATION, CONDITION_POOLED = CONDITION_MODULATION, CONDITION_GUIDANCE };

void flux_conditions(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *options)
{
    const FluxTransformer *config = model->main->spec;
    out[CONDITION_TEXT] = t5_text(graph, model, batch, options);
    if (options && !options->beside_training) {
        out[CONDITION_MODULATION] = input(graph, FLUX_MODULATION, graph->precision,
                                          SHAPE(batch, options->steps, vector_count(config) * width_of(config)));
        return;
    }
    out[CONDITION_POOLED] = options ? input(graph, CLIP_POOLED, graph->precision, SHAPE(batch, config->pooled_width))
                                    : column(graph, model, CLIP_POOLED, batch);
    out[CONDITION_GUIDANCE] =
        thousand_times(graph, options ? options->guidance : ((const Flux *)model->spec)->guidance, batch);
}

/* A sampler's times are rounded as in flux_modulate, and training's not at all. */
static Value times_of(Graph *graph, FlowInput input)
{
    const DType dtype = value_exists(input.step) ? graph->precision : DTYPE_F32;
    const Value times = convert(input.t, dtype, 1000, 0);
    return dtype == DTYPE_F32 ? times : cast(convert(convert(times, dtype, 0.001, 0), dtype, 1000, 0), DTYPE_F32);
}

/* From [B, steps, width] to F32 [B, width]. */
static Value rows_of_step(Value all, Value step)
{
    const int64_t batch = value_extent(all, 0);
    Value *rows = ARENA_NEW(all.graph->arena, Value, batch);
    for (int64_t i = 0; i < batch; i++)
        rows[i] = embedding(reshape(slice(all, 0, i, 1), shape_tail(value_shape(all))), slice(step, 0, i, 1));
    return batch == 1 ? rows[0] : concat(0, rows, batch);
}

Value flux_velocity(Graph *graph, const Model *model, FlowInput input)
{
    const FluxTransformer *config = model->main->spec;
    const Value text = input.conditions[CONDITION_TEXT];
    const Shape latents = shape_tail(value_shape(input.x));
    Step step = {.config = config};
    if (value_exists(input.conditions[CONDITION_GUIDANCE]))
        step.conditioning = conditioning(graph, config, times_of(graph, input), input.conditions[CONDITION_GUIDANCE],
                                         input.conditions[CONDITION_POOLED]);
    else
        step.ahead = rows_of_step(input.conditions[CONDITION_MODULATION], input.step);
    step.angles = token_angles(graph, config, value_extent(text, 1), latents);
    return unpatchify(run_blocks(root(graph), &step, patchify(input.x, FLUX_PATCH), text), FLUX_PATCH, latents);
}
