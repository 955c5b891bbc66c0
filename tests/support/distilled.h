/* Files for the model of tests/models/distilled_dit.c, and the ftrain that has it. */
#pragma once

#include "tests/support/tiny.h"

enum { DISTILLED_ROWS = 9, DISTILLED_STYLE = 5 };

/* From now on FTRAIN and MPIRUN run build/tests/ftrain_models. Returns the binary that they ran before. */
const char *use_test_models(void);

/* Each `sequence` gives other weights, all exact in bf16. */
void write_teacher(Scratch *scratch, const char *name, uint64_t sequence);
/* Writes teacher.safetensors; data.safetensors, with DISTILLED_ROWS pictures in each of two shapes; styles.safetensors,
 * with five rows to sample from; and distilled.yaml, which trains 8 steps with validation and a preview. */
void distilled_setup(Scratch *scratch);
