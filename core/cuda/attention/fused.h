/* Attention and its gradient in bf16 on cuDNN, which reads and writes the operands where they lie. */
#pragma once

#include "core/cuda/cudnn/frontend.h"

typedef struct {
    CudnnPlan *plan;
    FusedProblem problem; /* of as many samples as fit the workspace at once */
} FusedAttention;

/* Whether the head's width and the strides are aligned as cuDNN needs. The error says which is not. */
bool fused_attention_suits(const KernelSpec *spec, Error *error);
/* For a spec that suits, and a workspace of `room` bytes. The error says why cuDNN cannot serve it all the same, and
 * leaves `plan` NULL. */
bool fused_attention_prepare(FusedAttention *out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error);
void fused_attention_release(const FusedAttention *fused);

/* Whether the task's addresses are aligned too. Only then may it be launched. */
bool fused_attention_reaches(const FusedAttention *fused, const GpuTask *task);
bool fused_attention_launch(const FusedAttention *fused, const GpuTask *task, Error *error);
