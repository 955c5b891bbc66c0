/* The plain path. Heads are first packed into the workspace: a batched product has one stride between its matrices,
 * where samples and heads would need two, and packed rows are aligned whatever the operands are. */
#include "core/cuda/attention/plain.h"

#include "core/cuda/attention/kernels.h"
#include "core/cuda/attention/sizes.h"
#include "core/cuda/gemm.h"

#include <math.h>

enum { Q, K, V, PACKED_DY, BIAS = ATTENTION_BIAS, LOG_SUMS = 4, DY = 5 };

/* What is left of a product's two factors: a score for each query and key, a row for each query, or for each key. */
typedef enum { FOR_PAIRS, FOR_QUERIES, FOR_KEYS } Result;

typedef enum { SCORES, Y, DWEIGHTS, DQ, DK, DV, DK_MORE, DV_MORE, PRODUCT_COUNT } Product;

static const struct {
    Result result;
    bool scaled, accumulate;
} products[PRODUCT_COUNT] = {
    [SCORES] = {FOR_PAIRS, .scaled = true},                     /* q k' */
    [Y] = {FOR_QUERIES, .scaled = false},                       /* weights v */
    [DWEIGHTS] = {FOR_PAIRS, .scaled = false},                  /* dy v' */
    [DQ] = {FOR_QUERIES, .scaled = true},                       /* dscores k */
    [DK] = {FOR_KEYS, .scaled = true},                          /* dscores' q */
    [DV] = {FOR_KEYS, .scaled = false},                         /* weights' dy */
    [DK_MORE] = {FOR_KEYS, .scaled = true, .accumulate = true}, /* the same two, for later blocks of queries */
    [DV_MORE] = {FOR_KEYS, .scaled = false, .accumulate = true},
};

struct PlainAttention {
    PlainSizes sizes;
    GpuGemm *gemms[PRODUCT_COUNT];
};

static GemmShape product_shape(Product product, const KernelSpec *spec, const PlainSizes *sizes)
{
    /* Blocks begin at multiples of 8 rows, and a row is a multiple of 16 bytes. */
    const GemmMatrix heads = {sizes->width, sizes->tokens * sizes->width, .alignment = 128};
    const GemmMatrix scores = {sizes->tokens, sizes->rows * sizes->tokens, .alignment = 128};
    const Result result = products[product].result;
    GemmShape shape = {
        .m = result == FOR_KEYS ? sizes->tokens : sizes->rows,
        .n = result == FOR_PAIRS ? sizes->tokens : sizes->width,
        .k = result == FOR_PAIRS ? sizes->width : (result == FOR_KEYS ? sizes->rows : sizes->tokens),
        .batch = sizes->heads,
        .operands = spec->in[Q].dtype,
        .result = DTYPE_F32,
        .a = result == FOR_PAIRS ? heads : scores,
        .b = heads,
        .c = result == FOR_PAIRS ? scores : heads,
        .alpha = products[product].scaled ? (float)(1 / sqrt((double)spec->attributes.attention.head_width)) : 1,
        .accumulate = products[product].accumulate,
    };
    shape.a.transposed = result == FOR_KEYS;
    shape.b.transposed = result == FOR_PAIRS;
    return shape;
}

static bool is_needed(Product product, const KernelSpec *spec, const PlainSizes *sizes)
{
    if (spec->op == OP_ATTENTION)
        return product == SCORES || product == Y;
    return product != Y && (!products[product].accumulate || sizes->rows < sizes->tokens);
}

bool plain_attention_prepare(PlainAttention **out, const Gpu *gpu, const KernelSpec *spec, Error *error)
{
    PlainAttention *plain = ARENA_NEW(gpu->arena, PlainAttention, 1);
    plain->sizes = plain_sizes(spec);
    for (Product product = 0; product < PRODUCT_COUNT; product++) {
        const GemmShape shape = product_shape(product, spec, &plain->sizes);
        if (is_needed(product, spec, &plain->sizes) && !gpu_gemm_prepare(&plain->gemms[product], gpu, &shape, error)) {
            plain_attention_release(plain);
            return false;
        }
    }
    *out = plain;
    return true;
}

void plain_attention_release(PlainAttention *plain)
{
    for (int i = 0; plain && i < PRODUCT_COUNT; i++)
        gpu_gemm_release(plain->gemms[i]);
}

typedef struct {
    const PlainAttention *plain;
    const GpuTask *task;
    Error *error;
} Pass;

static void *place(const GpuTask *task, int64_t offset)
{
    return (char *)task->operands->workspace + offset;
}

/* The matrices are given by their offsets in the workspace. */
static bool multiply(const Pass *pass, Product product, int64_t c, int64_t a, int64_t b)
{
    const GpuTask *task = pass->task;
    const GemmOperands operands = {place(task, c), place(task, a), place(task, b), .workspace = place(task, 0)};
    return gpu_gemm_launch(pass->plain->gemms[product], operands, task->stream, pass->error);
}

static bool attend_block(const Pass *pass, HeadGroup group, int64_t first_row)
{
    const GpuTask *task = pass->task;
    const PlainSizes *sizes = &pass->plain->sizes;
    const int64_t *in = sizes->inputs, *out = sizes->results;
    const int64_t row_in = first_row * sizes->width * dtype_bytes(group.dtype), row_out = first_row * sizes->width * 4;
    ScoreBlock block = {group,
                        first_row,
                        sizes->rows,
                        task->spec->attributes.attention.causal,
                        .scores = place(task, sizes->scores[0]),
                        .weights = place(task, sizes->weights[0])};
    if (!multiply(pass, SCORES, sizes->scores[0], in[Q] + row_in, in[K]))
        return false;
    if (task->spec->op == OP_ATTENTION) {
        block.log_sums = task->operands->out[1];
        if (task->operands->in[BIAS])
            bias_scores(block, task->operands->in[BIAS], task->stream);
        softmax_scores(block, task->stream);
        return multiply(pass, Y, out[0] + row_out, sizes->weights[0], in[V]);
    }

    if (!multiply(pass, DWEIGHTS, sizes->scores[1], in[PACKED_DY] + row_in, in[V]))
        return false;
    block.log_sums = task->operands->in[LOG_SUMS];
    block.dweights = place(task, sizes->scores[1]);
    block.dscores = place(task, sizes->weights[1]);
    softmax_scores_gradient(block, task->stream);
    return multiply(pass, DQ, out[Q] + row_out, sizes->weights[1], in[K]) &&
           multiply(pass, first_row ? DK_MORE : DK, out[K], sizes->weights[1], in[Q] + row_in) &&
           multiply(pass, first_row ? DV_MORE : DV, out[V], sizes->weights[0], in[PACKED_DY] + row_in);
}

static bool attend_group(const Pass *pass, HeadGroup group)
{
    const GpuTask *task = pass->task;
    const PlainSizes *sizes = &pass->plain->sizes;
    const bool gradient = task->spec->op == OP_ATTENTION_GRADIENT;
    for (int i = 0; i < (gradient ? 4 : 3); i++) {
        const int slot = i == PACKED_DY ? DY : i;
        pack_heads(group, place(task, sizes->inputs[i]), task->operands->in[slot], task->spec->in[slot].stride,
                   task->stream);
    }
    for (int64_t row = 0; row < sizes->tokens; row += sizes->rows)
        if (!attend_block(pass, group, row))
            return false;
    for (int i = 0; i < (gradient ? 3 : 1); i++)
        unpack_heads(group, task->operands->out[i], task->spec->out[i].stride, place(task, sizes->results[i]),
                     task->stream);
    return true;
}

bool plain_attention_launch(const PlainAttention *plain, const GpuTask *task, Error *error)
{
    const AttentionShape shape = attention_shape(task->spec);
    const PlainSizes *sizes = &plain->sizes;
    const int64_t heads = shape.samples * shape.heads;
    for (int64_t head = 0; head < heads; head += sizes->heads) {
        /* The last group overlaps the one before, so that one set of products serves them all. */
        const HeadGroup group = {.dtype = task->spec->in[Q].dtype,
                                 .first = int_min(head, heads - sizes->heads),
                                 .count = sizes->heads,
                                 .sample_heads = shape.heads,
                                 .tokens = shape.tokens,
                                 .width = shape.width,
                                 .padded_tokens = sizes->tokens,
                                 .padded_width = sizes->width};
        if (!attend_group(&(Pass){plain, task, error}, group))
            return false;
    }
    return true;
}
