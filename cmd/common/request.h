/* What a config asks of the planner. `plan` comes through here as `train` and `sample` do, so they plan the same. */
#pragma once

#include "cmd/common/drawing.h"
#include "cmd/common/settings.h"
#include "parallel/engine/segments.h"

/* Opens the model for each of a set's shapes, and checks the set against it. The first is `model` itself. */
bool request_shapes(ModelShapes *out, const Model *model, const Dataset *dataset, Error *error);
/* All but the shapes, which it leaves as they are. */
bool request_training(Training *out, Arena *arena, const Settings *settings, const Model *model, Error *error);
/* How many pictures each sampler of a preview draws. */
int64_t request_preview_count(const Settings *settings);
/* Adds the samplers of the previews to `all`, if there are any after step `done`. The `last` step has one. */
bool request_previews(Drawings *out, Samplings *all, Arena *arena, const Settings *settings, const Model *model,
                      int64_t done, int64_t last, Error *error);
/* For `sample.count` samples from drawn noise. Refuses a key under `sample` that the model cannot use. */
bool request_sampling(SamplingRequest *out, Arena *arena, const Settings *settings, const Model *model, Error *error);
