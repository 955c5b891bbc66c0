/* A model's text encoders, at work on the captions of some sets. Each has the devices in turn and alone, and is not
 * loaded if the cache has all that it would make. All ranks make the call together. */
#pragma once

#include "cmd/common/encoder.h"
#include "data/captions.h"

typedef LIST(const Dataset *) Datasets;

/* Fills the caches, so that the sets' rows can be read. `how` gives the hardware and the checkpoint, and `how->used`
 * gains these encoders. Of a set whose text is encoded already, it does only the empty caption, if `wants_empty`. */
bool text_encode_sets(Encoder *how, const Model *model, const Settings *settings, Datasets sets, bool wants_empty,
                      Error *error);

/* What the encoder of one of the captions' columns asks of the planner, and the cache that it fills. */
PlanRequest text_encoder_request(Arena *arena, const Model *model, const Settings *settings, const Column *column);
RowCacheSpec text_cache_spec(const Captions *captions, int column, DType precision);
/* Whether a set has any to encode. */
bool text_is_wanted(const Dataset *set, bool wants_empty);
