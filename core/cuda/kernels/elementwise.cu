/* Kernels that work element by element. */
#include "core/base/fp8.h"
#include "core/cuda/kernels/kernel.cuh"

static __global__ void fill(Sweep sweep, Matrix y, float constant)
{
    store(y, own_span(sweep), constant);
}

void queue_fill(const GpuTask *task)
{
    launch_sweep(fill, task, sweep_elements(task), output(task, 0),
                 constant_for(&task->spec->out[0], task->spec->attributes.constant));
}

DEVICE_INLINE Real load_number(Matrix matrix, DType dtype, Span span)
{
    Real x;
    if (dtype == DTYPE_U8) {
        EACH_LANE (i)
            x.lane[i] = i < span.count ? (uint8_t)matrix.data[span.row * matrix.stride + span.at + i] : 0;
        return x;
    }
    x = load(matrix, span);
    if (dtype == DTYPE_I32)
        EACH_LANE (i)
            x.lane[i] = (float)(int32_t)__float_as_uint(x.lane[i]);
    return x;
}

static __global__ void convert(Sweep sweep, Matrix y, Matrix x, DType from, float scale, float shift)
{
    const Span span = own_span(sweep);
    store(y, span, load_number(x, from, span) * scale + shift);
}

static __global__ void shift_integers(Sweep sweep, Matrix y, Matrix x, int32_t shift)
{
    const Span span = own_span(sweep);
    Real bits = load(x, span);
    EACH_LANE (i)
        bits.lane[i] = __uint_as_float(__float_as_uint(bits.lane[i]) + (uint32_t)shift);
    store(y, span, bits);
}

void queue_convert(const GpuTask *task)
{
    const KernelSpec *spec = task->spec;
    const auto how = spec->attributes.convert;
    if (spec->out[0].dtype == DTYPE_I32)
        launch_sweep(shift_integers, task, sweep_elements(task), output(task, 0), input(task, 0), (int32_t)how.shift);
    else
        launch_sweep(convert, task, sweep_elements(task), output(task, 0), input(task, 0), spec->in[0].dtype,
                     (float)how.scale, (float)how.shift);
}

/* The operands are dense, and so one row. */
static __global__ void dequantise(Sweep sweep, Matrix y, const uint8_t *x, const float *scale)
{
    const Span span = own_span(sweep);
    uint64_t bytes = 0;
    if (span.count == PACK && (uintptr_t)(x + span.at) % sizeof bytes == 0)
        bytes = *(const uint64_t *)(x + span.at);
    else
        EACH_LANE (i)
            bytes |= i < span.count ? (uint64_t)x[span.at + i] << 8 * i : 0;
    Real wide;
    EACH_LANE (i)
        wide.lane[i] = fp8_to_float((uint8_t)(bytes >> 8 * i));
    store(y, span, wide * *scale);
}

void queue_dequantise(const GpuTask *task)
{
    launch_sweep(dequantise, task, sweep_elements(task), output(task, 0), input_array<uint8_t>(task, 0),
                 input_array<float>(task, 1));
}

DEVICE_INLINE void weighted_sum(Span span, Matrix y, Matrix a, float weight_a, Matrix b, float weight_b)
{
    const auto [first, second] = load_each(span, a, b).packs;
    store(y, span, first * weight_a + second * weight_b);
}

static __global__ void add(Sweep sweep, Matrix y, Matrix a, Matrix b, float weight_a, float weight_b)
{
    weighted_sum(own_span(sweep), y, a, weight_a, b, weight_b);
}

void queue_add(const GpuTask *task)
{
    const auto how = task->spec->attributes.add;
    launch_sweep(add, task, sweep_elements(task), output(task, 0), input(task, 0), input(task, 1), (float)how.weight_a,
                 (float)how.weight_b);
}

static __global__ void multiply(Sweep sweep, Matrix y, Matrix a, Matrix b)
{
    const Span span = own_span(sweep);
    const auto [first, second] = load_each(span, a, b).packs;
    store(y, span, first * second);
}

void queue_multiply(const GpuTask *task)
{
    launch_sweep(multiply, task, sweep_elements(task), output(task, 0), input(task, 0), input(task, 1));
}

static __global__ void interpolate(Sweep samples, Matrix y, Matrix a, Matrix b, const float *t)
{
    const Span span = own_span(samples);
    weighted_sum(span, y, a, 1 - t[span.row], b, t[span.row]);
}

void queue_lerp(const GpuTask *task)
{
    const Sweep samples = sweep_samples(task->spec->out[0].shape);
    launch_sweep(interpolate, task, samples, with_width(output(task, 0), samples.width),
                 with_width(input(task, 0), samples.width), with_width(input(task, 1), samples.width),
                 input_array<float>(task, 2));
}

struct Mixture {
    Matrix a, b;
    const float *weight_a, *weight_b;
};

static Mixture mixture_of(const GpuTask *task)
{
    return {input(task, 0), input(task, 1), input_array<float>(task, 2), input_array<float>(task, 3)};
}

static __global__ void mix(Sweep sweep, Matrix y, Mixture in)
{
    weighted_sum(own_span(sweep), y, in.a, *in.weight_a, in.b, *in.weight_b);
}

void queue_mix(const GpuTask *task)
{
    launch_sweep(mix, task, sweep_elements(task), output(task, 0), mixture_of(task));
}

static __global__ void mix_gradient(Sweep sweep, Matrix da, Matrix db, float *partials, Mixture in, Matrix dy)
{
    const float weight_a = *in.weight_a, weight_b = *in.weight_b;
    float dot_a = 0, dot_b = 0;
    for (size_t index = thread_index(); index < sweep.rows * sweep.packs; index += (size_t)gridDim.x * BLOCK) {
        const Span span = span_number(sweep, index);
        const auto [a, b, upstream] = load_each(span, in.a, in.b, dy).packs;
        dot_a += lane_sum(upstream * a);
        dot_b += lane_sum(upstream * b);
        store(da, span, upstream * weight_a);
        store(db, span, upstream * weight_b);
    }
    dot_a = team_sum(dot_a, BLOCK);
    dot_b = team_sum(dot_b, BLOCK);
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = dot_a;
        partials[gridDim.x + blockIdx.x] = dot_b;
    }
}

void queue_mix_gradient(const GpuTask *task)
{
    const unsigned blocks = total_blocks(&task->spec->in[0]);
    float *partials = (float *)task->operands->workspace;
    launch(mix_gradient, blocks, BLOCK, task->stream, sweep_elements(task), output(task, 0), output(task, 1), partials,
           mixture_of(task), input(task, 4));
    finish_sum(task, 2, partials, blocks);
    finish_sum(task, 3, partials + blocks, blocks);
}

struct Scaling {
    AffineRows how;
    Matrix scales;
    int64_t samples;
    float offset;
};

static Scaling scaling_of(const GpuTask *task)
{
    const AffineRows how = task->spec->attributes.affine;
    return {how, input(task, 1), shape_rows(task->spec->in[1].shape), (float)how.offset};
}

static __global__ void affine(Sweep sweep, Matrix y, Matrix x, Scaling by, Matrix shifts, Matrix bases)
{
    const Span span = own_span(sweep), of_sample = in_row(span, affine_sample(&by.how, span.row, by.samples));
    const auto [before, scale, shift, base] =
        receive_all(ask(x, span), ask(by.scales, of_sample), ask(shifts, of_sample), ask(bases, span)).packs;
    store(y, span, before * (scale + by.offset) + shift + base);
}

void queue_affine(const GpuTask *task)
{
    launch_sweep(affine, task, sweep_rows(task->spec->out[0].shape), output(task, 0), input(task, 0), scaling_of(task),
                 input(task, 2), input(task, 3));
}

struct ScalingGradients {
    Matrix dx, dscale, dshift, dy, x;
    unsigned accumulate;
};

/* A block takes `across` packs of one sample, and its threads share out that sample's rows. */
static __global__ void affine_gradient(Sweep sweep, ScalingGradients op, Scaling by, unsigned across, unsigned tiles)
{
    const size_t sample = blockIdx.x / tiles, pack = (size_t)(blockIdx.x % tiles) * across + threadIdx.x % across;
    const Span of_sample = span_of(sample, pack * PACK, sweep.width);
    const size_t first = affine_first_row(&by.how, sample, by.samples, sweep.rows),
                 end = affine_first_row(&by.how, sample + 1, by.samples, sweep.rows);
    const Real scale = load(by.scales, of_sample) + by.offset;
    Real dscale = 0, dshift = 0;
    for (size_t row = first + threadIdx.x / across; row < end; row += blockDim.x / across) {
        const Span span = in_row(of_sample, row);
        const auto [upstream, before] = load_each(span, op.dy, op.x).packs;
        dscale += upstream * before;
        dshift += upstream;
        store(op.dx, span, upstream * scale);
    }
    dscale = sum_down(dscale, across);
    dshift = sum_down(dshift, across);
    if (threadIdx.x >= across)
        return;
    store(op.dscale, of_sample, dscale + load(op.dscale, op.accumulate >> 1 & 1 ? of_sample : Span{}));
    store(op.dshift, of_sample, dshift + load(op.dshift, op.accumulate >> 2 & 1 ? of_sample : Span{}));
}

void queue_affine_gradient(const GpuTask *task)
{
    const Scaling by = scaling_of(task);
    const Sweep sweep = sweep_rows(task->spec->in[0].shape);
    const ScalingGradients op = {output(task, 0), output(task, 1), output(task, 2),
                                 input(task, 0),  input(task, 2),  task->spec->accumulate};
    /* About 8 rows for each thread, while the packs side by side still fill a line of the cache. */
    const unsigned down = power_of_two_from(divide_up(by.how.tokens, 8), BLOCK / 8);
    const unsigned across = power_of_two_from(sweep.packs, BLOCK / down), tiles = blocks_for(sweep.packs, across);
    launch(affine_gradient, by.samples * tiles, across * down, task->stream, sweep, op, by, across, tiles);
}

/* A thread for each element, since each takes hundreds of instructions. */
static __global__ void sinusoid(Matrix y, size_t rows, size_t width, const float *t, Attributes how)
{
    const size_t row = thread_index() / width, at = thread_index() % width;
    if (row < rows)
        set_element(y, row, at, sinusoid_element(&how, t[row], at, width / 2));
}

void queue_sinusoid(const GpuTask *task)
{
    const Shape shape = task->spec->out[0].shape;
    launch(sinusoid, blocks_for(shape_count(shape)), BLOCK, task->stream, output(task, 0), shape.dim[0], shape.dim[1],
           input_array<float>(task, 0), task->spec->attributes);
}

static __global__ void power(float *y, const float *x, size_t count, Attributes how)
{
    if (thread_index() < count)
        y[thread_index()] = power_element(&how, x[thread_index()]);
}

void queue_power(const GpuTask *task)
{
    const size_t count = shape_count(task->spec->out[0].shape);
    launch(power, blocks_for(count), BLOCK, task->stream, output_array<float>(task, 0), input_array<float>(task, 0),
           count, task->spec->attributes);
}

static __global__ void activate(Sweep sweep, Matrix y, Matrix x, Matrix gates, Activation activation)
{
    const Span span = own_span(sweep);
    const auto [before, gate] = load_each(span, x, gates).packs;
    store(y, span, activation_curve(activation, before).value * (gates.data ? gate : 1));
}

void queue_activation(const GpuTask *task)
{
    launch_sweep(activate, task, sweep_elements(task), output(task, 0), input(task, 0), input(task, 1),
                 task->spec->attributes.activation);
}

static __global__ void activate_gradient(Sweep sweep, Matrix dx, Matrix dgate, Matrix x, Matrix gates, Matrix dy,
                                         Activation activation)
{
    const Span span = own_span(sweep);
    const auto [before, gate, upstream] = load_each(span, x, gates, dy).packs;
    const Curve curve = activation_curve(activation, before);
    store(dx, span, upstream * (gates.data ? gate : 1) * curve.slope);
    store(dgate, span, upstream * curve.value);
}

void queue_activation_gradient(const GpuTask *task)
{
    launch_sweep(activate_gradient, task, sweep_elements(task), output(task, 0), output(task, 1), input(task, 0),
                 input(task, 1), input(task, 2), task->spec->attributes.activation);
}
