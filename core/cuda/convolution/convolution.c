/* Convolutions: by cuDNN in bf16, and otherwise as matrix products over unfolded pixels. In fp32 cuDNN may use TF32. */
#include "core/cuda/convolution/sizes.h"
#include "core/cuda/cudnn/choice.h"
#include "core/cuda/cudnn/frontend.h"

/* Addresses are known only at a launch, so the plain path is always ready. */
typedef struct {
    ConvolutionSizes sizes;
    void *product;
    CudnnPlan *plan; /* or NULL */
} Paths;

/* A VAE's first and last layers have too few channels for tensor cores, and little work. */
static bool suits_cudnn(const KernelSpec *spec)
{
    const Shape x = spec->in[0].shape, y = spec->out[0].shape;
    return spec->in[0].dtype == DTYPE_BF16 && (shape_width(x) | shape_width(y)) % CONVOLUTION_GRAIN == 0 &&
           int_max(shape_count(x), shape_count(y)) <= INT32_MAX;
}

static bool prepare(void **prepared, const Gpu *gpu, const KernelSpec *spec, Error *error)
{
    Paths *paths = ARENA_NEW(gpu->arena, Paths, 1);
    paths->sizes = convolution_sizes(spec);
    if (!gpu_linear.prepare(&paths->product, gpu, &paths->sizes.product, error))
        return false;
    *prepared = paths;
    Error reason;
    if (suits_cudnn(spec) && gpu_cudnn_is_ready(gpu, spec) &&
        !cudnn_plan_convolution(&paths->plan, gpu, spec, paths->sizes.filters, &reason))
        gpu_cudnn_tell(gpu, spec, OBSTACLE_PLAN, reason.message);
    return true;
}

static void release(void *prepared)
{
    const Paths *paths = prepared;
    gpu_linear.release(paths->product);
    cudnn_plan_release(paths->plan);
}

static bool launch_kernel(const GpuTask *task, const KernelSpec *spec, void *to, void *from, Error *error)
{
    const GpuTask step = {task->gpu, spec, &(Operands){.in = {from}, .out = {to}}, .stream = task->stream};
    return gpu_kernel(spec->op)->launch(&step, error) && gpu_check(cudaGetLastError(), "a kernel's launch", error);
}

/* The last stretch ends with the picture and overlaps the one before, so that one product serves them all. */
static bool launch_plain(const GpuTask *task, const Paths *paths, Error *error)
{
    const ConvolutionSizes *sizes = &paths->sizes;
    const TensorSpec *result = &task->spec->out[0];
    const int64_t pixels = shape_rows(result->shape), stretch = sizes->product.out[0].shape.dim[0];
    char *workspace = task->operands->workspace;
    KernelSpec unfold = sizes->unfold;
    for (int64_t next = 0; next < pixels; next += stretch) {
        const int64_t first = unfold.attributes.convolution.first = int_min(next, pixels - stretch);
        const Operands operands = {
            {workspace + sizes->pixels, workspace + sizes->filters, task->operands->in[2]},
            {(char *)task->operands->out[0] + first * shape_width(result->shape) * dtype_bytes(result->dtype)},
            workspace};
        if (!launch_kernel(task, &unfold, operands.in[0], task->operands->in[0], error) ||
            !gpu_linear.launch(&(GpuTask){task->gpu, &sizes->product, &operands, task->stream, paths->product}, error))
            return false;
    }
    return true;
}

static bool launch(const GpuTask *task, Error *error)
{
    const Paths *paths = task->prepared;
    const Operands *given = task->operands;
    char *filters = (char *)given->workspace + paths->sizes.filters;
    if (!launch_kernel(task, &paths->sizes.reorder, filters, given->in[1], error))
        return false;
    if (!paths->plan)
        return launch_plain(task, paths, error);
    if (((uintptr_t)given->in[0] | (uintptr_t)given->in[2] | (uintptr_t)given->out[0]) % FUSED_ALIGNMENT != 0) {
        gpu_cudnn_tell(task->gpu, task->spec, OBSTACLE_ADDRESS, "cuDNN needs its operands at multiples of 16 bytes");
        return launch_plain(task, paths, error);
    }
    const FusedOperands operands = {{given->in[0], filters, given->in[2], given->out[0]}, given->workspace};
    return cudnn_plan_launch(paths->plan, &operands, task->stream, error);
}

const GpuOp gpu_convolution = {launch, prepare, release};
