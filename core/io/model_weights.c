/* Lists the sources of a model's weights, and tells one frozen file from another. */
#include "core/io/model_weights.h"

#include "core/base/integer.h"

#include <string.h>
#include <xxhash.h>

WeightSource component_weights(const Component *component, uint64_t seed)
{
    WeightSource source = {.path = component->path,
                           .unused = component->unused,
                           .prefix = component->file_prefix,
                           .remedy = "use weights of the sizes that the model's config gives"};
    for (int64_t i = 0; component->main && i < component->loras.count; i++)
        source = component->loras.items[i]->base ? *component->loras.items[i]->base : source;
    source.seed = seed;
    source.component = component;
    return source;
}

static void follow_file(Parameters *parameters, const Component *component)
{
    const WeightSource source = component_weights(component, 0);
    WeightFiles files;
    Error refused_later;
    const bool fits = weight_files_open(&files, parameters, &source, &refused_later);
    for (Parameter *parameter = parameters->items; fits && parameter < parameters->items + parameters->count;
         parameter++) {
        const char *name = parameter->linear && !parameter->storage ? weight_source_name(&source, parameter) : NULL;
        const WeightEntry *entry = name ? weight_files_find(&files, name) : NULL;
        const DType stored = entry ? entry->tensor->dtype : DTYPE_NONE;
        if (stored == DTYPE_F8_E4M3 || (stored == DTYPE_BF16 && entry->scale == 0))
            parameter->storage = stored;
    }
    weight_files_close(&files);
}

void model_follow_files(Model *model)
{
    for (int64_t i = 0; i < model->components.count; i++)
        if (model->components.items[i]->frozen && model->components.items[i]->follows_file)
            follow_file(&model->parameters, model->components.items[i]);
}

static bool has_any(const WeightSource *source, const Model *model, const bool *needed)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (needed[i] && weight_source_name(source, &model->parameters.items[i]))
            return true;
    return false;
}

WeightSources model_weights(Arena *arena, const Model *model, const bool *needed, WeightSource run)
{
    WeightSources sources = {0};
    if (run.path && has_any(&run, model, needed))
        LIST_PUSH(arena, sources, run);
    for (int64_t i = 0; i < model->components.count; i++) {
        WeightSource own = component_weights(model->components.items[i], run.seed);
        const bool supplied = run.path && !own.component->frozen;
        own.only = supplied ? run.skip : NULL;
        own.only_count = supplied ? run.skip_count : 0;
        if ((!supplied || (own.path && own.only_count > 0)) && has_any(&own, model, needed))
            LIST_PUSH(arena, sources, own);
    }
    for (int64_t i = 0; i < model->loras.count; i++) {
        const Lora *lora = model->loras.items[i];
        const WeightSource own = {lora->path, .seed = run.seed, .lora = lora};
        if (!(run.path && lora->trained) && has_any(&own, model, needed))
            LIST_PUSH(arena, sources, own);
    }
    return sources;
}

static uint64_t checksum_of(const char *name, ScaledTensor stored)
{
    const uint64_t sum =
        XXH3_64bits_withSeed(stored.tensor->data, (size_t)stored_bytes(stored.tensor), XXH3_64bits(name, strlen(name)));
    return stored.scale == 1 ? sum : XXH3_64bits_withSeed(&stored.scale, sizeof stored.scale, sum);
}

static bool sum_tensors(uint64_t *sum, const Parameters *parameters, const WeightSource *source, RankInfo info,
                        Error *error)
{
    WeightFiles files;
    bool read = weight_files_open(&files, parameters, source, error);
    for (int64_t i = info.rank; read && i < parameters->count; i += info.size) {
        const char *name = weight_source_name(source, &parameters->items[i]);
        ScaledTensor stored = {0};
        read = !name || weight_files_read(&stored, &files, name, error);
        if (read && stored.tensor)
            *sum += checksum_of(name, stored);
        weight_files_forget(&files);
    }
    weight_files_close(&files);
    return read;
}

static const WeightSource *source_of(const WeightSources *sources, const Component *component)
{
    for (int64_t i = 0; i < sources->count; i++)
        if (sources->items[i].component == component)
            return &sources->items[i];
    return NULL;
}

bool component_checksum(uint64_t *out, const Model *model, const Component *component, const WeightSources *sources,
                        World *world, Error *error)
{
    const WeightSource *source = source_of(sources, component);
    uint64_t sum = 0;
    if (!sum_tensors(&sum, &model->parameters, source, world_rank_info(world), error))
        return false;
    *out = source->path ? world_sum(world, sum) : source->seed;
    for (int i = 0; i < COUNT_OF(component->settings); i++)
        if (component->settings[i] != 0)
            *out += XXH3_64bits_withSeed(&component->settings[i], sizeof(double), (uint64_t)i);
    return true;
}

bool frozen_identify(FrozenList *out, Arena *arena, const Model *model, const WeightSources *sources, World *world,
                     Error *error)
{
    *out = (FrozenList){0};
    for (int64_t i = 0; i < model->components.count; i++) {
        const Component *component = model->components.items[i];
        if (!component->frozen || component->incidental)
            continue;
        FrozenWeights weights = {component->name, component->path, .read = source_of(sources, component) != NULL};
        if (weights.read && !component_checksum(&weights.checksum, model, component, sources, world, error))
            return false;
        LIST_PUSH(arena, *out, weights);
    }
    return true;
}

static FrozenWeights *frozen_find(const FrozenList *list, const char *component)
{
    for (int64_t i = 0; i < list->count; i++)
        if (text_equal(list->items[i].component, component))
            return &list->items[i];
    return NULL;
}

const FrozenWeights *frozen_as_read(const FrozenList *list, const char *component)
{
    const FrozenWeights *found = frozen_find(list, component);
    return found && found->read ? found : NULL;
}

void frozen_merge(FrozenList *list, Arena *arena, const FrozenList *more)
{
    for (int64_t i = 0; i < more->count; i++) {
        FrozenWeights *known = frozen_find(list, more->items[i].component);
        if (!known)
            LIST_PUSH(arena, *list, more->items[i]);
        else if (more->items[i].read)
            *known = more->items[i];
    }
}

bool frozen_check(const FrozenList *now, const FrozenList *then, const char *folder, Error *error)
{
    for (int64_t i = 0; i < now->count; i++) {
        for (int64_t j = 0; j < then->count; j++) {
            const FrozenWeights *here = &now->items[i], *there = &then->items[j];
            if (!text_equal(here->component, there->component) || !here->read || !there->read ||
                here->checksum == there->checksum)
                continue;
            if (!here->path || !there->path)
                return error_input(error, "%s was trained with other weights for its %s, from %s; use those", folder,
                                   here->component, there->path ? there->path : "the run.seed that it had");
            return error_input(error,
                               "%s does not hold the weights of the %s that %s was trained with, which were in %s, or "
                               "its config differs; restore them, or name a copy",
                               here->path, here->component, folder, there->path);
        }
    }
    return true;
}
