/* The one loop that samples any model. Each of its segments is loaded, does its part for a round of samples, and is
 * freed before the next. All ranks make the call together. */
#pragma once

#include "parallel/engine/rows.h"
#include "parallel/engine/segments.h"

typedef struct {
    World *world;
    Hardware hardware; /* what is auto in it gets settled */
    SegmentRequests segments;
    const WeightSources *weights; /* for each of those */
    Range numbers;                /* of the samples */
    Batch tokens; /* the encoders' inputs, with a row for each prompt. The samples are shared out evenly among those. */
    Batch empty;  /* the same for the empty prompt, which guidance leads away from; or zeros */

    /* For the kind's sampler; but `take` gets the decoder's pictures if there are any. It and `fill` must be set. */
    RowHooks hooks;
    /* For each segment, with the hooks' context: before it is loaded, and once it is about to work. */
    void (*planned)(void *context, const Segment *segment, const Engine *engine);
    bool (*ready)(void *context, const Segment *segment, const Engine *engine, Error *error);

    /* These are set for it, of the kind's sampler alone. */
    double seconds; /* without loading and warm-up */
    int64_t batches;
} Generation;

/* Refuses before any work what would not fit in memory. */
bool generate(Generation *generation, Error *error);
