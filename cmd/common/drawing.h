/* Pictures from an engine whose plan has a sampler together with its model's decoder, if there is one, as previews and
 * scores need. Each data-parallel rank draws and decodes its own. All ranks make each call together. */
#pragma once

#include "parallel/engine/engine.h"

enum { NO_DECODER = -1 };

/* Numbers among the plan's samplings. */
typedef struct {
    int64_t sampler, decoder;
    SampleOptions options;
} Drawing;

typedef LIST(Drawing) Drawings;

/* Adds a sampling to the list, and the decoder's unless that is there. */
Drawing drawing_request(Samplings *all, Arena *arena, const Model *model, Sampling sampling);

/* Turns this rank's rows of the model's subject, of which no rank has more than `most`, into model_picture_column's.
 * Without a decoder they stay as they are. */
bool drawing_decode(void **rows, Arena *arena, Engine *engine, const Drawing *drawing, int64_t count, int64_t most,
                    Interruption *interruption, Error *error);
/* Such pictures, for this rank's conditions. There is room for `most`. */
bool drawing_run(void **pictures, Arena *arena, Engine *engine, const Drawing *drawing, const Batch *own, int64_t most,
                 Interruption *interruption, Error *error);
