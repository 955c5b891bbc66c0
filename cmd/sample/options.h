/* What `ftrain sample` and previews ask of a model's sampler, and what they get back. */
#pragma once

#include "cmd/common/settings.h"

/* The kind's defaults, under the keys of the `sample` section that say how a sample is drawn: all but `skip_last` and
 * `trajectory`. */
SampleOptions sample_options_for(const Model *model, const SampleSettings *sample);
/* Refuses a key that is set, but that this model's sampler does not read. */
bool sample_options_check(const Model *model, const SampleSettings *sample, Error *error);
/* The model's subject column, with the type in which its sampler gives it. */
Column sample_column(const Model *model);
