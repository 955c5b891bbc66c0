/* Op checks: one problem laid out in memory, and run on any backend through its table alone. */
#pragma once

#include "core/graph/backend.h"
#include "core/opcheck/problem.h"

/* How the operands lie. Zeroed, they are dense, aligned and apart, and every output is overwritten. */
typedef struct {
    bool strided; /* rows lie apart wherever the descriptor allows, and nothing is aligned beyond its element */
    uint32_t accumulate;
    uint32_t in_place[OP_MAX_OUTPUTS]; /* for each output, the bit of the input whose memory it takes, or 0 */
} Arrangement;

typedef LIST(Arrangement) Arrangements;

/* The plain one, and then the others that the op's descriptor and the problem's types allow. */
Arrangements arrangements_of(const Problem *problem, Arena *arena);
const char *arrangement_text(const Arrangement *arrangement, Arena *arena);

/* `image` is the memory before the launch. All of it that holds no operand reads as NaN, as do the outputs. */
typedef struct {
    const Problem *problem;
    KernelSpec spec;
    int64_t offset[SLOT_COUNT], bytes;
    const char *image;
} OpCheck;

OpCheck opcheck_new(const Problem *problem, const Arrangement *arrangement, Arena *arena);

static inline TensorSpec operand_spec(const KernelSpec *spec, int slot)
{
    return slot < OP_MAX_INPUTS ? spec->in[slot] : spec->out[slot - OP_MAX_INPUTS];
}

/* The addresses of the operands that are present, from an offset for each slot and one for the workspace. */
Operands operands_at(const KernelSpec *spec, char *base, const int64_t *offset, int64_t workspace);

static inline Stream stream_for(OpKind op)
{
    return op_descriptor(op)->traffic ? STREAM_COMMUNICATION : STREAM_COMPUTE;
}

/* Runs the kernel, and fills the written slots of `results`, which comes from problem_blank. Fails if the kernel
 * changes a byte that is not its to change, or if a second launch gives other bits. */
bool opcheck_run(Problem *results, const OpCheck *check, Backend *backend, Error *error);
