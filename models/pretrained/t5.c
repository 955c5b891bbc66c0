/* T5's config, its network and its place in a model. */
#include "models/pretrained/t5.h"

#include "models/pretrained/locate.h"
#include "models/pretrained/parts.h"

#include <inttypes.h>

#define TOKENS "t5_tokens"

static void read_keys(HubConfig *file, void *out)
{
    T5Config *config = out;
    hub_insist_on_kind(file, "model_type", "t5", "a T5");
    config->vocab = hub_size(file, "vocab_size", 32128);
    config->width = hub_size(file, "d_model", HUB_REQUIRED);
    config->layers = hub_layers(file, "num_layers");
    config->heads = hub_size(file, "num_heads", HUB_REQUIRED);
    config->head_width = hub_size(file, "d_kv", 64);
    config->hidden = hub_size(file, "d_ff", HUB_REQUIRED);
    config->buckets = hub_size(file, "relative_attention_num_buckets", 32);
    config->farthest = hub_size(file, "relative_attention_max_distance", 128);
    config->epsilon = hub_real(file, "layer_norm_epsilon", 1e-6);
    const bool says_nothing = hub_says(file, "feed_forward_proj", NULL);
    config->gated = says_nothing ? config->gated : hub_says(file, "feed_forward_proj", "gated-gelu");
    if (!config->gated && !says_nothing && !hub_says(file, "feed_forward_proj", "relu"))
        hub_refuse(file, "feed_forward_proj", "\"gated-gelu\" or \"relu\", since no other is supported");
    if (config->buckets < 4 || config->farthest <= config->buckets / 4)
        hub_refuse(file, "relative_attention_num_buckets",
                   "at least 4, and under four times relative_attention_max_distance");
}

static bool measure(void *out, const WeightFiles *files, Error *error)
{
    T5Config *config = out;
    const Shape tokens = stored_shape(files, "shared.weight"),
                down = stored_shape(files, "encoder.block.0.layer.1.DenseReluDense.wo.weight");
    const Shape bias = stored_shape(files, "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight");
    *config = (T5Config){config->weights,       .vocab = tokens.dim[0], .width = tokens.dim[1], .heads = bias.dim[1],
                         .hidden = down.dim[1], .buckets = bias.dim[0], .farthest = 128,        .epsilon = 1e-6};
    config->layers = stored_layers(files, "encoder.block.", ".layer.0.SelfAttention.q.weight");
    config->head_width =
        stored_shape(files, "encoder.block.0.layer.0.SelfAttention.q.weight").dim[0] / int_max(1, config->heads);
    config->gated = stored_shape(files, "encoder.block.0.layer.1.DenseReluDense.wi_1.weight").rank;
    return (config->vocab && config->width && config->heads && config->head_width && config->hidden &&
            config->buckets >= 4 && config->buckets / 4 < config->farthest) ||
           refuse_stored(files, config->weights, "encoder of a T5", error);
}

static const NetworkFiles t5_files = {
    "model",   "pytorch_model", "text_encoder_2",
    read_keys, measure,         "--include '*.json' --include '*.safetensors' --include spiece.model"};

bool t5_read(T5Config *out, Arena *arena, const char *folder, const char *name, Error *error)
{
    /* Where the config does not say: a pipeline's is of version 1.1. */
    *out = (T5Config){.gated = true};
    return network_find_part(out, &out->weights, arena, folder, name, &t5_files, error);
}

bool t5_find(T5Config *out, Arena *arena, const char *name, bool needs_weights, Error *error)
{
    *out = (T5Config){0};
    return network_find(out, &out->weights, arena, name, &t5_files, needs_weights, error);
}

/* A pipeline keeps it in a folder of its own. */
TextInput t5_tokenizer(Arena *arena, const T5Config *config)
{
    const char *folder = path_parent(arena, config->weights);
    const char *apart = path_join(arena, path_parent(arena, folder), "tokenizer_2");
    return (TextInput){.folder = text_equal(path_name(folder), t5_files.subfolder) ? apart : folder};
}

Column t5_column(const T5Config *config, int64_t tokens)
{
    return (Column){T5_TEXT, DTYPE_F32, SHAPE(tokens, config->width), .scale = 1};
}

/* ---- The network ---- */

static Value norm(Scope scope, const T5Config *config, Value x)
{
    return rms_norm(scope, x, (Norm){.epsilon = config->epsilon});
}

/* Half of the buckets are for keys after the query. Near ones have a bucket each, and further ones share them ever
 * more. */
static int32_t bucket_of(const T5Config *config, int64_t distance)
{
    const int64_t half = config->buckets / 2, exact = half / 2, away = distance < 0 ? -distance : distance;
    const double share =
        away < exact ? 0 : log((double)away / (double)exact) / log((double)config->farthest / (double)exact);
    const int64_t bucket =
        away < exact ? away : int_min(half - 1, exact + (int64_t)(share * (double)(half - exact) + 1e-9));
    return (int32_t)(bucket + (distance > 0 ? half : 0));
}

/* The first layer's table serves them all. */
static Value position_bias(Scope scope, const T5Config *config, int64_t length)
{
    int32_t *buckets = ARENA_NEW(scope.graph->arena, int32_t, 2 * length - 1);
    for (int64_t i = 0; i < 2 * length - 1; i++)
        buckets[i] = bucket_of(config, i - (length - 1));
    const Value weight = parameter(child(scope, "0.layer.0.SelfAttention.relative_attention_bias"), "weight",
                                   SHAPE(config->buckets, config->heads), (Init){0});
    return embedding(weight, constant(scope.graph, DTYPE_I32, SHAPE(2 * length - 1), buckets));
}

static Value t5_attention(Scope scope, const T5Config *config, Value x, Value bias)
{
    const Scope heads = child(scope, "SelfAttention");
    const Linear in = {.out = config->heads * config->head_width, .split = SPLIT_OUT};
    const Value h = norm(child(scope, "layer_norm"), config, x);
    /* T5 does not scale its scores, so this undoes what attention does. */
    const Value q =
        convert(linear(child(heads, "q"), h, in), scope.graph->precision, sqrt((double)config->head_width), 0);
    const Value k = linear(child(heads, "k"), h, in);
    const Value y =
        biased_attention(q, k, linear(child(heads, "v"), h, in), bias, (Attention){.head_width = config->head_width});
    return add(x, linear(child(heads, "o"), y, (Linear){.out = config->width, .split = SPLIT_IN}));
}

static Value t5_mlp(Scope scope, const T5Config *config, Value x)
{
    const Scope mlp = child(scope, "DenseReluDense");
    const Linear up = {.out = config->hidden, .split = SPLIT_OUT};
    const Value h = norm(child(scope, "layer_norm"), config, x);
    const Value hidden = linear(child(mlp, config->gated ? "wi_0" : "wi"), h, up);
    const Value y = config->gated ? activate(ACTIVATION_GELU, hidden, linear(child(mlp, "wi_1"), h, up))
                                  : activate(ACTIVATION_RELU, hidden, (Value){0});
    return add(x, linear(child(mlp, "wo"), y, (Linear){.out = config->width, .split = SPLIT_IN}));
}

static void encode(Sampler *sampler, const Model *model)
{
    const T5Config *config = sampler->component->spec;
    (void)model;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Scope blocks = child(root(graph), "encoder.block");
    const int64_t length = sampler->options.text_length;
    Value x = embedding(table(child(root(graph), "shared"), (Table){.rows = config->vocab, .width = config->width}),
                        input(graph, TOKENS, DTYPE_I32, SHAPE(1, length)));
    const Value bias = position_bias(blocks, config, length);
    for (int64_t i = 0; i < config->layers; i++) {
        const Scope layer = begin_layer(blocks, i);
        x = t5_mlp(child(layer, "layer.1"), config, t5_attention(child(layer, "layer.0"), config, x, bias));
    }
    begin_block(blocks);
    graph_add_output(graph, PORT_SAMPLES, norm(child(root(graph), "encoder.final_layer_norm"), config, x));
}

/* ---- In a model ---- */

static bool follow_data(Model *model, const T5Config *config, Error *error)
{
    const Column *text = NULL;
    if (!require_column(&text, model, (const char *[]){T5_TEXT, NULL}, 2, "[tokens, width], or captions", error))
        return false;
    model->sample_defaults.text_length = text->shape.dim[0];
    return text->shape.dim[1] == config->width ||
           error_input(error,
                       "%s: a row of '" T5_TEXT "' has the shape %s, but the model's T5 is %" PRId64
                       " wide; encode it with that one",
                       model->data.source, shape_text(text->shape).text, config->width);
}

bool t5_add(Model *model, const T5Config *config, TextInput tokenizer, Error *error)
{
    static const char *const unused[] = {"encoder.embed_tokens.*", "decoder.*", "lm_head.*", NULL};
    static const char *const in_loras[] = {"lora_te3_", "lora_te2_", "text_encoder_2_",
                                           "text_encoders_t5xxl_transformer_", NULL};
    const Component *t5 =
        model_add_component(model, (Component){"t5", config, .frozen = true, .follows_file = true,
                                               .parts = common_divisor(config->heads, config->hidden),
                                               .path = config->weights, .unused = unused, .lora_prefixes = in_loras});
    model_add_text_input(model, (TextInput){TOKENS, NULL, TOKENIZER_T5, tokenizer.folder, "T5", 0, config->vocab, NULL,
                                            tokenizer.fetch});
    model_add_segment(model, (Segment){"t5", t5, encode, .makes = T5_TEXT});
    return !model->kind->objective || follow_data(model, config, error);
}

Value t5_text(Graph *graph, const Model *model, int64_t batch, const SampleOptions *options)
{
    const T5Config *config = model_component(model, "t5")->spec;
    return options ? input(graph, T5_TEXT, graph->precision, SHAPE(batch, options->text_length, config->width))
                   : column(graph, model, T5_TEXT, batch);
}
