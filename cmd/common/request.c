/* From settings to the parts of a PlanRequest. */
#include "cmd/common/request.h"

#include "cmd/sample/options.h"
#include "cmd/train/rates.h"

#include <inttypes.h>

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
    return settings_read(&defaults, (Config){arena, settings_sections, NULL}, NULL, &impossible) &&
           text_equal(option_text(arena, option, preview), option_text(arena, option, &defaults.preview));
}

bool request_previews(Samplings *out, Arena *arena, const Settings *settings, const Model *model, int64_t done,
                      int64_t last, Error *error)
{
    const PreviewSettings *preview = &settings->preview;
    if (!model->kind->sampler || preview->every == 0 || last / preview->every == done / preview->every)
        return true;
    const bool drops_guided = !model->traits.has_null && has_default_samplers(arena, preview);
    for (int64_t i = 0; i < preview->samplers.count; i++) {
        const PreviewSampler *sampler = &preview->samplers.items[i];
        SampleOptions options = sample_options_for(model, &settings->sample);
        options.cfg = sampler->cfg;
        options.steps = sampler->steps;
        if (drops_guided && sampler->cfg != 1)
            continue;
        if (!model_check_sampling(model, &options, error))
            return error_context(error, "preview.samplers[%" PRId64 "]", i);
        LIST_PUSH(arena, *out, (Sampling){options, preview->count, OPTION_AUTO});
    }
    return true;
}
