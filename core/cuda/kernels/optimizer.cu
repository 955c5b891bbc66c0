/* The optimizer's kernels. The update clips, steps, averages and rounds a whole bucket in one trip through memory. */
#include "core/cuda/kernels/kernel.cuh"

static __global__ void square_sum(float *partials, Matrix x, size_t count)
{
    Real squares = 0;
    for (size_t at = thread_index() * PACK; at < count; at += (size_t)gridDim.x * BLOCK * PACK) {
        const Real element = load(x, span_of(0, at, count));
        squares += element * element;
    }
    const float total = team_sum(lane_sum(squares), BLOCK);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = total;
}

void queue_square_sum(const GpuTask *task)
{
    const unsigned blocks = total_blocks(&task->spec->in[0]);
    float *partials = (float *)task->operands->workspace;
    launch(square_sum, blocks, BLOCK, task->stream, partials, input(task, 0), shape_count(task->spec->in[0].shape));
    finish_sum(task, 0, partials, blocks);
}

static __global__ void decide(float *control, int64_t *updates, const float *squares, size_t count, const float *rate,
                              Optimizer optimizer)
{
    double total = 0;
    for (size_t i = threadIdx.x; i < count; i += WARP)
        total += squares[i];
    total = team_sum(total, WARP);
    if (threadIdx.x == 0)
        update_control(&optimizer, total, *rate, updates, control);
}

void queue_control(const GpuTask *task)
{
    launch(decide, 1, WARP, task->stream, output_array<float>(task, 0), input_array<int64_t>(task, 2),
           input_array<float>(task, 0), shape_count(task->spec->in[0].shape), input_array<float>(task, 1),
           task->spec->attributes.optimizer);
}

static __global__ void look_ahead(Sweep sweep, Matrix gradients, Matrix firsts, const float *control, float momentum)
{
    if (control[CONTROL_SKIP] != 0)
        return;
    const Span span = own_span(sweep);
    const auto [gradient, first] = load_each(span, gradients, firsts).packs;
    const Nesterov after = momentum_element(momentum, first, gradient * control[CONTROL_GRADIENT_SCALE]);
    store(firsts, span, after.first);
    store(gradients, span, after.ahead);
}

void queue_momentum(const GpuTask *task)
{
    launch_sweep(look_ahead, task, sweep_over(1, shape_count(task->spec->in[0].shape)), input(task, 0), input(task, 1),
                 input_array<float>(task, 2), (float)task->spec->attributes.optimizer.momentum);
}

static_assert(UPDATE_GRAIN % (int)PACK == 0, "a pack lies within one segment");

struct Bucket {
    Matrix weight, gradient, first, second, ema, rounded;
    const int64_t *ends;
    const float *rates;
    size_t segments;
};

static __global__ void update(Sweep sweep, Bucket bucket, const float *control, Optimizer optimizer)
{
    if (control[CONTROL_SKIP] != 0)
        return;
    const Span span = own_span(sweep);
    const size_t segment = count_below(bucket.ends, bucket.segments, (int64_t)span.at + 1);
    if (segment == bucket.segments)
        return;
    const UpdateStep step = update_step(&optimizer, control, bucket.rates + 2 * segment);
    const auto [weight, first, second, ema, gradient] =
        load_each(span, bucket.weight, bucket.first, bucket.second, bucket.ema, bucket.gradient).packs;
    const Kept kept = update_element(&step, {weight, first, second, ema}, gradient);
    store(bucket.weight, span, kept.weight);
    store(bucket.first, span, kept.first);
    store(bucket.second, span, kept.second);
    store(bucket.ema, span, kept.ema);
    store(bucket.rounded, span, kept.weight);
}

void queue_update(const GpuTask *task)
{
    const TensorSpec *in = task->spec->in;
    const Bucket bucket = {.weight = input(task, UPDATE_WEIGHT),
                           .gradient = input(task, UPDATE_GRADIENT),
                           .first = input(task, UPDATE_FIRST),
                           .second = input(task, UPDATE_SECOND),
                           .ema = input(task, UPDATE_EMA),
                           .rounded = input(task, UPDATE_ROUNDED),
                           .ends = input_array<int64_t>(task, UPDATE_ENDS),
                           .rates = input_array<float>(task, UPDATE_RATES),
                           .segments = (size_t)shape_count(in[UPDATE_ENDS].shape)};
    launch_sweep(update, task, sweep_over(1, shape_count(in[UPDATE_WEIGHT].shape)), bucket,
                 input_array<float>(task, UPDATE_CONTROL), task->spec->attributes.optimizer);
}
