/* T5's config, its network and its place in a model. */
#include "models/pretrained/t5.h"

#include "core/io/download.h"
#include "models/pretrained/hub_config.h"
#include "models/pretrained/parts.h"

#define TOKENS "t5_tokens"

static void read_keys(HubConfig *file, void *out)
{
    T5Config *config = out;
    config->vocab = hub_size(file, "vocab_size", 32128);
    config->width = hub_size(file, "d_model", HUB_REQUIRED);
    config->layers = hub_layers(file, "num_layers");
    config->heads = hub_size(file, "num_heads", HUB_REQUIRED);
    config->head_width = hub_size(file, "d_kv", 64);
    config->hidden = hub_size(file, "d_ff", HUB_REQUIRED);
    config->buckets = hub_size(file, "relative_attention_num_buckets", 32);
    config->farthest = hub_size(file, "relative_attention_max_distance", 128);
    config->epsilon = hub_real(file, "layer_norm_epsilon", 1e-6);
    hub_insist(file, "feed_forward_proj", "\"gated-gelu\"");
    if (config->buckets < 4 || config->farthest <= config->buckets / 4)
        hub_refuse(file, "relative_attention_num_buckets",
                   "at least 4, and under four times relative_attention_max_distance");
}

bool t5_read(T5Config *out, const char *folder, Error *error)
{
    *out = (T5Config){.folder = folder};
    return hub_read(out, folder, "config.json", read_keys, error);
}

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
    const Value hidden = linear(child(mlp, "wi_0"), h, up);
    const Value y = activate(ACTIVATION_GELU, hidden, linear(child(mlp, "wi_1"), h, up));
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

void t5_add(Model *model, const T5Config *config, const char *tokenizer_folder)
{
    static const char *const unused[] = {"encoder.embed_tokens.*", "decoder.*", "lm_head.*", NULL};
    const char *weights = download_weights(model->arena, path_join(model->arena, config->folder, "model"));
    const Component *t5 = model_add_component(model, (Component){"t5", config, .frozen = true,
                                                                 .parts = common_divisor(config->heads, config->hidden),
                                                                 .path = weights, .unused = unused});
    model_add_text_input(model, (TextInput){TOKENS, NULL, TOKENIZER_T5, tokenizer_folder, "T5", 0, config->vocab,
                                            "raise sample.text_length"});
    model_add_segment(model, (Segment){"t5", t5, encode, .makes = T5_TEXT});
}
