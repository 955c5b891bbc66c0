/* A table of when each key is idle, and why. */
#include "cmd/common/idle.h"

#include "core/config/print.h"

#include <fnmatch.h>

typedef struct {
    const char *keys; /* a glob, with ksh's @(a|b) */
    bool idle;
    const char *reason;
    /* A file may well keep it for another time, as a preview's settings while previews are off. */
    bool only_if_overridden;
} IdleRule;

static Differences changes_from_defaults(Arena *arena, const Settings *settings, const ModelKind *kind)
{
    Config config = {.arena = arena, .sections = settings_sections};
    settings_set(&config, "model.kind", kind->name, "the default");
    settings_set(&config, "optim.kind", option_text(arena, settings_option("optim.kind"), &settings->optim),
                 "the default");
    for (const Option *option = kind->options; option->key; option++)
        if (!option->fallback)
            settings_set(&config, text_format(arena, "model.%s", option->key),
                         option_text(arena, option, settings->model.values), "the default");
    Settings defaults;
    Error unusual;
    return settings_read(&defaults, config, NULL, &unusual)
               ? config_differences(arena, settings_sections, &defaults, settings)
               : (Differences){0};
}

static void warn_of(const Invocation *call, const Settings *settings, const Model *model, bool is_trained)
{
    const OptimSettings *optim = &settings->optim;
    const Parallel *parallel = &settings->parallel;
    const bool synthetic = text_equal(data_kind_names[settings->data.kind], "synthetic"), fixed = !parallel->automatic;
    const IdleRule rules[] = {
        {"train.init_@(key|skip)", !settings->train.init,
         .reason = "train.init is not set, and all weights start fresh"},
        {"lora.@(alpha|targets)", settings->lora.rank == 0, .reason = "lora.rank is 0, and all weights are trained"},
        {"align.@(layer|weight)", !settings->align.encoder, "align.encoder is not set",
         .only_if_overridden = invocation_sets(call, "align", "encoder")},
        {"optim.momentum", optim->kind == OPTIMIZER_ADAMW && !optim_has_muon(optim) && optim->momentum != 0,
         .reason = "it is for sgd and muon; adamw takes its momentum from optim.betas"},
        {"optim.@(betas|eps)", optim->kind == OPTIMIZER_SGD, .reason = "it is for adamw; sgd takes optim.momentum"},
        {"data.count", !synthetic, .reason = "it is for data.kind=synthetic, and any other set is used whole"},
        {"data.path", synthetic, "data.kind=synthetic reads no files", true},
        {"data.max_skipped", !dataset_decodes(&settings->data), "this data.kind has no picture files to skip", true},
        {"model.text_tokens", !settings->data.text, .reason = "this model reads no text"},
        {"model.cond_dropout", !model->traits.condition && model->conditions.column_count == 0,
         "the data has no condition to drop", true},
        {"model.guidance", model->kind->sampler_reads & SAMPLER_PROMPT && !model->traits.takes_guidance,
         .reason = "this model was not distilled with guidance, and takes none"},
        {"parallel.sequence", !(parallel->open >> LAYOUT_TP & 1) && parallel->tp == 1, .reason = "parallel.tp is 1"},
        {"parallel.pipeline", !(parallel->open >> LAYOUT_PP & 1) && parallel->pp == 1, .reason = "parallel.pp is 1"},
        {"parallel.replicas", fixed && parallel->data == SHARD_NOTHING && !parallel->offload,
         .reason = "parallel.data=ddp shards nothing; use zero1, zero2 or fsdp"},
        {"parallel.data", parallel->offload && parallel->data != SHARD_WEIGHTS,
         .reason = "parallel.offload shards everything, as fsdp does"},
        {"parallel.hardware", fixed && call->command == &train_command, "only 'ftrain plan' and parallel.auto estimate",
         true},
        {"preview.*", !model->sampler && settings->preview.every > 0, "this model generates nothing", true},
        {"preview.prompts", !settings->data.text, .reason = "this model reads no text"},
        {"preview.!(every)", settings->preview.every == 0, "preview.every is 0", true},
    };
    const Differences changes = changes_from_defaults(call->arena, settings, model->kind);
    for (int64_t i = 0; i < changes.count; i++) {
        const char *key = changes.items[i].key;
        if (is_trained &&
            !(invocation_overrides(call, key) && fnmatch("@(parallel|data|align).*", key, FNM_EXTMATCH) == 0))
            continue;
        for (const IdleRule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
            if (rule->idle && fnmatch(rule->keys, key, FNM_EXTMATCH) == 0 &&
                (!rule->only_if_overridden || invocation_overrides(call, key))) {
                warning("%s has no effect, since %s", key, rule->reason);
                break;
            }
        }
    }
}

void warn_of_idle_keys(const Invocation *call, const Settings *settings, const Model *model)
{
    warn_of(call, settings, model, false);
}

void warn_of_idle_overrides(const Invocation *call, const Settings *settings, const Model *model)
{
    if (call->overrides.count)
        warn_of(call, settings, model, true);
}
