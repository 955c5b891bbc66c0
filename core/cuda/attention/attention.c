/* Chooses between attention's two paths, and says so when bf16 has to take the slower one. cuDNN has no gradient in
 * fp32, and may use TF32, so there the plain path is the only one. */
#include "core/cuda/attention/fused.h"
#include "core/cuda/attention/plain.h"
#include "core/cuda/attention/sizes.h"
#include "core/cuda/cudnn/choice.h"

/* Addresses are known only at a launch, so the plain path is always ready. */
typedef struct {
    PlainAttention *plain;
    FusedAttention fused;
} Paths;

/* cuDNN takes neither a bias by distance nor heads this wide. They belong to a text encoder and a VAE,
 * which run once for each picture and whose shapes no user can change, so a warning would be of no use. */
static bool is_plain_by_design(const KernelSpec *spec)
{
    enum { WIDEST_FUSED_HEAD = 256 };
    return spec->op == OP_ATTENTION &&
           (spec->in[ATTENTION_BIAS].dtype != DTYPE_NONE || spec->attributes.attention.head_width > WIDEST_FUSED_HEAD);
}

static bool prepare(void **prepared, const Gpu *gpu, const KernelSpec *spec, Error *error)
{
    Paths *paths = ARENA_NEW(gpu->arena, Paths, 1);
    if (!plain_attention_prepare(&paths->plain, gpu, spec, error))
        return false;
    *prepared = paths;
    if (spec->in[0].dtype != DTYPE_BF16 || is_plain_by_design(spec) || !gpu_cudnn_is_ready(gpu, spec))
        return true;
    Error reason;
    if (!fused_attention_suits(spec, &reason))
        gpu_cudnn_tell(gpu, spec, OBSTACLE_LAYOUT, reason.message);
    else if (!fused_attention_prepare(&paths->fused, gpu, spec, attention_workspace_bytes(spec), &reason))
        gpu_cudnn_tell(gpu, spec, OBSTACLE_PLAN, reason.message);
    return true;
}

static void release(void *prepared)
{
    Paths *paths = prepared;
    plain_attention_release(paths->plain);
    fused_attention_release(&paths->fused);
}

static bool launch(const GpuTask *task, Error *error)
{
    const Paths *paths = task->prepared;
    if (paths->fused.plan && fused_attention_reaches(&paths->fused, task))
        return fused_attention_launch(&paths->fused, task, error);
    if (paths->fused.plan)
        gpu_cudnn_tell(task->gpu, task->spec, OBSTACLE_ADDRESS, "cuDNN needs its operands at multiples of 16 bytes");
    return plain_attention_launch(paths->plain, task, error);
}

const GpuOp gpu_attention = {launch, prepare, release};
