/* From settings to the parts of a PlanRequest. */
#include "cmd/common/request.h"

#include "cmd/sample/options.h"
#include "cmd/sample/solver.h"
#include "cmd/train/rates.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_same_pictures(const Schema *a, const Schema *b)
{
    return schema_find(b, "images") && shape_equal(schema_find(a, "images")->shape, schema_find(b, "images")->shape);
}

bool request_shapes(ModelShapes *out, const Model *model, const Dataset *dataset, Error *error)
{
    *out = (ModelShapes){0};
    for (int64_t shape = 0; shape < dataset_shape_count(dataset); shape++) {
        const Dataset *samples = dataset_of_shape(dataset, shape);
        /* A validation set may have fewer classes than the model was opened for. */
        Schema schema = *dataset_schema(samples);
        schema.classes = model->data.classes;
        Model reshaped = *model;
        /* The first bucket of a validation set need not be the model's. */
        const bool differs = shape > 0 || (dataset_has_buckets(dataset) && !has_same_pictures(&schema, &model->data));
        if ((differs && !model_reshape(&reshaped, model, &schema, error)) ||
            !dataset_check(samples, &reshaped.inputs, error))
            return shape > 0 && error_context(error, "shape %" PRId64, shape);
        LIST_PUSH(model->arena, *out, reshaped);
    }
    return true;
}

bool request_training(Training *out, Arena *arena, const Settings *settings, const Model *model, Error *error)
{
    static const int64_t recomputed_blocks[] = {[RECOMPUTE_CHOICE_NONE] = RECOMPUTE_NONE,
                                                [RECOMPUTE_CHOICE_BLOCK] = RECOMPUTE_ALL,
                                                [RECOMPUTE_CHOICE_AUTO] = OPTION_AUTO};
    const OptimSettings *optim = &settings->optim;
    const Interval every = settings->checkpoint.every;
    const int64_t steps = settings->train.steps;
    const bool saves_midway = every.seconds > 0 || (every.steps > 0 && (steps == OPTION_UNSET || every.steps < steps));
    *out = (Training){.seed = (uint64_t)settings->run.seed,
                      .batch = settings->train.batch,
                      .micro_batch = settings->train.micro_batch,
                      .shapes = out->shapes,
                      .recompute = recomputed_blocks[settings->train.recompute],
                      .overlaps_saves = saves_midway && settings->checkpoint.overlap,
                      .optimizer = {.kind = optim->kind,
                                    .beta1 = optim->betas.items[0],
                                    .beta2 = optim->betas.items[1],
                                    .epsilon = optim->eps,
                                    .momentum = optim->momentum,
                                    .clip = optim->clip,
                                    .ema = optim->ema}};
    return rates_rules(&out->rules, arena, optim, model, error);
}

/* By value, since a run's config.yaml spells the default out. */
static bool has_default_samplers(Arena *arena, const PreviewSettings *preview)
{
    Settings defaults;
    Error impossible;
    const Option *option = settings_option("preview.samplers");
    return settings_read(&defaults, (Config){.arena = arena, .sections = settings_sections}, NULL, &impossible) &&
           text_equal(option_text(arena, option, preview), option_text(arena, option, &defaults.preview));
}

int64_t request_preview_count(const Settings *settings)
{
    return int_max(settings->preview.count, settings->data.text ? settings->preview.prompts.count : 0);
}

static bool add_previews(Drawings *out, Samplings *all, Arena *arena, const Settings *settings, const Model *model,
                         Error *error)
{
    const PreviewSettings *preview = &settings->preview;
    const bool drops_guided = !model->traits.has_null && has_default_samplers(arena, preview);
    for (int64_t i = 0; i < preview->samplers.count; i++) {
        const PreviewSampler *sampler = &preview->samplers.items[i];
        SampleOptions options = sample_options_for(model, &settings->sample);
        options.cfg = sampler->cfg;
        options.steps = sampler->steps;
        options.text_length = model->sample_defaults.text_length;
        options.beside_training = true;
        if (drops_guided && sampler->cfg != 1)
            continue;
        const char *steps = options_find(settings_option("preview.samplers")->inner->inner, "steps")->fallback;
        if (!(model->kind->sampler_reads & SAMPLER_STEPS) && sampler->steps != strtoll(steps, NULL, 10))
            warning("preview.samplers[%" PRId64 "].steps has no effect, since %s takes none", i, model->kind->name);
        if (!solver_options_read(&options, arena, model, &sampler->solver, error))
            return error_context(error, "preview.samplers[%" PRId64 "]", i);
        LIST_PUSH(arena, *out,
                  drawing_request(all, arena, model,
                                  (Sampling){options, request_preview_count(settings), .batch = OPTION_AUTO}));
    }
    return true;
}

bool request_previews(Drawings *out, Samplings *all, Arena *arena, const Settings *settings, const Model *model,
                      int64_t done, int64_t last, Error *error)
{
    const PreviewSettings *preview = &settings->preview;
    /* Encoders are not loaded while training, so a model with any has previews only if they have read its data. */
    if (!model->sampler || (model->sampler != model->segments.items[0] && !settings->data.text) ||
        preview->every == 0 || done >= last)
        return true;
    const int64_t before = all->count;
    if (add_previews(out, all, arena, settings, model, error))
        return true;
    if (last / preview->every > done / preview->every)
        return false;
    /* Nobody need mend previews for a run that is too short for any but the last. */
    warning("the last step has no preview: %s", error->message);
    all->count = before;
    out->count = 0;
    return true;
}

bool request_sampling(SamplingRequest *out, Arena *arena, const Settings *settings, const Model *model, Error *error)
{
    const SampleSettings *sample = &settings->sample;
    *out = (SamplingRequest){.model = model,
                             .parallel = settings->parallel,
                             .sampling = {.count = sample->count, .batch = sample->batch},
                             .warmup = sample->warmup,
                             .decodes = model_decoder(model) && sample_writes_pictures(sample),
                             .tiled = sample->tiled};
    return sample_options_read(&out->sampling.options, arena, model, sample, error);
}
