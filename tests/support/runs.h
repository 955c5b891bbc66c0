/* Small runs of every model, and comparisons between two that should differ only by the order of their sums. */
#pragma once

#include "tests/support/scratch.h"

/* Writes flow_dit.yaml and so on, for each kind of model: 4 steps of 12 samples from 17 shuffled rows, with every
 * random draw on, a checkpoint and a validation every 2 steps, and a preview at the end. The transformers have 4 heads
 * and 4 layers, but for the dit, which has 5 and its recipes on. Few of their sizes divide by anything. */
void write_small_configs(Scratch *scratch);

/* Each of these compares two things in the scratch folder, and says where they first disagree, or returns NULL. */

/* Run folders: the losses and validation scores to 1e-4, and the gradient's norms to 1e-3. `got` may have begun later.
 */
const char *compare_metrics(Scratch *scratch, const char *got, const char *wanted);
/* Run folders: the last checkpoint's weights, moments and EMA. */
const char *compare_checkpoints(Scratch *scratch, const char *got, const char *wanted);
/* Run folders: all that those two do, and the last preview to one level of brightness. */
const char *compare_runs(Scratch *scratch, const char *got, const char *wanted);
/* Safetensors files: each tensor to `tolerance` of its largest element. */
const char *compare_tensors(Scratch *scratch, const char *got, const char *wanted, double tolerance);

#define assert_agree(disagreement) check_agreement(disagreement, __FILE__, __LINE__)
void check_agreement(const char *disagreement, const char *file, int line);
