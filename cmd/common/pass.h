/* A pass of a frozen network over many rows. Each data-parallel rank makes its own share of them, and the first is
 * handed the results in order. All ranks make the call together. */
#pragma once

#include "cmd/common/progress.h"
#include "parallel/engine/engine.h"

typedef struct {
    Engine *engine;
    int64_t sampler; /* of its plan. It gives F32, unless no row is skipped. */
    Schema inputs;
    int64_t at_once; /* the rows that a rank fills at a time, if more than the sampler's */

    /* Fills this rank's rows, which may be none. Those that it marks as skipped get results that begin with a NaN. */
    bool (*fill)(void *context, const Batch *own, bool *skipped, Error *error);
    /* On the first rank. It may change the results. */
    bool (*take)(void *context, Range rows, void *results, Error *error);
    void *context;
    Progress *progress;
    int64_t done_before;        /* of the progress, what is not this pass's */
    Interruption *interruption; /* asked between rounds, if there is one */
} RowPass;

bool row_pass_run(const RowPass *pass, Range rows, Error *error);

/* For `fill`: calls `work` for each slot below `count` on so many threads, and gives the first slot's failure. */
bool each_slot(int64_t count, int64_t threads, bool (*work)(const void *context, int64_t slot, Error *error),
               const void *context, Error *error);
