/* How a convolution's work is cut up, and the workspace that follows. This header needs nothing of NVIDIA's. */
#pragma once

#include "core/cuda/linear/sizes.h"

/* What the plain path may take for its unfolded pixels. The simulator lowers it, so that small problems are cut too. */
#ifndef CONVOLUTION_BUDGET_BYTES
#define CONVOLUTION_BUDGET_BYTES (32 << 20)
#endif

/* Both paths begin by putting the filters' channels last. The plain one then unfolds and multiplies a stretch of pixels
 * at a time, and cuDNN is given the room that this takes. */
typedef struct {
    KernelSpec reorder, unfold, product;
    int64_t pixels, filters, bytes; /* offsets in the workspace, after the product's own part; and its end */
} ConvolutionSizes;

static inline ConvolutionSizes convolution_sizes(const KernelSpec *spec)
{
    const TensorSpec *x = &spec->in[0], *y = &spec->out[0];
    const int64_t in = shape_width(x->shape), out = shape_width(y->shape), element = dtype_bytes(x->dtype);
    const int64_t most = int_max(8, CONVOLUTION_BUDGET_BYTES / (9 * in * element) / 8 * 8);
    const int64_t stretch = even_piece(shape_rows(y->shape), most, 8);
    const TensorSpec unfolded = tensor_dense(x->dtype, SHAPE(stretch, 9 * in));
    ConvolutionSizes sizes = {.reorder = {OP_PATCHIFY, .attributes.patch.size = 1, .in = {spec->in[1]},
                                          .out = {tensor_dense(x->dtype, SHAPE(out, 9, in))}},
                              .unfold = {OP_UNFOLD, .attributes = spec->attributes, .in = {*x}, .out = {unfolded}},
                              .product = {OP_LINEAR,
                                          .in = {unfolded, tensor_dense(x->dtype, SHAPE(out, 9 * in)), spec->in[2]},
                                          .out = {tensor_dense(y->dtype, SHAPE(stretch, out))}}};
    sizes.pixels = round_up(linear_sizes(&sizes.product).bytes, BUFFER_ALIGNMENT);
    sizes.filters = sizes.pixels + round_up(tensor_bytes(&unfolded), BUFFER_ALIGNMENT);
    sizes.bytes = sizes.filters + tensor_bytes(&sizes.reorder.out[0]);
    return sizes;
}
