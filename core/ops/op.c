/* The table of op descriptors. */
#include "core/ops/op.h"

#include <assert.h>

#define DECLARE(op, name) extern const OpDescriptor name##_op;
#define ENTRY(op, name) [op] = &name##_op,
#define COUNTED(op, name) COUNTED_##op,
#define EACH_OP(X) KERNEL_OPS(X) OTHER_OPS(X)

EACH_OP(DECLARE)
static const OpDescriptor *const descriptors[OP_COUNT] = {EACH_OP(ENTRY)};

enum { EACH_OP(COUNTED) LISTED };
static_assert((int)LISTED == (int)OP_COUNT, "every op must be in one of the lists of op.h");

const OpDescriptor *op_descriptor(OpKind op)
{
    return descriptors[op];
}

static int64_t dense_bytes(const TensorSpec *tensor)
{
    return tensor->dtype ? shape_count(tensor->shape) * dtype_bytes(tensor->dtype) : 0;
}

int64_t kernel_bytes(const KernelSpec *spec)
{
    /* These touch only some rows of their large operands: those asked for, and on average half of each cache. */
    if (spec->op == OP_EMBEDDING || spec->op == OP_UNFOLD)
        return 2 * dense_bytes(&spec->out[0]);
    if (spec->op == OP_CACHED_ATTENTION)
        return dense_bytes(&spec->in[4]);
    if (spec->op == OP_EMBEDDING_GRADIENT && spec->accumulate)
        return 3 * dense_bytes(&spec->in[0]);
    int64_t bytes = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        bytes += dense_bytes(&spec->in[slot]) * (1 + (descriptors[spec->op]->changes >> slot & 1));
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        bytes += dense_bytes(&spec->out[slot]) * (1 + (spec->accumulate >> slot & 1));
    return bytes;
}
