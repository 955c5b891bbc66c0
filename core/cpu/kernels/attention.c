/* Attention, one head at a time, in fp32 and in cache. Queries go a block at a time against all keys.
 * Scores lie with a key to a row and a query to a lane, so a softmax runs down the rows and never sums across a vector.
 * The forward pass keeps only each query's log-sum-exp, from which the backward pass makes the probabilities again. */
#include "core/cpu/kernels/kernel.h"
#include "core/cpu/kernels/product.h"
#include "core/cpu/kernels/transpose.h"

/* Rows in scratch lie an odd number of cache lines apart. At a power of two, a column would crowd into a few sets. */
enum {
    LINE_FLOATS = CACHE_LINE / 4,
    BLOCK = 64,
    BLOCK_STRIDE = BLOCK + LINE_FLOATS,
    BLOCK_VECTORS = BLOCK_STRIDE / LANES
};

static int64_t head_stride(const KernelSpec *spec)
{
    return (divide_up(spec->attributes.attention.head_width, LINE_FLOATS) | 1) * LINE_FLOATS;
}

/* The slots of both ops. */
enum { Q, K, V, Y, LOG_SUMS, DY, BIAS = ATTENTION_BIAS };

typedef struct {
    const Task *task;
    int64_t tokens, heads, width, stride; /* `stride` is the head's width, padded */
    float scale;

    int64_t first_row, column; /* of the head at hand, in the operands */
    float *log_sums;
    int64_t first_query, queries, keys; /* of the block at hand */

    float *k, *v, *dk, *dv;  /* [tokens, stride] */
    float *q, *dy, *result;  /* [BLOCK, stride] */
    float *turned;           /* [stride, BLOCK] */
    float *scores, *dscores; /* [tokens, BLOCK] */
} Head;

static int64_t attention_scratch(const KernelSpec *spec)
{
    const int64_t tokens = spec->in[Q].shape.dim[1], stride = head_stride(spec);
    return (4 * tokens + 3 * (int64_t)BLOCK + BLOCK_STRIDE) * stride + 2 * tokens * BLOCK_STRIDE;
}

static Head head_of(const Task *task)
{
    const Shape shape = task->spec->in[Q].shape;
    Head head = {.task = task, .tokens = shape.dim[1], .width = task->spec->attributes.attention.head_width};
    head.heads = shape.dim[2] / head.width;
    head.stride = head_stride(task->spec);
    head.scale = 1 / sqrtf((float)head.width);
    head.k = task->scratch;
    head.v = head.k + head.tokens * head.stride;
    head.q = head.v + head.tokens * head.stride;
    head.result = head.q + BLOCK * head.stride;
    head.turned = head.result + BLOCK * head.stride;
    head.scores = head.turned + BLOCK_STRIDE * head.stride;
    head.dscores = head.scores + head.tokens * BLOCK_STRIDE;
    head.dy = head.dscores + head.tokens * BLOCK_STRIDE;
    head.dk = head.dy + BLOCK * head.stride;
    head.dv = head.dk + head.tokens * head.stride;
    return head;
}

static Row token_of(const Head *head, Matrix matrix, int64_t token)
{
    return row_from(row_of(matrix, head->first_row + token), head->column);
}

/* Copies this head's part of `count` tokens into scratch, with zeros for padding. */
static void stage(const Head *head, float *to, int slot, int64_t first, int64_t count, float scale)
{
    const Matrix matrix = input(head->task, slot);
    for (int64_t i = 0; i < count; i++) {
        const Row from = token_of(head, matrix, first + i);
        EACH_VECTOR (span, head->width)
            *(Real *)(to + i * head->stride + span.at) = load(from, span) * scale;
    }
}

static void unstage(const Head *head, int slot, int64_t token, const float *from, float scale)
{
    const Row to = token_of(head, output(head->task, slot), token);
    EACH_VECTOR (span, head->width)
        store(to, span, *(const Real *)(from + span.at) * scale);
}

static void begin_head(Head *head, int64_t index, float *log_sums)
{
    head->first_row = index / head->heads * head->tokens;
    head->column = index % head->heads * head->width;
    head->log_sums = log_sums + index * head->tokens;
    stage(head, head->k, K, 0, head->tokens, 1);
    stage(head, head->v, V, 0, head->tokens, 1);
}

/* to [keys, queries] = each of `of_keys` [keys, width] dotted with each of `of_queries` [queries, width] */
static void dot_pairs(const Head *head, float *to, const float *of_keys, const float *of_queries)
{
    transpose(head->turned, BLOCK_STRIDE, of_queries, head->stride, head->queries, head->width);
    multiply((Product){.c = to,
                       .a = of_keys,
                       .b = head->turned,
                       .rows = head->keys,
                       .depth = head->width,
                       .width = head->queries,
                       .c_stride = BLOCK_STRIDE,
                       .b_stride = BLOCK_STRIDE,
                       .a_row_stride = head->stride,
                       .a_depth_stride = 1});
}

/* result [queries, width] = for each query, the sum of `of_keys` by its column of `weights` [keys, queries] */
static void sum_over_keys(const Head *head, const float *weights, const float *of_keys)
{
    multiply((Product){.c = head->result,
                       .a = weights,
                       .b = of_keys,
                       .rows = head->queries,
                       .depth = head->keys,
                       .width = head->width,
                       .c_stride = head->stride,
                       .b_stride = head->stride,
                       .a_row_stride = 1,
                       .a_depth_stride = BLOCK_STRIDE});
}

/* to [keys, width] += for each key, the sum of `of_queries` by its row of `weights` */
static void sum_over_queries(const Head *head, float *to, const float *weights, const float *of_queries)
{
    multiply((Product){.c = to,
                       .a = weights,
                       .b = of_queries,
                       .rows = head->keys,
                       .depth = head->queries,
                       .width = head->width,
                       .c_stride = head->stride,
                       .b_stride = head->stride,
                       .a_row_stride = BLOCK_STRIDE,
                       .a_depth_stride = 1,
                       .accumulate = true});
}

/* The keys before this block are seen by all of its queries, and those after it by none. */
static void mask_diagonal(const Head *head)
{
    for (int64_t i = 1; i < head->queries; i++) {
        Real *scores = (Real *)(head->scores + (head->first_query + i) * BLOCK_STRIDE);
        EACH_VECTOR (span, i)
            scores[span.at / LANES] =
                real_select(lane_numbers() < (float)span.left, splat(-INFINITY), scores[span.at / LANES]);
    }
}

static void score_block(Head *head, int64_t first_query)
{
    const bool causal = head->task->spec->attributes.attention.causal;
    head->first_query = first_query;
    head->queries = int_min(BLOCK, head->tokens - first_query);
    head->keys = causal ? first_query + head->queries : head->tokens;
    stage(head, head->q, Q, first_query, head->queries, head->scale);
    dot_pairs(head, head->scores, head->k, head->q);
    if (causal)
        mask_diagonal(head);
}

static void forward_block(const Head *head)
{
    float sums[BLOCK];
    EACH_VECTOR (span, head->queries) {
        Real *scores = (Real *)(head->scores + span.at);
        /* Two running maxima, so that each comparison need not wait for the last. */
        Real top = scores[0], other = scores[(head->keys - 1) * BLOCK_VECTORS], sum = splat(0);
        for (int64_t key = 1; key + 1 < head->keys; key += 2) {
            top = real_max(top, scores[key * BLOCK_VECTORS]);
            other = real_max(other, scores[(key + 1) * BLOCK_VECTORS]);
        }
        top = real_max(top, other);
        for (int64_t key = 0; key < head->keys; key++)
            sum += scores[key * BLOCK_VECTORS] = real_exp(scores[key * BLOCK_VECTORS] - top);
        store(floats(sums), span, sum);
        store(floats(head->log_sums + head->first_query), span, top);
    }
    sum_over_keys(head, head->scores, head->v);
    for (int64_t i = 0; i < head->queries; i++) {
        head->log_sums[head->first_query + i] += logf(sums[i]);
        unstage(head, 0, head->first_query + i, head->result + i * head->stride, 1 / sums[i]);
    }
}

static void add_bias(const Head *head, const float *bias)
{
    for (int64_t key = 0; key < head->keys; key++)
        for (int64_t i = 0; i < head->queries; i++)
            head->scores[key * BLOCK_STRIDE + i] +=
                bias[(key - head->first_query - i + head->tokens - 1) * head->heads];
}

/* The parts share out blocks of queries, so that even a single head keeps all busy. */
static void run_attention(const Task *task)
{
    Head head = head_of(task);
    const int64_t blocks = divide_up(head.tokens, BLOCK);
    const Range own = share_of(task, task->spec->in[Q].shape.dim[0] * head.heads * blocks);
    for (int64_t unit = own.begin; unit < own.end; unit++) {
        const int64_t index = unit / blocks;
        if (unit == own.begin || unit % blocks == 0)
            begin_head(&head, index, task->operands->out[1]);
        score_block(&head, unit % blocks * BLOCK);
        if (task->operands->in[BIAS])
            add_bias(&head, (const float *)task->operands->in[BIAS] + index % head.heads);
        forward_block(&head);
    }
}

static void backward_block(const Head *head)
{
    /* A score's gradient is its probability times how far dy . v lies above its mean over the keys, which is dy . y. */
    float means[BLOCK];
    stage(head, head->dy, DY, head->first_query, head->queries, 1);
    for (int64_t i = 0; i < head->queries; i++) {
        const Row y = token_of(head, input(head->task, Y), head->first_query + i);
        Real dot = splat(0);
        EACH_VECTOR (span, head->width)
            dot += load(y, span) * *(const Real *)(head->dy + i * head->stride + span.at);
        means[i] = lane_sum(dot);
    }
    dot_pairs(head, head->dscores, head->v, head->dy);
    EACH_VECTOR (span, head->queries) {
        Real *scores = (Real *)(head->scores + span.at), *dscores = (Real *)(head->dscores + span.at);
        const Real log_sum = load(floats(head->log_sums + head->first_query), span), mean = load(floats(means), span);
        for (int64_t at = 0; at < head->keys * BLOCK_VECTORS; at += BLOCK_VECTORS) {
            const Real probability = scores[at] = real_exp(scores[at] - log_sum);
            dscores[at] = probability * (dscores[at] - mean);
        }
    }
    sum_over_queries(head, head->dv, head->scores, head->dy);
    sum_over_queries(head, head->dk, head->dscores, head->q);
    sum_over_keys(head, head->dscores, head->k);
    for (int64_t i = 0; i < head->queries; i++)
        unstage(head, Q, head->first_query + i, head->result + i * head->stride, head->scale);
}

static void run_attention_gradient(const Task *task)
{
    Head head = head_of(task);
    const Range heads = share_of(task, task->spec->in[Q].shape.dim[0] * head.heads);
    for (int64_t index = heads.begin; index < heads.end; index++) {
        begin_head(&head, index, task->operands->in[LOG_SUMS]);
        memset(head.dk, 0, (size_t)(head.tokens * head.stride) * sizeof(float));
        memset(head.dv, 0, (size_t)(head.tokens * head.stride) * sizeof(float));
        for (int64_t first = 0; first < head.tokens; first += BLOCK) {
            score_block(&head, first);
            backward_block(&head);
        }
        for (int64_t token = 0; token < head.tokens; token++) {
            unstage(&head, K, token, head.dk + token * head.stride, 1);
            unstage(&head, V, token, head.dv + token * head.stride, 1);
        }
    }
}

const CpuOp FOR_ISA(attention) = {.run = run_attention, .scratch = attention_scratch};
const CpuOp FOR_ISA(attention_gradient) = {.run = run_attention_gradient, .scratch = attention_scratch};
