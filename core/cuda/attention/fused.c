/* Describes the operands to cuDNN, and cuts the batch into pieces that fit the workspace. */
#include "core/cuda/attention/fused.h"

#include "core/cuda/attention/sizes.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

/* The roles are the op's inputs and then its outputs, in order. */
static int input_count(const KernelSpec *spec)
{
    return spec->op == OP_ATTENTION ? FUSED_Y : FUSED_DQ;
}

static const TensorSpec *spec_of(const KernelSpec *spec, int role)
{
    return role < input_count(spec) ? &spec->in[role] : &spec->out[role - input_count(spec)];
}

static char *address_of(const GpuTask *task, int role)
{
    const int inputs = input_count(task->spec);
    return role < inputs ? task->operands->in[role] : task->operands->out[role - inputs];
}

static FusedProblem problem_of(const KernelSpec *spec, int64_t samples)
{
    const AttentionShape shape = attention_shape(spec);
    const int64_t heads = shape.heads, tokens = shape.tokens, width = shape.width;
    FusedProblem problem = {.gradient = spec->op == OP_ATTENTION_GRADIENT,
                            .causal = spec->attributes.attention.causal,
                            .scale = (float)(1 / sqrt((double)width))};
    for (int role = 0; role < fused_tensor_count(&problem); role++) {
        const TensorSpec *tensor = spec_of(spec, role);
        const int64_t stride = tensor->stride;
        /* cuDNN plans for statistics of any type, right or wrong. */
        assert(tensor->dtype == (role == FUSED_LOG_SUMS ? DTYPE_F32 : DTYPE_BF16));
        assert(role != FUSED_LOG_SUMS || tensor_is_dense(tensor));
        problem.tensors[role] =
            role == FUSED_LOG_SUMS
                ? (FusedTensor){DTYPE_F32, {samples, heads, tokens, 1}, {heads * tokens, tokens, 1, 1}}
                : (FusedTensor){DTYPE_BF16, {samples, heads, tokens, width}, {tokens * stride, width, stride, 1}};
    }
    return problem;
}

static int64_t sample_bytes(const FusedTensor *tensor)
{
    return tensor->stride[0] * dtype_bytes(tensor->dtype);
}

bool fused_attention_suits(const KernelSpec *spec, Error *error)
{
    const FusedProblem problem = problem_of(spec, 1);
    const int64_t width = spec->attributes.attention.head_width;
    if (width % ATTENTION_GRAIN != 0)
        return error_input(error, "cuDNN needs a head's width to be a multiple of %d, not %" PRId64, ATTENTION_GRAIN,
                           width);
    for (int role = 0; role < fused_tensor_count(&problem); role++)
        if (role != FUSED_LOG_SUMS && problem.tensors[role].stride[2] % ATTENTION_GRAIN != 0)
            return error_system(error, "cuDNN needs rows to lie a multiple of %d bytes apart", FUSED_ALIGNMENT);
    return true;
}

/* The samples in a piece, at most `most`; or 0 if no size keeps every piece's log sums aligned. The last piece ends
 * with the batch and overlaps the one before, so that one plan serves them all. */
static int64_t piece_size(AttentionShape shape, int64_t most)
{
    if (most >= shape.samples)
        return shape.samples;
    const int64_t grain = fused_grain(shape);
    if (most < grain || shape.samples % grain != 0)
        return 0;
    return attention_piece(shape.samples / grain, most / grain) * grain;
}

/* So that no index within a piece passes 32 bits, and its samples fit any axis of a grid. */
static int64_t most_addressable(const KernelSpec *spec)
{
    const FusedProblem problem = problem_of(spec, 1);
    int64_t most = ATTENTION_GRID_LIMIT;
    for (int role = 0; role < fused_tensor_count(&problem); role++)
        most = int_min(most, INT32_MAX / problem.tensors[role].stride[0]);
    return most;
}

bool fused_attention_prepare(FusedAttention *out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error)
{
    const AttentionShape shape = attention_shape(spec);
    *out = (FusedAttention){0};
    /* Only a plan tells what it needs, which differs between architectures and is nearly linear in the samples. */
    for (int64_t samples = piece_size(shape, most_addressable(spec)); samples > 0;) {
        CudnnPlan *plan = NULL;
        const FusedProblem problem = problem_of(spec, samples);
        if (!cudnn_plan(&plan, gpu, &problem, error))
            return false;
        const int64_t needed = cudnn_plan_workspace_bytes(plan);
        if (needed <= room) {
            *out = (FusedAttention){plan, problem};
            return true;
        }
        cudnn_plan_release(plan);
        samples = piece_size(shape, room / divide_up(needed, samples));
    }
    return error_system(error,
                        "the batch cannot be cut into aligned pieces for which cuDNN needs only %s; try a "
                        "micro-batch that is a multiple of 4",
                        text_bytes(room).text);
}

void fused_attention_release(const FusedAttention *fused)
{
    cudnn_plan_release(fused->plan);
}

static bool is_aligned(const void *address)
{
    return (uintptr_t)address % FUSED_ALIGNMENT == 0;
}

bool fused_attention_reaches(const FusedAttention *fused, const GpuTask *task)
{
    for (int role = 0; role < fused_tensor_count(&fused->problem); role++)
        if (!is_aligned(address_of(task, role)))
            return false;
    return true;
}

bool fused_attention_launch(const FusedAttention *fused, const GpuTask *task, Error *error)
{
    const FusedTensor *tensors = fused->problem.tensors;
    const int64_t samples = attention_shape(task->spec).samples, piece = tensors[FUSED_Q].dim[0];
    for (int64_t sample = 0; sample < samples; sample += piece) {
        const int64_t first = int_min(sample, samples - piece);
        FusedOperands operands = {.workspace = task->operands->workspace};
        for (int role = 0; role < fused_tensor_count(&fused->problem); role++) {
            operands.tensors[role] = address_of(task, role) + first * sample_bytes(&tensors[role]);
            assert(is_aligned(operands.tensors[role]));
        }
        if (!cudnn_plan_launch(fused->plan, &operands, task->stream, error))
            return false;
    }
    return true;
}
