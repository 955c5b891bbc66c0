/* Every function that adds an op to a graph: those of build.h, and these. build.h takes no more, since a model that
 * includes only that may have given any name to a function of its own. */
#pragma once

#include "core/ops/build.h"

/* Element by element. F32 if the two differ in type. */
Value multiply(Value a, Value b);

/* ---- Per-sample scaling, of x [B, ..., D] by operands that are each [B, D] or [B, 1, D], or [D] for all samples ----
 */

/* x * (1 + scale) + shift, as in adaLN. `shift` may be absent. */
Value modulate(Value x, Value shift, Value scale);
/* base + gate * x, in the type of `base`. */
Value add_gated(Value base, Value gate, Value x);

/* ---- Norms ---- */

/* A layer or RMS norm, times `weight` [D] F32, plus `bias` unless that is absent. In the graph's precision. */
Value normalise_weighted(Value x, Value weight, Value bias, Norm how);
