/* What is recorded of how pictures were drawn: in them, in labels.csv, and beside those that have prompts. */
#pragma once

#include "cmd/sample/conditions.h"
#include "cmd/sample/sink.h"
#include "parallel/engine/generate.h"

typedef struct {
    const SamplingRequest *request;
    const Generation *generation;
    const NameList *prompts;
    const Conditions *conditions;
    int64_t *peaks; /* each rank's device memory in the kind's sampler */
} Record;

/* A sink's `caption` and `cells`, whose context is a Record. */
const char *const *record_caption(const void *context, Arena *arena, int64_t first, int64_t count);
const char *const *record_cells(const void *context, Arena *arena, int64_t number);
/* Writes <name>_results.json beside the pictures. */
bool record_write_results(const Record *record, Arena *arena, const SinkRequest *pictures, Error *error);
/* Finds that file, and checks it by the pictures' rule. */
bool record_check_results(const char **target, const Record *record, Arena *arena, const SinkRequest *pictures,
                          Error *error);
