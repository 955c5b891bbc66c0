/* Finds the checkpoint that a user means, and the settings to use it with. */
#include "cmd/common/trained.h"

#include "cmd/common/agreement.h"
#include "cmd/common/idle.h"
#include "cmd/common/loras.h"
#include "cmd/common/pretrained.h"
#include "cmd/common/unread.h"
#include "cmd/export/metadata.h"
#include "core/base/host.h"
#include "core/graph/lora.h"
#include "core/io/manifest.h"
#include "core/io/weights.h"
#include "models/models.h"

#include <inttypes.h>

/* A named config, which may have been edited since it was trained. Zeroed, none was named. */
typedef struct {
    const Settings *settings; /* with the overrides */
    const Tree *sample;
} Edits;

/* A config stands for its run folder, and a checkpoint's for that checkpoint. */
static bool follow_config(Trained *trained, Edits *edits, const Invocation *call, Error *error)
{
    Config config;
    Settings *settings = ARENA_NEW(call->arena, Settings, 1);
    const Invocation quiet = invocation_quiet(call);
    if (!settings_open(&config, call->arena, call->operand, error) ||
        !settings_load(settings, call->arena, call->operand, &quiet, error))
        return false;
    const Branch *sample = tree_find(config.tree, "sample");
    *edits = (Edits){settings, sample ? tree_pair(call->arena, *sample) : NULL};
    const char *beside = path_parent(call->arena, call->operand);
    const bool is_checkpoints = text_equal(path_name(call->operand), CONFIG_FILE) &&
                                path_is_file(path_join(call->arena, beside, MANIFEST_FILE));
    trained->run = is_checkpoints && !invocation_sets(call, "run", "dir") ? beside : settings->run.dir;
    path_refresh(trained->run);
    if (!path_is_folder(trained->run))
        return error_input(error, "%s has not been trained: there is no %s; run 'ftrain train' on it, or give run.dir",
                           call->operand, trained->run);
    return true;
}

/* The run's precision holds, even where `auto` chose it. Its device and threads hold if this machine has them, and its
 * layout on as many ranks. */
static bool keep_hardware(Config *config, const Trained *trained, World *world, Error *error)
{
    const int ranks = world_rank_info(world).size;
    const Choices *choices = &trained->checkpoint.choices;
    settings_set(config, "run.precision", choices->precision, trained->folder);
    settings_set(config, "run.device", text_equal(choices->device, "cpu") ? "cpu" : "auto", trained->folder);
    if (choices->threads > world_min(world, host_cores()))
        settings_set(config, "run.threads", "auto", trained->folder);
    Parallel layout = NOT_PARALLEL;
    if (choices->ranks == ranks && !layout_parse(&layout, config->arena, choices->layout, trained->folder, error))
        return false;
    for (const Option *option = parallel_options; option < parallel_options + LAYOUT_KEYS; option++)
        settings_set(config, text_format(config->arena, "parallel.%s", option->key),
                     option_text(config->arena, option, &layout), trained->folder);
    return true;
}

/* What the weights have fixed. */
static bool check_same_model(const Trained *trained, const Settings *saved, const Settings *now, const Invocation *call,
                             Error *error)
{
    const char *changes = settings_model_changes(call->arena, saved, now, &trained->checkpoint);
    if (*changes)
        return error_input(error, "%s holds a different model:%s\nLeave out the overrides of model keys.",
                           trained->folder, changes);
    return !trained->exported || now->sample.ema == saved->sample.ema ||
           error_input(error, "%s holds only the %s weights; for the others, export its run again", trained->folder,
                       saved->sample.ema ? "averaged" : "plain");
}

/* Before the overrides. */
static bool open_config(Config *config, Trained *trained, Edits edits, const Invocation *call, Error *error)
{
    Arena *arena = call->arena;
    if (trained->exported)
        return export_read(config, &trained->checkpoint, arena, trained->folder, error);
    if (!checkpoint_verify(trained->folder, call->world, error) ||
        !checkpoint_read(&trained->checkpoint, arena, trained->folder, error) ||
        !settings_open(config, arena, path_join(arena, trained->folder, CONFIG_FILE), error) ||
        !keep_hardware(config, trained, call->world, error))
        return false;
    if (edits.sample)
        config_apply(config, edits.sample);
    if (edits.settings && edits.settings->data.val_path)
        settings_set(config, "data.val_path", edits.settings->data.val_path, call->operand);
    if (edits.settings)
        settings_set(config, "run.dir", edits.settings->run.dir, call->operand);
    return true;
}

static bool read_settings(Trained *trained, Edits edits, const Invocation *call, Error *error)
{
    Config config;
    Settings saved, asked, recorded;
    if (!open_config(&config, trained, edits, call, error) || !settings_read(&saved, config, NULL, error) ||
        !settings_read(&asked, config, call, error) || !check_same_model(trained, &saved, &asked, call, error))
        return false;
    /* Only a LoRA has a base, and a published model's is not train.init. */
    Invocation use = *call;
    use.unread = saved.lora.rank && !model_kinds[saved.model.kind]->pretrained ? "run.seed" : "@(run.seed|train.init*)";
    unread_apply_rest(&config, &use);
    recorded = saved;
    if (!unread_check(&use, &saved, &asked, &trained->checkpoint.data, error) ||
        !settings_read(&trained->settings, config, NULL, error) ||
        (edits.settings &&
         !settings_load(&recorded, call->arena, path_join(call->arena, trained->folder, CONFIG_FILE), NULL, error)))
        return false;
    /* Other pictures are no part of the run, and are read as they would be for a new one. */
    DataOptions *data = &trained->settings.data;
    data->first_rules =
        trained->checkpoint.first_rules &&
        !(text_equal(data_kind_names[data->kind], "images") &&
          *settings_changes(call->arena, &recorded, &trained->settings, (const char *[]){"data.val_path", NULL}));
    if (edits.settings)
        unread_warn_of_edits(&use, &recorded, &trained->settings, edits.settings, trained->folder);
    return true;
}

static bool find_source(Trained *out, Edits *edits, const Invocation *call, Error *error)
{
    *out = (Trained){.run = call->operand};
    const bool is_folder = path_is_folder(out->run);
    if (!is_folder && text_ends_with(out->run, ".safetensors")) {
        *out = (Trained){.folder = call->operand, .exported = true};
        return path_is_file(out->folder) ||
               error_input(error, "%s %s", out->folder, path_absence(call->arena, out->folder));
    }
    const bool is_config = path_is_file(out->run) || (text_ends_with(out->run, ".yaml") && !is_folder);
    if ((is_config && !follow_config(out, edits, call, error)) ||
        !checkpoint_find(&out->folder, call->arena, out->run, error))
        return false;
    if (path_same(out->folder, out->run))
        out->run = NULL;
    return true;
}

bool trained_open(Trained *out, const Invocation *call, Error *error)
{
    Edits edits = {0};
    if (!find_source(out, &edits, call, error) || !read_settings(out, edits, call, error) ||
        !agree_on_settings(call->world, &out->settings, error) ||
        !settings_open_model(&out->model, call->arena, &out->settings, &out->checkpoint.data, error))
        return false;
    warn_of_idle_overrides(call, &out->settings, &out->model);
    return loras_add_trained(&out->model, &out->settings, out->exported ? LORA_FROM_EXPORT : LORA_FROM_CHECKPOINT,
                             &out->checkpoint, call->world, error);
}

bool trained_open_any(Trained *out, const Invocation *call, Error *error)
{
    const ModelKind *kind = pretrained_named(call);
    if (!kind)
        return trained_open(out, call, error);
    *out = (Trained){0};
    return pretrained_read_settings(&out->settings, kind, call, error) &&
           pretrained_open(&out->model, call->arena, &out->settings, world_rank_info(call->world).size, error) &&
           agree_on_settings(call->world, &out->settings, error);
}

const char *trained_weights(Arena *arena, const Trained *trained)
{
    if (trained->exported)
        return trained->folder;
    const char *ema = path_join(arena, trained->folder, EMA_FILE);
    if (trained->settings.sample.ema && path_is_file(ema))
        return ema;
    if (trained->settings.sample.ema && trained->settings.optim.ema > 0)
        warning("%s is missing, so the plain weights are used; --no-ema asks for that", ema);
    return path_join(arena, trained->folder, WEIGHTS_FILE);
}

/* Several segments may read one component, and its checksum takes long. */
bool trained_check_frozen(Trained *trained, const Invocation *call, const WeightSources *sources, Error *error)
{
    WeightSources unchecked = {0};
    for (int64_t i = 0; i < sources->count; i++) {
        const Component *component = sources->items[i].component;
        if (component && !frozen_as_read(&trained->checked, component->name))
            LIST_PUSH(call->arena, unchecked, sources->items[i]);
    }
    FrozenList frozen;
    if (!frozen_identify(&frozen, call->arena, &trained->model, &unchecked, call->world, error))
        return false;
    frozen_merge(&trained->checked, call->arena, &frozen);
    return frozen_check(&frozen, &trained->checkpoint.frozen, trained->folder, error);
}

/* An export has the main component, or its LoRA, which then names the file itself. */
static bool take_from_export(WeightSource *own, const Trained *trained, Arena *arena, const PlanRequest *request,
                             Error *error)
{
    const WeightSources needed = engine_sources(arena, request, (WeightSource){0});
    for (int64_t i = 0; i < needed.count; i++) {
        const Component *component = needed.items[i].component;
        if (component && !component->frozen && !component->main)
            return error_input(error, "%s lacks the model's %s, which was trained too; name its run", trained->folder,
                               component->name);
    }
    own->path = model_trained_lora(&trained->model) ? NULL : own->path;
    own->component = trained->model.main;
    own->remedy = "export its run again";
    return true;
}

bool trained_check_weights(WeightSources *out, Trained *trained, const Invocation *call, const PlanRequest *request,
                           Error *error)
{
    if (trained->folder && !trained->weights)
        trained->weights = trained_weights(call->arena, trained);
    WeightSource own = {trained->weights, .seed = (uint64_t)trained->settings.run.seed,
                        .unused = trained->model.kind->unused};
    if (trained->exported && !take_from_export(&own, trained, call->arena, request, error))
        return false;
    *out = engine_sources(call->arena, request, own);
    return check_weights(call->world, &trained->model, out, error) &&
           (!trained->folder || trained_check_frozen(trained, call, out, error));
}

bool trained_load(Trained *trained, const Invocation *call, Engine *engine, PlanRequest request, Error *error)
{
    request.model = &trained->model;
    request.parallel = &trained->settings.parallel;
    return trained_check_weights(&trained->sources, trained, call, &request, error) &&
           engine_open(engine, trained->settings.run.hardware, call->world, error) &&
           engine_plan(engine, request, error) && engine_allocate(engine, error) &&
           engine_load(engine, &trained->sources, error);
}

const char *trained_text(Arena *arena, const Trained *trained, const Engine *engine)
{
    return text_format(arena, "%s, step %" PRId64 ": %s, %s", trained->weights, trained->checkpoint.step,
                       device_names[engine->hardware.device], precision_names[engine->hardware.precision]);
}
