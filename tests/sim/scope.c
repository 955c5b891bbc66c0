/* The simulator's entry point. It opens the product's backend, and comes between it and its caller at each launch, to
 * learn which bytes the launch may use: all of an arena is one allocation, so the runtime's calls cannot tell. */
#undef ftrain_cuda

#include "core/cuda/entry.h"
#include "tests/sim/memory.h"

#include <stdlib.h>

/* What the build renames the product's entry point to. */
extern const CudaEntry product_cuda;

struct Kernel {
    Kernel *next, *inner;
    const Backend *backend;
    KernelSpec spec;
};

static Backend product;
static DescribeOp *describe_op;
static Kernel *kernels;

static bool prepare(Backend *backend, const KernelSpec *spec, Kernel **out, Error *error)
{
    Kernel *inner = NULL;
    if (!product.prepare(backend, spec, &inner, error))
        return false;
    *out = malloc(sizeof **out);
    if (!*out)
        sim_fail("the host has no room for a kernel");
    **out = (Kernel){kernels, inner, backend, *spec};
    kernels = *out;
    return true;
}

static void add_region(SimScope *scope, const void *start, int64_t bytes, int64_t row, int64_t stride, SimAccess access)
{
    if (bytes == 0)
        return;
    sim_check(start, (size_t)bytes, access, scope->op);
    scope->regions[scope->count++] = (SimRegion){(uintptr_t)start, (size_t)bytes, (size_t)row, (size_t)stride, access};
}

static void add_operand(SimScope *scope, const void *start, const TensorSpec *tensor, SimAccess access)
{
    if (tensor->dtype == DTYPE_NONE)
        return;
    const int64_t size = dtype_bytes(tensor->dtype), row = shape_width(tensor->shape) * size;
    add_region(scope, start, tensor_bytes(tensor), row, tensor_is_dense(tensor) ? row : tensor->stride * size, access);
}

static void launch(Backend *backend, Stream stream, const Kernel *kernel, const Operands *operands)
{
    const KernelSpec *spec = &kernel->spec;
    const OpDescriptor *descriptor = describe_op(spec->op);
    SimScope scope = {.op = descriptor->name};
    add_region(&scope, operands->workspace, backend->workspace_bytes(backend, spec), 0, 0, SIM_WRITE);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        add_operand(&scope, operands->out[slot], &spec->out[slot], SIM_WRITE);
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        add_operand(&scope, operands->in[slot], &spec->in[slot],
                    descriptor->changes >> slot & 1 ? SIM_WRITE : SIM_READ);
    sim_scope = scope;
    product.launch(backend, stream, kernel->inner, operands);
    sim_scope = (SimScope){0};
}

static void close_backend(Backend *backend)
{
    for (Kernel **link = &kernels; *link;) {
        Kernel *kernel = *link;
        if (kernel->backend == backend) {
            *link = kernel->next;
            free(kernel);
        } else {
            link = &kernel->next;
        }
    }
    product.close(backend);
}

static bool open_backend(Backend **out, CudaOptions options, DescribeOp *describe, Error *error)
{
    if (!product_cuda.open(out, options, describe, error))
        return false;
    describe_op = describe;
    product = **out;
    (*out)->prepare = prepare;
    (*out)->launch = launch;
    (*out)->close = close_backend;
    return true;
}

const CudaEntry ftrain_cuda = {CUDA_INTERFACE, open_backend};
