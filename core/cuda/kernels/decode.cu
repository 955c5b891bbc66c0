/* Attention for one new token. Each cached key and value is used once, so this is bound by reading them, and a few
 * sequences have too few heads to keep a GPU reading. So, as in Flash-Decoding, a block takes only a split of a head's
 * keys, and a second kernel joins the splits. A block is rows of `across` threads, and each takes a token at a time. */
#include "core/cuda/kernels/kernel.cuh"

enum { Q, K, V, POSITION, KEYS, VALUES };

struct Heads {
    Matrix q, k, v, keys, values;
};

/* What the first kernel leaves, as in DecodeSpace. A split's weights are relative to its own top score. */
struct Splits {
    size_t count; /* for each head */
    float *scores, *totals;
    Matrix sums;
};

/* The block's own head, out of a matrix with a row for each sample. Every row of the result is that head. */
DEVICE_INLINE Matrix own_head(Matrix matrix, unsigned heads, size_t width)
{
    return {address_of(matrix, blockIdx.x / heads, blockIdx.x % heads * width), 0, matrix.bf16};
}

DEVICE_INLINE Matrix own_cache(Matrix cache, size_t room)
{
    return {address_of(cache, blockIdx.x * room + (size_t)blockIdx.y * SPLIT_KEYS, 0), cache.stride, cache.bf16};
}

/* Stores each token's score, and returns the highest. */
DEVICE_INLINE float score_keys(float *scores, Matrix q, Matrix keys, size_t tokens, size_t width, unsigned across)
{
    const size_t down = blockDim.x / across, member = threadIdx.x % across;
    const float scale = 1 / sqrtf((float)width);
    float top = -INFINITY;
    for (size_t first = 0; first < tokens; first += AHEAD * down) {
        const size_t token = first + threadIdx.x / across;
        float dot[AHEAD] = {};
        for (size_t at = member * PACK; at < width; at += across * PACK) {
            const Span span = span_of(0, at, width);
            const auto key = load_ahead(keys, span, token, down, tokens);
            const Real query = load(q, span);
            EACH_AHEAD (i)
                dot[i] += lane_sum(query * key.packs[i]);
        }
        EACH_AHEAD (i) {
            const float score = team_sum(dot[i], across) * scale;
            if (member == 0 && token + i * down < tokens) {
                scores[token + i * down] = score;
                top = fmaxf(top, score);
            }
        }
    }
    return team_max(top, blockDim.x);
}

/* Turns the scores into weights, and returns their sum. */
DEVICE_INLINE float weigh(float *scores, size_t tokens, float top)
{
    float total = 0;
    for (size_t token = threadIdx.x; token < tokens; token += blockDim.x)
        total += scores[token] = __expf(scores[token] - top);
    return team_sum(total, blockDim.x);
}

/* The first row of threads gets the result. */
DEVICE_INLINE Real sum_values(Span span, const float *weights, Matrix values, size_t tokens, unsigned across)
{
    const size_t down = blockDim.x / across;
    Real sum = 0;
    for (size_t token = threadIdx.x / across; token < tokens; token += AHEAD * down) {
        const auto value = load_ahead(values, span, token, down, tokens);
        EACH_AHEAD (i)
            sum += value.packs[i] * (token + i * down < tokens ? weights[token + i * down] : 0);
    }
    return sum_down(sum, across);
}

static __global__ void attend(Heads all, Shape cache, const int32_t *position, Splits splits, unsigned across)
{
    const size_t heads = cache.dim[1], room = cache.dim[2], width = cache.dim[3];
    const size_t seen = *position + 1, before = (size_t)blockIdx.y * SPLIT_KEYS;
    if (seen <= before)
        return;
    const bool is_last = seen - before <= SPLIT_KEYS;
    const size_t tokens = is_last ? seen - before : (size_t)SPLIT_KEYS, split = blockIdx.x * splits.count + blockIdx.y;
    const Matrix keys = own_cache(all.keys, room), values = own_cache(all.values, room);
    for (size_t at = threadIdx.x * PACK; is_last && at < width; at += blockDim.x * PACK) {
        const Span span = span_of(tokens - 1, at, width);
        const auto [key, value] = load_each(span, own_head(all.k, heads, width), own_head(all.v, heads, width)).packs;
        store(keys, span, key);
        store(values, span, value);
    }
    float *scores = splits.scores + split * SPLIT_KEYS;
    __syncthreads();
    const float top = score_keys(scores, own_head(all.q, heads, width), keys, tokens, width, across);
    __syncthreads();
    const float total = weigh(scores, tokens, top);
    if (threadIdx.x == 0) {
        splits.totals[2 * split] = top;
        splits.totals[2 * split + 1] = total;
    }
    __syncthreads();
    for (size_t first = 0; first < width; first += across * PACK) {
        const Span span = span_of(0, first + threadIdx.x % across * PACK, width);
        const Real sum = sum_values(span, scores, values, tokens, across);
        if (threadIdx.x < across)
            store(splits.sums, in_row(span, split), sum);
    }
}

/* The sweep has a row for each head of each sample, as does y. */
static __global__ void join_splits(Sweep sweep, Matrix y, const int32_t *position, Splits splits)
{
    const Span span = own_span(sweep);
    const size_t first = span.row * splits.count, end = first + *position / SPLIT_KEYS + 1;
    float top = -INFINITY, total = 0;
    for (size_t split = first; split < end; split++)
        top = fmaxf(top, splits.totals[2 * split]);
    Real sum = 0;
    for (size_t split = first; split < end; split++) {
        const float share = __expf(splits.totals[2 * split] - top);
        total += share * splits.totals[2 * split + 1];
        sum += load(splits.sums, in_row(span, split)) * share;
    }
    store(y, span, sum * (1 / total));
}

void queue_cached_attention(const GpuTask *task)
{
    const Shape cache = task->spec->in[KEYS].shape;
    const size_t heads = cache.dim[0] * cache.dim[1], width = cache.dim[3];
    const DecodeSpace space = decode_space(cache);
    float *workspace = (float *)task->operands->workspace;
    const Splits splits = {(size_t)space.splits, workspace, workspace + space.totals,
                           floats(workspace + space.sums, width)};
    const unsigned across = power_of_two_from(divide_up(width, PACK), WARP);
    const unsigned threads =
        power_of_two_from(int_max(WARP, across * divide_up(int_min(cache.dim[2], SPLIT_KEYS), AHEAD)), BLOCK);
    const Heads all = {input(task, Q), input(task, K), input(task, V), input(task, KEYS), input(task, VALUES)};
    const int32_t *position = input_array<int32_t>(task, POSITION);
    launch(attend, dim3(heads, space.splits), threads, task->stream, all, cache, position, splits, across);
    launch_sweep(join_splits, task, sweep_over(heads, width), with_width(output(task, 0), width), position, splits);
}
