/* What sampling asks of the planner: a request for each segment of the model's sampler. `sample` and `plan` both come
 * through here, so they plan the same. */
#pragma once

#include "parallel/engine/tiles.h"
#include "parallel/plan.h"

typedef struct {
    const Model *model;
    Parallel parallel; /* of the kind's sampler; the other segments' follow from it */
    Sampling sampling;
    int64_t warmup;      /* steps to run and throw away before the first sample */
    bool decodes, tiled; /* the model has a decoder, and pictures are wanted */
} SamplingRequest;

/* The kind's sampler has a second Sampling for the warm-up, if there is one. A decoder has one for each shape of tile.
 */
enum { SAMPLING_WARMUP = 1 };

typedef struct {
    LIST(PlanRequest) each; /* in the order in which they run, and without the precision and the ranks */
    int64_t sampler;        /* which of them is the kind's */
    Tiling tiling;          /* if one decodes */
} SegmentRequests;

SegmentRequests segment_requests(Arena *arena, const SamplingRequest *request);
