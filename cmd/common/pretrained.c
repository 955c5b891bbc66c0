/* From a published model's folder, or a config that names it, to its settings. */
#include "cmd/common/pretrained.h"

#include "cmd/common/unread.h"
#include "models/models.h"

/* Globs for unread.h. So is run.seed, unless weights are drawn from it. */
#define ONLY_FOR_TRAINING                                                                                              \
    "!(model|sample|parallel|run).*|model.@(cond_dropout|t_*|text_tokens|guidance)|parallel.auto|run.@(dir|*_limit)"

/* NULL if it names none, has data, or is no config. */
static const char *kind_in_config(const Invocation *call)
{
    Config config;
    Error reported_later;
    if (!settings_open(&config, call->arena, call->operand, &reported_later))
        return NULL;
    const Branch *kind = config_find(&config, "model", "kind");
    for (int64_t i = 0; i < call->overrides.count; i++)
        config_apply(&config, call->overrides.items[i]);
    return kind && !tree_find(config.tree, "data") && kind->value->kind == TREE_SCALAR ? kind->value->text : NULL;
}

const ModelKind *pretrained_named(const Invocation *call)
{
    const bool is_folder = path_is_folder(call->operand);
    const char *named = is_folder ? NULL : kind_in_config(call);
    for (const ModelKind *const *kind = model_kinds; *kind; kind++)
        if ((*kind)->pretrained && (is_folder ? (*kind)->pretrained->recognises(call->arena, call->operand)
                                              : named && text_equal(named, (*kind)->name)))
            return *kind;
    return NULL;
}

bool pretrained_read_settings(Settings *out, const ModelKind *kind, const Invocation *call, Error *error)
{
    const Pretrained *pretrained = kind->pretrained;
    Config config = {.arena = call->arena, .sections = settings_sections};
    if (path_is_folder(call->operand)) {
        settings_set(&config, "model.kind", kind->name, call->operand);
        settings_set(&config, "model.path", call->operand, call->operand);
    } else if (!settings_open(&config, call->arena, call->operand, error)) {
        return false;
    }
    for (int i = 0; i < COUNT_OF(pretrained->defaults) && pretrained->defaults[i].key; i++)
        if (!config_find(&config, "sample", pretrained->defaults[i].key))
            settings_set(&config, text_format(call->arena, "sample.%s", pretrained->defaults[i].key),
                         pretrained->defaults[i].value, call->operand);
    if (!settings_read(out, config, call, error))
        return false;
    if (model_kinds[out->model.kind] != kind)
        return error_input(error, "%s is %s; leave out the override of model.kind", call->operand, pretrained->title);
    if (out->lora.rank || out->lora.init)
        return error_input(error, "the keys under lora are for training, which needs a config with data; to sample "
                                  "with a LoRA, give --lora FILE");
    if (!out->sample.ema)
        return error_input(error, "%s cannot use --no-ema; leave it out", kind->name);
    Invocation use = *call;
    use.unread = text_format(
        call->arena, "@(" ONLY_FOR_TRAINING "%s)",
        invocation_sets(call, "model", "pretrained") || config_find(&config, "model", "pretrained") ? "" : "|run.seed");
    unread_warn(&use, config.tree);
    if (!config_find(&config, "parallel", "tp") && !invocation_sets(call, "parallel", "tp"))
        out->parallel.tp = OPTION_AUTO;
    return true;
}

bool pretrained_open(Model *out, Arena *arena, Settings *settings, int ranks, Error *error)
{
    ModelKind *kind = arena_copy(arena, model_kinds[settings->model.kind], sizeof *kind);
    kind->objective = NULL;
    if (!model_open(out, arena, kind, settings->model.values, &(Schema){.source = kind->name}, error))
        return false;
    Parallel *parallel = &settings->parallel;
    if (parallel->tp == OPTION_AUTO)
        parallel->tp = out->traits.parts_name ? int_max(1, ranks / parallel->pp) : 1;
    if (settings->sample.batch == OPTION_AUTO)
        settings->sample.batch = 1;
    return layout_check(parallel, out, ranks, 0, error);
}
