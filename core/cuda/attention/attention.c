/* Chooses between attention's two paths, and says so when bf16 has to take the slower one. cuDNN has no gradient in
 * fp32, and may use TF32, so there the plain path is the only one. */
#include "core/cuda/attention/attention.h"

#include "core/cuda/attention/fused.h"
#include "core/cuda/attention/plain.h"
#include "core/cuda/attention/sizes.h"

#include <stdlib.h>

typedef enum { OBSTACLE_ABSENCE, OBSTACLE_LAYOUT, OBSTACLE_PLAN, OBSTACLE_ADDRESS, OBSTACLE_COUNT } Obstacle;

struct AttentionChoice {
    bool wants_cudnn;
    Error absence;             /* why there is no cuDNN, if it is wanted */
    bool told[OBSTACLE_COUNT]; /* a model's ops mostly meet the same one, and once is enough */
};

bool gpu_attention_open(Gpu *gpu, Error *error)
{
    const char *setting = getenv("FTRAIN_CUDNN");
    if (setting && !text_equal(setting, "0") && !text_equal(setting, "1"))
        return error_input(error, "FTRAIN_CUDNN is \"%s\"; set it to 0 to do without cuDNN, or to 1", setting);
    gpu->attention = ARENA_NEW(gpu->arena, struct AttentionChoice, 1);
    gpu->attention->wants_cudnn = gpu_multiplies_bf16(gpu) && (!setting || text_equal(setting, "1"));
    /* A run in fp32 loses nothing by a failure, so it is told only when bf16 attention is prepared. */
    if (gpu->attention->wants_cudnn && !cudnn_open(&gpu->cudnn, &gpu->attention->absence))
        gpu->cudnn = NULL;
    return true;
}

void gpu_attention_close(Gpu *gpu)
{
    cudnn_close(gpu->cudnn);
    gpu->cudnn = NULL;
}

Label gpu_attention_library(const Gpu *gpu)
{
    return gpu->cudnn ? cudnn_version() : (Label){"no cuDNN"};
}

static void tell(const Gpu *gpu, const KernelSpec *spec, Obstacle obstacle, const char *reason)
{
    if (!gpu->attention->told[obstacle])
        warning("attention%s on %s takes the slower, plain path: %s", spec->op == OP_ATTENTION ? "" : "'s gradient",
                shape_text(spec->in[0].shape).text, reason);
    gpu->attention->told[obstacle] = true;
}

/* Addresses are known only at a launch, so the plain path is always ready. */
typedef struct {
    PlainAttention *plain;
    FusedAttention fused;
} Paths;

/* cuDNN takes neither a bias by distance nor heads this wide. They belong to a text encoder and a picture decoder,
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
    if (spec->in[0].dtype != DTYPE_BF16 || !gpu->attention->wants_cudnn || is_plain_by_design(spec))
        return true;
    Error reason;
    if (!gpu->cudnn)
        tell(gpu, spec, OBSTACLE_ABSENCE, gpu->attention->absence.message);
    else if (!fused_attention_suits(spec, &reason))
        tell(gpu, spec, OBSTACLE_LAYOUT, reason.message);
    else if (!fused_attention_prepare(&paths->fused, gpu, spec, attention_workspace_bytes(spec), &reason))
        tell(gpu, spec, OBSTACLE_PLAN, reason.message);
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
        tell(task->gpu, task->spec, OBSTACLE_ADDRESS, "cuDNN needs its operands at multiples of 16 bytes");
    return plain_attention_launch(paths->plain, task, error);
}

const GpuOp gpu_attention = {launch, prepare, release};
