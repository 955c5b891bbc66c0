/* All that a run tells of itself as it goes. The loop reports steps, validations, scores and previews here, on every
 * rank, and each goes to metrics.jsonl and to the outputs that the `log` section asks for.
 *
 * metrics.jsonl is the record, and a failure to write it ends the run. An output that fails is given up, with a
 * warning. */
#pragma once

#include "cmd/common/settings.h"
#include "cmd/train/metrics.h"
#include "cmd/train/run_folder.h"

/* All of it must outlast the log. */
typedef struct {
    Arena *arena;
    const Settings *settings;
    Engine *engine;
    const RunFolder *folder; /* claimed already */
    int64_t logged;          /* what the folder holds of later steps is set aside, since they will be done again */
    int64_t last_step;
} LogSetup;

enum { LOG_OUTPUTS = 4 };

typedef struct {
    LogSetup setup;
    Metrics metrics;
    void *outputs[LOG_OUTPUTS]; /* NULL for one that is off */
    double *flops;              /* of a step of each shape, on all ranks */
    double waited;              /* the backend's seconds_waited, when the log was last told of something */
} Log;

/* All ranks call it together. */
bool log_open(Log *out, LogSetup setup, Error *error);
bool log_step(Log *log, const StepRecord *record, Error *error);
bool log_validation(Log *log, int64_t step, const EvalTotals *totals, Error *error);
bool log_score(Log *log, int64_t step, const Scores *scores, Error *error);
/* Once the step's preview is in its file. It does nothing if that was never written. */
void log_preview(Log *log, int64_t step);
/* Before a checkpoint, so that no crash leaves one with steps that the log lacks. */
bool log_sync(const Log *log, Error *error);
/* Safe on a zeroed one. Close it before the engine. */
void log_close(Log *log);
