/* Checkpoints: folders that are enough to sample from, or to carry on training, wherever they are copied.
 *
 *     RUN/checkpoints/step_000100/   the files of weights.h; config.yaml; checkpoint.json; attributes.safetensors;
 *                                    checksums.txt
 *     RUN/checkpoints/latest         a link to the newest
 *
 * A folder has such a name only while it is complete. Its bytes follow from the run alone: no file holds a time, a
 * host's name or the run folder's path. */
#pragma once

#include "core/base/file.h"
#include "core/base/schema.h"
#include "core/io/checksums.h"

#define CHECKPOINTS_FOLDER "checkpoints"
#define CONFIG_FILE "config.yaml"
#define LATEST_LINK "latest"

/* Raise it when an older ftrain would misread a new checkpoint. All earlier versions stay readable, and a checkpoint is
 * written in the earliest that can hold it. Version 2 is for one that leaves out the weights of frozen components. */
enum { CHECKPOINT_FORMAT = 2 };

/* Which weights a frozen component had. */
typedef struct {
    const char *component, *path; /* the path is NULL if they were drawn from the seed */
    uint64_t checksum;
    bool read; /* by the launch; if not, there is no checksum */
} FrozenWeights;

typedef LIST(FrozenWeights) FrozenList;

/* What the run used, whether named or left as `auto`, and the hardware that `auto` looked at. */
typedef struct {
    const char *device, *precision;
    const char *layout; /* a `parallel` section, as YAML */
    int64_t ranks, threads, micro_batch, recompute;
    int64_t cores, memory;
} Choices;

/* Some training rows of the column `cond`, from which samples take their attributes. */
typedef struct {
    const float *values;
    int64_t count;
} KeptRows;

/* How the loss has gone. Zeroed, no step has been seen. */
typedef struct {
    double recent_loss, least_loss; /* a running mean, and the lowest that it has been */
    int64_t healthy_step;           /* the latest that was healthy, which vouches for the weights before it */
    int64_t skips_in_a_row;
} Health;

/* All but the tensors of weights.h and the config. */
typedef struct {
    int64_t step, samples_seen;
    bool finished; /* a run ended at this step, so it is never pruned */
    Schema data;
    int64_t rows; /* of the data */
    KeptRows kept;
    Choices choices;
    Health health;
    FrozenList frozen;
    const char *later_shapes; /* of the data, in words; NULL if it has one */
    /* The run reads its data by the first release's rules, as DataOptions has them. Then it has no fingerprint. */
    bool first_rules;
    uint64_t fingerprint; /* of the data */
} Checkpoint;

/* "step_000100", which names checkpoints and previews. */
Label step_name(int64_t step);

typedef LIST(int64_t) Steps;

/* The steps of those names that are a step_name and then `ending`, in rising order. */
Steps steps_named(Arena *arena, NameList names, const char *ending);
/* Those that a run has saved, in rising order, and that still have the names of their steps. */
Steps checkpoint_steps(Arena *arena, const char *run);
/* The path of a name in a run's checkpoints folder, and that of a step there. */
const char *checkpoint_entry(Arena *arena, const char *run, const char *name);
const char *checkpoint_path(Arena *arena, const char *run, int64_t step);
/* Whether a checkpoint may have a file of this name. */
bool checkpoint_owns(const char *name);

typedef struct {
    int64_t step;
    const char *folder;
} SavedStep;

typedef LIST(SavedStep) SavedSteps;

/* The checkpoints that a run can carry on from, newest last. One under another name, such as step_000100_best, counts
 * only if `latest` shows it to be the newest, or if no other is left: it might be another run's. */
SavedSteps checkpoint_history(Arena *arena, const char *run);
/* Of any that holds a later step than all those. */
void checkpoint_warn_of_later(Arena *arena, const char *run, SavedSteps history);
/* The last folder of those, or NULL. */
const char *checkpoint_newest(Arena *arena, const char *run);
/* The checkpoint folder that a user means by `path`: itself, or the newest of that run. */
bool checkpoint_find(const char **folder, Arena *arena, const char *path, Error *error);
bool checkpoint_read(Checkpoint *out, Arena *arena, const char *folder, Error *error);
/* Refuses a folder with a damaged file, but not one that lacks some. All ranks call it together. */
bool checkpoint_verify(const char *folder, World *world, Error *error);

/* Ends the name of a checkpoint that is neither resumed from nor pruned. */
#define DAMAGED_ENDING "_damaged"
