/* train.init: finds the weights that a run starts from, and numbers the data's classes as those weights do. */
#pragma once

#include "cmd/common/settings.h"

/* Where the weights say what their classes or attributes are called, and the rows for those are loaded, gives the
 * data's the same numbers, and opens the model again. Weights that cannot be read change nothing. */
bool init_follow_names(Model *model, Dataset *dataset, const Settings *settings, Error *error);
/* How train.init is read, with its path as it is given. */
WeightSource init_source(const Model *model, const Settings *settings);
/* The weights of step 0. They are checked, but not yet read. All ranks call it together. */
bool init_find_weights(WeightSource *out, const Model *model, const Settings *settings, World *world, Error *error);
/* The checkpoint whose plain or averaged weights that file is, or NULL. */
const char *checkpoint_holding(Arena *arena, const char *file);
