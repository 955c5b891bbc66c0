/* FLUX.1 as a kind of model: its components, its segments and its defaults. */
#include "models/flux/flux.h"

#include "core/graph/segment.h"
#include "core/io/download.h"

enum { DEV_STEPS = 28, SCHNELL_STEPS = 4, SIDE = 1024 };

static const Option options[] = {
    {"path", OPTION_PATH(Flux, path), .fallback = "null",
     .help = "a folder in the diffusers layout; by default $FLUX_MODEL"},
    {0},
};

/* Larger pictures spend more steps in heavy noise. */
static double shift(const Model *model, const SampleOptions *sample)
{
    const FluxSchedule *schedule = &((const Flux *)model->spec)->schedule;
    const int64_t tokens = sample->height / FLUX_PATCH * (sample->width / FLUX_PATCH);
    const double along =
        (double)(tokens - schedule->base_tokens) / (double)(schedule->max_tokens - schedule->base_tokens);
    return schedule->dynamic ? exp(schedule->base_shift + along * (schedule->max_shift - schedule->base_shift))
                             : schedule->shift;
}

static void add_components(Model *model, const Flux *flux)
{
    Arena *arena = model->arena;
    clip_add(model, &flux->clip, path_join(arena, flux->path, "tokenizer"));
    t5_add(model, &flux->t5, path_join(arena, flux->path, "tokenizer_2"));
    const char *weights = download_weights(arena, path_join(arena, flux->path, "transformer/diffusion_pytorch_model"));
    model_add_component(model,
                        (Component){"transformer", &flux->transformer, .main = true, .frozen = true, .path = weights});
    model_add_segment(model, (Segment){"modulation", .phases = flux_modulate, .makes = FLUX_MODULATION});
    model_add_segment(model, (Segment){"denoiser", .phases = flow_sampler});
    vae_add(model, &flux->vae);
}

static bool configure(Model *model, Error *error)
{
    Flux *flux = model->spec;
    if (!flux_read_folder(flux, model->arena, error))
        return false;
    const int64_t side = SIDE / vae_zoom(&flux->vae);
    const Column latents = {"latents", DTYPE_F32, SHAPE(flux->vae.channels, side, side), .scale = 1};
    model->data = (Schema){flux->path, {latents}, .column_count = 1};
    model->traits = (ModelTraits){.subject = latents.name,
                                  .parts = flux->transformer.heads,
                                  .parts_name = "the transformer's num_attention_heads",
                                  .size_multiple = FLUX_PATCH,
                                  .takes_guidance = flux->transformer.guided};
    model->sample_defaults.steps = flux->transformer.guided ? DEV_STEPS : SCHNELL_STEPS;
    add_components(model, flux);
    const Flow flow = {.network = flux_velocity,
                       .conditions = flux_conditions,
                       .data_at_zero = true,
                       .target = FLOW_NOISE_MINUS_DATA,
                       .shift = shift};
    return flow_configure(model, flow, error);
}

const ModelKind flux_kind = {
    .name = "flux",
    .summary = "FLUX.1, from a prompt; for sampling only",
    .options = options,
    .spec_bytes = sizeof(Flux),
    .configure = configure,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS | SAMPLER_PROMPT,
    .sample_defaults = {.cfg = 1, .text_length = 256, .guidance = 3.5},
    .pretrained = &(const Pretrained){"FLUX", flux_recognises, {{"count", "1"}, {"seed", "42"}}},
};
