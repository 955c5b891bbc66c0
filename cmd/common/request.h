/* What a config asks of the planner for training. `train` and `plan` both come through here, so they plan the same. */
#pragma once

#include "cmd/common/settings.h"

bool request_training(Training *out, Arena *arena, const Settings *settings, const Model *model, Error *error);
/* Adds the samplers of the previews, if any falls after step `done` and no later than `last`. */
bool request_previews(Samplings *out, Arena *arena, const Settings *settings, const Model *model, int64_t done,
                      int64_t last, Error *error);
