/* Where a launch starts: at step 0, at its run's newest checkpoint, or at another run's. The rules that keep one run
 * from being carried on as another are all here. */
#pragma once

#include "cmd/common/settings.h"
#include "cmd/train/run_folder.h"

typedef struct {
    const char *folder;    /* the checkpoint's, or NULL at step 0 */
    int64_t named_step;    /* by its name, if it is this run's */
    bool borrowed;         /* it is another run's */
    bool accepts_changes;  /* by --resume or --from */
    Checkpoint checkpoint; /* zeros at step 0 */
    Settings settings;     /* those that it was saved under */
    NameList damaged;      /* the run's newer checkpoints, which were passed over */
} Start;

/* Falls back from a damaged checkpoint to the one before. All ranks call it together.
 * Refuses another model, and other settings that change the result unless the flags accept them. */
bool start_find(Start *out, const Invocation *call, const Settings *settings, const RunFolder *run, Error *error);
/* Numbers the data's classes and attributes as the checkpoint does. Refuses data that its model cannot take, and a
 * change of size or of names unless the flags accept it. */
bool start_check_data(Arena *arena, const Start *start, const DataOptions *options, Dataset *dataset, Error *error);

/* For the first rank, once the launch is sure to go ahead: sets damaged checkpoints aside, and mends `latest`. */
bool start_settle(const Start *start, const char *run, Error *error);

/* The run's last step: train.steps, or the step at which train.epochs are complete. */
int64_t start_last_step(const Start *start, const TrainSettings *train, int64_t epoch_samples);
/* Whether the question that `auto` answered for the checkpoint is being asked again, on the same hardware. */
bool start_keeps_choices(Arena *arena, const Start *start, const Settings *settings, const Choices *now);
