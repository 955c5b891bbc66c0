/* What a flow model's solver is asked for, by `ftrain sample` or by a preview: its steps, its guide and its picture. */
#pragma once

#include "cmd/common/settings.h"

/* Adds to options whose `cfg`, `steps` and `skip_last` are set. It reads the pictures, which encoder.h must then encode
 * if the model has a VAE, and refuses a key that the model cannot use, or that does not go with the others. The model
 * must have its guide: see guides.h. It ends with model_check_sampling. */
bool solver_options_read(SampleOptions *options, Arena *arena, const Model *model, const SolverSettings *solver,
                         Error *error);
