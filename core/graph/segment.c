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

const Segment *model_encoder_of(const Model *model, const char *input)
{
    for (int64_t i = 0; i < model->segments.count; i++)
        if (model->segments.items[i]->makes && text_equal(model->segments.items[i]->makes, input))
            return model->segments.items[i];
    return NULL;
}

Schema model_encoded_columns(const Model *model)
{
    Schema encoded = schema_select(&model->data, NULL, 0);
    for (int64_t i = 0; i < model->segments.count; i++) {
        const char *name = model->segments.items[i]->makes;
        if (name && schema_find(&model->data, name))
            encoded.columns[encoded.column_count++] = *schema_find(&model->data, name);
    }
    return encoded;
}

const Segment *model_decoder(const Model *model)
{
    const Segment *last = model->sampler ? model->segments.items[model->segments.count - 1] : NULL;
    return last == model->sampler ? NULL : last;
}

Column model_picture_column(const Model *model, const SampleOptions *options)
{
    const Segment *decoder = model_decoder(model);
    const Column sample = model_sample_column(model, options);
    if (!decoder)
        return sample;
    const Shape shape = SHAPE(3, decoder->zoom * sample.shape.dim[1], decoder->zoom * sample.shape.dim[2]);
    return (Column){"images", DTYPE_F32, shape, .scale = 1};
}

void decoder_paste_kept(const SampleOptions *options, float *picture, int64_t size)
{
    for (int64_t i = 0; options->pixel_mask && i < size; i++)
        picture[i] = options->pixel_mask[i] == 0 ? options->pixels[i] : picture[i];
}

void model_add_text_input(Model *model, TextInput how)
{
    LIST_PUSH(model->arena, model->text_inputs, how);
}

const char *model_title(const Model *model)
{
    return model->kind->pretrained ? model->kind->pretrained->title : model->kind->name;
}
