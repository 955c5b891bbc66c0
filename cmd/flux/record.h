/* What is recorded beside FLUX's pictures, and in them. */
#pragma once

#include "cmd/flux/prompts.h"
#include "cmd/sample/sink.h"

typedef struct {
    const Flux *flux;
    const Prompts *prompts;
    int64_t each;      /* samples of each prompt */
    Hardware hardware; /* as chosen */
    double seconds;    /* of denoising */
    int64_t batches;   /* that it took */
    int ranks;
    int64_t *peaks; /* each rank's device memory while denoising */
} Record;

/* A sink's `caption`, whose context is a Record. */
const char *const *record_caption(const void *context, Arena *arena, int64_t first, int64_t count);
/* Writes <name>_results.json for the output `path`. */
bool record_write_results(const Record *record, Arena *arena, const SinkRequest *pictures, Error *error);
/* Finds that file, and checks it by the pictures' rule. */
bool record_check_results(const char **target, Arena *arena, const SinkRequest *pictures, Error *error);
