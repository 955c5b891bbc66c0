/* Plans for training a small model with AdamW and an EMA, beside a guided preview. */
#pragma once

#include "parallel/plan.h"
#include "tests/support/rig.h"

enum { DIM = 24, LAYERS = 4, BATCH = 7 };

typedef struct {
    DType precision;
    int64_t micro_batch, recompute;
} Choice;

/* Whole and ragged micro-batches, with and without recompute, in both precisions. */
extern const Choice plan_choices[6];

/* The caller frees the plan. */
bool try_plan_model(Plan **out, Rig *rig, const Backend *backend, const Model *model, Choice choice, Error *error);
/* For a flow_dit of DIM and LAYERS. */
bool try_plan(Plan **out, Rig *rig, const Backend *backend, Choice choice, Error *error);
/* The same, where it must succeed. */
Plan *plan_for(Rig *rig, const Backend *backend, Choice choice);
/* Chooses and builds, for the first rank. */
bool plan_make(Plan **out, const Backend *backend, const PlanRequest *request, Error *error);
