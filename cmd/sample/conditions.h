/* What each sample is given: its class or its attributes, and whatever a file supplies, such as its noise.
 * Apart from a file's rows, these depend only on the seed and the sample's number. */
#pragma once

#include "cmd/common/trained.h"

typedef struct {
    int64_t index;
    bool on;
} AttributeChange;

typedef struct {
    const Trained *trained;
    Schema schema;         /* of the batches that it fills: the model's conditions, then "noise" if it is given */
    Dataset *inputs;       /* sample.inputs, or NULL */
    Schema supplied;       /* the columns that come from there */
    LIST(int32_t) classes; /* to cycle through; empty means all */
    LIST(AttributeChange) changes;
    int64_t count; /* samples: the rows of the inputs, or else sample.count for each prompt */
} Conditions;

/* Refuses a class, an attribute or an input that the model cannot take. Close it even after a failure. */
bool conditions_open(Conditions *out, const Invocation *call, const Trained *trained, const SampleOptions *options,
                     int64_t prompts, Error *error);
void conditions_close(Conditions *conditions);

/* Fills a batch of the schema above, for the samples from number `batch->first` on. */
bool conditions_fill(const Conditions *conditions, const Batch *batch, Error *error);
/* After how many samples the classes repeat; 0 if they do not. */
int64_t conditions_period(const Conditions *conditions);

/* A row's class, by name or else by number; or the attributes that are on, as "Smiling, Young". NULL if the batch has
 * neither. */
const char *condition_text(Arena *arena, const Batch *batch, int64_t row);
