/* Follows train.init to a file, through a run, a checkpoint or a folder of other people's weights. */
#include "cmd/common/init.h"

#include "cmd/common/agreement.h"
#include "cmd/train/rates.h"
#include "core/base/names.h"
#include "core/io/manifest.h"
#include "core/io/weight_search.h"
#include "core/io/weight_shards.h"
#include "core/io/weights.h"
#include "models/align.h"

#include <fnmatch.h>

WeightSource init_source(const Model *model, const Settings *settings)
{
    const TrainSettings *train = &settings->train;
    return (WeightSource){train->init,
                          train->init_skip.items,
                          train->init_skip.count,
                          (uint64_t)settings->run.seed,
                          .unused = model->kind->unused,
                          .adds_null_rows = true,
                          .key = train->init_key,
                          .key_setting = "train.init_key"};
}

/* ---- Names ---- */

const char *checkpoint_holding(Arena *arena, const char *file)
{
    const char *folder = path_parent(arena, file);
    const bool is_weights = text_equal(path_name(file), WEIGHTS_FILE) || text_equal(path_name(file), EMA_FILE);
    return is_weights && path_is_file(path_join(arena, folder, MANIFEST_FILE)) ? folder : NULL;
}

/* Without columns if there is no telling. */
static Schema names_of_weights(Arena *arena, const char *path)
{
    const char *folder = path_is_folder(path) ? path : checkpoint_holding(arena, path);
    if (folder && !path_is_file(path_join(arena, folder, MANIFEST_FILE)))
        folder = checkpoint_newest(arena, path);
    Checkpoint checkpoint;
    Error later;
    if (folder)
        return checkpoint_read(&checkpoint, arena, folder, &later) ? checkpoint.data : (Schema){0};
    Safetensors file;
    const Schema names = safetensors_open(&file, path, &later) ? tensors_read_names(arena, &file) : (Schema){0};
    safetensors_close(&file);
    return names;
}

/* The parameters with a row for each class or attribute are those that would grow with one more. Where model.classes
 * keeps them from growing, they are those of that length. */
static bool loads_rows_for_names(const Model *model, const WeightSource *source)
{
    Schema more = model->data;
    more.classes += more.classes > 0;
    more.class_names = more.attribute_names = NULL;
    if (schema_find(&more, "cond"))
        more.columns[schema_index(&more, "cond")].shape.dim[0]++;
    Model grown;
    Error refused;
    const bool compares = source->skip_count &&
                          model_open(&grown, model->arena, model->kind, model->spec, &more, &refused) &&
                          grown.parameters.count == model->parameters.count;
    bool any_grows = false, skips_such_a_length = false;
    for (int64_t i = 0; source->skip_count && i < model->parameters.count; i++) {
        const Parameter *own = &model->parameters.items[i];
        const bool grows = compares && !shape_equal(own->shape, grown.parameters.items[i].shape);
        if (grows && !weight_is_skipped(source, own->name))
            return true;
        any_grows |= grows;
        const int64_t spare = own->shape.dim[0] - model->traits.classes;
        skips_such_a_length |= weight_is_skipped(source, own->name) && (spare == 0 || spare == 1);
    }
    return !any_grows && !skips_such_a_length;
}

bool init_follow_names(Model *model, Dataset *dataset, const Settings *settings, Error *error)
{
    const WeightSource source = init_source(model, settings);
    if (!source.path)
        return true;
    const Schema all = names_of_weights(model->arena, source.path);
    const char *used[] = {schema_find(&model->inputs, "labels") ? "labels" : NULL,
                          schema_find(&model->inputs, "cond") ? "cond" : NULL};
    const Schema known = schema_select(&all, used, 2);
    if (!(known.class_names || known.attribute_names) || !loads_rows_for_names(model, &source))
        return true;
    if (!dataset_follow_names(dataset, &known, text_format(model->arena, "train.init, %s,", source.path),
                              NEW_NAMES_ADDED, error))
        return error_input(error, "%s; to start their weights afresh, name those in train.init_skip", error->message);
    return settings_open_model(model, model->arena, settings, dataset_schema(dataset), error);
}

/* ---- Weights ---- */

/* Of the sets that were tried: those that fit, and why the nearest of the others does not. */
typedef struct {
    NameList fitting;
    int64_t tried, best;
    Error nearest;
} Trials;

static void try_sets(Trials *trials, WeightSource source, const Model *model, NameList sets)
{
    for (int64_t i = 0; i < sets.count; i++) {
        WeightFiles files;
        Error error;
        source.path = sets.items[i];
        if (weight_files_open(&files, &model->parameters, &source, &error))
            LIST_PUSH(model->arena, trials->fitting, sets.items[i]);
        else if (trials->tried == 0 || files.score > trials->best)
            *trials = (Trials){trials->fitting, trials->tried, files.score, error};
        trials->tried++;
        weight_files_close(&files);
    }
}

/* `*error` comes with why the folder is no run. */
static bool choose_set(WeightSource *source, const Model *model, Error *error)
{
    enum { MOST_SHOWN = 5 };
    Arena *arena = model->arena;
    Trials trials = {0};
    try_sets(&trials, *source, model, weight_sets(arena, source->path, false));
    if (trials.fitting.count == 0 && trials.tried > 1)
        try_sets(&trials, *source, model, (NameList){&source->path, 1, 1});
    if (trials.fitting.count == 0)
        try_sets(&trials, *source, model, weight_sets(arena, source->path, true));
    if (trials.fitting.count > 1)
        return error_input(error, "%s has several sets of weights that fit, %s; name one of them", source->path,
                           names_brief(arena, trials.fitting.items, trials.fitting.count, MOST_SHOWN));
    if (trials.fitting.items) {
        source->path = trials.fitting.items[0];
        note("taking the weights of %s\n", source->path);
        return true;
    }
    if (trials.tried)
        *error = trials.nearest;
    else if (!path_is_folder(path_join(arena, source->path, CHECKPOINTS_FOLDER)))
        error_input(error, "%s, or a folder with safetensors or torch.save files in it", error->message);
    return false;
}

static bool follow_folder(WeightSource *source, const Model *model, World *world, Error *error)
{
    Arena *arena = model->arena;
    const char *folder = NULL;
    Checkpoint checkpoint;
    if (!checkpoint_find(&folder, arena, source->path, error))
        return choose_set(source, model, error);
    source->path = path_join(arena, folder, WEIGHTS_FILE);
    return checkpoint_verify(folder, world, error) && checkpoint_read(&checkpoint, arena, folder, error);
}

static bool matches_tensor(const WeightFiles *files, const char *glob)
{
    for (int64_t i = 0; i < files->entries.count; i++)
        if (fnmatch(glob, files->entries.items[i].name, 0) == 0)
            return true;
    return false;
}

static bool find_weights(WeightSource *out, const Model *model, World *world, Error *error)
{
    if (path_is_folder(out->path) && !follow_folder(out, model, world, error))
        return error_context(error, "train.init");
    WeightFiles files;
    const bool fits = weight_files_open(&files, &model->parameters, out, error);
    for (int64_t i = 0; i < out->skip_count; i++)
        if (!matches_tensor(&files, out->skip[i]))
            warn_if_unmatched("train.init_skip", out->skip[i], &model->parameters);
    if (fits)
        weight_files_describe(&files);
    else if (files.stored.count && text_ends_with(files.stored.items[0].name, LORA_DOWN ".weight"))
        error_input(error, "%s holds a LoRA, and no whole weights; make those with 'ftrain export --merge'", out->path);
    weight_files_close(&files);
    return (fits && agree_on_weights(world, out->path, error)) || error_context(error, "train.init");
}

bool init_find_weights(WeightSource *out, const Model *model, const Settings *settings, World *world, Error *error)
{
    *out = init_source(model, settings);
    if (!out->path || find_weights(out, model, world, error))
        return true;
    if (!align_layer(model))
        return false;
    /* Exports and unaligned runs have no projector. */
    NameList skip = {0};
    *out = init_source(model, settings);
    for (int64_t i = 0; i <= out->skip_count; i++)
        LIST_PUSH(model->arena, skip, i < out->skip_count ? out->skip[i] : ALIGN_PROJECTOR);
    out->skip = skip.items;
    out->skip_count = skip.count;
    if (!find_weights(out, model, world, error))
        return false;
    note("train.init has no projector that fits align.encoder, so that starts afresh\n");
    return true;
}
