/* Attention, one head at a time and in cache. As in FlashAttention, a block of queries meets the keys a tile at a time,
 * with a running maximum and sum, so a long sequence is as quick as a short one.
 * Scores lie with a key to a row and a query to a lane, so a softmax runs down the rows and never sums across a vector.
 * The forward pass keeps only each query's log-sum-exp, from which the backward pass makes the probabilities again. */
#include "core/cpu/kernels/kernel.h"
#include "core/cpu/kernels/product.h"
#include "core/cpu/kernels/transpose.h"

/* Rows in scratch lie an odd number of cache lines apart. At a power of two, a column would crowd into a few sets. */
enum {
    LINE_FLOATS = CACHE_LINE / 4,
    BLOCK = 64,
    MOST_QUERIES = BLOCK + LINE_FLOATS, /* the last block takes a few that are left over */
    BLOCK_VECTORS = MOST_QUERIES / LANES,
    MOST_KEYS = 144,
    LONG_FLOATS = 1 << 16,
};

#define LOG2_E 1.44269504F

/* The slots of both ops. */
enum { Q, K, V, Y, LOG_SUMS, DY, BIAS = ATTENTION_BIAS };

/* A matrix in scratch, as a product takes it whose sums run along its rows, or down its columns. In fp32 those are one
 * and the same. In pairs of bf16 they differ in which neighbours are paired. */
typedef struct {
    float *along, *down;
} Staged;

typedef struct {
    const Task *task;
    int64_t tokens, heads, width, stride; /* `stride` is the head's width, padded */
    float scale;
    bool paired;

    int64_t index;       /* of the head at hand, among those of all samples */
    Range queries, keys; /* of the tile at hand */
    Fetch ahead[OP_MAX_INPUTS], *next;

    Staged k, v;                 /* [tokens, stride] */
    Staged q, dy;                /* [MOST_QUERIES, stride] */
    Staged scores, dscores;      /* [MOST_KEYS, MOST_QUERIES] */
    float *turned_q, *turned_dy; /* [stride, MOST_QUERIES] */
    float *result;               /* [MOST_QUERIES, stride] */
    float *dk, *dv;              /* [tokens, stride] */
} Head;

static int64_t keys_seen(const Head *head)
{
    return head->task->spec->attributes.attention.causal ? head->queries.end : head->tokens;
}

/* ---- Scratch ---- */

/* With no `base`, it only counts. */
typedef struct {
    float *base;
    int64_t used;
} Room;

static float *take(Room *room, int64_t floats)
{
    room->used += floats;
    return room->base ? room->base + room->used - floats : NULL;
}

static Staged take_staged(Room *room, bool paired, int64_t rows, int64_t stride)
{
    float *along = take(room, rows * stride);
    return (Staged){along, paired ? take(room, divide_up(rows, 2) * stride) : along};
}

static Head lay_out(const KernelSpec *spec, bool multiplies_pairs, Room *room)
{
    const int64_t tokens = spec->in[Q].shape.dim[1], width = spec->attributes.attention.head_width;
    const int64_t stride = (divide_up(width, LINE_FLOATS) | 1) * LINE_FLOATS;
    const bool paired = multiplies_pairs && spec->in[Q].dtype == DTYPE_BF16;
    Head head = {.tokens = tokens,
                 .heads = spec->in[Q].shape.dim[2] / width,
                 .width = width,
                 .stride = stride,
                 .scale = 1 / sqrtf((float)width),
                 .paired = paired};
    head.k = take_staged(room, paired, tokens, stride);
    head.v = take_staged(room, paired, tokens, stride);
    head.q = take_staged(room, paired, MOST_QUERIES, stride);
    head.scores = take_staged(room, paired, MOST_KEYS, MOST_QUERIES);
    head.turned_q = take(room, stride * MOST_QUERIES);
    head.result = take(room, MOST_QUERIES * stride);
    if (spec->op == OP_ATTENTION)
        return head;
    head.dy = take_staged(room, paired, MOST_QUERIES, stride);
    head.dscores = take_staged(room, paired, MOST_KEYS, MOST_QUERIES);
    head.turned_dy = take(room, stride * MOST_QUERIES);
    head.dk = take(room, tokens * stride);
    head.dv = take(room, tokens * stride);
    return head;
}

static int64_t attention_scratch(const KernelSpec *spec)
{
    Room room = {0};
    lay_out(spec, true, &room);
    return room.used;
}

static Head head_of(const Task *task)
{
    Head head = lay_out(task->spec, task->multiplies_pairs, &(Room){task->scratch, 0});
    head.task = task;
    return head;
}

/* ---- Between the operands and scratch ---- */

/* The part of an operand that is head number `index`, from a token on. */
ALWAYS_INLINE Matrix head_part(const Head *head, Matrix matrix, int64_t index, int64_t token)
{
    const Row first = row_of(matrix, index / head->heads * head->tokens + token);
    return (Matrix){row_from(first, index % head->heads * head->width), matrix.stride};
}

/* With zeros for padding. */
static void stage(const Head *head, Staged to, int slot, Range tokens)
{
    const Matrix from = head_part(head, input(head->task, slot), head->index, tokens.begin);
    const int64_t count = range_length(tokens), width = head->width, stride = head->stride;
    for (int64_t i = 0; i < count && !head->paired; i++)
        EACH_VECTOR (span, width)
            *(Real *)(to.along + i * stride + span.at) = load(row_of(from, i), span);
    for (int64_t i = 0; i < count && head->paired; i += 2) {
        EACH_VECTOR (span, width) {
            const Real first = load(row_of(from, i), span);
            const Real second = i + 1 < count ? load(row_of(from, i + 1), span) : splat(0);
            store_high_halves(to.along + i * stride, span.at, first);
            if (i + 1 < count)
                store_high_halves(to.along + (i + 1) * stride, span.at, second);
            *(Real *)(to.down + i / 2 * stride + span.at) = pair_up(first, second);
        }
    }
}

/* Each row is multiplied by `scale`, and divided by its own of `sums` if there are any. */
static void unstage(const Head *head, int slot, Range tokens, const float *from, float scale, const float *sums)
{
    const Matrix to = head_part(head, output(head->task, slot), head->index, tokens.begin);
    const int64_t width = head->width, stride = head->stride;
    for (int64_t i = 0; i < range_length(tokens); i++) {
        const float factor = sums ? scale / sums[i] : scale;
        EACH_VECTOR (span, width)
            store(row_of(to, i), span, *(const Real *)(from + i * stride + span.at) * factor);
    }
}

/* ---- Fetching ahead ---- */

/* Whether the staged keys and values outgrow the second cache. Staging is then a small part of the work. */
static bool is_long(const Head *head)
{
    return head->tokens * head->width > LONG_FLOATS;
}

/* Has the products from now on fetch so many rows of each of the matrices, within the time of one with `keys` rows. */
static void look_ahead(Head *head, const Matrix *matrices, int count, int64_t rows, int64_t keys)
{
    const int64_t tiles = divide_up(keys * range_length(head->queries), (int64_t)TILE_ROWS * TILE_VECTORS * LANES * 4);
    head->next = memset(head->ahead, 0, sizeof head->ahead);
    for (int i = 0; i < count; i++) {
        const Row first = matrices[i].first;
        head->ahead[i] = fetch_of((Block){first.data, first.bf16 ? DTYPE_BF16 : DTYPE_F32, matrices[i].stride}, rows,
                                  head->width, tiles);
    }
}

/* A head's rows are short and far apart, which no processor foresees. So while a block is worked on, its tokens of the
 * next head are fetched. */
static void fetch_next_head(Head *head, Matrix *operands, int count)
{
    const bool is_last = head->index + 1 == head->task->spec->in[Q].shape.dim[0] * head->heads;
    for (int i = 0; i < count && !is_last; i++)
        operands[i] = head_part(head, operands[i], head->index + 1, head->queries.begin);
    look_ahead(head, operands, is_last ? 0 : count, range_length(head->queries), keys_seen(head));
}

static void fetch_next_tile(Head *head)
{
    const int64_t first = head->keys.end < keys_seen(head) ? head->keys.end : 0;
    const int64_t rows = int_min(range_length(head->keys), head->tokens - first);
    float *const staged[] = {head->k.along, head->v.along, head->dk, head->dv};
    Matrix tiles[COUNT_OF(staged)];
    int count = 0;
    for (; count < COUNT_OF(staged) && staged[count]; count++)
        tiles[count] = (Matrix){floats(staged[count] + first * head->stride), head->stride};
    look_ahead(head, tiles, count, rows, 4 * rows);
}

/* ---- The products ---- */

/* In floats. */
static int64_t depth_of(const Head *head, int64_t numbers)
{
    return head->paired ? divide_up(numbers, 2) : numbers;
}

/* Stages this block's part of an operand, and transposes that too. */
static void stage_block(const Head *head, Staged to, float *turned, int slot)
{
    stage(head, to, slot, head->queries);
    transpose(turned, MOST_QUERIES, to.along, head->stride, range_length(head->queries), depth_of(head, head->width));
}

/* to [keys, queries] = each of `of_keys` [tokens, width] dotted with each column of `turned` [width, queries] */
static void dot_pairs(Head *head, Staged to, Staged of_keys, const float *turned)
{
    multiply((Product){.c = to.along,
                       .a = of_keys.along + head->keys.begin * head->stride,
                       .b = turned,
                       .rows = range_length(head->keys),
                       .depth = depth_of(head, head->width),
                       .width = range_length(head->queries),
                       .c_stride = MOST_QUERIES,
                       .b_stride = MOST_QUERIES,
                       .a_row_stride = head->stride,
                       .a_depth_stride = 1,
                       .paired = head->paired,
                       .next = &head->next});
}

/* result [queries, width] += for each query, the sum of `of_keys` by its column of `weights` [keys, queries] */
static void sum_over_keys(Head *head, Staged weights, Staged of_keys)
{
    multiply((Product){.c = head->result,
                       .a = weights.down,
                       .b = of_keys.down + depth_of(head, head->keys.begin) * head->stride,
                       .rows = range_length(head->queries),
                       .depth = depth_of(head, range_length(head->keys)),
                       .width = head->width,
                       .c_stride = head->stride,
                       .b_stride = head->stride,
                       .a_row_stride = 1,
                       .a_depth_stride = MOST_QUERIES,
                       .accumulate = head->keys.begin > 0,
                       .paired = head->paired,
                       .next = &head->next});
}

/* to [tokens, width] += for each key, the sum of `of_queries` by its row of `weights` */
static void sum_over_queries(Head *head, float *to, Staged weights, Staged of_queries)
{
    multiply((Product){.c = to + head->keys.begin * head->stride,
                       .a = weights.along,
                       .b = of_queries.down,
                       .rows = range_length(head->keys),
                       .depth = depth_of(head, range_length(head->queries)),
                       .width = head->width,
                       .c_stride = head->stride,
                       .b_stride = head->stride,
                       .a_row_stride = MOST_QUERIES,
                       .a_depth_stride = 1,
                       .accumulate = true,
                       .paired = head->paired,
                       .next = &head->next});
}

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
