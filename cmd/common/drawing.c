/* Runs a sampler and then a decoder. */
#include "cmd/common/drawing.h"

Drawing drawing_request(Samplings *all, Arena *arena, const Model *model, Sampling sampling)
{
    Drawing drawing = {all->count, NO_DECODER, sampling.options};
    LIST_PUSH(arena, *all, sampling);
    const Segment *decoder = model_decoder(model);
    if (!decoder)
        return drawing;
    const SampleOptions size = {.height = sampling.options.height, .width = sampling.options.width};
    for (drawing.decoder = 0; drawing.decoder < all->count; drawing.decoder++) {
        const Sampling *known = &all->items[drawing.decoder];
        if (known->segment == decoder && known->options.height == size.height && known->options.width == size.width)
            return drawing;
    }
    LIST_PUSH(arena, *all, (Sampling){size, INT32_MAX, .batch = 1, decoder});
    return drawing;
}

bool drawing_decode(void **rows, Arena *arena, Engine *engine, const Drawing *drawing, int64_t count, int64_t most,
                    Interruption *interruption, Error *error)
{
    if (drawing->decoder == NO_DECODER)
        return true;
    const Schema latents = {.columns = {model_sample_column(engine->model, &drawing->options)}, .column_count = 1};
    const Batch own = {&latents, .count = count, {*rows}};
    const Column picture = model_picture_column(engine->model, &drawing->options);
    *rows = arena_alloc(arena, (size_t)most, (size_t)column_bytes(&picture));
    return engine_sample_own(engine, drawing->decoder, &own, most, interruption, *rows, error);
}

bool drawing_run(void **pictures, Arena *arena, Engine *engine, const Drawing *drawing, const Batch *own, int64_t most,
                 Interruption *interruption, Error *error)
{
    const Column sample = model_sample_column(engine->model, &drawing->options);
    *pictures = arena_alloc(arena, (size_t)most, (size_t)column_bytes(&sample));
    if (!engine_sample_own(engine, drawing->sampler, own, most, interruption, *pictures, error) ||
        !drawing_decode(pictures, arena, engine, drawing, own->count, most, interruption, error))
        return false;
    const int64_t size = shape_count(model_picture_column(engine->model, &drawing->options).shape);
    for (int64_t i = 0; i < own->count; i++)
        decoder_paste_kept(&drawing->options, (float *)*pictures + i * size, size);
    return true;
}
