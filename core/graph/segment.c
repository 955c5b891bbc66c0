/* Lists a sampler's segments and its text inputs. */
#include "core/graph/segment.h"

#include <assert.h>

void model_add_segment(Model *model, Segment how)
{
    Segment *segment = arena_copy(model->arena, &how, sizeof how);
    assert(!model_decoder(model) &&
           (how.phases == model->kind->sampler || (model->sampler ? how.zoom > 0 : !!how.makes)));
    LIST_PUSH(model->arena, model->segments, segment);
    model->sampler = how.phases == model->kind->sampler ? segment : model->sampler;
}

const Segment *model_decoder(const Model *model)
{
    const Segment *last = model->sampler ? model->segments.items[model->segments.count - 1] : NULL;
    return last == model->sampler ? NULL : last;
}

void model_add_text_input(Model *model, TextInput how)
{
    LIST_PUSH(model->arena, model->text_inputs, how);
}

const char *model_title(const Model *model)
{
    return model->kind->pretrained ? model->kind->pretrained->title : model->kind->name;
}
