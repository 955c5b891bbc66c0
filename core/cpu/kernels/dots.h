/* The multiplier's way with an a of few rows. */
#pragma once

#include "core/cpu/kernels/kernel.h"

/* Only b is transposed, and nothing is accumulated. */
void FOR_ISA(multiply_by_dots)(const Multiplication *product);
