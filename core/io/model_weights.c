/* Lists the sources of a model's weights, and tells one frozen file from another. */
#include "core/io/model_weights.h"

#include "core/base/integer.h"

#include <string.h>
#include <xxhash.h>

static WeightSource component_weights(const Component *component, uint64_t seed)
{
    return (WeightSource){.path = component->path,
                          .seed = seed,
                          .unused = component->unused,
                          .prefix = component->file_prefix,
                          .remedy = "use unquantised weights of the sizes that the model's config gives",
                          .component = component};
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
    return sources;
}

static bool sum_tensors(uint64_t *sum, const Parameters *parameters, const WeightSource *source, RankInfo info,
                        Error *error)
{
    WeightFiles files;
    bool read = weight_files_open(&files, parameters, source, error);
    for (int64_t i = info.rank; read && i < parameters->count; i += info.size) {
        const char *name = weight_source_name(source, &parameters->items[i]);
        const StoredTensor *tensor = NULL;
        read = !name || weight_files_read(&tensor, &files, name, error);
        if (read && tensor)
            *sum += XXH3_64bits_withSeed(tensor->data, (size_t)stored_bytes(tensor), XXH3_64bits(name, strlen(name)));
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
