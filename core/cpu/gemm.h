/* The three products of a linear layer, cut into parts that each thread multiplies on its own.
 * Cutting them here, rather than leaving it to oneDNN, lets a thread widen bf16, gather strided rows, add the bias and
 * round the result while the tile is in its cache, and has the threads meet only once in a launch. */
#pragma once

#include "core/base/arena.h"
#include "core/cpu/onednn.h"
#include "core/cpu/task.h"

typedef struct {
    int threads;
    bool native_bf16; /* oneDNN multiplies bf16 as it is; otherwise it is given fp32 */
    const KernelSet *kernels;
    Worker **workers; /* one for each part, of which there are at most `threads` */
} GemmMachine;

typedef struct Gemm Gemm;

/* How many parts the product is cut into, and the floats of scratch that each needs. */
int gemm_parts(const GemmMachine *machine, const KernelSpec *spec);
int64_t gemm_scratch(const GemmMachine *machine, const KernelSpec *spec);

bool gemm_prepare(Gemm **out, Arena *arena, const GemmMachine *machine, const KernelSpec *spec, Error *error);
/* Like a CpuOp's `run` and `finish`. */
void gemm_run(const Gemm *gemm, const Task *task);
void gemm_finish(const Gemm *gemm, const Task *task);
