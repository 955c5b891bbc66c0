/* Judges a run by its losses. All ranks see the same ones, and a checkpoint carries the judgement on. */
#pragma once

#include "core/io/checkpoint.h"
#include "parallel/engine/engine.h"

/* A step is healthy if it is finite, and the running mean of the loss is within twice the lowest that it has been. So
 * a run that explodes, and then settles far above where it was, stays unhealthy. */
void health_add(Health *health, int64_t step, const StepResult *result);
/* Whether that mean is ten times its lowest. */
bool health_has_exploded(const Health *health);
/* For the end of a message: where the last healthy checkpoint is, and how to go on from it. */
const char *health_advice(Arena *arena, const Health *health, const char *run);
/* Refuses a run whose latest step was skipped. */
bool health_check_finite(const Checkpoint *now, const char *run, Error *error);
