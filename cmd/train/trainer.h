/* A launch of `ftrain train`. train.c puts one together; the functions here announce it and run it. */
#pragma once

#include "cmd/common/validation.h"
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
    Dataset *dataset;
    Model model;
    Training training;
    Validation validation;
    Previews previews;
    Engine engine;
    Loader *loader;
    Log log;
    double launched_at; /* by host_seconds */
    int64_t last_step, epoch_samples;
    Checkpoint now; /* what a checkpoint would record at this moment */
} Trainer;

/* What is about to run, and what `auto` chose, on stderr. */
void trainer_print_banner(const Trainer *trainer);
/* Steps until the last one or a request to stop. Either way, it ends with a checkpoint at `now.step`. */
bool trainer_loop(Trainer *trainer, Error *error);
