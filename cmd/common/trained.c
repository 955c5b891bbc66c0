/* Finds the checkpoint that a user means, and the settings to use it with. */
#include "cmd/common/trained.h"

#include "cmd/common/agreement.h"
#include "cmd/common/loras.h"
#include "cmd/common/pretrained.h"
#include "core/base/host.h"
#include "core/io/manifest.h"
#include "core/io/weights.h"

#include <inttypes.h>

/* The parts of a named config that may have been edited since it was trained. Either may be NULL. */
typedef struct {
    const Tree *sample;
    const char *val_path;
} Edits;

/* A config stands for its run folder, and a checkpoint's for that checkpoint. */
static bool follow_config(Trained *trained, Edits *edits, const Invocation *call, Error *error)
{
    Config config;
    Settings settings;
    if (text_ends_with(call->operand, ".safetensors"))
        return error_input(error,
                           "%s has only tensors; name the checkpoint folder that holds it, or a published model's "
                           "folder and then the file as model.transformer or --lora",
                           call->operand);
    if (!settings_open(&config, call->arena, call->operand, error) ||
        !settings_load(&settings, call->arena, call->operand, call, error))
        return false;
    const Branch *sample = tree_find(config.tree, "sample");
    *edits = (Edits){sample ? tree_pair(call->arena, *sample) : NULL, settings.data.val_path};
    const char *beside = path_parent(call->arena, call->operand);
    const bool is_checkpoints = text_equal(path_name(call->operand), CONFIG_FILE) &&
                                path_is_file(path_join(call->arena, beside, MANIFEST_FILE));
    trained->run = is_checkpoints && !invocation_sets(call, "run", "dir") ? beside : settings.run.dir;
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

static bool read_settings(Trained *trained, Edits edits, const Invocation *call, Error *error)
{
    Config config;
    Settings saved;
    if (!settings_open(&config, call->arena, path_join(call->arena, trained->folder, CONFIG_FILE), error) ||
        !settings_read(&saved, config, NULL, error))
        return false;
    if (!keep_hardware(&config, trained, call->world, error))
        return false;
    if (edits.sample)
        config_apply(&config, edits.sample);
    if (edits.val_path)
        settings_set(&config, "data.val_path", edits.val_path, call->operand);
    if (!settings_read(&trained->settings, config, call, error))
        return false;
    /* Other pictures are no part of the run, and are read as they would be for a new one. */
    DataOptions *data = &trained->settings.data;
    data->first_rules =
        trained->checkpoint.first_rules &&
        !(text_equal(data_kind_names[data->kind], "images") &&
          *settings_changes(call->arena, &saved, &trained->settings, (const char *[]){"data.val_path", NULL}));
    const char *changes = settings_model_changes(call->arena, &saved, &trained->settings, &trained->checkpoint);
    return !*changes || error_input(error, "%s holds a different model:%s\nLeave out the overrides of model keys.",
                                    trained->folder, changes);
}

bool trained_open(Trained *out, const Invocation *call, Error *error)
{
    Arena *arena = call->arena;
    *out = (Trained){.run = call->operand};
    Edits edits = {0};
    const bool is_config = path_is_file(out->run) || (text_ends_with(out->run, ".yaml") && !path_is_folder(out->run));
    if ((is_config && !follow_config(out, &edits, call, error)) ||
        !checkpoint_find(&out->folder, arena, out->run, error))
        return false;
    if (path_same(out->folder, out->run))
        out->run = NULL;
    return checkpoint_verify(out->folder, call->world, error) &&
           checkpoint_read(&out->checkpoint, arena, out->folder, error) && read_settings(out, edits, call, error) &&
           agree_on_settings(call->world, &out->settings, error) &&
           settings_open_model(&out->model, arena, &out->settings, &out->checkpoint.data, error) &&
           loras_add_trained(&out->model, &out->settings, LORA_FROM_CHECKPOINT, &out->checkpoint, call->world, error);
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

bool trained_check_weights(WeightSources *out, Trained *trained, const Invocation *call, const PlanRequest *request,
                           Error *error)
{
    if (trained->folder && !trained->weights)
        trained->weights = trained_weights(call->arena, trained);
    *out = engine_sources(call->arena, request,
                          (WeightSource){.path = trained->weights,
                                         .seed = (uint64_t)trained->settings.run.seed,
                                         .unused = trained->model.kind->unused});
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
