/* What `ftrain sample` and previews ask of a model's sampler. */
#pragma once

#include "cmd/common/settings.h"

/* The model's defaults, under the keys of the `sample` section that previews also follow. A sample has the data's size.
 */
SampleOptions sample_options_for(const Model *model, const SampleSettings *sample);
/* With all of the keys. Refuses one that is set, but that this model's sampler does not read. */
bool sample_options_read(SampleOptions *out, Arena *arena, const Model *model, const SampleSettings *sample,
                         Error *error);
/* Pixels along the side of a cell of its samples. */
int64_t sample_zoom(const Model *model);
