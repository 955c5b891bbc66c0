/* The VAE's encoder and decoder, and their places in models. Pictures are [H, W, C] here. */
#include "models/pretrained/vae.h"

#include "models/pretrained/parts.h"

static Value convolution(Scope scope, Value x, int64_t out, bool doubled, DType result)
{
    const Value weight = filter(scope, out, value_extent(x, -1));
    return convolve(x, weight, vector(scope, "bias", out), doubled, result);
}

/* A convolution of 1 by 1. */
static Value mix_channels(Scope scope, Value x, int64_t out, bool precise)
{
    return linear(scope, x,
                  (Linear){.out = out, .bias = true, .filter = SHAPE(value_extent(x, -1), 1, 1), .precise = precise});
}

static Value norm(Scope scope, const VaeConfig *config, Value x)
{
    const int64_t width = value_extent(x, -1);
    const Value weight = vector(scope, "weight", width);
    return group_norm(x, weight, vector(scope, "bias", width),
                      (Norm){.group = width / config->groups, .epsilon = 1e-6});
}

static Value norm_and_activate(Scope scope, const VaeConfig *config, Value x)
{
    return activate(ACTIVATION_SILU, norm(scope, config, x), (Value){0});
}

static Value resnet(Scope scope, const VaeConfig *config, Value x, int64_t out)
{
    const DType precision = scope.graph->precision;
    const int64_t in = value_extent(x, -1);
    Value h =
        convolution(child(scope, "conv1"), norm_and_activate(child(scope, "norm1"), config, x), out, false, precision);
    h = convolution(child(scope, "conv2"), norm_and_activate(child(scope, "norm2"), config, h), out, false, precision);
    if (in != out)
        x = mix_channels(child(scope, "conv_shortcut"), x, out, false);
    return add(x, h);
}

/* One head, over every cell. */
static Value attention_block(Scope scope, const VaeConfig *config, Value x)
{
    const int64_t width = value_extent(x, -1);
    const Value h = reshape(norm(child(scope, "group_norm"), config, x), SHAPE(1, shape_rows(value_shape(x)), width));
    const Value q = project(scope, "to_q", h, width, SPLIT_NONE);
    const Value k = project(scope, "to_k", h, width, SPLIT_NONE);
    const Value y = attention(q, k, project(scope, "to_v", h, width, SPLIT_NONE), (Attention){.head_width = width});
    return add(x, reshape(project(scope, "to_out.0", y, width, SPLIT_NONE), value_shape(x)));
}

static Value middle_block(Scope scope, const VaeConfig *config, Value x)
{
    const int64_t width = value_extent(x, -1);
    x = attention_block(child(scope, "attentions.0"), config, resnet(child(scope, "resnets.0"), config, x, width));
    return resnet(child(scope, "resnets.1"), config, x, width);
}

static Value last_layer(Scope scope, const VaeConfig *config, Value x, int64_t out)
{
    begin_block(scope);
    x = norm_and_activate(child(scope, "conv_norm_out"), config, x);
    return convolution(child(scope, "conv_out"), x, out, false, DTYPE_F32);
}

/* [1, C, H, W] to [H, W, C], and back. */
static Value channels_last(Value x)
{
    return reshape(patchify(x, 1), SHAPE(value_extent(x, 2), value_extent(x, 3), value_extent(x, 1)));
}

static Value channels_first(Value x)
{
    const Shape picture = SHAPE(value_extent(x, 2), value_extent(x, 0), value_extent(x, 1));
    return unpatchify(reshape(x, SHAPE(1, shape_rows(value_shape(x)), picture.dim[0])), 1, picture);
}

/* A single file may also hold what trained the VAE. */
#define TRAINING_TENSORS "loss.*", "model_ema.*"

/* ---- The decoder ---- */

static void decode(Sampler *sampler, const Model *model)
{
    const VaeConfig *config = sampler->component->spec;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Scope decoder = child(root(graph), "decoder");
    const Column *subject = schema_find(&model->data, model->traits.subject);
    const int64_t height = sampler->options.height, width = sampler->options.width, last = config->levels - 1;

    Value x = input(graph, subject->name, DTYPE_F32, SHAPE(1, config->channels, height, width));
    x = channels_last(convert(x, DTYPE_F32, subject->scale / config->scale, config->shift));
    if (config->post_quant_conv)
        x = mix_channels(child(root(graph), "post_quant_conv"), x, config->channels, true);
    x = convolution(child(decoder, "conv_in"), x, config->widths[last], false, graph->precision);
    x = middle_block(child(decoder, "mid_block"), config, x);
    for (int64_t level = 0; level <= last; level++) {
        const Scope up = begin_layer(child(decoder, "up_blocks"), level);
        for (int64_t i = 0; i <= config->layers; i++)
            x = resnet(begin_layer(child(up, "resnets"), i), config, x, config->widths[last - level]);
        if (level < last)
            x = convolution(child(up, "upsamplers.0.conv"), x, value_extent(x, -1), true, graph->precision);
    }
    graph_add_output(graph, PORT_SAMPLES, channels_first(last_layer(decoder, config, x, 3)));
}

static Component vae_component(const char *name, const VaeConfig *config, const char *const *unused)
{
    return (Component){name,
                       config,
                       .frozen = true,
                       .path = config->weights,
                       .unused = unused,
                       .rename = vae_rename,
                       .settings = {config->scale, config->shift, (double)config->groups}};
}

void vae_add(Model *model, const VaeConfig *config)
{
    static const char *const unused[] = {"encoder.*", "quant_conv.*", TRAINING_TENSORS, NULL};
    const Component *vae = model_add_component(model, vae_component("vae", config, unused));
    model_add_segment(model,
                      (Segment){"vae", vae, decode, .zoom = vae_zoom(config), .tile = config->tile / vae_zoom(config)});
}

const VaeConfig *vae_of(const Model *model)
{
    const Segment *decoder = model_decoder(model);
    return decoder && decoder->phases == decode ? decoder->component->spec : NULL;
}

/* ---- The encoder ---- */

static Value downsample(Scope scope, Value x)
{
    const int64_t width = value_extent(x, -1);
    const Value weight = filter(scope, width, width);
    return convolve_halving(x, weight, vector(scope, "bias", width), scope.graph->precision);
}

static void encode(Sampler *sampler, const Model *model)
{
    const VaeConfig *config = model->spec;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Scope encoder = child(root(graph), "encoder");
    Value x = channels_last(as_rgb(column(graph, model, "images", 1)));
    x = convolution(child(encoder, "conv_in"), x, config->widths[0], false, graph->precision);
    for (int64_t level = 0; level < config->levels; level++) {
        const Scope down = begin_layer(child(encoder, "down_blocks"), level);
        for (int64_t i = 0; i < config->layers; i++)
            x = resnet(begin_layer(child(down, "resnets"), i), config, x, config->widths[level]);
        if (level + 1 < config->levels)
            x = downsample(child(down, "downsamplers.0.conv"), x);
    }
    x = last_layer(encoder, config, middle_block(child(encoder, "mid_block"), config, x), 2 * config->channels);
    if (config->quant_conv)
        x = mix_channels(child(root(graph), "quant_conv"), x, 2 * config->channels, true);
    graph_add_output(graph, PORT_SAMPLES, channels_first(x));
}

static bool configure_encoder(Model *model, Error *error)
{
    (void)error;
    static const char *const unused[] = {"decoder.*", "post_quant_conv.*", TRAINING_TENSORS, NULL};
    Component encoder = vae_component("vae_encoder", model->spec, unused);
    encoder.main = true;
    model_add_component(model, encoder);
    return true;
}

const ModelKind vae_encoder_kind = {
    .name = "vae_encoder", .spec_bytes = sizeof(VaeConfig), .configure = configure_encoder, .sampler = encode};

void vae_posterior(const VaeConfig *config, float *moments, int64_t cells)
{
    const int64_t count = config->channels * cells;
    for (int64_t i = 0; i < count; i++) {
        moments[i] = (float)((moments[i] - config->shift) * config->scale);
        moments[count + i] = (float)(exp(fmin(fmax(moments[count + i], -30), 20) / 2) * config->scale);
    }
}
