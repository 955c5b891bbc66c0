/* A pass over the validation set, for training and for `ftrain eval`: every sample once, in the order stored. A
 * sample's noise depends on its row alone, so scores differ only by the weights, between steps and between runs. */
#pragma once

#include "cmd/common/settings.h"

/* Zeroed, it has no set. */
typedef struct {
    Dataset *dataset;
    Evaluation evaluation; /* for the plan */
} Validation;

/* Refuses a set that the model cannot read. Close it even after a failure. */
bool validation_open(Validation *out, DataOptions data, const Model *model, World *world, Error *error);
void validation_close(Validation *validation);

/* Shows its own progress. `interruption`, which may be NULL, is asked before each batch, and can end the pass with
 * fewer samples in the totals than the set has. So does a row that another rank cannot read. */
bool validation_run(const Validation *validation, Engine *engine, const Interruption *interruption, EvalTotals *out,
                    Error *error);
