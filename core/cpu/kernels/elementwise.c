/* Kernels that work element by element. */
#include "core/base/fp8.h"
#include "core/cpu/kernels/kernel.h"

static void run_fill(const Task *task)
{
    const Sweep sweep = sweep_of(task);
    const double number = task->spec->attributes.constant;
    /* An I32 is stored as the float that has its bits. */
    const Real x = task->spec->out[0].dtype == DTYPE_I32 ? (Real)((Mask){0} + (int32_t)number) : splat((float)number);
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++) {
        const Row y = swept(output(task, 0), &sweep, r);
        EACH_VECTOR (span, sweep.width)
            store(y, span, x);
    }
}

static void convert_integers(const Task *task, const Sweep *sweep, int64_t r)
{
    const KernelSpec *spec = task->spec;
    const float scale = (float)spec->attributes.convert.scale, shift = (float)spec->attributes.convert.shift;
    const uint8_t *bytes = task->operands->in[0];
    const int32_t *words = task->operands->in[0];
    const int64_t first = r * spec->in[0].stride + sweep->column;
    const Row y = swept(output(task, 0), sweep, r);
    for (int64_t i = 0; i < sweep->width; i++) {
        const int32_t x = spec->in[0].dtype == DTYPE_U8 ? bytes[first + i] : words[first + i];
        if (spec->out[0].dtype == DTYPE_I32)
            ((int32_t *)y.data)[i] = x + (int32_t)spec->attributes.convert.shift;
        else
            set_element(y, i, (float)x * scale + shift);
    }
}

static void run_convert(const Task *task)
{
    const Sweep sweep = sweep_of(task);
    const float scale = (float)task->spec->attributes.convert.scale,
                shift = (float)task->spec->attributes.convert.shift;
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++) {
        if (!dtype_is_float(task->spec->in[0].dtype)) {
            convert_integers(task, &sweep, r);
            continue;
        }
        const Row x = swept(input(task, 0), &sweep, r), y = swept(output(task, 0), &sweep, r);
        EACH_VECTOR (span, sweep.width)
            store(y, span, load(x, span) * scale + shift);
    }
}

static void run_dequantise(const Task *task)
{
    const Sweep sweep = sweep_of(task);
    const uint8_t *x = (const uint8_t *)task->operands->in[0] + sweep.column;
    const Row y = swept(output(task, 0), &sweep, 0);
    float values[UINT8_MAX + 1];
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        values[byte] = fp8_to_float((uint8_t)byte) * *(const float *)task->operands->in[1];
    EACH_VECTOR (span, sweep.width) {
        Real wide = splat(0);
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            wide[i] = values[x[span.at + (i < span.left ? i : 0)]];
        store(y, span, wide);
    }
}

ALWAYS_INLINE void weighted_sum(Row y, Row a, float weight_a, Row b, float weight_b, int64_t width)
{
    EACH_VECTOR (span, width)
        store(y, span, load(a, span) * weight_a + load(b, span) * weight_b);
}

static void add_with(const Task *task, float weight_a, float weight_b)
{
    const Sweep sweep = sweep_of(task);
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++)
        weighted_sum(swept(output(task, 0), &sweep, r), swept(input(task, 0), &sweep, r), weight_a,
                     swept(input(task, 1), &sweep, r), weight_b, sweep.width);
}

static void run_add(const Task *task)
{
    add_with(task, (float)task->spec->attributes.add.weight_a, (float)task->spec->attributes.add.weight_b);
}

static void run_multiply(const Task *task)
{
    const Sweep sweep = sweep_of(task);
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++) {
        const Row a = swept(input(task, 0), &sweep, r), b = swept(input(task, 1), &sweep, r);
        const Row y = swept(output(task, 0), &sweep, r);
        EACH_VECTOR (span, sweep.width)
            store(y, span, load(a, span) * load(b, span));
    }
}

static void run_mix(const Task *task)
{
    add_with(task, *(const float *)task->operands->in[2], *(const float *)task->operands->in[3]);
}

static int64_t mix_gradient_scratch(const KernelSpec *spec)
{
    (void)spec;
    return 2;
}

static void run_mix_gradient(const Task *task)
{
    const Shape shape = task->spec->in[0].shape;
    const float weight_a = *(const float *)task->operands->in[2], weight_b = *(const float *)task->operands->in[3];
    const Range rows = share_of(task, shape_rows(shape));
    double total_a = 0, total_b = 0;
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const Row a = row_of(input(task, 0), r), b = row_of(input(task, 1), r), dy = row_of(input(task, 4), r);
        const Row da = row_of(output(task, 0), r), db = row_of(output(task, 1), r);
        Real dot_a = splat(0), dot_b = splat(0);
        EACH_VECTOR (span, shape_width(shape)) {
            const Real upstream = load(dy, span);
            dot_a += upstream * load(a, span);
            dot_b += upstream * load(b, span);
            store(da, span, upstream * weight_a);
            store(db, span, upstream * weight_b);
        }
        total_a += lane_sum(dot_a);
        total_b += lane_sum(dot_b);
    }
    task->scratch[0] = (float)total_a;
    task->scratch[1] = (float)total_b;
}

static void finish_mix_gradient(const Task *task)
{
    finish_sum(task, 2, 0, 1);
    finish_sum(task, 3, 1, 1);
}

static void run_affine(const Task *task)
{
    const AffineRows *how = &task->spec->attributes.affine;
    const Shape shape = task->spec->out[0].shape;
    const float offset = (float)how->offset;
    const Range rows = share_of(task, shape_rows(shape));
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const int64_t sample = affine_sample(how, r, shape_rows(task->spec->in[1].shape));
        const Row scale = row_of(input(task, 1), sample), shift = row_of(input(task, 2), sample);
        const Row x = row_of(input(task, 0), r), base = row_of(input(task, 3), r), y = row_of(output(task, 0), r);
        EACH_VECTOR (span, shape_width(shape))
            store(y, span, load(x, span) * (load(scale, span) + offset) + load_any(shift, span) + load_any(base, span));
    }
}

/* Some columns of one sample's sums, or nothing if that output is absent. They start from zero unless they are added
 * to. */
static Row begin_sum(const Task *task, int slot, int64_t sample, Range columns)
{
    const Row sum = floats((float *)row_from(row_of(output(task, slot), sample), columns.begin).data);
    if (sum.data && !(task->spec->accumulate >> slot & 1))
        memset(sum.data, 0, (size_t)range_length(columns) * sizeof(float));
    return sum;
}

static void sum_affine_gradient(const Task *task, int64_t sample, Range columns)
{
    const AffineRows *how = &task->spec->attributes.affine;
    const int64_t rows = shape_rows(task->spec->in[0].shape), samples = shape_rows(task->spec->in[1].shape);
    const Sweep sweep = {
        {affine_first_row(how, sample, samples, rows), affine_first_row(how, sample + 1, samples, rows)},
        columns.begin,
        range_length(columns)};
    const Row scale = swept(input(task, 1), &sweep, sample);
    const Row dscale = begin_sum(task, 1, sample, columns), dshift = begin_sum(task, 2, sample, columns);
    const float offset = (float)how->offset;
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++) {
        const Row dy = swept(input(task, 0), &sweep, r), x = swept(input(task, 2), &sweep, r),
                  dx = swept(output(task, 0), &sweep, r);
        EACH_VECTOR (span, sweep.width) {
            const Real upstream = load(dy, span);
            if (dscale.data)
                add_to(dscale, span, upstream * load(x, span));
            if (dshift.data)
                add_to(dshift, span, upstream);
            store(dx, span, upstream * (load(scale, span) + offset));
        }
    }
}

/* No two parts add to one sum. They take samples by turns, and strips of each one's columns if those are too few. */
static void run_affine_gradient(const Task *task)
{
    const Shape shape = task->spec->in[0].shape;
    const int64_t samples = shape_rows(task->spec->in[1].shape);
    const int64_t present = int_min(samples, divide_up(shape_rows(shape), task->spec->attributes.affine.tokens));
    const int64_t strips = present < 4 * (int64_t)task->parts ? task->parts : 1;
    for (int64_t unit = task->part; unit < samples * strips; unit += task->parts)
        sum_affine_gradient(task, unit / strips, range_part(shape_width(shape), LANES, unit % strips, strips));
}

static void run_sinusoid(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const float *t = task->operands->in[0];
    const Range rows = share_of(task, shape.dim[0]);
    for (int64_t r = rows.begin; r < rows.end; r++)
        for (int64_t i = 0; i < shape.dim[1]; i++)
            set_element(row_of(output(task, 0), r), i,
                        sinusoid_element(&task->spec->attributes, t[r], i, shape.dim[1] / 2));
}

static void run_power(const Task *task)
{
    const float *x = task->operands->in[0];
    float *y = task->operands->out[0];
    const Range own = share_of(task, shape_count(task->spec->out[0].shape));
    for (int64_t i = own.begin; i < own.end; i++)
        y[i] = power_element(&task->spec->attributes, x[i]);
}

static void run_lerp(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const int64_t size = shape_span(shape, 1, shape.rank);
    const Range samples = share_of(task, shape.dim[0]);
    const float *t = task->operands->in[2];
    for (int64_t b = samples.begin; b < samples.end; b++)
        weighted_sum(row_from(output(task, 0).first, b * size), row_from(input(task, 0).first, b * size), 1 - t[b],
                     row_from(input(task, 1).first, b * size), t[b], size);
}

void FOR_ISA(move_block)(const Move *move)
{
    const Matrix to = {{move->to.data, move->to.dtype == DTYPE_BF16}, move->to.stride};
    const Matrix from = {{move->from.data, move->from.dtype == DTYPE_BF16}, move->from.stride};
    const Row bias = floats(move->bias);
    const bool accumulate = move->accumulate, plain = !bias.data && !accumulate && to.first.bf16 == from.first.bf16;
    const int64_t width = move->width;
    for (int64_t r = 0; r < move->rows; r++) {
        const Row y = row_of(to, r), x = row_of(from, r);
        if (plain) {
            memcpy(y.data, x.data, (size_t)(width * dtype_bytes(move->to.dtype)));
            continue;
        }
        EACH_VECTOR (span, width) {
            const Real sum = load(x, span) + load_any(bias, span);
            store(y, span, accumulate ? load(y, span) + sum : sum);
        }
    }
}

const CpuOp FOR_ISA(fill) = {.run = run_fill};
const CpuOp FOR_ISA(convert) = {.run = run_convert};
const CpuOp FOR_ISA(dequantise) = {.run = run_dequantise};
const CpuOp FOR_ISA(add) = {.run = run_add};
const CpuOp FOR_ISA(multiply) = {.run = run_multiply};
const CpuOp FOR_ISA(mix) = {.run = run_mix};
const CpuOp FOR_ISA(mix_gradient) = {
    .run = run_mix_gradient, .scratch = mix_gradient_scratch, .finish = finish_mix_gradient};
const CpuOp FOR_ISA(affine) = {.run = run_affine};
const CpuOp FOR_ISA(affine_gradient) = {.run = run_affine_gradient};
const CpuOp FOR_ISA(sinusoid) = {.run = run_sinusoid};
const CpuOp FOR_ISA(lerp) = {.run = run_lerp};
const CpuOp FOR_ISA(power) = {.run = run_power};
