/* The CPU backend. Our own kernels, and oneDNN for most matrix products, run on a pool of threads.
 * Work runs as it is queued, except for collectives, which go on between kernels. */
#pragma once

#include "core/graph/backend.h"

/* Instruction sets that the kernels are compiled for, from the widest. */
typedef enum { ISA_AVX512, ISA_AVX2, ISA_PORTABLE, ISA_COUNT } Isa;

/* Zeroed, apart from `threads`, it asks for the best that the machine has. */
typedef struct {
    int threads;
    int64_t memory_bytes; /* to plan for, in place of the machine's */
    /* The widest set that may be used. DNNL_MAX_CPU_ISA in the environment limits it too, along with oneDNN. */
    Isa widest;
    /* Multiply bf16 as it is wherever oneDNN or a kernel can, even if widening it to fp32 would be faster. This lets a
     * machine without bf16 instructions test what one with them runs. */
    bool never_widen;
} CpuOptions;

bool cpu_open(Backend **out, CpuOptions options, Error *error);
/* The kernel sets that were compiled, and oneDNN's version. */
Label cpu_build_text(void);
