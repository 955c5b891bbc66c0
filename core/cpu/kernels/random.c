/* Kernels that draw random numbers. */
#include "core/cpu/kernels/kernel.h"

static void run_random(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const int64_t size = shape_span(shape, 1, shape.rank), points = task->spec->in[1].shape.dim[0];
    const int64_t *sample_ids = task->operands->in[0];
    float *y = task->operands->out[0];
    const Range samples = share_of(task, shape.dim[0]);
    for (int64_t b = samples.begin; b < samples.end; b++) {
        for (int64_t i = 0; i < size; i += 4) {
            float quad[4];
            draw_quad(&task->spec->attributes.draw, sample_ids[b], i / 4, task->operands->in[1], points, quad);
            memcpy(y + b * size + i, quad, (size_t)int_min(4, size - i) * sizeof *quad);
        }
    }
}

static void run_drop(const Task *task)
{
    const Draw *how = &task->spec->attributes.draw;
    const Shape shape = task->spec->out[0].shape;
    const int64_t size = shape_span(shape, 1, shape.rank);
    const int64_t *sample_ids = task->operands->in[1];
    /* Both types are moved as their bits. */
    const uint32_t replacement = task->spec->out[0].dtype == DTYPE_I32
                                     ? (uint32_t)(int32_t)how->replacement
                                     : (FloatBits){.real = (float)how->replacement}.bits;
    const uint32_t *x = task->operands->in[0];
    uint32_t *y = task->operands->out[0];
    const Range samples = share_of(task, shape.dim[0]);
    for (int64_t b = samples.begin; b < samples.end; b++)
        for (int64_t i = 0; i < size; i++)
            y[b * size + i] = is_dropped(how, sample_ids[b], i) ? replacement : x[b * size + i];
}

static void run_choose(const Task *task)
{
    const Shape shape = task->spec->out[1].shape;
    const int64_t *sample_ids = task->operands->in[0];
    const Range samples = share_of(task, shape.dim[0]);
    for (int64_t b = samples.begin; b < samples.end; b++)
        choose_tokens_of(&task->spec->attributes.draw, sample_ids[b], b, shape.dim[0], shape.dim[1],
                         task->spec->out[0].shape.dim[1], task->operands->out[0], task->operands->out[1]);
}

static int64_t pick_scratch(const KernelSpec *spec)
{
    return round_up(shape_width(spec->in[0].shape), LANES);
}

/* The `k`th largest of the orders, found a bit at a time from the top. Those past `count` are 0. */
static uint32_t kth_largest(const uint32_t *orders, int64_t count, int64_t k)
{
    uint32_t found = 0;
    for (uint32_t bit = 1U << 31; bit; bit >>= 1) {
        Mask no_less = {0};
        for (int64_t i = 0; i < count; i += LANES)
            no_less -= *(const Words *)(orders + i) >= (found | bit);
        if (lane_sum(__builtin_convertvector(no_less, Real)) >= (float)k)
            found |= bit;
    }
    return found;
}

/* Above the Gumbel noise that a draw gives, and far cheaper: -log(-log(u)) < -log(1 - u), and each one with which the
 * draw begins at most halves 1 - u. */
static float gumbel_bound(uint32_t draw)
{
    return 0.7F * (float)(__builtin_clz(~draw | 1) + 2);
}

/* Most tokens are too far behind for any draw to save them, or else for the draw that they get. */
static int32_t best_token(const Pick *how, int64_t sample_id, int32_t position, const float *logits, int64_t vocab,
                          uint32_t least)
{
    const float temperature = (float)how->temperature;
    float best = -INFINITY;
    int32_t token = 0, drawn = -1;
    Philox draws = {0};
    for (int32_t v = 0; v < vocab; v++) {
        if ((least && float_order(logits[v]) < least) || !(logits[v] + temperature * MOST_GUMBEL > best))
            continue;
        if (drawn != v / 4)
            draws = pick_draws(how, sample_id, position, vocab, v);
        drawn = v / 4;
        if (logits[v] + temperature * gumbel_bound(draws.word[v % 4]) < best)
            continue;
        const float score = pick_score(how, sample_id, position, vocab, v, logits[v]);
        if (score > best) {
            best = score;
            token = v;
        }
    }
    return token;
}

static void run_pick(const Task *task)
{
    const Pick *how = &task->spec->attributes.pick;
    const int64_t vocab = task->spec->in[0].shape.dim[1], length = task->spec->in[3].shape.dim[1];
    const int64_t *sample_ids = task->operands->in[1];
    const int32_t position = *(const int32_t *)task->operands->in[2];
    int32_t *tokens = task->operands->in[3], *token = task->operands->out[0];
    const bool limited = how->top_k > 0 && how->top_k < vocab;
    uint32_t *orders = memset(task->scratch, 0, (size_t)pick_scratch(task->spec) * sizeof *orders);
    const Range samples = share_of(task, task->spec->in[0].shape.dim[0]);
    for (int64_t b = samples.begin; b < samples.end; b++) {
        const float *logits = (const float *)task->operands->in[0] + b * vocab;
        for (int64_t v = 0; limited && v < vocab; v++)
            orders[v] = float_order(logits[v]);
        const uint32_t least = limited ? kth_largest(orders, vocab, how->top_k) : 0;
        tokens[b * length + position] = token[b] = best_token(how, sample_ids[b], position, logits, vocab, least);
    }
}

const CpuOp FOR_ISA(pick) = {.run = run_pick, .scratch = pick_scratch};
const CpuOp FOR_ISA(random) = {.run = run_random};
const CpuOp FOR_ISA(drop) = {.run = run_drop};
const CpuOp FOR_ISA(choose) = {.run = run_choose};
