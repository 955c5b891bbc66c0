/* Lists a model's components, and gives each its range of blocks. */
#include "core/graph/component.h"

#include <assert.h>

enum { ROOM_FOR_BLOCKS = 1 << 20, MOST_COMPONENTS = 64 };

const Component *model_add_component(Model *model, Component how)
{
    assert(!model_component(model, how.name) && !(how.main && model->main) &&
           model->components.count < MOST_COMPONENTS);
    assert(how.storage == DTYPE_NONE || how.storage == DTYPE_F32 || how.storage == DTYPE_BF16 ||
           how.storage == DTYPE_F8_E4M3);
    how.prefix = how.main ? "" : text_format(model->arena, "%s/", how.name);
    Component *component = arena_copy(model->arena, &how, sizeof how);
    LIST_PUSH(model->arena, model->components, component);
    model->main = how.main ? component : model->main;
    return component;
}

const Component *model_component(const Model *model, const char *name)
{
    for (int64_t i = 0; i < model->components.count; i++)
        if (text_equal(model->components.items[i]->name, name))
            return model->components.items[i];
    return NULL;
}

void graph_enter(Graph *graph, const Component *component)
{
    graph->component = component;
    graph->block = (int)component->blocks.begin;
    graph->layer = graph->latest_parameter = NULL;
}

Range model_layers(const Model *model)
{
    const Range blocks = model->main->blocks;
    return (Range){blocks.begin + 1, int_max(blocks.begin + 1, blocks.end - 1)};
}

int64_t component_size(const Model *model, const Component *component)
{
    int64_t size = 0;
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].component == component)
            size += shape_count(model->parameters.items[i].shape);
    return size;
}

int64_t model_own_size(const Model *model)
{
    int64_t size = parameters_size(&model->parameters);
    for (int64_t i = 0; i < model->components.count; i++)
        size -= model->components.items[i]->incidental ? component_size(model, model->components.items[i]) : 0;
    return size;
}

static void add_guide_component(Model *model, int64_t index)
{
    /* Its file may also hold parameters that only its training reads. */
    static const char *const any_other[] = {"*", NULL};
    Guide *guide = &model->guides.items[index];
    Model *entered = arena_copy(model->arena, guide->model, sizeof *entered);
    entered->main = model_add_component(
        model, (Component){index ? text_format(model->arena, "guide%d", (int)index + 1) : "guide", entered->main->spec,
                           .frozen = true, .parts = entered->main->parts, .path = guide->weights, .unused = any_other,
                           .may_run_whole = true, .incidental = true});
    guide->model = entered;
}

void components_settle_main(Model *model)
{
    if (!model->main)
        model_add_component(model, (Component){.name = model->kind->name, .spec = model->spec, .main = true});
}

void components_begin(Model *model)
{
    for (int64_t i = 0; i < model->guides.count; i++)
        add_guide_component(model, i);
    for (int64_t i = 0; i < model->components.count; i++) {
        Component *component = model->components.items[i];
        component->blocks = (Range){i * ROOM_FOR_BLOCKS, i * ROOM_FOR_BLOCKS + 1};
        component->alone = model->components.count == 1;
        if (component->main)
            component->parts = model->traits.parts_name ? model->traits.parts : 0;
    }
}

static Component *note_block(const Model *model, int block)
{
    Component *component = model->components.items[block / ROOM_FOR_BLOCKS];
    component->blocks.end = int_max(component->blocks.end, block + 1);
    return component;
}

/* What comes before the main component is on a pipeline's first stage, and what comes after it on the last. */
static int64_t place_in_pipeline(const Model *model, int block)
{
    const Range main = model->main->blocks;
    return int_min(int_max(block, main.begin), main.end - 1);
}

void components_survey(Model *model, const Graph *graph, bool shares_layout)
{
    note_block(model, graph->block);
    const NodeList *nodes = &graph->nodes;
    for (int64_t i = 0; i < nodes->count; i++)
        note_block(model, nodes->items[i].block)->shares_layout |= shares_layout;
    for (int64_t i = 1; shares_layout && i < nodes->count; i++)
        if (place_in_pipeline(model, nodes->items[i].block) < place_in_pipeline(model, nodes->items[i - 1].block))
            model->goes_back_to = note_block(model, nodes->items[i].block);
}

static DType storage_of(const Parameter *parameter)
{
    const Component *component = parameter->component;
    const bool in_layer = parameter->block > component->blocks.begin && parameter->block < component->blocks.end - 1;
    const bool is_spared = component->storage == DTYPE_F8_E4M3 && !(parameter->linear && in_layer);
    return parameter->lora || is_spared ? DTYPE_NONE : component->storage;
}

void components_finish(Model *model)
{
    Parameter *const parameters = model->parameters.items;
    for (int64_t i = 0; i < model->parameters.count; i++)
        note_block(model, parameters[i].block);
    model->blocks = 0;
    for (int64_t i = 0; i < model->components.count; i++) {
        Range *blocks = &model->components.items[i]->blocks;
        *blocks = (Range){model->blocks, model->blocks + range_length(*blocks)};
        model->blocks = (int)blocks->end;
    }
    for (int64_t i = 0; i < model->parameters.count; i++) {
        parameters[i].block = (int)parameters[i].component->blocks.begin + parameters[i].block % ROOM_FOR_BLOCKS;
        parameters[i].storage = storage_of(&parameters[i]);
    }
}
