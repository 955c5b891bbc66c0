/* What a run folder tells of its run, whether that has finished, stopped or is still training. */
#pragma once

#include "cmd/common/page/page.h"
#include "cmd/common/settings.h"

/* Numbers that the run does not have are NaN. */
typedef struct {
    const char *folder;
    Settings settings;
    int64_t step;
    bool finished;
    double loss, mean_loss;                /* of the last step; and of the last tenth of the steps, up to 100 */
    double seconds, samples;               /* of all its steps, without the pauses between them */
    double val_loss, val_accuracy, fd, kd; /* the latest of each */
    int64_t score_step;
    const char *score_method; /* the encoder, the counts and any other settings, in words; NULL without a score */
    Curves *curves;
} Summary;

bool summary_read(Summary *out, Arena *arena, const char *folder, Error *error);
