/* The VAE's config, its decoder and its place in a model. Pictures are [H, W, C] here, so that a convolution is a
 * matmul. */
#include "models/pretrained/vae.h"

#include "core/io/download.h"
#include "models/pretrained/hub_config.h"
#include "models/pretrained/parts.h"

static void read_keys(HubConfig *file, void *out)
{
    VaeConfig *config = out;
    config->channels = hub_size(file, "latent_channels", 16);
    config->levels = hub_sizes(file, "block_out_channels", config->widths, VAE_MOST_LEVELS);
    config->layers = hub_layers(file, "layers_per_block");
    config->groups = hub_size(file, "norm_num_groups", 32);
    config->tile = hub_size(file, "sample_size", 1024);
    config->scale = hub_real(file, "scaling_factor", 0.3611);
    config->shift = hub_real(file, "shift_factor", 0.1159);
    hub_insist(file, "use_post_quant_conv", "false");
    hub_insist(file, "mid_block_add_attention", "true");
    hub_insist(file, "act_fn", "\"silu\"");
    hub_insist(file, "out_channels", "3");
    bool divides = config->levels > 0;
    for (int64_t i = 0; i < config->levels; i++)
        divides &= config->widths[i] % config->groups == 0;
    if (!divides)
        hub_refuse(file, "block_out_channels", "a list of multiples of norm_num_groups");
    else if (config->tile % (4 * vae_zoom(config)) != 0 || !(config->scale > 0))
        hub_refuse(file, "sample_size", "a multiple of four latent cells, with a scaling_factor above 0");
}

bool vae_read(VaeConfig *out, const char *folder, Error *error)
{
    *out = (VaeConfig){.folder = folder};
    return hub_read(out, folder, "config.json", read_keys, error);
}

static Value convolution(Scope scope, Value x, int64_t out, bool doubled, DType result)
{
    const Value weight = filter(scope, out, value_extent(x, -1));
    return convolve(x, weight, vector(scope, "bias", out), doubled, result);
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
        x = linear(child(scope, "conv_shortcut"), x, (Linear){.out = out, .bias = true, .filter = SHAPE(in, 1, 1)});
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

static void decode(Sampler *sampler, const Model *model)
{
    const VaeConfig *config = sampler->component->spec;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Scope decoder = child(root(graph), "decoder"), middle = child(decoder, "mid_block");
    const int64_t height = sampler->options.height, width = sampler->options.width, last = config->levels - 1;

    Value x = input(graph, model->traits.subject, DTYPE_F32, SHAPE(1, config->channels, height, width));
    x = reshape(patchify(convert(x, DTYPE_F32, 1 / config->scale, config->shift), 1),
                SHAPE(height, width, config->channels));
    x = convolution(child(decoder, "conv_in"), x, config->widths[last], false, graph->precision);
    x = resnet(child(middle, "resnets.0"), config, x, config->widths[last]);
    x = attention_block(child(middle, "attentions.0"), config, x);
    x = resnet(child(middle, "resnets.1"), config, x, config->widths[last]);
    for (int64_t level = 0; level <= last; level++) {
        const Scope up = begin_layer(child(decoder, "up_blocks"), level);
        for (int64_t i = 0; i <= config->layers; i++)
            x = resnet(begin_layer(child(up, "resnets"), i), config, x, config->widths[last - level]);
        if (level < last)
            x = convolution(child(up, "upsamplers.0.conv"), x, value_extent(x, -1), true, graph->precision);
    }
    begin_block(decoder);
    x = convolution(child(decoder, "conv_out"), norm_and_activate(child(decoder, "conv_norm_out"), config, x), 3, false,
                    DTYPE_F32);
    const Shape picture = SHAPE(3, value_extent(x, 0), value_extent(x, 1));
    graph_add_output(graph, PORT_SAMPLES, unpatchify(reshape(x, SHAPE(1, shape_rows(value_shape(x)), 3)), 1, picture));
}

void vae_add(Model *model, const VaeConfig *config)
{
    static const char *const unused[] = {"encoder.*", NULL};
    const char *weights =
        download_weights(model->arena, path_join(model->arena, config->folder, "diffusion_pytorch_model"));
    const Component *vae =
        model_add_component(model, (Component){"vae", config, .frozen = true, .path = weights, .unused = unused});
    model_add_segment(model,
                      (Segment){"vae", vae, decode, .zoom = vae_zoom(config), .tile = config->tile / vae_zoom(config)});
}
