/* A launch of `ftrain train`. train.c puts one together; the functions here announce it and run it. */
#pragma once

#include "cmd/common/encoder.h"
#include "cmd/common/networks.h"
#include "cmd/common/validation.h"
#include "cmd/score/scorer.h"
#include "cmd/train/log/log.h"
#include "cmd/train/preview.h"
#include "cmd/train/start.h"
#include "data/loader.h"

typedef struct {
    Arena *arena;
    World *world;
    Settings settings;
    RunFolder folder;
    Start start;
    Networks networks;
    Dataset *dataset;
    Encoder encoder;
    Model model;
    Training training;
    Validation validation;
    Previews previews;
    Scorer scorer;
    Samplings samplings; /* for those two */
    Engine engine;
    Loader *loader;
    Log log;
    double launched_at; /* by host_seconds */
    int64_t last_step, epoch_samples;
    Checkpoint now; /* what a checkpoint would record at this moment */
} Trainer;

/* ---- The slow work before the first step. It is kept in data.cache, and fails with FAULT_STOPPED if it is asked to
 * stop. ---- */

/* Before the plan is made: checks the VAE's encoder, and encodes any picture that a sampler starts from. */
bool trainer_encode_starts(Trainer *trainer, Error *error);
/* Before the plan's memory is allocated. */
bool trainer_encode_data(Trainer *trainer, Error *error);
/* Once the weights are loaded. */
bool trainer_learn_reference(Trainer *trainer, Error *error);
/* Whether a signal has come to this rank, or run.time_limit is past. */
bool trainer_is_out_of_time(const Trainer *trainer);

/* ---- The launch ---- */

/* What is about to run, and what `auto` chose, on stderr. */
void trainer_print_banner(const Trainer *trainer);
/* Steps until the last one or a request to stop. Either way, it ends with a checkpoint at `now.step`. */
bool trainer_loop(Trainer *trainer, Error *error);
