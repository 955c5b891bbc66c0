/* The prompts of a launch, and their tokens. */
#pragma once

#include "cmd/common/settings.h"

typedef struct {
    NameList texts;
    Batch tokens; /* the columns of the model's text inputs. A model that has none gets one row of nothing. */
    Batch empty;  /* the same of the empty prompt, if guidance needs that; otherwise zeros */
} Prompts;

/* From sample.prompt or sample.prompts. Warns of those that are too long for an encoder. */
bool prompts_read(Prompts *out, Arena *arena, const Model *model, const SampleSettings *sample,
                  const SampleOptions *options, Error *error);
