/* One op with its operands, as dense arrays of doubles on the host: what references read and backends are tried on. */
#pragma once

#include "core/ops/op.h"

typedef struct {
    DType dtype; /* DTYPE_NONE if the operand is absent */
    Shape shape;
    double *value;
    double *slack; /* of a result: how far fp32 arithmetic may take each element, before it is rounded to its type */
} Tensor;

/* Slots number the inputs and then the outputs. */
enum { SLOT_COUNT = OP_MAX_INPUTS + OP_MAX_OUTPUTS };

typedef struct {
    OpKind op;
    Attributes attributes;
    union {
        struct {
            Tensor in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
        };
        Tensor slot[SLOT_COUNT];
    };
    uint32_t sums; /* the outputs that can be added to. Their `value` is what they hold beforehand. */
} Problem;

/* Zeros. */
Tensor tensor_new(Arena *arena, DType dtype, Shape shape);
/* 0 for an absent tensor. */
int64_t tensor_count(const Tensor *tensor);
/* Rounds a number into element `index` of an array of a type that graphs use. */
void element_store(DType dtype, void *array, int64_t index, double number);

/* Whether the slot is present, and is an output or an input that the op changes. */
bool problem_writes(const Problem *problem, int slot);
/* A copy that has its own, zeroed, tensor for every slot that is written. */
Problem problem_blank(const Problem *problem, Arena *arena);
/* The op, with the types and shapes of its operands. */
const char *problem_text(const Problem *problem, Arena *arena);
/* Fails at the first written element that is further from the expected one than its slack and one rounding to its type
 * allow. NaN matches only NaN, and an infinite slack matches anything. */
bool problem_compare(const Problem *got, const Problem *expected, Error *error);
