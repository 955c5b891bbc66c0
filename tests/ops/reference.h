/* What each op must compute, as plain loops in double precision that follow the text of core/ops/op.h.
 * A reference also says how much slack each result deserves, which follows from the sizes of the terms that made it. */
#pragma once

#include "core/opcheck/problem.h"

#include <float.h>

/* Returns the problem with its written slots replaced by the right results. Sums start from zero. */
Problem reference_solve(const Problem *problem, Arena *arena);

/* ---- For writing references ---- */

/* A few fp32 roundings, relative to the size of a term. */
#define FEW_ULPS (8 * (double)FLT_EPSILON)

typedef struct {
    double value, slack;
} Number;

static inline Number exact(double value)
{
    return (Number){value, 0};
}

/* A term that took a few roundings to compute. */
static inline Number rounded(double value)
{
    return (Number){value, FEW_ULPS * fabs(value)};
}

/* Terms of one sign do not cancel each other's errors, which grow with the root of their number. */
static inline Number positive_sum(double value, int64_t terms)
{
    return (Number){value, FEW_ULPS * value * (1 + sqrt((double)terms) / 64)};
}

static inline Number plus(Number a, Number b)
{
    return (Number){a.value + b.value, a.slack + b.slack};
}

/* By a factor that is exact. */
static inline Number scaled(Number a, double factor)
{
    return (Number){a.value * factor, a.slack * fabs(factor)};
}

static inline Number times(Number a, Number b)
{
    return (Number){a.value * b.value, a.slack * fabs(b.value) + b.slack * fabs(a.value) + a.slack * b.slack};
}

/* These two do nothing to an absent tensor. */
static inline void put(const Tensor *tensor, int64_t index, Number number)
{
    if (tensor->dtype == DTYPE_NONE)
        return;
    tensor->value[index] = number.value;
    tensor->slack[index] = number.slack;
}

static inline void add_to(const Tensor *tensor, int64_t index, Number number)
{
    if (tensor->dtype != DTYPE_NONE)
        put(tensor, index, plus((Number){tensor->value[index], tensor->slack[index]}, number));
}

static inline double get_or(const Tensor *tensor, int64_t index, double absent)
{
    return tensor->dtype == DTYPE_NONE ? absent : tensor->value[index];
}

/* An input that the op changes is read from `in` and written to `changed`. */
typedef struct {
    const Attributes *attributes;
    const Tensor *in, *out, *changed;
    Arena *arena;
} Call;

void reference_rope(const Call *call);
void reference_norm(const Call *call);
void reference_norm_gradient(const Call *call);
void reference_group_norm(const Call *call);

void reference_linear(const Call *call);
void reference_linear_input_gradient(const Call *call);
void reference_linear_weight_gradient(const Call *call);
void reference_unfold(const Call *call);
void reference_convolution(const Call *call);
void reference_attention(const Call *call);
void reference_attention_gradient(const Call *call);
void reference_cached_attention(const Call *call);

void reference_cross_entropy(const Call *call);
void reference_head_loss(const Call *call);
void reference_pick(const Call *call);

void reference_square_sum(const Call *call);
void reference_control(const Call *call);
void reference_momentum(const Call *call);
void reference_update(const Call *call);
