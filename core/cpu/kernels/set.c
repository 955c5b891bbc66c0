/* The table of one instruction set's kernels. */
#include "core/cpu/kernels/kernel.h"

/* Here attention is a kernel like the others. */
#define EACH_KERNEL(X) KERNEL_OPS(X) X(OP_ATTENTION, attention) X(OP_ATTENTION_GRADIENT, attention_gradient)

#define DECLARE(op, name) extern const CpuOp FOR_ISA(name);
#define ENTRY(op, name) [op] = &FOR_ISA(name),

EACH_KERNEL(DECLARE)
void FOR_ISA(move_block)(const Move *move);
extern const Multiplier FOR_ISA(multiplier);
extern const Winograd FOR_ISA(winograd);

/* Ours is tuned for AVX2, where oneDNN can neither keep a matrix packed nor read bf16. */
const KernelSet FOR_ISA(kernels) = {.ops = {EACH_KERNEL(ENTRY)},
                                    .move = FOR_ISA(move_block),
                                    .multiplier = LANES == 8 ? &FOR_ISA(multiplier) : NULL,
                                    .winograd = &FOR_ISA(winograd)};
