/* One phase at a time on the devices, fed from rows in host memory. All ranks make each call together. */
#pragma once

#include "cmd/common/progress.h"
#include "cmd/flux/flux.h"

/* An input of a phase. Item i takes row (i + skipped) / repeats, so that several can share one. */
typedef struct {
    const char *name;
    const void *rows;
    int64_t repeats, skipped;
} Feed;

/* Some work for one of a phase's samplers. */
typedef struct {
    int64_t sampler;
    int64_t first, count; /* the items' numbers, which key their noise */
    Feed feeds[3];        /* those that are not needed have no name */
    Progress *progress;   /* of each step, counted from item `origin`; may be NULL */
    int64_t origin;
    bool everywhere; /* the results are wanted on every rank, and not just the first */
} Work;

/* Plans, allocates and loads. Close the engine even after a failure. */
bool runner_open(Engine *out, const Phase *phase, Hardware hardware, World *world, Error *error);
/* Gives the items' results, one after another, in `arena`; NULL on a rank that does not get them. */
bool runner_run(void **out, Arena *arena, Engine *engine, const Work *work, Error *error);
/* `done` is whether all went well so far, and is returned unless this fails. */
bool runner_close(Engine *engine, bool done, Error *error);
