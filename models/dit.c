/* The standard diffusion transformer (DiT), with adaLN-Zero, trained by flow matching. By default it is SiT, under
 * SiT's tensor names. Its options are later recipes: docs/dit.md describes them. */
#include "models/align.h"
#include "models/flow.h"
#include "models/pretrained/encoders.h"
#include "models/pretrained/t5.h"

#include <inttypes.h>

typedef enum { MLP_GELU, MLP_SWIGLU } MlpKind;
typedef enum { PREDICT_VELOCITY, PREDICT_DATA } Prediction;

typedef struct {
    int64_t dim, layers, heads, patch, expansion, classes;
    double cond_dropout, t_shift, token_drop;
    TimeDistribution t_dist;
    NormKind norm;
    MlpKind mlp;
    Prediction predict;
    bool qk_norm, rope, value_residual, learn_sigma;
    const char *t5;
    int64_t text_tokens;
} Dit;

static const char *const norm_names[] = {[NORM_LAYER] = "layer", [NORM_RMS] = "rms", NULL};
static const char *const mlp_names[] = {"gelu", "swiglu", NULL};
static const char *const prediction_names[] = {"velocity", "data", NULL};

static const Option options[] = {
    {"dim", OPTION_INT(Dit, dim), .fallback = "768", .min = 4, .max = 65536, .help = "width of each token"},
    {"layers", OPTION_INT(Dit, layers), .fallback = "12", .min = 1, .max = 1000, .help = "transformer blocks"},
    {"heads", OPTION_INT(Dit, heads), .fallback = "12", .min = 1, .help = "attention heads; must divide dim"},
    {"patch", OPTION_INT(Dit, patch), .fallback = "2", .min = 1, .help = "cells along the side of a token"},
    {"expansion", OPTION_INT(Dit, expansion), .fallback = "4", .min = 1, .max = 64,
     .help = "width of the MLP, in multiples of dim"},
    {"classes", OPTION_INT(Dit, classes), .fallback = "auto", .min = 1, .max = 1e7, .automatic = "auto",
     .help = "rows of the label table, besides the null class; auto takes the data's"},
    {"cond_dropout", OPTION_REAL(Dit, cond_dropout), .fallback = "0.1", .max = 1,
     .help = "share of samples trained without their condition, which classifier-free guidance needs"},
    {"t_dist", OPTION_CHOICE(Dit, t_dist, time_distribution_names), .fallback = "uniform",
     .help = "distribution of the training timesteps"},
    {"t_shift", OPTION_REAL(Dit, t_shift), .fallback = "1", .min = 0.001, .max = 1000,
     .help = "shifts those timesteps; above 1, towards noise"},
    {"norm", OPTION_CHOICE(Dit, norm, norm_names), .fallback = "layer", .help = "the norm that adaLN modulates"},
    {"qk_norm", OPTION_BOOL(Dit, qk_norm), .fallback = "false", .help = "an RMSNorm on each head's queries and keys"},
    {"rope", OPTION_BOOL(Dit, rope), .fallback = "false",
     .help = "rotary positions by row and column, besides the fixed ones"},
    {"mlp", OPTION_CHOICE(Dit, mlp, mlp_names), .fallback = "gelu",
     .help = "swiglu is two thirds as wide, and so has as many weights"},
    {"value_residual", OPTION_BOOL(Dit, value_residual), .fallback = "false",
     .help = "mixes the first block's attention values into every later block's"},
    {"predict", OPTION_CHOICE(Dit, predict, prediction_names), .fallback = "velocity",
     .help = "what the network outputs; data suits patches with about as many values as dim"},
    {"token_drop", OPTION_REAL(Dit, token_drop), .fallback = "0", .max = 1, .below_max = true,
     .help = "share of tokens that skip all but the first two and last two blocks in training, such as 0.75"},
    {"learn_sigma", OPTION_BOOL(Dit, learn_sigma), .fallback = "false",
     .help = "doubles the output's channels and ignores the second half, as SiT's published weights need"},
    {"t5", OPTION_PATH(Dit, t5), .fallback = "null", .incidental = true,
     .help = "a T5, such as google/flan-t5-small, with which the model reads captions in place of labels"},
    {"text_tokens", OPTION_INT(Dit, text_tokens), .fallback = "32", .min = 1, .max = 4096,
     .help = "what a caption is padded or cut to"},
    {0},
};

enum { TIME_FEATURES = 256, DENSE_LAYERS = 2 /* at each end, under token_drop */ };

static const double epsilon = 1e-6, deviation = 0.02;

/* ---- Positions ---- */

typedef struct {
    int64_t rows, columns;
} Grid;

static Grid grid_of(const Dit *spec, Shape image)
{
    return (Grid){image.dim[1] / spec->patch, image.dim[2] / spec->patch};
}

/* [words + tokens, 2 * count]: zeros for text, and then the angles of each token's column, then of its row, at `count`
 * frequencies. */
static const double *grid_angles(Arena *arena, int64_t words, Grid grid, int64_t count)
{
    double *all = ARENA_NEW(arena, double, (words + grid.rows * grid.columns) * 2 * count),
           *angles = all + words * 2 * count;
    for (int64_t k = 0; k < count; k++) {
        const double frequency = pow(10000, -(double)k / (double)count);
        for (int64_t token = 0; token < grid.rows * grid.columns; token++) {
            const int64_t row = token / grid.columns, column = token % grid.columns;
            angles[2 * token * count + k] = (double)column * frequency;
            angles[(2 * token + 1) * count + k] = (double)row * frequency;
        }
    }
    return all;
}

/* [tokens, dim], in quarters: sines and cosines for the column, then for the row. */
static const float *fixed_positions(Arena *arena, Grid grid, int64_t dim)
{
    const int64_t count = dim / 4;
    const double *angles = grid_angles(arena, 0, grid, count);
    float *positions = ARENA_NEW(arena, float, grid.rows *grid.columns *dim);
    for (int64_t half = 0; half < 2 * grid.rows * grid.columns; half++) {
        for (int64_t k = 0; k < count; k++) {
            positions[2 * half * count + k] = (float)sin(angles[half * count + k]);
            positions[(2 * half + 1) * count + k] = (float)cos(angles[half * count + k]);
        }
    }
    return positions;
}

/* ---- The input ---- */

static Value embed_patches(Scope top, const Dit *spec, Value images)
{
    const Grid grid = grid_of(spec, shape_tail(value_shape(images)));
    const Value patches = linear(child(top, "x_embedder.proj"), patchify(images, spec->patch),
                                 (Linear){.out = spec->dim,
                                          .bias = true,
                                          .xavier = true,
                                          .filter = SHAPE(value_extent(images, 1), spec->patch, spec->patch)});
    const Value positions = constant(top.graph, DTYPE_F32, shape_tail(value_shape(patches)),
                                     fixed_positions(top.graph->arena, grid, spec->dim));
    return add(patches, for_each_sample(positions, value_extent(images, 0)));
}

/* The text's tokens come before the picture's in the stream, or else there are none. */
static Value with_text(Scope top, const Dit *spec, Value text, Value patches)
{
    const Linear layer = {.out = spec->dim, .bias = true, .xavier = true, .wide = true};
    return spec->t5 ? CONCAT(1, linear(child(top, "text_embedder.tokens"), text, layer), patches) : patches;
}

static Value without_text(Value x, int64_t words)
{
    return slice(x, 1, words, value_extent(x, 1) - words);
}

/* [B, dim]: what every modulation is a linear function of. */
static Value embed_condition(Scope top, const Model *model, Value t, Value given)
{
    const Dit *spec = model->spec;
    const Linear layer = {.out = spec->dim, .bias = true, .xavier = true, .std = deviation, .wide = true};
    const Value hidden = linear(child(top, "t_embedder.mlp.0"), sinusoid(t, TIME_FEATURES, 1, 10000), layer);
    Value sum = linear(child(top, "t_embedder.mlp.2"), activate(ACTIVATION_SILU, hidden, (Value){0}), layer);
    if (model->traits.classes) {
        const Table labels = {model->traits.classes, spec->dim, deviation, model->traits.has_null};
        sum = add(sum, embedding(table(child(top, "y_embedder.embedding_table"), labels), given));
    } else if (spec->t5) {
        const Value mean = convert(pool(cast(given, DTYPE_F32)), DTYPE_F32, 1 / (double)value_extent(given, 1), 0);
        sum = add(sum, reshape(linear(child(top, "text_embedder.mean"), mean, layer), value_shape(sum)));
    } else if (value_exists(given)) {
        sum = add(sum, linear(child(top, "y_embedder.linear"), given, layer));
    }
    return activate(ACTIVATION_SILU, sum, (Value){0});
}

/* ---- A block ---- */

/* What blocks read besides the stream, for the tokens that they see. All but the first may be absent. */
typedef struct {
    Value condition, angles, first_values;
    TokenChoice choice;    /* among the picture's */
    int64_t words;         /* tokens of text, which every block sees */
    int64_t aligned_layer; /* from 1, or 0: the stream after it is kept in `aligned` */
    AlignedTokens *aligned;
} Context;

/* So many vectors for each sample, side by side. They start at zero, which makes a block the identity. */
static Value modulation(Scope scope, const Dit *spec, Value condition, int64_t count, Split split)
{
    return linear(child(scope, "adaLN_modulation.1"), condition,
                  (Linear){.out = count * spec->dim, .bias = true, .start = START_ZERO, .split = split, .wide = true});
}

static Value adaptive_norm(const Dit *spec, Value x, Value shift, Value scale)
{
    return modulate(normalise(x, (Norm){.kind = spec->norm, .epsilon = epsilon}), shift, scale);
}

static Linear expanding(int64_t width, int64_t sections)
{
    return (Linear){.out = sections * width, .bias = true, .xavier = true, .split = SPLIT_OUT, .sections = sections};
}

static Linear contracting(const Dit *spec)
{
    return (Linear){.out = spec->dim, .bias = true, .xavier = true, .split = SPLIT_IN};
}

static Value query_or_key(Scope norm, const Dit *spec, Value x, Value angles)
{
    const int64_t head_width = spec->dim / spec->heads;
    if (spec->qk_norm)
        x = rms_norm(norm, x, (Norm){.group = head_width, .epsilon = epsilon});
    return spec->rope ? rope(x, angles, (Rope){.head_width = head_width}) : x;
}

static Value self_attention(Scope scope, const Dit *spec, Value x, Context *context)
{
    const Value qkv = linear(child(scope, "qkv"), x, expanding(spec->dim, 3));
    const Value q = query_or_key(child(scope, "q_norm"), spec, section(qkv, 0, 3), context->angles);
    const Value k = query_or_key(child(scope, "k_norm"), spec, section(qkv, 1, 3), context->angles);
    Value v = section(qkv, 2, 3);
    if (value_exists(context->first_values)) {
        const Value own = parameter(scope, "lambda1", (Shape){0}, (Init){INIT_CONSTANT, 0.5});
        v = mix(own, v, parameter(scope, "lambda2", (Shape){0}, (Init){INIT_CONSTANT, 0.5}), context->first_values);
    } else if (spec->value_residual) {
        context->first_values = v;
    }
    const Value y = attention(q, k, v, (Attention){.head_width = spec->dim / spec->heads});
    return linear(child(scope, "proj"), y, contracting(spec));
}

static int64_t mlp_width(const Dit *spec)
{
    const int64_t plain = spec->expansion * spec->dim;
    return spec->mlp == MLP_SWIGLU ? round_up(2 * plain / 3, 16) : plain;
}

static Value feed_forward(Scope scope, const Dit *spec, Value x)
{
    if (spec->mlp == MLP_GELU) {
        const Value hidden = linear(child(scope, "fc1"), x, expanding(mlp_width(spec), 1));
        return linear(child(scope, "fc2"), activate(ACTIVATION_GELU, hidden, (Value){0}), contracting(spec));
    }
    const Value both = linear(child(scope, "w12"), x, expanding(mlp_width(spec), 2));
    const Value gate = section(both, 0, 2);
    return linear(child(scope, "w3"), activate(ACTIVATION_SILU, gate, section(both, 1, 2)), contracting(spec));
}

static Value block(Scope layer, const Dit *spec, Value x, Context *context)
{
    enum { SHIFT, SCALE, GATE, MLP_SHIFT, MLP_SCALE, MLP_GATE, VECTORS };
    const Value all = modulation(layer, spec, context->condition, VECTORS, SPLIT_IN);
    Value vectors[VECTORS];
    for (int i = 0; i < VECTORS; i++)
        vectors[i] = section(all, i, VECTORS);

    Value h = adaptive_norm(spec, x, vectors[SHIFT], vectors[SCALE]);
    x = add_gated(x, vectors[GATE], self_attention(child(layer, "attn"), spec, h, context));
    h = adaptive_norm(spec, x, vectors[MLP_SHIFT], vectors[MLP_SCALE]);
    return add_gated(x, vectors[MLP_GATE], feed_forward(child(layer, "mlp"), spec, h));
}

/* ---- The network ---- */

static Value blocks(Scope top, const Dit *spec, Value x, Context *context, Range layers)
{
    for (int64_t i = layers.begin; i < layers.end; i++) {
        x = block(begin_layer(child(top, "blocks"), i), spec, x, context);
        if (i + 1 == context->aligned_layer) {
            context->aligned->stream = without_text(x, context->words);
            context->aligned->choice = context->choice;
        }
    }
    return x;
}

/* The text of `stream`, and then other tokens in place of its picture's. */
static Value after_text(const Context *context, Value stream, Value picture)
{
    return context->words ? CONCAT(1, slice(stream, 1, 0, context->words), picture) : picture;
}

static Value chosen_of(const Context *context, Value stream)
{
    return after_text(context, stream, gather_tokens(without_text(stream, context->words), context->choice));
}

/* The middle blocks, as training runs them: on a few of each sample's tokens. A learned token then fills the gaps. */
static Value sparse_blocks(Scope top, const Dit *spec, Value x, Context context, Range layers, uint64_t seed)
{
    const int64_t batch = value_extent(x, 0), tokens = value_extent(x, 1) - context.words;
    const int64_t count = int_max(1, llround((1 - spec->token_drop) * (double)tokens));
    context.choice = choose_tokens(sample_ids(top.graph, batch), tokens, count, seed);
    if (spec->rope)
        context.angles = reshape(chosen_of(&context, for_each_sample(context.angles, batch)),
                                 shape_with(value_shape(context.angles), 0, batch * (context.words + count)));
    if (spec->value_residual)
        context.first_values = cast(chosen_of(&context, context.first_values), top.graph->precision);
    x = blocks(top, spec, chosen_of(&context, x), &context, layers);
    const Value filler = parameter(top, "mask_token", SHAPE(1, 1, spec->dim), (Init){0});
    return after_text(&context, x, scatter_tokens(without_text(x, context.words), context.choice, filler));
}

static Value blocks_dropping_tokens(Scope top, const Dit *spec, Value x, Context *context, uint64_t seed)
{
    const Range middle = {DENSE_LAYERS, spec->layers - DENSE_LAYERS};
    const Value early = blocks(top, spec, x, context, (Range){0, middle.begin});
    const Value deep = top.graph->training ? sparse_blocks(top, spec, early, *context, middle, seed)
                                           : blocks(top, spec, early, context, middle);
    x = linear(child(top, "fusion_proj"), CONCAT(-1, early, deep),
               (Linear){.out = spec->dim, .bias = true, .xavier = true, .wide = true});
    return blocks(top, spec, x, context, (Range){middle.end, spec->layers});
}

/* Its output has the channel innermost, where `unpatchify` has it outermost. So each token is first turned, as an image
 * of its own whose patches are its cells. */
static Value final_layer(Scope scope, const Dit *spec, Value x, Value condition, Shape image)
{
    const int64_t batch = value_extent(x, 0), tokens = value_extent(x, 1), cells = spec->patch * spec->patch;
    const int64_t channels = image.dim[0], outputs = spec->learn_sigma ? 2 * channels : channels;
    const Value vectors = modulation(scope, spec, condition, 2, SPLIT_NONE), shift = section(vectors, 0, 2);
    x = linear(child(scope, "linear"), adaptive_norm(spec, x, shift, section(vectors, 1, 2)),
               (Linear){.out = cells * outputs, .bias = true, .start = START_ZERO, .wide = true});
    x = slice(reshape(x, SHAPE(batch * tokens, cells, outputs)), -1, 0, channels);
    x = unpatchify(x, 1, SHAPE(channels, spec->patch, spec->patch));
    return unpatchify(reshape(x, SHAPE(batch, tokens, channels * cells)), spec->patch, image);
}

static Value network(Graph *graph, const Model *model, FlowInput input)
{
    const Dit *spec = model->spec;
    const Scope top = root(graph);
    const Shape image = shape_tail(value_shape(input.x));
    Value x = with_text(top, spec, input.conditions[0], embed_patches(top, spec, input.x));
    const Grid grid = grid_of(spec, image);
    AlignedTokens aligned = {.rows = grid.rows, .columns = grid.columns};
    Context context = {.condition = embed_condition(top, model, input.t, input.conditions[0]),
                       .words = value_extent(x, 1) - grid.rows * grid.columns,
                       .aligned_layer = value_exists(input.step) ? 0 : align_layer(model),
                       .aligned = &aligned};
    if (spec->rope) {
        const int64_t pairs = spec->dim / spec->heads / 2;
        context.angles =
            rotations(graph, grid_angles(graph->arena, context.words, grid, pairs / 2), value_extent(x, 1), pairs);
    }
    x = spec->token_drop > 0 ? blocks_dropping_tokens(top, spec, x, &context, input.seed)
                             : blocks(top, spec, x, &context, (Range){0, spec->layers});
    begin_block(top);
    x = final_layer(child(top, "final_layer"), spec, without_text(x, context.words), context.condition, image);
    if (context.aligned_layer)
        align_add_loss(model, aligned);
    return x;
}

/* ---- The kind ---- */

static bool check_sizes(const Dit *spec, Error *error)
{
    if (spec->dim % 4 != 0)
        return error_input(error, "model.dim=%" PRId64 " must be a multiple of 4, for the fixed positions", spec->dim);
    if (spec->token_drop > 0 && spec->layers <= 2 * DENSE_LAYERS)
        return error_input(error,
                           "model.token_drop=%g spares the first two and the last two blocks, and model.layers=%" PRId64
                           " has no others; use 5 or more, or model.token_drop=0",
                           spec->token_drop, spec->layers);
    return check_heads(spec->dim, spec->heads, spec->rope ? 4 : 1, error);
}

static bool find_encoders(Encoders *out, Arena *arena, const void *keys, Error *error)
{
    const Dit *spec = keys;
    T5Config t5;
    if (!spec->t5)
        return true;
    if (!t5_find(&t5, arena, spec->t5, out->needs_weights, error))
        return error_context(error, "model.t5");
    out->text = (Schema){.columns = {t5_column(&t5, spec->text_tokens)}, .column_count = 1};
    return true;
}

static bool read_text(Model *model, Error *error)
{
    const Dit *spec = model->spec;
    T5Config *t5 = ARENA_NEW(model->arena, T5Config, 1);
    model->traits.condition = T5_TEXT;
    model->traits.caption_dropout = spec->cond_dropout;
    if (spec->classes != OPTION_AUTO)
        return error_input(error, "with model.t5 the model reads captions, and no labels; set model.classes=auto");
    return (t5_find(t5, model->arena, spec->t5, false, error) || error_context(error, "model.t5")) &&
           t5_add(model, t5, t5_tokenizer(model->arena, t5), error);
}

static void text_condition(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *sample)
{
    out[0] = t5_text(graph, model, batch, sample);
}

static bool find_condition(Model *model, Error *error)
{
    const Dit *spec = model->spec;
    if (spec->t5)
        return read_text(model, error);
    const int64_t classes = spec->classes == OPTION_AUTO ? OPTION_UNSET : spec->classes;
    const Column *attributes = NULL;
    /* model.classes asks for labels, even where the data has attributes too, or no labels. */
    if (classes != OPTION_UNSET || (schema_find(&model->data, "labels") && !schema_find(&model->data, "cond")))
        return require_labels(model, classes, error);
    if (!schema_find(&model->data, "cond"))
        return true;
    model->traits.condition = "cond";
    return require_column(&attributes, model, (const char *[]){"cond", NULL}, 1, "[attributes]", error);
}

static bool configure(Model *model, Error *error)
{
    const Dit *spec = model->spec;
    ModelTraits *traits = &model->traits;
    const Column *subject = NULL;
    if (!require_column(&subject, model, (const char *[]){"latents", "images", NULL}, 3, "[channels, height, width]",
                        error) ||
        !check_patch(subject, spec->patch, error) || !check_sizes(spec, error) || !find_condition(model, error))
        return false;
    traits->width = spec->dim;
    traits->subject = subject->name;
    traits->size_multiple = spec->patch;
    traits->aligned_layers = spec->layers;
    traits->has_null = traits->condition && spec->cond_dropout > 0;
    traits->parts = common_divisor(spec->heads, mlp_width(spec));
    traits->parts_name = traits->parts == spec->heads ? "model.heads" : "gcd(model.heads, SwiGLU's width)";
    return flow_configure(model,
                          (Flow){.network = network,
                                 .null = (double)traits->classes,
                                 .conditions = spec->t5 ? text_condition : NULL,
                                 .dropout = spec->t5 ? 0 : spec->cond_dropout,
                                 .t = spec->t_dist,
                                 .t_shift = spec->t_shift,
                                 .target = spec->predict == PREDICT_DATA ? FLOW_DATA : FLOW_DATA_MINUS_NOISE},
                          error);
}

static void add_extras(Extras *extras, Arena *arena, const Model *model)
{
    const Dit *spec = model->spec;
    const Grid grid = grid_of(spec, schema_find(&model->data, model->traits.subject)->shape);
    LIST_PUSH(
        arena, *extras,
        (Extra){"pos_embed", SHAPE(1, grid.rows * grid.columns, spec->dim), fixed_positions(arena, grid, spec->dim)});
}

const ModelKind dit_kind = {
    .name = "dit",
    .summary = "the standard adaLN-Zero diffusion transformer, as in SiT, over latents or pixels",
    .options = options,
    .spec_bytes = sizeof(Dit),
    .columns = {"latents", "labels"},
    .unused = {"pos_embed", ALIGN_PROJECTOR},
    .extras = add_extras,
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS,
    .sample_defaults = {.cfg = 1, .steps = 30},
    .encoders = find_encoders,
};
