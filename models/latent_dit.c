/* A diffusion transformer over an autoencoder's latents, or over pixels, trained by flow matching. Eight copies of the
 * time and eight of the class go ahead of the patches. */
#include "models/flow.h"
#include "models/transformer.h"

typedef struct {
    Transformer body;
    int64_t patch;
    TimeDistribution t_dist;
} LatentDit;

static const Option options[] = {
    TRANSFORMER_OPTIONS(LatentDit),
    {"patch", OPTION_INT(LatentDit, patch), .fallback = "2", .min = 1, .help = "cells along the side of a token"},
    {"t_dist", OPTION_CHOICE(LatentDit, t_dist, time_distribution_names), .fallback = "logit_normal",
     .help = "distribution of the training timesteps"},
    {0},
};

enum { COPIES = 8, LEADING_TOKENS = 2 * COPIES };

static Value embed_time(Scope scope, int64_t dim, Value t)
{
    const Value waves = reshape(sinusoid(t, dim, 1000, 10000), SHAPE(value_extent(t, 0), 1, dim));
    const Value hidden = linear(child(scope, "0"), waves, (Linear){.out = dim, .bias = true});
    return linear(child(scope, "2"), activate(ACTIVATION_SILU, hidden, (Value){0}),
                  (Linear){.out = dim, .bias = true, .wide = true});
}

static Value embed(Scope top, const Model *model, Value latents, Value t, Value labels)
{
    const LatentDit *spec = model->spec;
    const int64_t dim = spec->body.dim;
    const Scope scope = child(child(top, "transformer"), "wte");
    const Value patches = linear(child(scope, "patch_embedding"), patchify(latents, spec->patch),
                                 (Linear){.out = dim,
                                          .bias = true,
                                          .std = spec->body.embed_std,
                                          .filter = SHAPE(value_extent(latents, 1), spec->patch, spec->patch)});
    const Value classes = table(child(scope, "class_embedding"),
                                (Table){model->traits.classes, dim, spec->body.embed_std, model->traits.has_null});
    const Value class_tokens = repeat(embedding(classes, reshape(labels, SHAPE(value_extent(labels, 0), 1))), COPIES);
    return CONCAT(1, repeat(embed_time(child(top, "time_mlp"), dim, t), COPIES), class_tokens, patches);
}

static Value velocity(Graph *graph, const Model *model, Value latents, Value t, Value labels)
{
    const LatentDit *spec = model->spec;
    const Shape image = shape_tail(value_shape(latents));
    const int64_t height = image.dim[1] / spec->patch, width = image.dim[2] / spec->patch;
    const Sequence sequence = {.angles = transformer_angles(graph, &spec->body, LEADING_TOKENS, height, width)};

    Value x = embed(root(graph), model, latents, t, labels);
    x = transformer(child(root(graph), "transformer"), &spec->body, x, sequence);
    x = linear(
        child(root(graph), "lm_head"), x,
        (Linear){
            .out = image.dim[0] * spec->patch * spec->patch, .bias = true, .start = START_ZERO_WEIGHT, .wide = true});
    return unpatchify(slice(x, 1, LEADING_TOKENS, height * width), spec->patch, image);
}

static Flow flow_of(const Model *model)
{
    const LatentDit *spec = model->spec;
    return (Flow){.velocity = velocity,
                  .null = (double)model->traits.classes,
                  .dropout = spec->body.cond_dropout,
                  .data_at_zero = true,
                  .t = spec->t_dist};
}

static bool configure(Model *model, Error *error)
{
    const LatentDit *spec = model->spec;
    const Column *subject = NULL;
    if (!require_column(&subject, model, (const char *[]){"latents", "images", NULL}, 3, "[channels, height, width]",
                        error))
        return false;
    model->traits.subject = subject->name;
    return check_patch(subject, spec->patch, error) && transformer_configure(model, &spec->body, error) &&
           flow_configure(model, flow_of(model), error);
}

static void add_extras(Extras *extras, Arena *arena, const Model *model)
{
    const LatentDit *spec = model->spec;
    transformer_extras(extras, arena, &spec->body);
}

const ModelKind latent_dit_kind = {
    .name = "latent_dit",
    .summary = "a class-conditioned diffusion transformer over latents or pixels",
    .options = options,
    .spec_bytes = sizeof(LatentDit),
    .columns = {"latents", "labels"},
    .unused = {"rotary.*"},
    .extras = add_extras,
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS,
    .sample_defaults = {.cfg = 1, .steps = 30},
};
