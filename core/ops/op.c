/* The table of op descriptors. */
#include "core/ops/op.h"

#include "core/base/integer.h"
#include "core/ops/backward.h"

#define SLOT(number) (1U << (number))
#define ALL_SLOTS (~0U)

static double linear_flops(const KernelSpec *spec)
{
    /* In all three products, the operands' rows times the weight's elements. */
    const TensorSpec *weight = spec->op == OP_LINEAR_WEIGHT_GRADIENT ? &spec->out[0] : &spec->in[1];
    return 2.0 * (double)shape_rows(spec->in[0].shape) * (double)shape_count(weight->shape);
}

static double attention_flops(const KernelSpec *spec)
{
    const double products = (spec->op == OP_ATTENTION ? 2 : 5) * (spec->attributes.attention.causal ? 0.5 : 1);
    return 2 * products * (double)shape_count(spec->in[0].shape) * (double)spec->in[1].shape.dim[1];
}

/* On average the caches are half full. */
static double cached_attention_flops(const KernelSpec *spec)
{
    return 2 * (double)shape_count(spec->in[4].shape);
}

/* A sum sends each rank its part of x, and a gather sends every rank this one's part of y. */
static int64_t collective_traffic(const KernelSpec *spec)
{
    const Group *group = &spec->attributes.collective.group;
    const TensorSpec *whole = spec->op == OP_ALL_GATHER ? &spec->out[0] : &spec->in[0];
    const Range own = range_part(shape_count(whole->shape), 1, group->index, group->size);
    const int64_t scattered = spec->op == OP_ALL_GATHER ? 0 : shape_count(whole->shape) - (own.end - own.begin);
    const int64_t gathered = spec->op == OP_REDUCE_SCATTER ? 0 : (group->size - 1) * (own.end - own.begin);
    return (scattered + gathered) * dtype_bytes(whole->dtype);
}

static int64_t exchange_traffic(const KernelSpec *spec)
{
    int64_t bytes = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        bytes += spec->in[slot].dtype ? tensor_bytes(&spec->in[slot]) : 0;
    return bytes;
}

static int64_t one_column(const Attributes *attributes)
{
    (void)attributes;
    return 1;
}

static int64_t norm_columns(const Attributes *attributes)
{
    return attributes->norm.kind == NORM_CLAMP ? 1 : attributes->norm.group;
}

static int64_t rope_columns(const Attributes *attributes)
{
    return attributes->rope.head_width;
}

static int64_t attention_columns(const Attributes *attributes)
{
    return attributes->attention.head_width;
}

#define ELEMENTWISE .split_rule = {SLOT(0) | SLOT(1), .by_rows = true, .column_group = one_column}
#define NORM_ROWS (SLOT(NORM_X) | SLOT(NORM_ADDEND))
#define ATTENTION_ROWS (SLOT(0) | SLOT(1) | SLOT(2))

static const OpDescriptor descriptors[OP_COUNT] = {
    [OP_RESHAPE] = {"reshape", .gradient = reshape_gradient},
    [OP_SLICE] = {"slice", .gradient = slice_gradient},
    [OP_CONCAT] = {"concat", .gradient = concat_gradient},
    [OP_HAND_OVER] = {"hand_over", .gradient = hand_over_gradient},
    [OP_FAN_OUT] = {"fan_out", .gradient = collective_gradient},
    [OP_OWN_ROWS] = {"own_rows", .gradient = collective_gradient},
    [OP_ASSIGN] = {"assign", .changes = SLOT(0)},
    [OP_HEAD_LOSS] = {"head_loss", .gradient = head_loss_gradient, .flops = linear_flops},
    [OP_TRANSFER] = {"transfer", .gradient = NULL},
    [OP_FILL] = {"fill", .strided_out = ALL_SLOTS},
    [OP_CONVERT] = {"convert", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS, .in_place = {SLOT(0)},
                    .gradient = convert_gradient, ELEMENTWISE},
    [OP_PATCHIFY] = {"patchify", .gradient = patchify_gradient},
    [OP_ONE_HOT] = {"one_hot", .gradient = NULL},
    [OP_EMBEDDING] = {"embedding", .gradient = embedding_gradient},
    [OP_EMBEDDING_GRADIENT] = {"embedding_gradient", .gradient = NULL},
    [OP_REPEAT] = {"repeat", .gradient = repeat_gradient},
    [OP_UNFOLD] = {"unfold", .gradient = NULL},
    [OP_RANDOM] = {"random", .gradient = NULL},
    [OP_DROP] = {"drop", .in_place = {SLOT(0)}},
    [OP_PICK] = {"pick", .changes = SLOT(3)},
    [OP_ADD] = {"add", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS, .in_place = {SLOT(0) | SLOT(1)},
                .gradient = add_gradient, ELEMENTWISE},
    [OP_LERP] = {"lerp", .in_place = {SLOT(0) | SLOT(1)}},
    [OP_MIX] = {"mix", .strided_in = SLOT(0) | SLOT(1), .strided_out = ALL_SLOTS, .in_place = {SLOT(0) | SLOT(1)},
                .gradient = mix_gradient, ELEMENTWISE},
    [OP_MIX_GRADIENT] = {"mix_gradient", .strided_in = SLOT(0) | SLOT(1) | SLOT(4), .strided_out = SLOT(0) | SLOT(1),
                         .in_place = {SLOT(4)}},
    [OP_AFFINE] = {"affine", .strided_in = SLOT(0) | SLOT(3), .strided_out = ALL_SLOTS, .in_place = {SLOT(0) | SLOT(3)},
                   .split_rule = {SLOT(0) | SLOT(3), SLOT(1) | SLOT(2), .by_rows = true, .column_group = one_column}},
    [OP_SINUSOID] = {"sinusoid", .gradient = NULL},
    [OP_ACTIVATION] = {"activation", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS, .in_place = {SLOT(0) | SLOT(1)},
                       .gradient = activation_gradient, ELEMENTWISE},
    [OP_ACTIVATION_GRADIENT] = {"activation_gradient", .strided_in = ALL_SLOTS, .strided_out = ALL_SLOTS,
                                .in_place = {SLOT(0) | SLOT(2), SLOT(1)}},
    [OP_COLUMN_SUM] = {"column_sum", .strided_in = ALL_SLOTS},
    [OP_POOL] = {"pool", .gradient = pool_gradient},
    [OP_ROPE] = {"rope", .strided_in = SLOT(0), .strided_out = ALL_SLOTS, .in_place = {SLOT(0)},
                 .gradient = rope_gradient, .split_rule = {SLOT(0), .column_group = rope_columns}},
    [OP_NORM] = {"norm", .strided_in = NORM_ROWS, .strided_out = ALL_SLOTS,
                 .in_place = {[NORM_TOTAL] = SLOT(NORM_X) | SLOT(NORM_ADDEND)}, .gradient = norm_gradient,
                 .split_rule = {SLOT(NORM_X), SLOT(NORM_SCALE) | SLOT(NORM_SHIFT), .by_rows = true,
                                .column_group = norm_columns}},
    [OP_NORM_GRADIENT] = {"norm_gradient", .strided_in = NORM_ROWS | SLOT(NORM_DY),
                          .strided_out = SLOT(NORM_DX) | SLOT(NORM_DADDEND),
                          .in_place = {[NORM_DX] = SLOT(NORM_DTOTAL), [NORM_DADDEND] = SLOT(NORM_DY)}},
    [OP_GROUP_NORM] = {"group_norm", .gradient = NULL},
    [OP_LINEAR] = {"linear", .strided_in = SLOT(0), .strided_out = ALL_SLOTS, .gradient = linear_gradient,
                   .split_rule = {SLOT(0), .by_rows = true}, .flops = linear_flops},
    [OP_LINEAR_INPUT_GRADIENT] = {"linear_input_gradient", .strided_in = SLOT(0), .strided_out = ALL_SLOTS,
                                  .flops = linear_flops},
    [OP_LINEAR_WEIGHT_GRADIENT] = {"linear_weight_gradient", .strided_in = ALL_SLOTS, .flops = linear_flops},
    [OP_ATTENTION] = {"attention", .strided_in = ATTENTION_ROWS, .gradient = attention_gradient,
                      .split_rule = {ATTENTION_ROWS, SLOT(3), .column_group = attention_columns},
                      .flops = attention_flops},
    [OP_ATTENTION_GRADIENT] = {"attention_gradient", .strided_in = ATTENTION_ROWS, .strided_out = ALL_SLOTS,
                               .flops = attention_flops},
    [OP_CACHED_ATTENTION] = {"cached_attention", .changes = SLOT(4) | SLOT(5), .strided_in = ATTENTION_ROWS,
                             .split_rule = {ATTENTION_ROWS, .per_head = SLOT(4) | SLOT(5),
                                            .column_group = attention_columns},
                             .flops = cached_attention_flops},
    [OP_SQUARED_ERROR] = {"squared_error", .in_place = {[1] = SLOT(0)}, .gradient = squared_error_gradient},
    [OP_CROSS_ENTROPY] = {"cross_entropy", .in_place = {[1] = SLOT(0)}, .gradient = cross_entropy_gradient},
    [OP_SQUARE_SUM] = {"square_sum", .gradient = NULL},
    [OP_CONTROL] = {"control", .changes = SLOT(2)},
    [OP_UPDATE] = {"update", .changes = SLOT(UPDATE_WEIGHT) | SLOT(UPDATE_FIRST) | SLOT(UPDATE_SECOND) |
                                        SLOT(UPDATE_EMA) | SLOT(UPDATE_ROUNDED)},
    [OP_ALL_REDUCE] = {"all_reduce", .in_place = {SLOT(0)}, .gradient = collective_gradient,
                       .traffic = collective_traffic},
    [OP_REDUCE_SCATTER] = {"reduce_scatter", .gradient = collective_gradient, .traffic = collective_traffic},
    [OP_ALL_GATHER] = {"all_gather", .gradient = collective_gradient, .traffic = collective_traffic},
    [OP_EXCHANGE] = {"exchange", .traffic = exchange_traffic},
};

const OpDescriptor *op_descriptor(OpKind op)
{
    return &descriptors[op];
}

static int64_t dense_bytes(const TensorSpec *tensor)
{
    return tensor->dtype ? shape_count(tensor->shape) * dtype_bytes(tensor->dtype) : 0;
}

int64_t kernel_bytes(const KernelSpec *spec)
{
    /* These touch only some rows of their large operands: those asked for, and on average half of each cache. */
    if (spec->op == OP_EMBEDDING || spec->op == OP_UNFOLD)
        return 2 * dense_bytes(&spec->out[0]);
    if (spec->op == OP_CACHED_ATTENTION)
        return dense_bytes(&spec->in[4]);
    if (spec->op == OP_EMBEDDING_GRADIENT && spec->accumulate)
        return 3 * dense_bytes(&spec->in[0]);
    int64_t bytes = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        bytes += dense_bytes(&spec->in[slot]) * (1 + (descriptors[spec->op].changes >> slot & 1));
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        bytes += dense_bytes(&spec->out[slot]) * (1 + (spec->accumulate >> slot & 1));
    return bytes;
}
