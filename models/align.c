/* REPA's encoder as a component, its projector and its loss. */
#include "models/align.h"

#include <inttypes.h>
#include <stddef.h>

#define ENCODER "align_encoder"

static const Align *align_of(const Model *model)
{
    const Component *encoder = model_component(model, ENCODER);
    _Static_assert(offsetof(Align, encoder) == 0, "the component's spec is that member");
    return encoder ? encoder->spec : NULL;
}

bool align_add(Model *model, const void *spec, Error *error)
{
    const Align *align = spec;
    const int64_t layers = model->traits.aligned_layers;
    const Column *images = schema_find(&model->data, "images");
    if (layers == 0)
        return error_input(error, "model.kind=%s cannot use align; use dit, or set align.encoder=null",
                           model->kind->name);
    if (align->layer > layers)
        return error_input(error,
                           "align.layer=%" PRId64 ", but the model has %" PRId64 " layers; use from 1 to %" PRId64,
                           align->layer, layers, layers);
    if (!images)
        return error_input(error,
                           "align needs the pictures, and %s has none; train on pictures with data.vae, or set "
                           "align.encoder=null",
                           model->data.source);
    if (images->shape.dim[0] != 1 && images->shape.dim[0] != 3)
        return error_input(error, "align takes grey or RGB pictures, and those of %s have %" PRId64 " channels",
                           model->data.source, images->shape.dim[0]);
    model_add_component(model, dinov2_component(ENCODER, &align->encoder));
    return true;
}

int64_t align_layer(const Model *model)
{
    return align_of(model) ? align_of(model)->layer : 0;
}

static Value project(Scope scope, Value x, int64_t width)
{
    enum { HIDDEN = 2048 };
    const Linear hidden = {.out = HIDDEN, .bias = true, .xavier = true};
    x = activate(ACTIVATION_SILU, linear(child(scope, "0"), x, hidden), (Value){0});
    x = activate(ACTIVATION_SILU, linear(child(scope, "2"), x, hidden), (Value){0});
    return linear(child(scope, "4"), x, (Linear){.out = width, .bias = true, .xavier = true, .wide = true});
}

/* Between rows whose mean square is 1, the mean squared difference is 2 less twice their cosine. */
static Value minus_mean_cosine(Value a, Value b)
{
    const Norm unit = {.kind = NORM_RMS, .epsilon = 1e-20};
    const Value first = normalise_wide(a, unit);
    return convert(squared_error(first, normalise_wide(b, unit)), DTYPE_F32, 0.5, -1);
}

void align_add_loss(const Model *model, AlignedTokens tokens)
{
    const Align *align = align_of(model);
    Graph *graph = tokens.stream.graph;
    const Value projected = project(child(root(graph), "projectors.0"), tokens.stream, align->encoder.width);
    const Value images = column(graph, model, "images", value_extent(projected, 0));
    Value wanted = dinov2_patch_tokens(model_component(model, ENCODER), images, tokens.rows, tokens.columns);
    if (value_exists(tokens.choice.chosen))
        wanted = gather_tokens(wanted, tokens.choice);
    add_loss(graph, "align", align->weight, minus_mean_cosine(projected, wanted));
}
