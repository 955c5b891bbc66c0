/* Runs one of an engine's samplers over any number of rows, a batch at a time. All ranks make the call together. */
#pragma once

#include "parallel/engine/engine.h"

/* An input that lies in host memory. The work's row i takes its row (i + skipped) / repeats, so several can share one.
 */
typedef struct {
    const char *name;
    const void *rows;
    int64_t repeats, skipped;
} Feed;

typedef LIST(Feed) Feeds;

/* Any of these may be NULL. `given` is the batch at hand. Only the first rank is shown frames and results. */
typedef struct {
    const Schema *conditions; /* the first columns of `given`, which `fill` fills */
    bool (*fill)(void *context, const Batch *given, Error *error);
    void (*progress)(void *context, const Batch *given, int64_t done, int64_t total);
    bool (*frame)(void *context, const Batch *given, int64_t index, const void *samples, Error *error);
    bool (*take)(void *context, const Batch *given, const void *results, Error *error);
    void *context;
    bool waits; /* as in SampleObserver */
} RowHooks;

typedef struct {
    int64_t sampler;
    Range numbers; /* of the rows, which key their noise */
    Feeds feeds;   /* those that the sampler does not read are passed over */
    RowHooks hooks;
    void *results;   /* room for those of all rows, or NULL */
    bool everywhere; /* it is filled on every rank, and not just the first */
} RowWork;

bool rows_run(Engine *engine, const RowWork *work, Error *error);
/* Of one row. The engine need only have a plan. */
int64_t rows_result_bytes(const Engine *engine, int64_t sampler);
