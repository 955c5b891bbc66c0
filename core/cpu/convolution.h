/* Convolutions by oneDNN, cut into tiles that each thread does on its own, as gemm.h's products are. */
#pragma once

#include "core/cpu/gemm.h"

typedef struct CpuConvolution CpuConvolution;

/* How many parts the work is cut into, and the floats of scratch that each needs. */
int convolution_parts(const GemmMachine *machine, const KernelSpec *spec);
int64_t convolution_scratch(const GemmMachine *machine, const KernelSpec *spec);

bool convolution_prepare(CpuConvolution **out, Arena *arena, const GemmMachine *machine, const KernelSpec *spec,
                         Error *error);
void convolution_run(const CpuConvolution *convolution, const Task *task);
