/* FLUX.1 as a kind of model: its keys, its components, its segments and its defaults. */
#include "models/flux/flux.h"

#include "models/pretrained/encoders.h"

#include <inttypes.h>

enum { DEV_STEPS = 28, SCHNELL_STEPS = 4, SIDE = 1024 };

static const char *const storage_names[] = {"auto", "bf16", "fp8", NULL};

#define FILE_OPTION(name) OPTION_PATH(Flux, files.name), .fallback = "null", .incidental = true

static const Option options[] = {
    {"path", OPTION_PATH(Flux, path), .fallback = "null", .incidental = true,
     .help = "a folder in the diffusers layout; by default $FLUX_MODEL"},
    {"transformer", FILE_OPTION(transformer),
     .help = "a single file in place of the folder's, such as flux1-dev.safetensors, or an all-in-one checkpoint"},
    {"clip", FILE_OPTION(clip), .help = "likewise, such as clip_l.safetensors"},
    {"t5", FILE_OPTION(t5), .help = "likewise, such as t5xxl_fp16.safetensors"},
    {"vae", FILE_OPTION(vae), .help = "likewise, such as ae.safetensors"},
    {"storage", OPTION_CHOICE(Flux, storage, storage_names), .fallback = "auto", .incidental = true,
     .help = "the type in which the transformer's matrices are held while they are frozen; auto is the file's own"},
    {"pretrained", OPTION_BOOL(Flux, pretrained), .fallback = "true",
     .help = "false draws the transformer's weights from the seed, to train it afresh or to time a machine"},
    {"text_tokens", OPTION_INT(Flux, text_tokens), .fallback = "512", .min = 1, .max = 4096,
     .help = "T5's tokens for a caption, padding included; a run samples with as many"},
    {"cond_dropout", OPTION_REAL(Flux, cond_dropout), .fallback = "0.05", .max = 1,
     .help = "share of samples trained with the empty caption"},
    {"t_dist", OPTION_CHOICE(Flux, t_dist, time_distribution_names), .fallback = "logit_normal",
     .help = "distribution of the training timesteps"},
    {"t_shift", OPTION_REAL(Flux, t_shift), .fallback = "auto", .min = 0.001, .max = 1000, .automatic = "auto",
     .help = "shifts those timesteps; auto takes the shift that sampling has at each picture's size"},
    {"guidance", OPTION_REAL(Flux, guidance), .fallback = "1", .max = 1000,
     .help = "the guidance that FLUX.1-dev is told of in training"},
    {0},
};

/* Larger pictures spend more steps in heavy noise. */
static double shift_at(const FluxSchedule *schedule, int64_t height, int64_t width)
{
    const int64_t tokens = height / FLUX_PATCH * (width / FLUX_PATCH);
    const double along =
        (double)(tokens - schedule->base_tokens) / (double)(schedule->max_tokens - schedule->base_tokens);
    return schedule->dynamic ? exp(schedule->base_shift + along * (schedule->max_shift - schedule->base_shift))
                             : schedule->shift;
}

static double shift(const Model *model, const SampleOptions *sample)
{
    return shift_at(&((const Flux *)model->spec)->schedule, sample->height, sample->width);
}

static bool add_components(Model *model, const Flux *flux, Error *error)
{
    static const DType storage_types[] = {[FLUX_STORAGE_BF16] = DTYPE_BF16, [FLUX_STORAGE_FP8] = DTYPE_F8_E4M3};
    Arena *arena = model->arena;
    const char *fetch = flux_tokenizers_command(arena, flux->path);
    clip_add(model, &flux->clip, (TextInput){.folder = path_join(arena, flux->path, "tokenizer"), .fetch = fetch});
    if (!t5_add(model, &flux->t5, (TextInput){.folder = path_join(arena, flux->path, "tokenizer_2"), .fetch = fetch},
                error))
        return false;
    model_add_component(
        model, (Component){"transformer", &flux->transformer, .main = true, .frozen = !model->kind->objective,
                           .storage = storage_types[flux->storage], .follows_file = true,
                           .path = flux->pretrained ? flux->transformer.weights : NULL, .unfuse = flux_unfuse});
    model_add_segment(model, (Segment){"modulation", .phases = flux_modulate, .makes = FLUX_MODULATION});
    model_add_segment(model, (Segment){"denoiser", .phases = flow_sampler});
    vae_add(model, &flux->vae);
    return true;
}

static bool check_data(const Model *model, const Flux *flux, Error *error)
{
    const Column *latents = NULL, *pooled = NULL;
    if (!require_column(&latents, model, (const char *[]){"latents", NULL}, 3, "[channels, height, width], or pictures",
                        error) ||
        !require_column(&pooled, model, (const char *[]){CLIP_POOLED, NULL}, 1, "[width], or captions", error))
        return false;
    const Shape shape = latents->shape;
    if (shape.dim[0] != flux->vae.channels || shape.dim[1] % FLUX_PATCH != 0 || shape.dim[2] % FLUX_PATCH != 0)
        return error_input(
            error, "%s: a row of 'latents' has the shape %s, but FLUX needs %" PRId64 " channels and even sides",
            model->data.source, shape_text(shape).text, flux->vae.channels);
    return pooled->shape.dim[0] == flux->clip.width ||
           error_input(error,
                       "%s: a row of '" CLIP_POOLED "' has the shape %s, but the model's CLIP is %" PRId64
                       " wide; encode it with that one",
                       model->data.source, shape_text(pooled->shape).text, flux->clip.width);
}

static bool configure(Model *model, Error *error)
{
    Flux *flux = model->spec;
    if (!flux_read_folder(flux, model->arena, error) || (model->kind->objective && !check_data(model, flux, error)))
        return false;
    const int64_t side = SIDE / vae_zoom(&flux->vae);
    if (!model->kind->objective)
        model->data = (Schema){
            flux->path, {{"latents", DTYPE_F32, SHAPE(flux->vae.channels, side, side), .scale = 1}}, .column_count = 1};
    model->traits = (ModelTraits){.width = flux->transformer.heads * flux->transformer.head_width,
                                  .subject = "latents",
                                  .parts = flux->transformer.heads,
                                  .parts_name = "the transformer's num_attention_heads",
                                  .size_multiple = FLUX_PATCH,
                                  .takes_guidance = flux->transformer.guided,
                                  .caption_dropout = flux->cond_dropout};
    model->sample_defaults.steps = flux->transformer.guided ? DEV_STEPS : SCHNELL_STEPS;
    const int64_t *cells = schema_find(&model->data, "latents")->shape.dim;
    const Flow flow = {.network = flux_velocity,
                       .conditions = flux_conditions,
                       .data_at_zero = true,
                       .target = FLOW_NOISE_MINUS_DATA,
                       .t = flux->t_dist,
                       .t_shift =
                           flux->t_shift == OPTION_AUTO ? shift_at(&flux->schedule, cells[1], cells[2]) : flux->t_shift,
                       .shift = shift};
    return add_components(model, flux, error) && flow_configure(model, flow, error);
}

static bool find_encoders(Encoders *out, Arena *arena, const void *spec, Error *error)
{
    Flux *flux = arena_copy(arena, spec, sizeof *flux);
    if (!flux_read_folder(flux, arena, error))
        return false;
    out->vae = &flux->vae;
    out->size_multiple = FLUX_PATCH * vae_zoom(&flux->vae);
    const Column pooled = {CLIP_POOLED, DTYPE_F32, SHAPE(flux->clip.width), .scale = 1};
    out->text = (Schema){.columns = {pooled, t5_column(&flux->t5, flux->text_tokens)}, .column_count = 2};
    return true;
}

const ModelKind flux_kind = {
    .name = "flux",
    .summary = "FLUX.1, to sample from a prompt or to fine-tune on captioned pictures",
    .options = options,
    .spec_bytes = sizeof(Flux),
    .columns = {"latents"},
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS | SAMPLER_PROMPT,
    .sample_defaults = {.cfg = 1, .text_length = 256, .guidance = 3.5},
    .pretrained = &(const Pretrained){"FLUX", flux_recognises, {{"count", "1"}, {"seed", "42"}}},
    .encoders = find_encoders,
};
