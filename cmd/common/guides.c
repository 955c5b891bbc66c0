/* Opens a guide, and checks it against the model that it guides. */
#include "cmd/common/guides.h"

#include "cmd/common/trained.h"
#include "cmd/sample/options.h"

#include <inttypes.h>

static bool check_samples(const Model *model, const Model *guide, Error *error)
{
    const Column *own = schema_find(&model->data, model->traits.subject),
                 *its = schema_find(&guide->data, guide->traits.subject);
    if (!text_equal(own->name, its->name) || !shape_equal(own->shape, its->shape))
        return error_input(error, "it draws %s of the shape %s, and the model %s of %s; use a run on the same data",
                           its->name, shape_text(its->shape).text, own->name, shape_text(own->shape).text);
    return text_equal(own->name, "images") || (own->scale == its->scale && own->shift == its->shift) ||
           error_input(
               error,
               "its %s have the scale %g and the shift %g, and the model's %g and %g; use a run on the same data",
               its->name, its->scale, its->shift, own->scale, own->shift);
}

/* It may do without a condition, but can be given only the model's. */
static bool check_conditions(const Model *model, const Model *guide, Error *error)
{
    for (int i = 0; i < guide->conditions.column_count; i++) {
        const Column *its = &guide->conditions.columns[i], *own = schema_find(&model->conditions, its->name);
        if (!own)
            return error_input(error, "it needs '%s', which the model does not take; use a run on the same data",
                               its->name);
        if (!shape_equal(own->shape, its->shape))
            return error_input(error, "its '%s' has the shape %s, and the model's %s; use a run on the same data",
                               its->name, shape_text(its->shape).text, shape_text(own->shape).text);
    }
    return !guide->traits.classes || guide->traits.classes == model->traits.classes ||
           error_input(error, "it has %" PRId64 " classes, and the model %" PRId64 "; use a run on the same data",
                       guide->traits.classes, model->traits.classes);
}

static bool check_guide(const Model *model, const Model *guide, Error *error)
{
    if (!guide->traits.is_flow || !guide->main->alone)
        return error_input(error, "model.kind=%s cannot guide, since it is not a flow model of one network",
                           guide->kind->name);
    if (guide->loras.count)
        return error_input(error, "a LoRA's run cannot guide; name its base, or a run that was trained in full");
    return check_samples(model, guide, error) && check_conditions(model, guide, error);
}

/* A model that cannot use one is left as it is, for the solver's keys to refuse. */
static bool add_guide(Model *model, const char *source, double cfg, bool ema, World *world, Error *error)
{
    bool wanted = source && cfg != 1 && model->traits.is_flow && model->kind->objective;
    for (int64_t i = 0; wanted && i < model->guides.count; i++)
        wanted = !text_equal(model->guides.items[i].source, source);
    if (!wanted)
        return true;
    Trained *guide = ARENA_NEW(model->arena, Trained, 1);
    if (!trained_open(guide, &(Invocation){.arena = model->arena, .world = world, .operand = source}, error))
        return error_context(error, "guide");
    if (guide->exported && guide->settings.sample.ema && !ema)
        warning("--no-ema has no effect on the guide %s, which holds only the averaged weights", source);
    guide->settings.sample.ema = ema;
    return (check_guide(model, &guide->model, error) || error_context(error, "guide %s", source)) &&
           model_add_guide(model, (Guide){source, trained_weights(model->arena, guide), &guide->model}, error);
}

bool guides_add_for_sampling(Model *model, const Settings *settings, World *world, Error *error)
{
    const SampleSettings *sample = &settings->sample;
    return add_guide(model, sample->solver.guide, sample_options_for(model, sample).cfg, sample->ema, world, error);
}

bool guides_add_for_training(Model *model, const Settings *settings, World *world, Error *error)
{
    const PreviewSettings *preview = &settings->preview;
    for (int64_t i = 0; preview->every > 0 && i < preview->samplers.count; i++) {
        const PreviewSampler *sampler = &preview->samplers.items[i];
        if (!add_guide(model, sampler->solver.guide, sampler->cfg, true, world, error))
            return error_context(error, "preview.samplers[%" PRId64 "]", i);
    }
    return settings->score.every == 0 || guides_add_for_sampling(model, settings, world, error);
}
