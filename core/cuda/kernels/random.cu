/* Kernels that draw random numbers. */
#include "core/cuda/kernels/kernel.cuh"

static __global__ void draw(Sweep samples, Matrix y, Draw how, const int64_t *sample_ids, const float *cumulative,
                            int64_t points)
{
    const Span span = own_span(samples);
    Real x = 0;
    UNROLLED
    for (int i = 0; i < PACK; i += 4)
        if (i < span.count)
            draw_quad(&how, sample_ids[span.row], (span.at + i) / 4, cumulative, points, x.lane + i);
    store(y, span, x);
}

void queue_random(const GpuTask *task)
{
    const Sweep samples = sweep_samples(task->spec->out[0].shape);
    launch_sweep(draw, task, samples, with_width(output(task, 0), samples.width), task->spec->attributes.draw,
                 input_array<int64_t>(task, 0), input_array<float>(task, 1), task->spec->in[1].shape.dim[0]);
}

static __global__ void drop(Sweep samples, Matrix y, Matrix x, Draw how, const int64_t *sample_ids, float replacement)
{
    const Span span = own_span(samples);
    unsigned dropped = 0;
    for (int i = 0; i < span.count; i++)
        dropped |= (unsigned)is_dropped(&how, sample_ids[span.row], span.at + i) << i;
    Real after = load(x, span);
    EACH_LANE (i)
        after.lane[i] = dropped >> i & 1 ? replacement : after.lane[i];
    store(y, span, after);
}

void queue_drop(const GpuTask *task)
{
    const Draw how = task->spec->attributes.draw;
    const Sweep samples = sweep_samples(task->spec->out[0].shape);
    launch_sweep(drop, task, samples, with_width(output(task, 0), samples.width),
                 with_width(input(task, 0), samples.width), how, input_array<int64_t>(task, 1),
                 constant_for(&task->spec->out[0], how.replacement));
}

static __global__ void choose(int32_t *chosen, int32_t *places, size_t batch, int64_t tokens, int64_t count, Draw how,
                              const int64_t *sample_ids)
{
    const size_t b = thread_index();
    if (b < batch)
        choose_tokens_of(&how, sample_ids[b], b, batch, tokens, count, chosen, places);
}

void queue_choose(const GpuTask *task)
{
    const Shape shape = task->spec->out[1].shape;
    launch(choose, blocks_for(shape.dim[0], WARP), WARP, task->stream, output_array<int32_t>(task, 0),
           output_array<int32_t>(task, 1), shape.dim[0], shape.dim[1], task->spec->out[0].shape.dim[1],
           task->spec->attributes.draw, input_array<int64_t>(task, 0));
}

/* ---- Picking a token: a block for each sample ---- */

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* The `k`th largest of the logits' orders, found a digit at a time from the top. Counts are whole numbers, so it does
 * not matter in which order the threads add to them. */
DEVICE_INLINE uint32_t kth_largest(Matrix logits, size_t vocab, uint32_t k)
{
    __shared__ unsigned counts[DIGITS], chosen, still_wanted;
    uint32_t found = 0, known = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (unsigned digit = threadIdx.x; digit < DIGITS; digit += blockDim.x)
            counts[digit] = 0;
        __syncthreads();
        for (size_t at = threadIdx.x * PACK; at < vocab; at += blockDim.x * PACK) {
            const Span span = span_of(blockIdx.x, at, vocab);
            const Real x = load(logits, span);
            EACH_LANE (i)
                if (i < span.count && (float_order(x.lane[i]) & known) == found)
                    atomicAdd(&counts[(float_order(x.lane[i]) >> shift) % DIGITS], 1U);
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            unsigned digit = DIGITS - 1;
            while (counts[digit] < k)
                k -= counts[digit--];
            chosen = digit;
            still_wanted = k;
        }
        __syncthreads();
        k = still_wanted;
        found |= chosen << shift;
        known |= (DIGITS - 1U) << shift;
    }
    return found;
}

struct Candidate {
    float score;
    int32_t token;
};

DEVICE_INLINE Candidate better(Candidate a, Candidate b)
{
    return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
}

static __global__ void __launch_bounds__(WIDE_BLOCK, 1) /* else some compilers spill, to fit more blocks */
    pick(int32_t *token, int32_t *tokens, size_t length, Matrix logits, size_t vocab, const int64_t *sample_ids,
         const int32_t *position, Pick how)
{
    const bool limited = how.top_k > 0 && (size_t)how.top_k < vocab;
    const uint32_t least = limited ? kth_largest(logits, vocab, how.top_k) : 0;
    const float reach = (float)how.temperature * MOST_GUMBEL;
    Candidate best = {-INFINITY, 0};
    for (size_t at = threadIdx.x * PACK; at < vocab; at += blockDim.x * PACK) {
        const Span span = span_of(blockIdx.x, at, vocab);
        const Real x = within(span, load(logits, span), -INFINITY);
        EACH_LANE (i)
            /* Many tokens are too far behind for any draw to save them. */
            if (float_order(x.lane[i]) >= least && x.lane[i] + reach > best.score)
                best = better(best, {pick_score(&how, sample_ids[span.row], *position, vocab, at + i, x.lane[i]),
                                     (int32_t)(at + i)});
    }
    best = team_reduce(best, blockDim.x, better);
    if (threadIdx.x == 0)
        token[blockIdx.x] = tokens[blockIdx.x * length + *position] = best.token;
}

void queue_pick(const GpuTask *task)
{
    const Sweep logits = sweep_rows(task->spec->in[0].shape);
    launch(pick, logits.rows, round_up(team_size(logits.packs, WIDE_BLOCK), WARP), task->stream,
           output_array<int32_t>(task, 0), input_array<int32_t>(task, 3), shape_width(task->spec->in[3].shape),
           input(task, 0), logits.width, input_array<int64_t>(task, 1), input_array<int32_t>(task, 2),
           task->spec->attributes.pick);
}
