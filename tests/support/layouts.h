/* Any rank's plan under a layout, without a launch: training with AdamW and an EMA, validation and a preview. */
#pragma once

#include "parallel/plan.h"
#include "tests/support/rig.h"

/* Any count that is left as 0 is 1, and the precision fp32. */
typedef struct {
    Parallel parallel;
    int data;                  /* ranks */
    int64_t rows, micro_batch; /* on each of those */
    int64_t recompute;
    DType precision;
    int frozen_blocks; /* from the first */
    bool muon;         /* for the linears that are split */
} Arrangement;

int arrangement_ranks(Arrangement arrangement);
/* The caller frees it. */
Plan *plan_of_rank(Rig *rig, const Model *model, Arrangement arrangement, int rank);
/* A small model of that kind, which four ranks can split. Its rows are an odd number of tokens. */
Model *splittable_model(Rig *rig, const char *kind, int layers);

static inline const Program *training_program(const Plan *plan)
{
    return plan->training->executable->programs.items[0];
}

static inline const KernelSpec *kernel_at(const Program *program, int64_t index)
{
    return &program->kernels.items[program->instructions.items[index].kernel];
}
