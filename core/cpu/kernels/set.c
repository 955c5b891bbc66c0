/* The table of one instruction set's kernels. */
#include "core/cpu/kernels/kernel.h"

#define EACH_KERNEL(X)                                                                                                 \
    X(OP_FILL, fill)                                                                                                   \
    X(OP_CONVERT, convert)                                                                                             \
    X(OP_PATCHIFY, patchify)                                                                                           \
    X(OP_ONE_HOT, one_hot)                                                                                             \
    X(OP_EMBEDDING, embedding)                                                                                         \
    X(OP_EMBEDDING_GRADIENT, embedding_gradient)                                                                       \
    X(OP_REPEAT, repeat)                                                                                               \
    X(OP_PICK, pick)                                                                                                   \
    X(OP_MIX, mix)                                                                                                     \
    X(OP_MIX_GRADIENT, mix_gradient)                                                                                   \
    X(OP_SINUSOID, sinusoid)                                                                                           \
    X(OP_POOL, pool)                                                                                                   \
    X(OP_CACHED_ATTENTION, cached_attention)                                                                           \
    X(OP_CROSS_ENTROPY, cross_entropy)                                                                                 \
    X(OP_UNFOLD, unfold)                                                                                               \
    X(OP_AFFINE, affine)                                                                                               \
    X(OP_GROUP_NORM, group_norm)                                                                                       \
    X(OP_RANDOM, random)                                                                                               \
    X(OP_DROP, drop)                                                                                                   \
    X(OP_ADD, add)                                                                                                     \
    X(OP_LERP, lerp)                                                                                                   \
    X(OP_ACTIVATION, activation)                                                                                       \
    X(OP_ACTIVATION_GRADIENT, activation_gradient)                                                                     \
    X(OP_COLUMN_SUM, column_sum)                                                                                       \
    X(OP_ROPE, rope)                                                                                                   \
    X(OP_NORM, norm)                                                                                                   \
    X(OP_NORM_GRADIENT, norm_gradient)                                                                                 \
    X(OP_ATTENTION, attention)                                                                                         \
    X(OP_ATTENTION_GRADIENT, attention_gradient)                                                                       \
    X(OP_SQUARED_ERROR, squared_error)                                                                                 \
    X(OP_SQUARE_SUM, square_sum)                                                                                       \
    X(OP_CONTROL, control)                                                                                             \
    X(OP_UPDATE, update)

#define DECLARE(op, name) extern const CpuOp FOR_ISA(name);
#define ENTRY(op, name) [op] = &FOR_ISA(name),

EACH_KERNEL(DECLARE)
void FOR_ISA(move_block)(const Move *move);
extern const Multiplier FOR_ISA(multiplier);

/* Ours is tuned for AVX2, where oneDNN can neither keep a matrix packed nor read bf16. */
const KernelSet FOR_ISA(kernels) = {
    .ops = {EACH_KERNEL(ENTRY)}, .move = FOR_ISA(move_block), .multiplier = LANES == 8 ? &FOR_ISA(multiplier) : NULL};
