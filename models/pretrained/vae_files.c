/* A VAE's sizes, from its config or from its tensors, and the names that older files have. */
#include "models/pretrained/locate.h"
#include "models/pretrained/vae.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define STABLE_DIFFUSION_SCALE 0.18215

static bool groups_divide(const VaeConfig *config)
{
    bool divide = config->levels > 0;
    for (int64_t i = 0; i < config->levels; i++)
        divide &= config->widths[i] % config->groups == 0;
    return divide;
}

/* The defaults are diffusers'. */
static void read_keys(HubConfig *file, void *out)
{
    VaeConfig *config = out;
    hub_insist_on_kind(file, "_class_name", "AutoencoderKL", "the VAE of FLUX or Stable Diffusion");
    config->channels = hub_size(file, "latent_channels", 4);
    config->levels = hub_sizes(file, "block_out_channels", config->widths, VAE_MOST_LEVELS);
    config->layers = hub_layers(file, "layers_per_block");
    config->groups = hub_size(file, "norm_num_groups", 32);
    config->tile = hub_size(file, "sample_size", 1024);
    config->scale = hub_real(file, "scaling_factor", STABLE_DIFFUSION_SCALE);
    config->shift = hub_real(file, "shift_factor", 0);
    config->quant_conv = hub_flag_or(file, "use_quant_conv", true);
    config->post_quant_conv = hub_flag_or(file, "use_post_quant_conv", true);
    hub_insist(file, "mid_block_add_attention", "true");
    hub_insist(file, "act_fn", "\"silu\"");
    hub_insist(file, "in_channels", "3");
    hub_insist(file, "out_channels", "3");
    hub_insist(file, "latents_mean", "null");
    hub_insist(file, "latents_std", "null");
    if (!groups_divide(config))
        hub_refuse(file, "block_out_channels", "a list of multiples of norm_num_groups");
    else if (config->layers == 0)
        hub_refuse(file, "layers_per_block", "1 or more");
    else if (!(config->scale > 0))
        hub_refuse(file, "scaling_factor", "above 0");
    else if (config->tile % (4 * vae_zoom(config)) != 0)
        config->tile = 0;
}

/* ---- A file by itself ---- */

/* 0 if the encoder has no such block. */
static int64_t block_width(const WeightFiles *files, int64_t level, int64_t block)
{
    return int_max(stored_shape(files, "encoder.down.%d.block.%d.conv2.bias", (int)level, (int)block).dim[0],
                   stored_shape(files, "encoder.down_blocks.%d.resnets.%d.conv2.bias", (int)level, (int)block).dim[0]);
}

/* No tensor tells the scale or the groups, so the VAE is taken for the best known one of its shape. */
static bool measure(void *out, const WeightFiles *files, Error *error)
{
    VaeConfig *config = out;
    while (config->levels < VAE_MOST_LEVELS && (config->widths[config->levels] = block_width(files, config->levels, 0)))
        config->levels++;
    while (block_width(files, 0, config->layers))
        config->layers++;
    config->channels = stored_shape(files, "encoder.conv_out.bias").dim[0] / 2;
    config->post_quant_conv = config->quant_conv = stored_shape(files, "post_quant_conv.bias").rank;
    if (config->levels == 0 || config->channels == 0)
        return refuse_stored(files, config->weights, "encoder of a VAE like FLUX's or Stable Diffusion's", error);
    const bool is_flux = config->channels == 16 && !config->quant_conv;
    config->groups = 32;
    config->tile = (is_flux ? 128 : 64) * vae_zoom(config);
    config->scale = is_flux ? 0.3611 : STABLE_DIFFUSION_SCALE;
    config->shift = is_flux ? 0.1159 : 0;
    if (!groups_divide(config) || (!is_flux && config->channels != 4))
        return error_input(
            error,
            "%s has %" PRId64 " latent channels and is %" PRId64 " wide, unlike FLUX's VAE or Stable "
            "Diffusion's, so its scale and groups are unknown; name a diffusers folder, with its config.json",
            config->weights, config->channels, config->widths[0]);
    config->taken_for = is_flux ? "FLUX's" : "Stable Diffusion 1's";
    return true;
}

/* ---- Either ---- */

static const NetworkFiles vae_files = {"diffusion_pytorch_model", "diffusion_pytorch_model", "vae", read_keys,
                                       .measure = measure};

bool vae_read(VaeConfig *out, Arena *arena, const char *folder, const char *name, Error *error)
{
    *out = (VaeConfig){0};
    return network_find_part(out, &out->weights, arena, folder, name, &vae_files, error);
}

bool vae_find(VaeConfig *out, Arena *arena, const char *name, bool needs_weights, Error *error)
{
    *out = (VaeConfig){0};
    if (!network_find(out, &out->weights, arena, name, &vae_files, needs_weights, error))
        return false;
    if (out->taken_for)
        note("%s has no config, and is taken for %s VAE, with the scale %g\n", out->weights, out->taken_for,
             out->scale);
    return true;
}

/* ---- Names ---- */

const char *vae_rename(Arena *arena, const void *config, const char *name)
{
    static const char *const changes[][2] = {
        {"encoder.down.", "encoder.down_blocks."},
        {".block.", ".resnets."},
        {".downsample.", ".downsamplers.0."},
        {".upsample.", ".upsamplers.0."},
        {".nin_shortcut.", ".conv_shortcut."},
        {".norm_out.", ".conv_norm_out."},
        {".mid.block_1.", ".mid_block.resnets.0."},
        {".mid.block_2.", ".mid_block.resnets.1."},
        {".mid.attn_1.", ".mid_block.attentions.0."},
        {".attentions.0.norm.", ".attentions.0.group_norm."},
        {".q.", ".to_q."},
        {".k.", ".to_k."},
        {".v.", ".to_v."},
        {".proj_out.", ".to_out.0."},
        {".query.", ".to_q."},
        {".key.", ".to_k."},
        {".value.", ".to_v."},
        {".proj_attn.", ".to_out.0."},
    };
    static const char up[] = "decoder.up.";
    if (!text_starts_with(name, "encoder.") && !text_starts_with(name, "decoder."))
        return name;
    if (text_starts_with(name, up)) {
        char *rest = NULL;
        const int64_t level = (uint8_t)strtoul(name + strlen(up), &rest, 10);
        name = text_format(arena, "decoder.up_blocks.%" PRId64 "%s", ((const VaeConfig *)config)->levels - 1 - level,
                           rest);
    }
    for (int i = 0; i < COUNT_OF(changes); i++) {
        const char *found = strstr(name, changes[i][0]);
        if (found)
            name =
                text_format(arena, "%.*s%s%s", (int)(found - name), name, changes[i][1], found + strlen(changes[i][0]));
    }
    return name;
}
