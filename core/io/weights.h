/* Moves parameters, and what the optimizer keeps for them, between a runtime's state and safetensors files.
 * Files hold whole tensors and know no layout. Only a snapshot holds more than a few megabytes of them at once. */
#pragma once

#include "core/graph/runtime.h"
#include "core/io/checksums.h"
#include "core/io/weight_files.h"

#define WEIGHTS_FILE "model.safetensors"
#define EMA_FILE "ema.safetensors"
#define OPTIMIZER_FILE "optimizer.safetensors"

/* Checks, then sets the weights, their rounded copy and their EMA, as far as the state keeps each. */
bool weights_load(Runtime *runtime, const WeightSource *source, Error *error);

/* A save writes the three files above; the EMA's only if the state keeps one. Each rank writes and syncs its own share.
 * Then each reads a part of every file back, since a shared file system may lose one writer's bytes to another's
 * without a word. All ranks make the calls that return a failure together. */
typedef struct WeightsSave WeightsSave;

typedef enum {
    SAVE_TOGETHER,
    SAVE_SNAPSHOT, /* this rank's share is copied, and a thread does the writing and the reading */
    SAVE_IN_TURNS, /* for all ranks or none: one at a time has the files open, which is right on any file system */
} SaveMethod;

/* The folder must exist, empty, once the first rank calls. The state may change when this returns. Close the save even
 * after a failure. */
bool weights_save_begin(WeightsSave **out, Runtime *runtime, World *world, const char *folder, SaveMethod method,
                        Error *error);
/* Waits until every share is written, and starts the reading. Does nothing if that has begun. */
bool weights_save_read_back(WeightsSave *save, Error *error);
/* Whether this rank's thread is at work. */
bool weights_save_is_busy(const WeightsSave *save);
/* Waits for all that. Tells all ranks whether the files hold what was written, and appends their checksums. */
bool weights_save_finish(WeightsSave *save, bool *whole, Checksums *sums, Arena *arena, Error *error);
/* Drops what is unfinished. Safe on NULL. */
void weights_save_close(WeightsSave *save);
/* Of the files' tensors. */
int64_t weights_saved_bytes(const State *state);

/* Reads what a save wrote. If the optimizer has changed since, moments that the folder lacks start at zero, and
 * a missing EMA starts from the weights. */
bool weights_restore(Runtime *runtime, const char *folder, Error *error);
