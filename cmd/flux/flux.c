/* From a command line and a folder to the five phases. */
#include "cmd/flux/flux.h"

#include "cmd/flux/tiles.h"
#include "core/config/number.h"
#include "core/io/download.h"
#include "models/models.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEV_STEPS = 28, SCHNELL_STEPS = 4, TEXT_LENGTH = 256, LONGEST_SIDE = 16384 };
#define GUIDANCE 3.5

static bool holds_pipeline(Arena *arena, const char *folder)
{
    return path_is_file(path_join(arena, folder, "model_index.json")) ||
           path_is_folder(path_join(arena, folder, "transformer"));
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

bool flux_is_named(const Invocation *call)
{
    Arena *arena = call->arena;
    if (path_is_folder(call->operand))
        return holds_pipeline(arena, download_snapshot(arena, call->operand)) || suggest_in_cache(arena, call->operand);
    Config config;
    Error reported_later;
    if (text_ends_with(call->operand, ".safetensors") || !settings_open(&config, arena, call->operand, &reported_later))
        return false;
    const Branch *model = tree_find(config.tree, "model"), *kind = model ? tree_find(model->value, "kind") : NULL;
    return kind && kind->value->kind == TREE_SCALAR && text_equal(kind->value->text, flux_kind.name);
}

static bool has_key(const Config *config, const char *section, const char *key)
{
    const Branch *found = tree_find(config->tree, section);
    return found && tree_find(found->value, key);
}

bool flux_read_settings(Flux *out, const Invocation *call, Error *error)
{
    *out = (Flux){0};
    Config config = {.arena = call->arena, .sections = settings_sections};
    if (path_is_folder(call->operand)) {
        settings_set(&config, "model.kind", flux_kind.name, call->operand);
        settings_set(&config, "model.path", call->operand, call->operand);
    } else if (!settings_open(&config, call->arena, call->operand, error)) {
        return false;
    }
    if (!has_key(&config, "sample", "count"))
        settings_set(&config, "sample.count", "1", call->operand);
    if (!has_key(&config, "sample", "seed"))
        settings_set(&config, "sample.seed", "42", call->operand);
    if (!settings_read(&out->settings, config, call, error))
        return false;
    if (model_kinds[out->settings.model.kind] != &flux_kind)
        return error_input(error, "%s is FLUX; leave out the override of model.kind", call->operand);
    if (!has_key(&config, "parallel", "tp") && !invocation_sets(call, "parallel", "tp"))
        out->settings.parallel.tp = OPTION_AUTO;
    return true;
}

static bool find_folder(Flux *flux, Arena *arena, Error *error)
{
    const FluxKeys *keys = flux->settings.model.values;
    const char *variable = getenv("FLUX_MODEL");
    flux->folder = keys->path ? keys->path : variable && *variable ? path_expand(arena, variable) : NULL;
    if (!flux->folder)
        return error_input(error, "where is FLUX? Give --model FOLDER, or set FLUX_MODEL, to a copy of "
                                  "black-forest-labs/FLUX.1-dev or FLUX.1-schnell in the diffusers layout");
    flux->folder = download_snapshot(arena, flux->folder);
    const char *meant = holds_pipeline(arena, flux->folder) ? NULL : suggest_in_cache(arena, flux->folder);
    if (meant)
        return error_input(error, "%s is a cache that may hold several models; name one, such as %s", flux->folder,
                           meant);
    return path_is_folder(flux->folder) ||
           error_input(error,
                       "%s is not a folder; download FLUX.1 in the diffusers layout, and give its folder as --model",
                       flux->folder);
}

static bool check_flags(const SampleSettings *sample, Error *error)
{
    const struct {
        const char *name;
        bool set;
    } flags[] = {
        {"--cfg; --guidance steers it", sample->cfg != OPTION_UNSET},
        {"--class", sample->classes.count > 0},
        {"--attrs", sample->attributes.count > 0},
        {"--skip-last", sample->skip_last != 0},
        {"--trajectory", sample->trajectory},
        {"--temperature", sample->temperature != OPTION_UNSET},
        {"--top-k", sample->top_k != OPTION_UNSET},
        {"--no-ema", !sample->ema},
        {"--batch; a rank draws one picture at a time", sample->batch > 1},
    };
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].set)
            return error_input(error, "flux cannot use %s; leave it out", flags[i].name);
    return true;
}

static bool read_size(Flux *flux, Arena *arena, Error *error)
{
    const char *size = flux->settings.sample.size ? flux->settings.sample.size : "1024";
    static const char times[] = "\u00d7";
    const size_t first = strcspn(size, "xX\u00d7");
    const char *second =
        size[first] ? size + first + (text_starts_with(size + first, times) ? strlen(times) : 1) : size;
    const int64_t cell = flux_cell_pixels(&flux->config), token = 2 * cell;
    int64_t width = 0, height = 0;
    if (!number_parse_whole(&width, text_format(arena, "%.*s", (int)first, size)) ||
        !number_parse_whole(&height, second) || int_min(width, height) < 1 || int_max(width, height) > LONGEST_SIDE)
        return error_input(error, "--size %s is not a size; give pixels as 1024 or 1344x768, up to %d a side", size,
                           LONGEST_SIDE);
    if (width % token != 0 || height % token != 0)
        return error_input(error, "--size %s is not a multiple of %" PRId64 "; use %" PRId64 "x%" PRId64, size, token,
                           int_max(token, (width + cell) / token * token),
                           int_max(token, (height + cell) / token * token));
    flux->options.width = width / cell;
    flux->options.height = height / cell;
    return true;
}

static bool read_options(Flux *flux, Arena *arena, Error *error)
{
    const SampleSettings *sample = &flux->settings.sample;
    const bool dev = flux->config.transformer.guided;
    if (!dev && sample->guidance != OPTION_UNSET)
        warning("--guidance is ignored, since this model, like FLUX.1-schnell, takes none");
    flux->options =
        (SampleOptions){.seed = (uint64_t)sample->seed,
                        .cfg = 1,
                        .steps = sample->steps != OPTION_UNSET ? sample->steps
                                 : dev                         ? DEV_STEPS
                                                               : SCHNELL_STEPS,
                        .given_noise = sample->inputs,
                        .text_length = sample->text_length != OPTION_UNSET ? sample->text_length : TEXT_LENGTH,
                        .guidance = !dev                               ? 0
                                    : sample->guidance != OPTION_UNSET ? sample->guidance
                                                                       : GUIDANCE};
    return check_flags(sample, error) && read_size(flux, arena, error);
}

/* ---- Phases ---- */

static const struct {
    const ModelKind *kind;
    const char *stem, *prefix;
} phase_table[PHASE_COUNT] = {
    [PHASE_CLIP] = {&flux_clip_kind, "text_encoder/model", "text_model."},
    [PHASE_T5] = {&flux_t5_kind, "text_encoder_2/model", NULL},
    [PHASE_MODULATION] = {&flux_modulation_kind, "transformer/diffusion_pytorch_model", NULL},
    [PHASE_DENOISER] = {&flux_denoiser_kind, "transformer/diffusion_pytorch_model", NULL},
    [PHASE_VAE] = {&flux_vae_kind, "vae/diffusion_pytorch_model", NULL},
};

/* The layout is for the denoiser. The others are split as far as they can be among the ranks that it gives one sample,
 * and ranks that this leaves over take other samples. */
static Parallel layout_of(const Phase *phase, PhaseKind kind, Parallel wanted)
{
    if (kind == PHASE_DENOISER)
        return wanted;
    Parallel parallel = NOT_PARALLEL;
    parallel.tp = common_divisor(wanted.tp * wanted.pp, phase->model.traits.parts);
    if (phase->model.traits.parts_name) {
        parallel.data = wanted.data;
        parallel.offload = wanted.offload;
    }
    return parallel;
}

static void add_samplings(Phase *phase, PhaseKind kind, const Flux *flux, Arena *arena)
{
    Sampling sampling = {flux->options, INT32_MAX, 1};
    if (kind == PHASE_VAE) {
        const Tiling tiling = tiling_make(arena, &flux->config, &flux->options, flux->settings.sample.tiled);
        for (int64_t i = 0; i < tiling.shapes.count; i++) {
            sampling.options.height = tiling.shapes.items[i].dim[1];
            sampling.options.width = tiling.shapes.items[i].dim[2];
            LIST_PUSH(arena, phase->samplings, sampling);
        }
        return;
    }
    LIST_PUSH(arena, phase->samplings, sampling);
    sampling.options.skip_last = int_max(0, sampling.options.steps - flux->settings.sample.warmup);
    if (kind == PHASE_DENOISER && flux->settings.sample.warmup > 0)
        LIST_PUSH(arena, phase->samplings, sampling);
}

static bool open_phase(Flux *flux, PhaseKind kind, Arena *arena, int ranks, Error *error)
{
    Phase *phase = &flux->phases[kind];
    if (!model_open(&phase->model, arena, phase_table[kind].kind, &flux->config, &(Schema){.source = flux->folder},
                    error))
        return false;
    const char *stem = path_join(arena, flux->folder, phase_table[kind].stem);
    phase->weights = (WeightSource){.path = download_weights(arena, stem),
                                    .unused = phase->model.kind->unused,
                                    .prefix = phase_table[kind].prefix,
                                    .remedy = "use unquantised weights, with the config.json that came with them"};
    phase->parallel = layout_of(phase, kind, flux->settings.parallel);
    add_samplings(phase, kind, flux, arena);
    return layout_check(&phase->parallel, &phase->model, ranks, 0, error);
}

bool flux_open(Flux *flux, const Invocation *call, int ranks, Error *error)
{
    Parallel *parallel = &flux->settings.parallel;
    parallel->tp = parallel->tp == OPTION_AUTO ? int_max(1, ranks / parallel->pp) : parallel->tp;
    if (!find_folder(flux, call->arena, error) || !flux_read_config(&flux->config, flux->folder, error) ||
        !read_options(flux, call->arena, error) || !open_phase(flux, PHASE_DENOISER, call->arena, ranks, error))
        return false;
    for (PhaseKind kind = 0; kind < PHASE_COUNT; kind++)
        if (kind != PHASE_DENOISER && !open_phase(flux, kind, call->arena, ranks, error))
            return false;
    return true;
}

PlanRequest phase_request(const Phase *phase)
{
    return (PlanRequest){.model = &phase->model,
                         .samplings = phase->samplings.items,
                         .sampling_count = phase->samplings.count,
                         .parallel = &phase->parallel};
}
