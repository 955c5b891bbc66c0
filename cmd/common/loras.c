/* Chooses a LoRA's layers, finds its base, and checks LoRA files against the model. */
#include "cmd/common/loras.h"

#include "cmd/common/init.h"
#include "core/base/names.h"
#include "core/config/number.h"
#include "core/io/lora_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

/* ---- Files ---- */

/* Its layers go into `out`, whose path it reads. A folder of PEFT's stands for its weights. */
static bool read_layers(Lora *out, const Model *model, Error *error)
{
    Arena *arena = model->arena;
    const char *inside = path_join(arena, out->path, PEFT_WEIGHTS "safetensors");
    const char *path = out->path = path_is_file(inside) ? inside : out->path;
    if (!path_is_file(path) && !path_is_folder(path))
        return error_input(error, "%s %s", path, path_absence(arena, path));
    /* A checkpoint's own file does not say its alpha. */
    if (path_is_folder(path) || checkpoint_holding(arena, path))
        return error_input(error, "%s is no LoRA file; name one, or make it from a run with 'ftrain export'", path);
    LoraFile file;
    const bool read = lora_file_open(&file, &model->parameters, path, error);
    if (read && file.passes_over_config)
        warning("the alpha in the " PEFT_CONFIG " beside %s is not used; if that is its own, name it " PEFT_WEIGHTS
                "safetensors",
                path);
    for (int64_t i = 0; read && i < file.layers.count; i++) {
        const AdaptedLayer layer = file.layers.items[i].adapted;
        LIST_PUSH(arena, out->layers, (AdaptedLayer){text_copy(arena, layer.layer), layer.rank});
    }
    lora_file_close(&file);
    return read;
}

/* "FILE" or "FILE:STRENGTH". A file whose own name has a colon comes first. */
static bool read_name(Lora *out, Arena *arena, const char *name, Error *error)
{
    const char *colon = path_exists(name) ? NULL : strrchr(path_name(name), ':');
    out->path = colon ? text_format(arena, "%.*s", (int)(colon - name), name) : name;
    out->strength = 1;
    return !colon || number_parse_real(&out->strength, colon + 1) ||
           error_input(error, "'%s' after %s is no strength; give a number, as in %s:0.8", colon + 1, out->path,
                       out->path);
}

bool loras_add_for_sampling(Model *model, const SampleSettings *sample, Error *error)
{
    for (int64_t i = 0; i < sample->loras.count; i++) {
        Lora *lora = ARENA_NEW(model->arena, Lora, 1);
        lora->scale = 1;
        if (!read_name(lora, model->arena, sample->loras.items[i], error) || !read_layers(lora, model, error) ||
            !model_add_lora(model, lora, error))
            return error_context(error, "--lora");
    }
    return true;
}

/* ---- The one that is trained ---- */

/* By parameter: whether it is the weight of a linear within a layer that is applied to every token. Those that modulate
 * a layer see one row for each sample. */
static const bool *usual_targets(const Model *model)
{
    Arena arena = {0};
    const Graph *graph = model_probe(model, &arena);
    const Range layers = model_layers(model);
    bool *usual = ARENA_NEW(model->arena, bool, model->parameters.count);
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++) {
        if (node->op != OP_LINEAR || value_info(node->in[1])->source != SOURCE_PARAMETER)
            continue;
        const bool in_layer = range_length(layers) == 0 || (node->block >= layers.begin && node->block < layers.end);
        usual[value_info(node->in[1])->index] |=
            in_layer && (model->rows == 1 || shape_rows(value_shape(node->in[0])) > 1);
    }
    arena_free(&arena);
    return usual;
}

static bool choose_layers(Lora *lora, const Model *model, const LoraSettings *settings, Error *error)
{
    enum { MOST_SHOWN = 8 };
    Arena *arena = model->arena;
    const NameList globs = settings->targets;
    const bool *usual = usual_targets(model);
    bool *matched = ARENA_NEW(arena, bool, globs.count);
    NameList examples = {0};
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const Parameter *weight = &model->parameters.items[i];
        const char *layer = weight->component == model->main ? lora_layer_of(arena, weight) : NULL;
        bool chosen = false;
        for (int64_t g = 0; layer && g < globs.count; g++)
            if (text_equal(globs.items[g], "auto") ? usual[i] : fnmatch(globs.items[g], layer, 0) == 0)
                chosen = matched[g] = true;
        if (chosen)
            LIST_PUSH(arena, lora->layers, (AdaptedLayer){layer, settings->rank});
        if (layer && usual[i])
            LIST_PUSH(arena, examples, layer);
    }
    for (int64_t g = 0; g < globs.count; g++)
        if (!matched[g])
            return error_input(error,
                               "lora.targets: '%s' matches no linear layer. A glob covers a whole name, without "
                               "'.weight', as '*%s' would; the names are %s",
                               globs.items[g],
                               examples.items && strchr(examples.items[0], '.') ? strrchr(examples.items[0], '.') : "",
                               names_brief(arena, examples.items, examples.count, MOST_SHOWN));
    return globs.count > 0 || error_input(error, "lora.targets is empty; give auto, or globs for linear layers");
}

/* Once the model has the LoRA. */
static bool check_start(Lora *lora, const Model *model, Error *error)
{
    Lora file = {.path = lora->path};
    if (!read_layers(&file, model, error))
        return false;
    lora->path = file.path;
    for (int64_t i = 0; i < file.layers.count; i++) {
        const AdaptedLayer layer = file.layers.items[i];
        const int64_t rank = lora_rank(lora, layer.layer);
        if (rank == 0)
            return error_input(error, "%s adapts %s, which lora.targets leaves out; add it there, or use '*'",
                               lora->path, layer.layer);
        if (rank != layer.rank)
            return error_input(error,
                               "%s has the rank %" PRId64 " for %s, and lora.rank is %" PRId64 "; make them the same",
                               lora->path, layer.rank, layer.layer, rank);
    }
    if (file.layers.count < lora->layers.count)
        note("%s has %" PRId64 " of the %" PRId64 " layers of lora.targets, and the others start afresh\n", lora->path,
             file.layers.count, lora->layers.count);
    return true;
}

/* train.init may name a run that has gone on since. */
static const char *recorded_base(const Model *model, const char *init, const Checkpoint *saved)
{
    for (int64_t i = 0; i < saved->frozen.count; i++) {
        const FrozenWeights *weights = &saved->frozen.items[i];
        if (weights->path && text_equal(weights->component, model->main->name) &&
            (text_equal(weights->path, init) || text_starts_with(weights->path, path_join(model->arena, init, ""))))
            return weights->path;
    }
    return NULL;
}

static bool find_base(Lora *lora, const Model *model, const Settings *settings, const Checkpoint *saved, World *world,
                      Error *error)
{
    if (!settings->train.init)
        return error_input(error, "a LoRA adapts a trained %s; name that in train.init, or set lora.rank=0",
                           model->kind->name);
    WeightSource *base = ARENA_NEW(model->arena, WeightSource, 1);
    lora->base = base;
    *base = init_source(model, settings);
    base->path = saved ? recorded_base(model, settings->train.init, saved) : NULL;
    if (!base->path)
        return init_find_weights(base, model, settings, world, error);
    return path_exists(base->path) ||
           error_input(error, "this LoRA's base, %s, %s. If it has moved, name it in train.init", base->path,
                       path_absence(model->arena, base->path));
}

static bool check_keys(const Model *model, const Settings *settings, Error *error)
{
    const LoraSettings *lora = &settings->lora;
    if (lora->rank == 0 && lora->init)
        return error_input(error, "lora.init names a LoRA, but lora.rank=0 trains none; give its rank");
    if (lora->rank == 0)
        return !model->main->storage || model->main->frozen ||
               error_input(error,
                           "model.storage is for frozen weights, and lora.rank=0 trains them all; set it to auto");
    if (settings->train.init_skip.count || settings->align.encoder)
        return error_input(error,
                           "%s needs weights that are trained afresh, and a LoRA freezes them all; leave it out, "
                           "or set lora.rank=0",
                           settings->align.encoder ? "align.encoder" : "train.init_skip");
    return !(model->kind->pretrained && lora->init && settings->train.init) ||
           error_input(error, "lora.init and train.init both name a LoRA to start from; leave one out");
}

bool loras_add_trained(Model *model, const Settings *settings, LoraUse use, const Checkpoint *saved, World *world,
                       Error *error)
{
    const LoraSettings *keys = &settings->lora;
    if (!check_keys(model, settings, error))
        return false;
    if (keys->rank == 0)
        return true;
    Lora *lora = ARENA_NEW(model->arena, Lora, 1);
    *lora = (Lora){
        .scale = keys->alpha == OPTION_AUTO ? 1 : keys->alpha / (double)keys->rank, .trained = true, .strength = 1};
    /* A published model is its own base. */
    const bool has_base = model->kind->pretrained;
    if (use == LORA_FROM_START)
        lora->path = keys->init || !has_base ? keys->init : settings->train.init;
    if (use == LORA_FROM_EXPORT)
        lora->path = saved->data.source;
    if (!choose_layers(lora, model, keys, error) ||
        (!has_base && use != LORA_ONLY_SIZES &&
         !find_base(lora, model, settings, use == LORA_FROM_START ? NULL : saved, world, error)) ||
        !model_add_lora(model, lora, error))
        return false;
    if (!lora->path || check_start(lora, model, error))
        return true;
    if (use == LORA_FROM_EXPORT)
        return false;
    if (keys->init)
        return error_context(error, "lora.init");
    return error_input(error,
                       "train.init: %s. Here it names a LoRA to start from; another base goes in model.path or "
                       "model.transformer",
                       error->message);
}
