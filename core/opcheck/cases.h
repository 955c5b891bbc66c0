/* The table of what to try each op on, for the op test, the start-up check and ftrain doctor.
 * A row says what the operands may be, and lists sizes and settings.
 * variants.h multiplies that out over types, optional operands and troublesome numbers. */
#pragma once

#include "core/ops/op.h"

typedef enum {
    TYPING_ABSENT,
    TYPING_FIXED,         /* `dtype` */
    TYPING_REAL,          /* F32 or BF16, whatever the others are */
    TYPING_SHARED,        /* F32 or BF16, the same for all that are marked so */
    TYPING_SHARED_OR_F32, /* that type, or F32 */
} Typing;

/* What an operand's content is made from, for one element. */
typedef struct {
    int64_t index, count;
    Shape shape;
    int64_t n;      /* the extent of the axis called N */
    double uniform; /* a draw between 0 and 1 */
} Element;

typedef struct {
    Typing typing;
    DType dtype;
    /* A letter or a digit for each axis. The operand is absent at sizes that do not give all of its letters. */
    const char *axes;
    /* NULL for numbers that may be anything: those are between -2 and 2, or large, or NaN. */
    double (*content)(Element element);
    int option; /* from 1: the operands with this number are tried present and absent, together */
    bool sum;
    bool from_forward; /* an output of the row's `forward` op, given the inputs that come before the first such one */
} OperandRule;

typedef struct {
    const char *sizes; /* "B2 T17 D24" */
    Attributes attributes;
    double offset; /* added to every number that may be anything */
    bool large;    /* big enough to be tiled and threaded, and so tried in fewer ways */
    bool masked;   /* a mask may or may not stop a NaN, so none is tried */
} Setting;

enum { MAX_SETTINGS = 15 };

typedef struct {
    OpKind op, forward;
    OperandRule in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
    Setting settings[MAX_SETTINGS]; /* the first is tried in the most ways, so it should be small and awkward */
    Setting typical; /* on one row of each op: what it is timed at, which is a large model's work for one GPU */
} OpRow;

/* Lowering and the executor deal with the ops before these, and collectives need other ranks. */
enum { FIRST_KERNEL = OP_FILL, FIRST_COLLECTIVE = OP_ALL_REDUCE };

extern const OpRow op_rows[];
extern const int op_row_count;

/* The op's first row that has a typical setting. */
const OpRow *op_typical_row(OpKind op);
