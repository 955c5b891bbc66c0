/* A checkpoint on its way to disk. All ranks begin and finish it together, and may train in between. */
#pragma once

#include "cmd/train/trainer.h"
#include "core/io/weights.h"

/* Zeroed, none is under way. */
typedef struct {
    WeightsSave *weights;
    Checkpoint checkpoint;
    Label draft;
    bool in_turns; /* ever since a checkpoint did not read back */
} Save;

/* Of the trainer's present step. With `overlaps`, a rank whose plan has room for a snapshot returns before its share is
 * written. */
bool save_begin(Save *save, const Trainer *trainer, bool overlaps, Error *error);
/* Once all shares are written: starts to read them back, unless that has begun. */
bool save_read_back(Save *save, const Trainer *trainer, Error *error);
/* Whether this rank is still writing or reading. */
bool save_is_busy(const Save *save);
/* Gives the checkpoint its name, if it is whole as stored. The first that is not is dropped with a warning, and the
 * caller must save again. */
bool save_finish(Save *save, const Trainer *trainer, bool *whole, Error *error);
/* Of the checkpoints up to step `newest`. A failure is only warned of. */
void save_prune(const Trainer *trainer, int64_t newest, int64_t healthy_step);
/* Drops one that is under way. It waits for no other rank. */
void save_abandon(Save *save);

/* Refuses a disk that has no room for one checkpoint, and warns of one with too little for all that are to be kept. */
bool save_check_room(const Trainer *trainer, Error *error);
/* The most checkpoints that so many steps add at one time to those `held`. Saving by the clock is taken to be often. */
int64_t save_most_added(const CheckpointSettings *settings, int64_t left, int64_t held);
