/* Attention for one new token. Each cached key and value is used once, so this is bound by reading them. */
#include "core/cpu/kernels/kernel.h"

enum { Q, K, V, POSITION, KEYS, VALUES };

static int64_t cached_attention_scratch(const KernelSpec *spec)
{
    return spec->in[KEYS].shape.dim[2] + 3 + spec->attributes.attention.head_width;
}

/* Four keys at a time, which share the loads of q and the sums across lanes. `scores` has room for three too many.
 * Their values are asked for meanwhile, since memory serves two streams faster than one. */
static void score_keys(float *scores, Row q, Row keys, Row values, int64_t count, int64_t width)
{
    const float scale = 1 / sqrtf((float)width);
    for (int64_t t = 0; t < count; t += 4) {
        Real dots[4] = {0};
        EACH_VECTOR (span, width) {
            const Real query = load(q, span);
            UNROLLED_FOR (int i = 0; i < 4; i++) {
                const int64_t first = int_min(t + i, count - 1) * width;
                dots[i] += query * load(row_from(keys, first), span);
                __builtin_prefetch(row_from(values, first + span.at).data, 0, 2);
            }
        }
        const Real four = lane_sums(dots[0], dots[1], dots[2], dots[3]) * scale;
        memcpy(scores + t, &four, 4 * sizeof *scores);
    }
}

/* The values by their weights, four at a time, since each addition to the sum must wait for the last. */
static void sum_values(Row sum, Row values, float *weights, int64_t count, int64_t width)
{
    memset(sum.data, 0, (size_t)width * sizeof(float));
    memset(weights + count, 0, 3 * sizeof *weights);
    for (int64_t t = 0; t < count; t += 4) {
        EACH_VECTOR (span, width) {
            Real four = splat(0);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                four += weights[t + i] * load(row_from(values, int_min(t + i, count - 1) * width), span);
            add_to(sum, span, four);
        }
    }
}

/* Turns the scores into weights, and returns their sum. */
static float weigh(Row scores, int64_t count)
{
    const float top = row_max(scores, count);
    Real sum = splat(0);
    EACH_VECTOR (span, count) {
        const Real weight = within(span, real_exp(load(scores, span) - top), 0);
        store(scores, span, weight);
        sum += weight;
    }
    return lane_sum(sum);
}

static void run_cached_attention(const Task *task)
{
    const Shape cache = task->spec->in[KEYS].shape;
    const int64_t heads = cache.dim[1], width = cache.dim[3], position = *(const int32_t *)task->operands->in[POSITION];
    float *scores = task->scratch + width;
    const Row sum = floats(task->scratch);
    const Range own = share_of(task, cache.dim[0] * heads);
    for (int64_t index = own.begin; index < own.end; index++) {
        const int64_t b = index / heads, column = index % heads * width;
        const Row keys = row_of(input(task, KEYS), index * cache.dim[2]),
                  values = row_of(input(task, VALUES), index * cache.dim[2]);
        copy_row(row_from(keys, position * width), row_from(row_of(input(task, K), b), column), width);
        copy_row(row_from(values, position * width), row_from(row_of(input(task, V), b), column), width);

        score_keys(scores, row_from(row_of(input(task, Q), b), column), keys, values, position + 1, width);
        const float total = weigh(floats(scores), position + 1);
        sum_values(sum, values, scores, position + 1, width);
        const Row y = row_from(row_of(output(task, 0), b), column);
        EACH_VECTOR (span, width)
            store(y, span, load(sum, span) / total);
    }
}

const CpuOp FOR_ISA(cached_attention) = {.run = run_cached_attention, .scratch = cached_attention_scratch};
