/* The guides of autoguidance: other runs, opened and added to a model as frozen components. */
#pragma once

#include "cmd/common/settings.h"

/* Adds the one that `sample.guide` names, if it is used. Refuses one that does not suit the model. All ranks call these
 * together. */
bool guides_add_for_sampling(Model *model, const Settings *settings, World *world, Error *error);
/* The same for those of `preview.samplers`, and for that of `sample` if training is scored. */
bool guides_add_for_training(Model *model, const Settings *settings, World *world, Error *error);
