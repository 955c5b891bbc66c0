/* Writes and reads the metadata of an export. */
#include "cmd/export/metadata.h"

#include "core/config/print.h"
#include "core/io/manifest.h"
#include "models/models.h"

/* Other programs give meanings of their own to plain keys such as "config". */
#define CONFIG_KEY "ftrain_config"
#define CHECKPOINT_KEY "ftrain_checkpoint"

/* An export has no projector for REPA. */
static const char portable[] = "{run: {dir: null, device: auto, threads: auto, time_limit: 0}, data: {cache: auto},"
                               " align: {encoder: null}, lora: {init: null},"
                               " sample: {out: null, force: false}, log: {wandb: null}}";

static bool apply_yaml(Config *config, const char *yaml, const char *source, Error *error)
{
    const Tree *layer = NULL;
    if (!tree_parse(&layer, config->arena, yaml, source, error))
        return false;
    config_apply(config, layer);
    return layer->kind == TREE_MAP || error_input(error, "%s: its config is not a map of sections", source);
}

static bool open_portable(Config *out, Arena *arena, const char *yaml, const char *source, Error *error)
{
    *out = (Config){.arena = arena, .sections = settings_sections};
    return apply_yaml(out, yaml, source, error) && apply_yaml(out, portable, source, error);
}

bool export_metadata(Metadata *out, Arena *arena, ExportOrigin origin, Error *error)
{
    const char *source = origin.checkpoint->data.source;
    Config config;
    Settings settings;
    if (!open_portable(&config, arena, config_text(arena, settings_sections, origin.settings), source, error) ||
        (origin.merged && !apply_yaml(&config, "lora: {rank: 0, alpha: auto, targets: auto}", source, error)))
        return false;
    if (origin.merged && options_find(model_kinds[origin.settings->model.kind]->options, "storage"))
        settings_set(&config, "model.storage", "auto", source);
    if (!settings_read(&settings, config, NULL, error))
        return false;
    settings.parallel = NOT_PARALLEL;
    settings.sample.ema = origin.averaged;
    Checkpoint checkpoint = *origin.checkpoint;
    checkpoint.health = (Health){0};
    checkpoint.choices =
        (Choices){"auto", precision_names[settings.run.hardware.precision], "{}", .ranks = 1, .micro_batch = 1};
    LIST_PUSH(arena, *out, (Metadatum){CONFIG_KEY, config_text(arena, settings_sections, &settings)});
    LIST_PUSH(arena, *out, (Metadatum){CHECKPOINT_KEY, manifest_text(arena, &checkpoint)});
    return true;
}

bool export_has_config(const char *path)
{
    Safetensors file;
    Error unreadable;
    const bool has = safetensors_open(&file, path, &unreadable) && safetensors_metadata(&file, CONFIG_KEY);
    safetensors_close(&file);
    return has;
}

/* A single file that the weights started from gave the network its sizes. Where that has gone, the export gives the
 * same. */
static void stand_in_for_base(Config *config, const char *path)
{
    Settings settings;
    Error later;
    const Branch *base = config_find(config, "model", "transformer");
    if (base && base->value->kind == TREE_SCALAR && !path_exists(base->value->text) &&
        settings_read(&settings, *config, NULL, &later) && settings.lora.rank == 0)
        settings_set(config, "model.transformer", path, path);
}

bool export_read(Config *config, Checkpoint *checkpoint, Arena *arena, const char *path, Error *error)
{
    Safetensors file;
    if (!safetensors_open_any(&file, path, error))
        return false;
    const char *yaml = safetensors_metadata(&file, CONFIG_KEY), *json = safetensors_metadata(&file, CHECKPOINT_KEY);
    const bool read =
        yaml && json
            ? open_portable(config, arena, yaml, path, error) &&
                  (manifest_parse(checkpoint, arena, json, path, error) || error_context(error, "%s", path))
            : error_input(error,
                          "%s has only tensors; export it again from its run, name the checkpoint folder that holds "
                          "it, or name a published model's folder and then the file as model.transformer or --lora",
                          path);
    safetensors_close(&file);
    if (read)
        stand_in_for_base(config, path);
    return read;
}
