/* Adds checkpoints to a run folder, and takes them away. All of it is for the one process that holds the folder.
 * Nothing is deleted but what ftrain wrote: anything else that is in the way gets another name. */
#pragma once

#include "core/io/checkpoint.h"

/* Saving has three stages, so that any number of writers can take part in the second: checkpoint_begin makes the draft,
 * an empty folder; a save of weights.h fills it; checkpoint_commit adds the rest, gives the folder its name and moves
 * `latest`. A crash at any point leaves the earlier checkpoints as they were.
 *
 * A draft's name is never used twice, since another machine may remember where it led. */
Label checkpoint_draft_name(void);
const char *checkpoint_draft(Arena *arena, const char *run, Label name);
bool checkpoint_begin(const char *run, Label draft, Error *error);
bool checkpoint_commit(const Checkpoint *checkpoint, const char *config, const Checksums *weights, const char *run,
                       Label draft, Error *error);
/* Removes what a crash has left half written or half deleted. */
bool checkpoint_clear_drafts(const char *run, Error *error);

/* Adds an ending to a name, and a number if that one is taken. */
bool checkpoint_set_aside(const char *path, const char *ending, Error *error);
/* Points `latest` at a folder beside it. A `latest` that is a folder itself first gets the name of its step. */
bool checkpoint_link_latest(const char *run, const char *name, Error *error);

typedef struct {
    int64_t keep;       /* how many of the newest stay; a negative number means all */
    int64_t keep_every; /* so do the multiples of this, unless it is 0 */
} Retention;

/* The newest checkpoint from before a healthy step, or else that of the step itself; or -1. */
int64_t checkpoint_last_healthy(const char *run, int64_t healthy_step);
/* Once the checkpoint of step `newest` is known to be whole. The last healthy one stays too. */
bool checkpoint_prune(const char *run, Retention retention, int64_t newest, int64_t healthy_step, Error *error);
