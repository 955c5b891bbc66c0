/* CLIP's config, its network and its place in a model. */
#include "models/pretrained/clip.h"

#include "models/pretrained/locate.h"
#include "models/pretrained/parts.h"

#define TOKENS "clip_tokens"
#define END "clip_end"

static void read_keys(HubConfig *file, void *out)
{
    ClipConfig *config = out;
    config->vocab = hub_size(file, "vocab_size", 49408);
    config->positions = hub_size(file, "max_position_embeddings", 77);
    config->width = hub_size(file, "hidden_size", HUB_REQUIRED);
    config->layers = hub_layers(file, "num_hidden_layers");
    config->heads = hub_size(file, "num_attention_heads", HUB_REQUIRED);
    config->hidden = hub_size(file, "intermediate_size", HUB_REQUIRED);
    config->epsilon = hub_real(file, "layer_norm_eps", 1e-5);
    hub_insist(file, "hidden_act", "\"quick_gelu\"");
    if (config->width % config->heads != 0 || config->positions < 2)
        hub_refuse(file, "hidden_size", "a multiple of num_attention_heads, with at least two positions");
}

/* No tensor tells the heads, which are 64 wide in every published CLIP. */
static bool measure(void *out, const WeightFiles *files, Error *error)
{
    enum { HEAD_WIDTH = 64 };
    ClipConfig *config = out;
    const Shape tokens = stored_shape(files, "embeddings.token_embedding.weight");
    config->vocab = tokens.dim[0];
    config->width = tokens.dim[1];
    config->positions = stored_shape(files, "embeddings.position_embedding.weight").dim[0];
    config->layers = stored_layers(files, "encoder.layers.", ".mlp.fc1.bias");
    config->hidden = stored_shape(files, "encoder.layers.0.mlp.fc1.bias").dim[0];
    config->heads = config->width / HEAD_WIDTH;
    config->epsilon = 1e-5;
    if (shape_count(tokens) == 0 || config->width == 0 || config->positions < 2 || config->hidden == 0)
        return refuse_stored(files, config->weights, "text encoder of a CLIP", error);
    return config->width % HEAD_WIDTH == 0 ||
           error_input(error,
                       "%s is of no published width, so its heads are unknown; name a folder, with its config.json",
                       config->weights);
}

bool clip_read(ClipConfig *out, Arena *arena, const char *folder, const char *name, Error *error)
{
    static const NetworkFiles files = {"model", "pytorch_model", "text_encoder", read_keys, .measure = measure};
    *out = (ClipConfig){0};
    return network_find_part(out, &out->weights, arena, folder, name, &files, error);
}

static Value norm(Scope scope, const ClipConfig *config, Value x)
{
    return layer_norm(scope, x, (Norm){.epsilon = config->epsilon});
}

static Value clip_layer(Scope layer, const ClipConfig *config, Value x)
{
    const int64_t width = config->width;
    const Scope heads = child(layer, "self_attn"), mlp = child(layer, "mlp");
    Value h = norm(child(layer, "layer_norm1"), config, x);
    const Value q = project(heads, "q_proj", h, width, SPLIT_NONE);
    const Value k = project(heads, "k_proj", h, width, SPLIT_NONE);
    h = attention(q, k, project(heads, "v_proj", h, width, SPLIT_NONE),
                  (Attention){width / config->heads, .causal = true});
    x = add(x, project(heads, "out_proj", h, width, SPLIT_NONE));
    h = project(mlp, "fc1", norm(child(layer, "layer_norm2"), config, x), config->hidden, SPLIT_NONE);
    return add(x, project(mlp, "fc2", activate(ACTIVATION_QUICK_GELU, h, (Value){0}), width, SPLIT_NONE));
}

static void encode(Sampler *sampler, const Model *model)
{
    const ClipConfig *config = sampler->component->spec;
    (void)model;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Scope embeddings = child(root(graph), "embeddings");
    const int64_t length = config->positions, width = config->width;
    Value x = embedding(table(child(embeddings, "token_embedding"), (Table){.rows = config->vocab, .width = width}),
                        input(graph, TOKENS, DTYPE_I32, SHAPE(1, length)));
    x = add(x, reshape(table(child(embeddings, "position_embedding"), (Table){.rows = length, .width = width}),
                       value_shape(x)));
    for (int64_t i = 0; i < config->layers; i++)
        x = clip_layer(begin_layer(child(root(graph), "encoder.layers"), i), config, x);
    begin_block(root(graph));
    x = embedding(reshape(x, SHAPE(length, width)), input(graph, END, DTYPE_I32, SHAPE(1)));
    graph_add_output(graph, PORT_SAMPLES, norm(child(root(graph), "final_layer_norm"), config, x));
}

void clip_add(Model *model, const ClipConfig *config, TextInput tokenizer)
{
    static const char *const unused[] = {"*position_ids", "text_projection*", "logit_scale", NULL};
    static const char *const in_loras[] = {"lora_te1_", "lora_te_", "text_encoder_",
                                           "text_encoders_clip_l_transformer_", NULL};
    const Component *clip = model_add_component(
        model, (Component){"clip", config, .frozen = true, .path = config->weights, .unused = unused,
                           .file_prefix = "text_model.", .lora_prefixes = in_loras});
    model_add_text_input(model, (TextInput){TOKENS, END, TOKENIZER_CLIP, tokenizer.folder, "CLIP", config->positions,
                                            config->vocab, "that only affects its summary", tokenizer.fetch});
    model_add_segment(model, (Segment){"clip", clip, encode, .makes = CLIP_POOLED});
}
