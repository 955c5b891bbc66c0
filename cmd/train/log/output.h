/* A way to watch a run. Each is a table of functions, of which all but `open` may be NULL.
 *
 * After `open`, an output is told of all that earlier launches logged, in order; then `begin` is called; then it is
 * told of this launch's lines and previews as they come. Once a function has failed, only `close` is called. */
#pragma once

#include "cmd/train/log/log.h"

typedef struct {
    const char *name; /* for messages */
    bool every_rank;  /* and not the first alone */
    /* Leaves `*out` NULL if the settings do not ask for this output. */
    bool (*open)(void **out, const LogSetup *setup, Error *error);
    bool (*begin)(void *output, Error *error);
    /* A step, a validation or a score. */
    bool (*line)(void *output, const MetricsLine *line, Error *error);
    bool (*preview)(void *output, int64_t step, const char *path, Error *error);
    bool (*close)(void *output, Error *error);
} LogOutput;

extern const LogOutput report_output, tensorboard_output, wandb_output, trace_output;
