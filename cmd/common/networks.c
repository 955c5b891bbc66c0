/* From the keys that name networks to components of the model. */
#include "cmd/common/networks.h"

#include "cmd/common/agreement.h"
#include "models/models.h"
#include "models/pretrained/encoders.h"
#include "parallel/engine/engine.h"

#include <inttypes.h>

unsigned networks_for_training(const Settings *settings)
{
    return WANTS_VAE | WANTS_CAPTIONS | WANTS_ALIGN | (settings->score.every > 0 ? WANTS_SCORER : 0);
}

static bool find_models_own(Networks *out, Arena *arena, Settings *settings, unsigned wanted, Error *error)
{
    const ModelKind *kind = model_kinds[settings->model.kind];
    Encoders *own = ARENA_NEW(arena, Encoders, 1);
    own->needs_weights = !(wanted & WANTS_ONLY_SIZES);
    if (kind->encoders && !kind->encoders(own, arena, settings->model.values, error))
        return false;
    if (own->vae && settings->data.vae)
        return error_input(error, "model.kind=%s has a VAE of its own; set data.vae=null, or name another in model.vae",
                           kind->name);
    out->vae = wanted & WANTS_VAE ? own->vae : NULL;
    out->is_models_vae = out->vae;
    settings->data.text = own->text.column_count ? &own->text : NULL;
    settings->data.size_multiple = own->size_multiple;
    return true;
}

bool networks_find(Networks *out, Arena *arena, Settings *settings, unsigned wanted, Error *error)
{
    const bool needs_weights = !(wanted & WANTS_ONLY_SIZES);
    *out = (Networks){0};
    if (wanted & WANTS_CAPTIONS && !find_models_own(out, arena, settings, wanted, error))
        return false;
    if (wanted & WANTS_VAE && settings->data.vae) {
        VaeConfig *vae = ARENA_NEW(arena, VaeConfig, 1);
        if (!vae_find(vae, arena, settings->data.vae, needs_weights, error))
            return error_context(error, "data.vae");
        out->vae = vae;
    }
    if (out->vae) {
        settings->data.latent_channels = out->vae->channels;
        settings->data.latent_zoom = vae_zoom(out->vae);
    }
    if (wanted & WANTS_ALIGN && settings->align.encoder) {
        Align *align = ARENA_NEW(arena, Align, 1);
        *align = (Align){.layer = settings->align.layer, .weight = settings->align.weight};
        if (!dinov2_find(&align->encoder, arena, settings->align.encoder, needs_weights, error))
            return error_context(error, "align.encoder");
        out->align = align;
    }
    if (wanted & WANTS_SCORER) {
        Dinov2Config *scorer = ARENA_NEW(arena, Dinov2Config, 1);
        if (!dinov2_find(scorer, arena, settings->score.encoder, needs_weights, error))
            return error_context(error, "score.encoder");
        out->scorer = scorer;
    }
    return true;
}

static bool check_alone(const ModelKind *kind, const void *spec, Arena *arena, World *world, Error *error)
{
    const Schema data = {"", {{"images", DTYPE_U8, .shape = SHAPE(3, 256, 256), .scale = 1}}, .column_count = 1};
    Model model;
    if (!model_open(&model, arena, kind, spec, &data, error))
        return false;
    const PlanRequest request = {&model, .samplings = &(Sampling){.count = 1}, .sampling_count = 1};
    const WeightSources sources = engine_sources(arena, &request, (WeightSource){0});
    return check_weights(world, &model, &sources, error);
}

bool networks_check_early(const Networks *networks, Arena *arena, const DataOptions *options, World *world,
                          Error *error)
{
    const struct {
        const char *key;
        const ModelKind *kind;
        const void *spec;
    } all[] = {{networks->is_models_vae ? "the VAE's encoder" : "data.vae", &vae_encoder_kind, networks->vae},
               {"align.encoder", &dinov2_kind, networks->align ? &networks->align->encoder : NULL},
               {"score.encoder", &dinov2_kind, networks->scorer}};
    for (int i = 0; dataset_decodes(options) && i < COUNT_OF(all); i++)
        if (all[i].spec && !check_alone(all[i].kind, all[i].spec, arena, world, error))
            return error_context(error, "%s", all[i].key);
    return true;
}

static bool add_decoder(Model *model, const void *spec, Error *error)
{
    const VaeConfig *vae = spec;
    const char *subject = model->traits.subject;
    if (!model->traits.is_flow || !text_equal(subject, "latents") || model_decoder(model))
        return error_input(error,
                           "data.vae is for a model that draws latents, such as dit, and this %s does not; change "
                           "model.kind, or set data.vae=null",
                           model->kind->name);
    const int64_t channels = schema_find(&model->data, subject)->shape.dim[0];
    if (channels != vae->channels)
        return error_input(error,
                           "data.vae: %s has %" PRId64 " latent channels, and the latents of %s have %" PRId64
                           "; name the VAE that made them",
                           vae->weights, vae->channels, model->data.source, channels);
    vae_add(model, vae);
    return true;
}

static bool add_scorer(Model *model, const void *spec, Error *error)
{
    if (!model->sampler)
        return error_input(error, "model.kind=%s generates nothing, so it cannot be scored", model->kind->name);
    if (model->text_inputs.count)
        return error_input(error,
                           "this %s draws from prompts, and a score has none; draw a folder of pictures with 'ftrain "
                           "sample --prompts', and score that",
                           model->kind->name);
    const Column *subject = schema_find(&model->data, model->traits.subject);
    const bool is_picture =
        text_equal(subject->name, "images") && (subject->shape.dim[0] == 1 || subject->shape.dim[0] == 3);
    if (!is_picture && !model_decoder(model))
        return error_input(error, "a score needs grey or RGB pictures, and this model draws %s of the shape %s%s",
                           subject->name, shape_text(subject->shape).text,
                           text_equal(subject->name, "latents") ? "; name their decoder in data.vae" : "");
    Component encoder = dinov2_component("score_encoder", spec);
    encoder.incidental = true;
    model->features = ARENA_NEW(model->arena, Segment, 1);
    *model->features = (Segment){"features", model_add_component(model, encoder), .phases = dinov2_features};
    return true;
}

bool networks_add(Model *model, const Networks *networks, Error *error)
{
    const Addition additions[] = {{align_add, networks->align},
                                  {add_decoder, networks->is_models_vae ? NULL : networks->vae},
                                  {add_scorer, networks->scorer}};
    for (int i = 0; i < COUNT_OF(additions); i++)
        if (additions[i].spec && !model_extend(model, additions[i], error))
            return false;
    return true;
}

bool networks_check_data(const Networks *networks, const DataOptions *options, const Dataset *dataset, Error *error)
{
    const Schema stored = dataset_stored_schema(dataset);
    const char *key = options->flip ? "flip=false" : options->crop == CROP_RANDOM ? "crop=center" : NULL;
    return !(key && (networks->vae || networks->align) && schema_find(&stored, "latents")) ||
           error_input(error, "%s has its latents already, and those cannot be flipped or cut; set data.%s",
                       stored.source, key);
}
