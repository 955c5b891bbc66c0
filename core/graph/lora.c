/* Adds a LoRA to a model, and finds its layers. */
#include "core/graph/lora.h"

#include "core/graph/component.h"
#include "core/io/weight_files.h"

#include <stdlib.h>
#include <string.h>

#define WEIGHT ".weight"

static int compare_layers(const void *a, const void *b)
{
    return strcmp(((const AdaptedLayer *)a)->layer, ((const AdaptedLayer *)b)->layer);
}

static bool add_lora(Model *model, const void *spec, Error *error)
{
    (void)error;
    const Lora *lora = spec;
    LIST_PUSH(model->arena, model->loras, lora);
    for (int64_t i = 0; i < model->components.count; i++) {
        Component *component = model->components.items[i];
        LIST_PUSH(model->arena, component->loras, lora);
        component->frozen |= component->main && lora->trained;
        if (component->main && lora->base)
            component->path = lora->base->path;
    }
    return true;
}

bool model_add_lora(Model *model, Lora *lora, Error *error)
{
    qsort(lora->layers.items, (size_t)lora->layers.count, sizeof(AdaptedLayer), compare_layers);
    lora->ending = lora->trained ? "weight" : text_format(model->arena, "%d.weight", (int)model->loras.count);
    return model_extend(model, (Addition){add_lora, lora}, error);
}

const Lora *model_trained_lora(const Model *model)
{
    for (int64_t i = 0; i < model->loras.count; i++)
        if (model->loras.items[i]->trained)
            return model->loras.items[i];
    return NULL;
}

int64_t lora_rank(const Lora *lora, const char *layer)
{
    const AdaptedLayer *found = bsearch(&(AdaptedLayer){.layer = layer}, lora->layers.items, (size_t)lora->layers.count,
                                        sizeof(AdaptedLayer), compare_layers);
    return found ? found->rank : 0;
}

const char *lora_layer_of(Arena *arena, const Parameter *parameter)
{
    if (!parameter->linear || parameter->bare || parameter->lora || !text_ends_with(parameter->name, WEIGHT))
        return NULL;
    return text_format(arena, "%.*s", (int)(strlen(parameter->name) - strlen(WEIGHT)), parameter->name);
}

const char *lora_parameter_name(Arena *arena, const Lora *lora, const char *layer, const char *part)
{
    return text_format(arena, "%s.%s.%s", layer, part, lora->ending);
}
