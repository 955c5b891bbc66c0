/* Sizes each op's workspace. Both ftrain itself and the shared object hold this file. */
#include "core/cuda/attention/sizes.h"
#include "core/cuda/convolution/sizes.h"
#include "core/cuda/cuda.h"
#include "core/cuda/kernels/sizes.h"
#include "core/cuda/linear/sizes.h"

int64_t cuda_workspace_bytes(const KernelSpec *spec)
{
    switch (spec->op) {
    case OP_LINEAR:
    case OP_LINEAR_INPUT_GRADIENT:
    case OP_LINEAR_WEIGHT_GRADIENT: return linear_sizes(spec).bytes;
    case OP_ATTENTION:
    case OP_ATTENTION_GRADIENT: return attention_workspace_bytes(spec);
    case OP_CONVOLUTION: return convolution_sizes(spec).bytes;
    case OP_ALL_REDUCE:
    case OP_REDUCE_SCATTER:
    case OP_ALL_GATHER:
    case OP_EXCHANGE: return 0;
    default: return kernel_workspace_bytes(spec);
    }
}
