/* Every function that adds an op to a graph: those of build.h, and these. build.h takes no more, since a model that
 * includes only that may have given any name to a function of its own. */
#pragma once

#include "core/ops/build.h"

/* Element by element. F32 if the two differ in type. */
Value multiply(Value a, Value b);
/* max(x, least) ^ exponent, of an F32 x. It has no gradient. */
Value floored_power(Value x, double least, double exponent);

/* ---- Some of each sample's tokens ---- */

/* I32, as OP_CHOOSE gives them. */
typedef struct {
    Value chosen, places;
} TokenChoice;

/* Draws `count` of each sample's `tokens`. */
TokenChoice choose_tokens(Value sample_ids, int64_t tokens, int64_t count, uint64_t seed);
/* F32 [B, count, D], from x [B, tokens, D]. */
Value gather_tokens(Value x, TokenChoice choice);
/* The reverse, with `filler`, which has D elements, in the place of each token that was left out. */
Value scatter_tokens(Value x, TokenChoice choice, Value filler);

/* ---- Per-sample scaling, of x [B, ..., D] by operands that are each [B, D] or [B, 1, D], or [D] for all samples ----
 */

/* x * (1 + scale) + shift, as in adaLN. `shift` may be absent. */
Value modulate(Value x, Value shift, Value scale);
/* base + gate * x, in the type of `base`. */
Value add_gated(Value base, Value gate, Value x);

/* ---- Norms ---- */

/* A layer or RMS norm, times `weight` [D] F32, plus `bias` unless that is absent. In the graph's precision. */
Value normalise_weighted(Value x, Value weight, Value bias, Norm how);

/* ---- For networks that are not trained here ---- */

/* As `convolve`, at a stride of 2, with one row of zeros below x and one column on its right. */
Value convolve_halving(Value x, Value weight, Value bias, DType result);
