/* A GPT over a grid of tokens, in reading order. The class is the first token, and is added to every other too. */
#include "models/transformer.h"

#include <inttypes.h>

typedef struct {
    Transformer body;
    int64_t vocab, class_offset;
    double token_noise;
} ImageGpt;

static const Option options[] = {
    TRANSFORMER_OPTIONS(ImageGpt),
    {"vocab", OPTION_INT(ImageGpt, vocab), .min = 2, .max = 1e7, .help = "how many tokens there are"},
    {"class_offset", OPTION_INT(ImageGpt, class_offset), .fallback = "null",
     .help = "the embedding row of class 0; by default vocab"},
    {"token_noise", OPTION_REAL(ImageGpt, token_noise), .fallback = "0", .max = 1,
     .help = "share of input tokens replaced in training; the targets stay"},
    {0},
};

enum { NOISE_TOKEN = 1000 };

static Shape grid_of(const Model *model)
{
    return schema_find(&model->data, "indices")->shape;
}

static Value grid_angles(Graph *graph, const Model *model)
{
    const ImageGpt *spec = model->spec;
    return transformer_angles(graph, &spec->body, 0, grid_of(model).dim[0], grid_of(model).dim[1]);
}

/* [B] to [B, 1] */
static Value class_tokens(const ImageGpt *spec, Value labels)
{
    return reshape(convert(labels, DTYPE_I32, 1, (double)spec->class_offset), SHAPE(value_extent(labels, 0), 1));
}

/* From tokens [B, T] and their class tokens [B, 1] to what the head reads. */
static Value features(const Model *model, Value tokens, Value classes, Sequence sequence)
{
    const ImageGpt *spec = model->spec;
    const Scope scope = child(root(tokens.graph), "transformer");
    const Value rows = table(child(scope, "wte"), (Table){spec->vocab + model->traits.classes, spec->body.dim,
                                                          spec->body.embed_std, model->traits.has_null});
    const Value own = embedding(rows, tokens);
    return transformer(scope, &spec->body, add(own, repeat(embedding(rows, classes), value_extent(tokens, 1))),
                       sequence);
}

static Value head_weight(Graph *graph, const ImageGpt *spec)
{
    return linear_weight(child(root(graph), "lm_head"), spec->body.dim,
                         (Linear){.out = spec->vocab, .start = START_ZERO});
}

static Value objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    const ImageGpt *spec = model->spec;
    const int64_t length = shape_count(grid_of(model));
    const Value at = places(graph, batch);
    const Value targets = reshape(column(graph, model, "indices", batch), SHAPE(batch, length));
    const Value noisy = drop(targets, at,
                             (Draw){.seed = seed,
                                    .purpose = PURPOSE_TOKEN_NOISE,
                                    .rate = spec->token_noise,
                                    .replacement = (double)(NOISE_TOKEN % spec->vocab),
                                    .each = true});
    const Value labels = drop(column(graph, model, "labels", batch), at,
                              (Draw){.seed = seed,
                                     .purpose = PURPOSE_CONDITION,
                                     .rate = spec->body.cond_dropout,
                                     .replacement = (double)model->traits.classes});
    const Value classes = class_tokens(spec, labels);
    const Value tokens = length > 1 ? CONCAT(1, classes, slice(noisy, 1, 0, length - 1)) : classes;

    const Value x = features(model, tokens, classes, (Sequence){.angles = grid_angles(graph, model), .causal = true});
    const Value losses = reshape(head_loss(x, head_weight(graph, spec), targets), SHAPE(batch, length, 1));
    return reshape(convert(pool(losses), DTYPE_F32, 1 / (double)length, 0), SHAPE(batch));
}

/* ---- Sampling. With guidance, each sample is decoded twice in one batch: with its class, then with the null one. */

/* What is carried from one token to the next. */
typedef struct {
    Value classes, latest, position, tokens;
} Decoder;

static Decoder decoder_of(Graph *graph, const Sampler *sampler, const Model *model)
{
    const Shape rows = SHAPE(sampler->options.cfg == 1 ? sampler->batch : 2 * sampler->batch, 1);
    Decoder decoder = {.classes = variable(graph, "classes", DTYPE_I32, rows)};
    decoder.latest = variable(graph, "latest", DTYPE_I32, rows);
    decoder.position = variable(graph, "position", DTYPE_I32, SHAPE(1));
    decoder.tokens = variable(graph, "tokens", DTYPE_I32, SHAPE(sampler->batch, shape_count(grid_of(model))));
    return decoder;
}

static void begin_decoding(Graph *graph, const Sampler *sampler, const Model *model)
{
    const Decoder decoder = decoder_of(graph, sampler, model);
    Value labels = column(graph, model, "labels", sampler->batch);
    if (sampler->options.cfg != 1)
        labels = CONCAT(0, labels, fill(graph, DTYPE_I32, value_shape(labels), (double)model->traits.classes));
    assign(decoder.classes, class_tokens(model->spec, labels));
    assign(decoder.latest, decoder.classes);
    assign(decoder.position, fill(graph, DTYPE_I32, SHAPE(1), 0));
}

static void decode_token(Graph *graph, const Sampler *sampler, const Model *model)
{
    const ImageGpt *spec = model->spec;
    const SampleOptions *how = &sampler->options;
    const Decoder decoder = decoder_of(graph, sampler, model);
    const Value all_angles = grid_angles(graph, model);
    const int64_t length = value_extent(all_angles, 0), half = value_extent(all_angles, 2);
    const Value angles = embedding(reshape(all_angles, SHAPE(length, 2 * half)), decoder.position);

    Value x = features(model, decoder.latest, decoder.classes,
                       (Sequence){reshape(angles, SHAPE(1, 2, half)), true, decoder.position, length});
    x = reshape(x, SHAPE(value_extent(x, 0), spec->body.dim));
    const Value logits = guide(matrix_product(x, head_weight(graph, spec), (Value){0}, DTYPE_F32), how->cfg);
    Value token = pick(logits, places(graph, sampler->batch), decoder.position, decoder.tokens,
                       (Pick){how->seed, how->temperature, how->top_k});
    token = reshape(token, SHAPE(sampler->batch, 1));
    assign(decoder.latest, how->cfg == 1 ? token : CONCAT(0, token, token));
    assign(decoder.position, convert(decoder.position, DTYPE_I32, 1, 1));
}

static void sample(Sampler *sampler, const Model *model)
{
    begin_decoding(sampler_add_phase(sampler, 1), sampler, model);
    decode_token(sampler_add_phase(sampler, shape_count(grid_of(model))), sampler, model);
    Graph *end = sampler_add_phase(sampler, 1);
    graph_add_output(end, PORT_SAMPLES,
                     reshape(decoder_of(end, sampler, model).tokens, shape_prepend(sampler->batch, grid_of(model))));
}

static bool configure(Model *model, Error *error)
{
    ImageGpt *spec = model->spec;
    if (spec->class_offset == OPTION_UNSET)
        spec->class_offset = spec->vocab;
    if (spec->class_offset > spec->vocab)
        return error_input(error,
                           "model.class_offset=%" PRId64 " puts classes past the end of the embedding table; use "
                           "at most model.vocab, %" PRId64,
                           spec->class_offset, spec->vocab);
    model->traits.subject = "indices";
    model->traits.vocab = spec->vocab;
    const Column *indices = NULL;
    return require_column(&indices, model, (const char *[]){"indices", NULL}, 2, "a grid of tokens, [height, width]",
                          error) &&
           transformer_configure(model, &spec->body, error);
}

/* The original shares its class with latent_dit, and so has a time MLP that it never runs. Zeros do for that. */
static void add_extras(Extras *extras, Arena *arena, const Model *model)
{
    const ImageGpt *spec = model->spec;
    const int64_t dim = spec->body.dim;
    const float *zeros = ARENA_NEW(arena, float, shape_count(SHAPE(dim, dim)));
    for (int layer = 0; layer <= 2; layer += 2) {
        LIST_PUSH(arena, *extras, (Extra){text_format(arena, "time_mlp.%d.weight", layer), SHAPE(dim, dim), zeros});
        LIST_PUSH(arena, *extras, (Extra){text_format(arena, "time_mlp.%d.bias", layer), SHAPE(dim), zeros});
    }
    transformer_extras(extras, arena, &spec->body);
}

const ModelKind image_gpt_kind = {
    .name = "image_gpt",
    .summary = "a class-conditioned GPT over a grid of tokens",
    .options = options,
    .spec_bytes = sizeof(ImageGpt),
    .columns = {"indices", "labels"},
    .unused = {"rotary.*", "time_mlp.*"},
    .extras = add_extras,
    .configure = configure,
    .objective = objective,
    .sampler = sample,
    .sampler_reads = SAMPLER_TOKENS,
    .sample_defaults = {.cfg = 1, .temperature = 1},
};
