/* Finds FLUX's folder, and reads its parts' sizes from their config files, or from the single files that replace them.
 */
#include "core/base/integer.h"
#include "core/io/download.h"
#include "core/io/weight_unpack.h"
#include "models/flux/flux.h"
#include "models/pretrained/locate.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool holds_pipeline(Arena *arena, const char *folder)
{
    return path_is_file(path_join(arena, folder, "model_index.json")) ||
           path_is_folder(path_join(arena, folder, "transformer")) ||
           path_is_folder(path_join(arena, folder, "tokenizer_2"));
}

/* In a part of Hugging Face's cache that is not one snapshot: a folder of it that the user may mean, or NULL. */
static const char *suggest_in_cache(Arena *arena, const char *folder)
{
    static const char *const patterns[] = {"snapshots/*/model_index.json", "models--*/snapshots/*/model_index.json",
                                           "hub/models--*/snapshots/*/model_index.json"};
    const char *found = NULL;
    for (int i = 0; i < COUNT_OF(patterns) && !found; i++) {
        glob_t matches;
        if (glob(path_join(arena, folder, patterns[i]), 0, NULL, &matches) == 0)
            for (size_t match = 0; match < matches.gl_pathc; match++)
                found = !found || strcasestr(matches.gl_pathv[match], "flux")
                            ? path_parent(arena, matches.gl_pathv[match])
                            : found;
        globfree(&matches);
    }
    return found;
}

bool flux_recognises(Arena *arena, const char *folder)
{
    return holds_pipeline(arena, download_snapshot(arena, folder)) || suggest_in_cache(arena, folder);
}

const char *flux_tokenizers_command(Arena *arena, const char *folder)
{
    return text_format(arena, "hf download black-forest-labs/FLUX.1-schnell --include 'tokenizer*/*' --local-dir %s",
                       folder);
}

static bool find_folder(Flux *flux, Arena *arena, Error *error)
{
    const char *variable = getenv("FLUX_MODEL");
    flux->path = flux->path ? flux->path : variable && *variable ? path_expand(arena, variable) : NULL;
    const char *cached = flux->path && !path_exists(flux->path) ? download_cache_folder(arena, flux->path) : NULL;
    flux->path = cached && path_is_folder(cached) ? cached : flux->path;
    if (flux->files.transformer && !(flux->path && path_is_folder(flux->path)))
        return error_input(
            error, "single files have no tokenizers, so model.path must name a folder with those; fetch them with: %s",
            flux_tokenizers_command(arena, flux->path ? flux->path : "FLUX.1-tokenizers"));
    if (!flux->path)
        return error_input(error, "where is FLUX? Give model.path or --model FOLDER, or set FLUX_MODEL, to a copy of "
                                  "black-forest-labs/FLUX.1-dev or FLUX.1-schnell in the diffusers layout");
    flux->path = download_snapshot(arena, flux->path);
    const char *meant = holds_pipeline(arena, flux->path) ? NULL : suggest_in_cache(arena, flux->path);
    if (meant)
        return error_input(error, "%s is a cache that may hold several models; name one, such as %s", flux->path,
                           meant);
    if (path_is_file(flux->path))
        return error_input(error, "%s is not a folder; give a single file as model.transformer", flux->path);
    return path_is_folder(flux->path) ||
           error_input(error,
                       "there is no folder %s, as seen from the working folder; name FLUX.1's, in the "
                       "diffusers layout, with model.path or --model",
                       flux->path);
}

static void read_transformer(HubConfig *file, void *out)
{
    FluxTransformer *config = out;
    int64_t *axes = config->axes;
    config->channels = hub_size(file, "in_channels", 64);
    config->doubles = hub_layers(file, "num_layers");
    config->singles = hub_layers(file, "num_single_layers");
    config->heads = hub_size(file, "num_attention_heads", HUB_REQUIRED);
    config->head_width = hub_size(file, "attention_head_dim", HUB_REQUIRED);
    config->text_width = hub_size(file, "joint_attention_dim", 4096);
    config->pooled_width = hub_size(file, "pooled_projection_dim", 768);
    config->guided = hub_flag(file, "guidance_embeds");
    if (hub_sizes(file, "axes_dims_rope", axes, 3) == 0)
        axes[0] = 16, axes[1] = axes[2] = 56;
    if (axes[0] + axes[1] + axes[2] != config->head_width || (axes[0] | axes[1] | axes[2]) & 1)
        hub_refuse(file, "axes_dims_rope", "three even sizes that add up to attention_head_dim");
    hub_insist(file, "patch_size", "1");
    if (hub_size(file, "out_channels", config->channels) != config->channels)
        hub_refuse(file, "out_channels",
                   "equal to in_channels; the variants that fill in or follow a picture are not supported");
}

/* The rotary axes are in no tensor. They stay as a config has given them, if that is of such heads. */
static bool measure_transformer(FluxTransformer *config, const WeightFiles *files, Error *error)
{
    const Shape in = stored_shape(files, "x_embedder.weight");
    const int64_t head_width = stored_shape(files, "transformer_blocks.0.attn.norm_q.weight").dim[0];
    if (in.rank != 2 || shape_count(in) == 0 || head_width == 0 || in.dim[0] % head_width != 0 ||
        (head_width != config->head_width && head_width % 32 != 0))
        return refuse_stored(files, config->weights, "transformer of FLUX.1", error);
    if (head_width != config->head_width)
        config->axes[0] = head_width / 8, config->axes[1] = config->axes[2] = head_width / 16 * 7;
    config->head_width = head_width;
    config->heads = in.dim[0] / head_width;
    config->channels = in.dim[1];
    config->doubles = stored_layers(files, "transformer_blocks.", ".attn.norm_added_q.weight");
    config->singles = stored_layers(files, "single_transformer_blocks.", ".attn.norm_q.weight");
    config->text_width = stored_shape(files, "context_embedder.weight").dim[1];
    config->pooled_width = stored_shape(files, "text_embedder.linear_1.weight").dim[1];
    config->guided = stored_shape(files, "guidance_embedder.linear_1.bias").rank;
    return true;
}

/* An all-in-one checkpoint has the other parts too, and serves for those that no key names. */
static void find_other_parts(Flux *flux, const WeightFiles *files)
{
    const struct {
        const char *prefix, **file;
    } parts[] = {{"text_encoders.clip_l.", &flux->files.clip},
                 {"text_encoders.t5xxl.", &flux->files.t5},
                 {"vae.", &flux->files.vae}};
    for (int64_t i = 0; i < files->stored.count; i++)
        for (int part = 0; part < COUNT_OF(parts); part++)
            if (!*parts[part].file && text_starts_with(files->stored.items[i].name, parts[part].prefix))
                *parts[part].file = flux->files.transformer;
}

static bool find_transformer(Flux *flux, Arena *arena, Error *error)
{
    static const char config_file[] = "transformer/config.json";
    FluxTransformer *config = &flux->transformer;
    const char *named = flux->files.transformer;
    const char *folder = !named ? path_join(arena, flux->path, "transformer") : path_is_folder(named) ? named : NULL;
    config->weights = folder ? download_weights(arena, path_join(arena, folder, "diffusion_pytorch_model")) : named;
    if ((!named || path_is_file(path_join(arena, flux->path, config_file))) &&
        !hub_read(config, flux->path, config_file, read_transformer, error))
        return false;
    if (!named)
        return true;
    WeightFiles files;
    bool found = weight_files_list(&files, config->weights, error);
    if (found) {
        weights_unfuse(&files, &(Component){.unfuse = flux_unfuse});
        find_other_parts(flux, &files);
        found = measure_transformer(config, &files, error);
    }
    weight_files_close(&files);
    return found || error_context(error, "model.transformer");
}

static void read_schedule(HubConfig *file, void *out)
{
    FluxSchedule *config = out;
    config->dynamic = hub_flag(file, "use_dynamic_shifting");
    config->shift = hub_real(file, "shift", 1);
    config->base_shift = hub_real(file, "base_shift", 0.5);
    config->max_shift = hub_real(file, "max_shift", 1.15);
    config->base_tokens = hub_size(file, "base_image_seq_len", 256);
    config->max_tokens = hub_size(file, "max_image_seq_len", 4096);
    hub_insist(file, "_class_name", "\"FlowMatchEulerDiscreteScheduler\"");
    hub_insist(file, "time_shift_type", "\"exponential\"");
    static const char *const unwanted[] = {"invert_sigmas", "stochastic_sampling", "use_beta_sigmas",
                                           "use_exponential_sigmas", "use_karras_sigmas"};
    for (int i = 0; i < COUNT_OF(unwanted); i++)
        hub_insist(file, unwanted[i], "false");
    hub_insist(file, "shift_terminal", "null");
    if (config->max_tokens == config->base_tokens || !(config->shift > 0))
        hub_refuse(file, "max_image_seq_len", "other than base_image_seq_len, with a shift above 0");
}

/* A single file of dev may come with a folder of schnell, or with none. It then gets the published schedule. */
static bool find_schedule(Flux *flux, Arena *arena, Error *error)
{
    static const char config_file[] = "scheduler/scheduler_config.json";
    const bool reads = !flux->files.transformer || path_is_file(path_join(arena, flux->path, config_file));
    if (reads && !hub_read(&flux->schedule, flux->path, config_file, read_schedule, error))
        return false;
    if (!reads || (flux->files.transformer && flux->schedule.dynamic != flux->transformer.guided))
        flux->schedule = (FluxSchedule){flux->transformer.guided, 1, 0.5, 1.15, 256, 4096};
    return true;
}

static bool check_fit(const char *folder, const char *key, int64_t taken, const char *part, int64_t given, Error *error)
{
    return taken == given ||
           error_input(error,
                       "%s: the transformer's %s is %" PRId64 ", but %s gives %" PRId64 "; use the parts of one model",
                       folder, key, taken, part, given);
}

bool flux_read_folder(Flux *flux, Arena *arena, Error *error)
{
    if (flux->is_read)
        return true;
    flux->is_read = true;
    if (!find_folder(flux, arena, error))
        return false;
    const char *folder = flux->path;
    const FluxTransformer *transformer = &flux->transformer;
    return find_transformer(flux, arena, error) &&
           clip_read(&flux->clip, arena, path_join(arena, folder, "text_encoder"), flux->files.clip, error) &&
           t5_read(&flux->t5, arena, path_join(arena, folder, "text_encoder_2"), flux->files.t5, error) &&
           vae_read(&flux->vae, arena, path_join(arena, folder, "vae"), flux->files.vae, error) &&
           find_schedule(flux, arena, error) &&
           check_fit(folder, "joint_attention_dim", transformer->text_width, "text_encoder_2", flux->t5.width, error) &&
           check_fit(folder, "pooled_projection_dim", transformer->pooled_width, "text_encoder", flux->clip.width,
                     error) &&
           check_fit(folder, "in_channels", transformer->channels, "the vae",
                     flux->vae.channels * FLUX_PATCH * FLUX_PATCH, error);
}
