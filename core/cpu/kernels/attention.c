/* Attention, one head at a time and in cache. As in FlashAttention, a block of queries meets the keys a tile at a time,
 * with a running maximum and sum, so a long sequence is as quick as a short one.
 * Scores lie with a key to a row and a query to a lane, so a softmax runs down the rows and never sums across a vector.
 * The forward pass keeps only each query's log-sum-exp, from which the backward pass makes the probabilities again. */
#include "core/cpu/kernels/head.h"

#define LOG2_E 1.44269504F

/* ---- Blocks and tiles ---- */

static int64_t block_count(const Head *head)
{
    return int_max(1, divide_up(head->tokens - (MOST_QUERIES - BLOCK), BLOCK));
}

static void begin_head(Head *head, int64_t index)
{
    head->index = index;
    stage(head, head->k, K, (Range){0, head->tokens});
    stage(head, head->v, V, (Range){0, head->tokens});
}

static void begin_block(Head *head, int64_t block)
{
    head->queries = (Range){block * BLOCK, block + 1 < block_count(head) ? (block + 1) * BLOCK : head->tokens};
    head->keys = (Range){0, 0};
    stage_block(head, head->q, head->turned_q, Q);
}

static void mask_later_keys(const Head *head)
{
    for (int64_t key = int_max(head->keys.begin, head->queries.begin + 1); key < head->keys.end; key++) {
        Real *scores = (Real *)(head->scores.along + (key - head->keys.begin) * MOST_QUERIES);
        EACH_VECTOR (span, key - head->queries.begin)
            scores[span.at / LANES] =
                real_select(lane_numbers() < (float)span.left, splat(-INFINITY), scores[span.at / LANES]);
    }
}

/* Makes the next tile's scores, which have yet to be scaled. Returns false if the block has seen all of its keys. */
static bool score_tile(Head *head)
{
    const int64_t seen = keys_seen(head);
    if (head->keys.end == seen)
        return false;
    head->keys = range_piece(head->keys.end, even_piece(seen, MOST_KEYS, TILE_ROWS), seen);
    if (is_long(head))
        fetch_next_tile(head);
    dot_pairs(head, head->scores, head->k, head->turned_q);
    if (head->task->spec->attributes.attention.causal)
        mask_later_keys(head);
    return true;
}

/* Gives the `down` of scores, or of their gradients, from the floats in their `along`. */
static void pair_down(const Head *head, Staged scores)
{
    const int64_t keys = range_length(head->keys), vectors = divide_up(range_length(head->queries), LANES);
    const Real *from = (const Real *)scores.along;
    for (int64_t key = 0; key < keys; key += 2)
        for (int64_t v = 0; v < vectors; v++)
            ((Real *)scores.down)[key / 2 * BLOCK_VECTORS + v] =
                pair_up(from[key * BLOCK_VECTORS + v], key + 1 < keys ? from[(key + 1) * BLOCK_VECTORS + v] : splat(0));
}

/* Rounds those floats where they lie. */
static void pair_along(const Head *head, Staged scores)
{
    const int64_t keys = range_length(head->keys), vectors = divide_up(range_length(head->queries), LANES);
    for (float *row = scores.along; row < scores.along + keys * MOST_QUERIES; row += MOST_QUERIES)
        for (int64_t v = 0; v < vectors; v++)
            store_high_halves(row, v * LANES, (Real)((Words)((const Real *)row)[v] + 0x8000));
}

/* ---- Forward ---- */

/* For each query, over the keys so far: the highest score, and the sum of the weights, of which that one's is 1. */
typedef struct {
    Real top[BLOCK_VECTORS], sum[BLOCK_VECTORS];
} Softmax;

static void add_bias(const Head *head)
{
    const float *bias = (const float *)head->task->operands->in[BIAS] + head->index % head->heads;
    for (int64_t key = 0; key < range_length(head->keys); key++)
        for (int64_t i = 0; i < range_length(head->queries); i++)
            head->scores.along[key * MOST_QUERIES + i] +=
                bias[(head->keys.begin + key - head->queries.begin - i + head->tokens - 1) * head->heads] / head->scale;
}

/* Turns the tile's scores into weights. Where they raise a query's top, all that it has summed so far shrinks. */
static void weigh_tile(const Head *head, Softmax *softmax)
{
    const int64_t keys = range_length(head->keys), queries = range_length(head->queries);
    const float steepness = head->scale * LOG2_E;
    Real shrink[BLOCK_VECTORS];
    for (int64_t v = 0; v < divide_up(queries, LANES); v++) {
        Real *scores = (Real *)head->scores.along + v;
        /* Two running maxima, so that each comparison need not wait for the last. */
        Real top = softmax->top[v], other = scores[(keys - 1) * BLOCK_VECTORS], sum = splat(0);
        for (int64_t key = 0; key + 1 < keys; key += 2) {
            top = real_max(top, scores[key * BLOCK_VECTORS]);
            other = real_max(other, scores[(key + 1) * BLOCK_VECTORS]);
        }
        top = real_max(top, other);
        for (int64_t key = 0; key < keys; key++)
            sum += scores[key * BLOCK_VECTORS] = real_exp2((scores[key * BLOCK_VECTORS] - top) * steepness);
        shrink[v] = real_exp2((softmax->top[v] - top) * steepness);
        softmax->sum[v] = softmax->sum[v] * shrink[v] + sum;
        softmax->top[v] = top;
    }
    for (int64_t i = 0; i < queries && head->keys.begin > 0; i++)
        EACH_VECTOR (span, head->width)
            *(Real *)(head->result + i * head->stride + span.at) *= shrink[i / LANES][i % LANES];
}

static void forward_block(Head *head)
{
    const Task *task = head->task;
    fetch_next_head(head, (Matrix[]){input(task, K), input(task, V), input(task, Q), output(task, 0)}, 4);
    Softmax softmax = {0};
    for (int v = 0; v < BLOCK_VECTORS; v++)
        softmax.top[v] = splat(-INFINITY);
    while (score_tile(head)) {
        if (task->operands->in[BIAS])
            add_bias(head);
        weigh_tile(head, &softmax);
        if (head->paired)
            pair_down(head, head->scores);
        sum_over_keys(head, head->scores, head->v);
    }
    const float *tops = (const float *)softmax.top, *sums = (const float *)softmax.sum;
    float *log_sums = (float *)task->operands->out[1] + head->index * head->tokens + head->queries.begin;
    for (int64_t i = 0; i < range_length(head->queries); i++)
        log_sums[i] = tops[i] * head->scale + logf(sums[i]);
    unstage(head, 0, head->queries, head->result, 1, sums);
}

/* The parts share out blocks of queries, so that even a single head keeps all busy. */
static void run_attention(const Task *task)
{
    Head head = head_of(task);
    const int64_t blocks = block_count(&head);
    const Range own = share_of(task, task->spec->in[Q].shape.dim[0] * head.heads * blocks);
    for (int64_t unit = own.begin; unit < own.end; unit++) {
        if (unit == own.begin || unit % blocks == 0)
            begin_head(&head, unit / blocks);
        begin_block(&head, unit % blocks);
        forward_block(&head);
    }
}

/* ---- Backward ---- */

/* For each query, the mean over the keys of dy . v, which is dy . y. */
static void find_means(const Head *head, float *means)
{
    const Matrix y = head_part(head, input(head->task, Y), head->index, head->queries.begin);
    const Matrix dy = head_part(head, input(head->task, DY), head->index, head->queries.begin);
    for (int64_t i = 0; i < range_length(head->queries); i++) {
        Real dot = splat(0);
        EACH_VECTOR (span, head->width)
            dot += load(row_of(y, i), span) * load(row_of(dy, i), span);
        means[i] = lane_sum(dot);
    }
}

/* Turns the scores into probabilities, and dy . v into their gradient: the probability times how far that lies above
 * its mean. */
static void weigh_gradients(const Head *head, const float *means)
{
    const float *log_sums = (float *)head->task->operands->in[LOG_SUMS] + head->index * head->tokens;
    const int64_t end = range_length(head->keys) * BLOCK_VECTORS;
    const float steepness = head->scale * LOG2_E;
    EACH_VECTOR (span, range_length(head->queries)) {
        Real *scores = (Real *)(head->scores.along + span.at), *dscores = (Real *)(head->dscores.along + span.at);
        const Real log_sum = load(floats(log_sums + head->queries.begin), span) * LOG2_E;
        const Real mean = load(floats(means), span);
        for (int64_t at = 0; at < end; at += BLOCK_VECTORS) {
            const Real probability = scores[at] = real_exp2(real_min(splat(0), scores[at] * steepness - log_sum));
            dscores[at] = probability * (dscores[at] - mean);
        }
    }
}

static void backward_block(Head *head)
{
    const Task *task = head->task;
    fetch_next_head(head,
                    (Matrix[]){input(task, K), input(task, V), input(task, Q), input(task, DY), input(task, Y),
                               output(task, Q), output(task, K), output(task, V)},
                    8);
    float means[MOST_QUERIES];
    stage_block(head, head->dy, head->turned_dy, DY);
    find_means(head, means);
    while (score_tile(head)) {
        dot_pairs(head, head->dscores, head->v, head->turned_dy);
        weigh_gradients(head, means);
        if (head->paired) {
            pair_down(head, head->dscores);
            pair_along(head, head->dscores);
            pair_along(head, head->scores);
        }
        sum_over_queries(head, head->dv, head->scores, head->dy);
        sum_over_queries(head, head->dk, head->dscores, head->q);
        sum_over_keys(head, head->dscores, head->k);
    }
    unstage(head, Q, head->queries, head->result, head->scale, NULL);
}

static void run_attention_gradient(const Task *task)
{
    Head head = head_of(task);
    const Range heads = share_of(task, task->spec->in[Q].shape.dim[0] * head.heads), all = {0, head.tokens};
    for (int64_t index = heads.begin; index < heads.end; index++) {
        begin_head(&head, index);
        memset(head.dk, 0, (size_t)(head.tokens * head.stride) * sizeof(float));
        memset(head.dv, 0, (size_t)(head.tokens * head.stride) * sizeof(float));
        for (int64_t block = 0; block < block_count(&head); block++) {
            begin_block(&head, block);
            backward_block(&head);
        }
        unstage(&head, K, all, head.dk, head.scale, NULL);
        unstage(&head, V, all, head.dv, 1, NULL);
    }
}

const CpuOp FOR_ISA(attention) = {.run = run_attention, .scratch = attention_scratch};
const CpuOp FOR_ISA(attention_gradient) = {.run = run_attention_gradient, .scratch = attention_scratch};
