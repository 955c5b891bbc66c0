/* A plan's figures in words, for `ftrain plan` and for the banner of `ftrain train`. */
#pragma once

#include "parallel/forecast.h"

/* "none", "3 blocks" */
const char *recompute_text(Arena *arena, int64_t blocks);
/* "weights 1.5 GiB, gradients ..." */
const char *memory_text(Arena *arena, const PlanMemory *memory);
/* "1.2 TFLOP in 530 kernels, 1.5 GiB sent" */
const char *work_text(Arena *arena, const Tally *tally);
/* "1.2 TFLOP" */
Label flops_text(double flops);
/* "35.2 ms", "4.5 h" */
Label seconds_text(double seconds);
