/* For attention.c: one head in scratch memory, how its operands get there and back, and the products over them. */
#pragma once

#include "core/cpu/kernels/kernel.h"
#include "core/cpu/kernels/product.h"
#include "core/cpu/kernels/transpose.h"

#include <assert.h>

/* Rows in scratch lie an odd number of cache lines apart. At a power of two, a column would crowd into a few sets. */
enum {
    LINE_FLOATS = CACHE_LINE / 4,
    BLOCK = 64,
    MOST_QUERIES = BLOCK + LINE_FLOATS, /* the last block takes a few that are left over */
    BLOCK_VECTORS = MOST_QUERIES / LANES,
    MOST_KEYS = 144,
    LONG_FLOATS = 1 << 16,
};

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
    assert(task->scratch);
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
