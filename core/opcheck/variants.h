/* The problems that a row of the table stands for. */
#pragma once

#include "core/opcheck/cases.h"
#include "core/opcheck/problem.h"
#include "core/opcheck/timing.h"

typedef struct {
    const OpRow *row;
    const Setting *setting;
    uint32_t options; /* bit n - 1: the operands of option n are present */
    uint32_t narrow;  /* a bit for each slot that is BF16 by choice */
    uint32_t spoiled; /* a bit for each input that holds a NaN */
    bool loud;        /* numbers are large enough to saturate tanh, the sigmoid and the softmax */
} Variant;

typedef LIST(Variant) Variants;

/* Every setting in fp32 and in bf16, with all options and with none. The first also with each option and each type
 * going against the rest, with large numbers, and with a NaN in each input. */
Variants variants_of(const OpRow *row, Arena *arena);

/* With all its options, and with every type that may be chosen as `precision`. */
Variant variant_full(const OpRow *row, const Setting *setting, DType precision);

/* The dense kernel, and the start of each input, for a variant that is too large to make a problem of. */
KernelSpec variant_spec(const Variant *variant);
/* It does not if it multiplies BF16 and the backend cannot. */
bool variant_suits(const Variant *variant, const Backend *backend);
void variant_patterns(Pattern out[OP_MAX_INPUTS], const Variant *variant, Arena *arena);

/* Every number is exact in its operand's type. `backend` runs the forward op, if the row has one. */
bool variant_problem(Problem *out, const Variant *variant, Backend *backend, Arena *arena, Error *error);
