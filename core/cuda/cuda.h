/* The CUDA backend, as the rest of ftrain sees it. Linking NVIDIA's libraries would stop ftrain from starting without
 * them, so the backend is a shared object, carried inside the binary and loaded on demand. FTRAIN_CUDA_LIB names
 * another build of it. This header needs nothing of NVIDIA's. */
#pragma once

#include "core/base/integer.h"
#include "core/graph/backend.h"

typedef struct {
    int device; /* among those that are visible */
    /* It is one of several ranks. Then the devices are counted round, so that a rank that sees one takes that one, and
     * `connect` refuses ranks that share. */
    bool distributed;
    bool needs_bf16; /* a GPU that cannot multiply it is refused */
    bool tf32;       /* for fp32 products, if the GPU has it */
    bool unchecked;  /* leaves the start-up check out, for a caller that wants to find what fails it */
} CudaOptions;

/* Whether there is a GPU to try, usable or not: NVIDIA's driver does not deny having one, or FTRAIN_CUDA_LIB is set.
 * It does not load the backend. */
bool cuda_present(void);
/* Opens the device and checks its matmuls. The error says what is missing or too old, and what to do.
 * The backend belongs to the thread that opened it, and a thread uses one device at a time. */
bool cuda_open(Backend **out, CudaOptions options, Error *error);

/* The backend's `workspace_bytes`. It needs no device and no library, so that a launch can be planned anywhere. */
int64_t cuda_workspace_bytes(const KernelSpec *spec);

/* What a plan may take of a GPU's memory. The driver and the libraries keep their code and state there too. That is
 * allowed for by a rule, and not by asking what is free, so that the same run always gets the same plan. */
static inline int64_t cuda_usable_bytes(int64_t total, bool distributed)
{
    const int64_t communicators = distributed ? total / 32 : 0;
    return total - int_min(total / 2, (3LL << 29) + total / 32 + communicators);
}
