/* The references of rotary embedding, the norms and their gradient. */
#include "tests/ops/reference.h"

/* Does nothing without angles. */
static void turn(Number *row, int64_t width, int64_t row_index, const Tensor *angles, Rope how)
{
    if (angles->dtype == DTYPE_NONE)
        return;
    const int64_t half = how.head_width / 2;
    const double *token = &angles->value[row_index % angles->shape.dim[0] * 2 * half];
    for (Number *head = row; head < row + width; head += how.head_width)
        for (int64_t i = 0; i < half; i++) {
            const double cosine = token[i], sine = how.inverse ? -token[half + i] : token[half + i];
            const int64_t first = how.adjacent ? 2 * i : i, second = how.adjacent ? 2 * i + 1 : half + i;
            const Number a = head[first], b = head[second];
            head[first] = plus(scaled(a, cosine), scaled(b, -sine));
            head[second] = plus(scaled(b, cosine), scaled(a, sine));
        }
}

static Number *load_row(const Call *call, const Tensor *tensor, int64_t row_index)
{
    const int64_t width = shape_width(tensor->shape);
    Number *row = ARENA_NEW(call->arena, Number, width);
    for (int64_t i = 0; i < width; i++)
        row[i] = rounded(tensor->value[row_index * width + i]);
    return row;
}

static void put_row(const Tensor *tensor, int64_t row_index, const Number *row, int64_t width)
{
    for (int64_t i = 0; i < width; i++)
        put(tensor, row_index * width + i, row[i]);
}

void reference_rope(const Call *call)
{
    const int64_t width = shape_width(call->in->shape);
    for (int64_t r = 0; r < shape_rows(call->in->shape); r++) {
        Number *row = load_row(call, call->in, r);
        turn(row, width, r, &call->in[1], call->attributes->rope);
        put_row(call->out, r, row, width);
    }
}

/* Normalises a group where it lies, and returns the factor that it was multiplied by. */
static Number standardise(Number *x, int64_t count, const Norm *how)
{
    Number mean = {0};
    for (int64_t i = 0; how->kind == NORM_LAYER && i < count; i++)
        mean = plus(mean, scaled(x[i], 1 / (double)count));
    Number variance = rounded(how->epsilon);
    for (int64_t i = 0; i < count; i++) {
        x[i] = plus(x[i], scaled(mean, -1));
        variance = plus(variance, scaled(times(x[i], x[i]), 1 / (double)count));
    }
    const Number factor = {1 / sqrt(variance.value), variance.slack / 2 / pow(variance.value, 1.5)};
    for (int64_t i = 0; i < count; i++)
        x[i] = times(x[i], factor);
    return factor;
}

/* tanh may be computed from an exponential, so its error is relative to 1, not to its value. */
static Number clamp(Number x, double alpha)
{
    const double y = tanh(alpha * x.value);
    return (Number){y, FEW_ULPS / 2 + (1 - y * y) * fabs(alpha) * x.slack};
}

/* Element `i` of the scale, the shift or the gate for row `r`. */
static double factor_for(const Call *call, int slot, int64_t r, int64_t i, double absent)
{
    const Tensor *factors = &call->in[slot];
    const AffineRows *rows = &call->attributes->norm.rows;
    if (factors->shape.rank < 2)
        return get_or(factors, i, absent);
    const int64_t sample = (rows->first_row + r) / rows->tokens, last = factors->shape.dim[0] - 1;
    return factors->value[(sample < last ? sample : last) * factors->shape.dim[1] + i];
}

void reference_norm(const Call *call)
{
    const Norm *how = &call->attributes->norm;
    const Tensor *in = call->in;
    const int64_t width = shape_width(in->shape), group = how->group ? how->group : width;
    for (int64_t r = 0; r < shape_rows(in->shape); r++) {
        Number *row = load_row(call, &in[NORM_X], r);
        for (int64_t i = 0; i < width; i++)
            row[i] = plus(row[i],
                          rounded(get_or(&in[NORM_ADDEND], r * width + i, 0) * factor_for(call, NORM_GATE, r, i, 1)));
        put_row(&call->out[NORM_TOTAL], r, row, width);

        for (int64_t i = 0; how->kind != NORM_CLAMP && i < width; i += group)
            standardise(row + i, group, how);
        for (int64_t i = 0; how->kind == NORM_CLAMP && i < width; i++)
            row[i] = clamp(row[i], in[NORM_ALPHA].value[0]);
        for (int64_t i = 0; i < width && in[NORM_SCALE].dtype != DTYPE_NONE; i++)
            row[i] = plus(scaled(row[i], how->rows.offset + factor_for(call, NORM_SCALE, r, i, 1)),
                          rounded(factor_for(call, NORM_SHIFT, r, i, 0)));
        turn(row, width, r, &in[NORM_ANGLES], how->rope);
        put_row(&call->out[NORM_Y], r, row, width);
    }
}

/* These two turn `d` from the gradient of the result into that of x. */
static void standardise_gradient(Number *d, Number *x, int64_t first, int64_t count, const Call *call)
{
    const Norm *how = &call->attributes->norm;
    const Number factor = standardise(x, count, how);
    for (int64_t i = 0; i < count; i++) {
        add_to(&call->out[NORM_DSHIFT], first + i, d[i]);
        add_to(&call->out[NORM_DSCALE], first + i, times(d[i], x[i]));
        d[i] = scaled(d[i], get_or(&call->in[NORM_SCALE], first + i, 1));
    }
    Number offset = {0}, slope = {0};
    for (int64_t i = 0; i < count; i++) {
        if (how->kind == NORM_LAYER)
            offset = plus(offset, scaled(d[i], -1 / (double)count));
        slope = plus(slope, scaled(times(d[i], x[i]), -1 / (double)count));
    }
    for (int64_t i = 0; i < count; i++)
        d[i] = times(factor, plus(d[i], plus(offset, times(slope, x[i]))));
}

static void clamp_gradient(Number *d, const Number *x, int64_t width, const Call *call)
{
    const double alpha = call->in[NORM_ALPHA].value[0];
    for (int64_t i = 0; i < width; i++) {
        const Number y = clamp(x[i], alpha), slope = plus((Number){1, 0}, times(y, scaled(y, -1)));
        const Number dinner = scaled(times(d[i], slope), call->in[NORM_SCALE].value[i]);
        add_to(&call->out[NORM_DSHIFT], i, d[i]);
        add_to(&call->out[NORM_DSCALE], i, times(d[i], y));
        add_to(&call->out[NORM_DALPHA], 0, scaled(dinner, x[i].value));
        d[i] = scaled(dinner, alpha);
    }
}

void reference_norm_gradient(const Call *call)
{
    const Norm *how = &call->attributes->norm;
    const Tensor *in = call->in;
    const int64_t width = shape_width(in->shape), group = how->group ? how->group : width;
    for (int64_t r = 0; r < shape_rows(in->shape); r++) {
        Number *x = load_row(call, &in[NORM_X], r), *d = load_row(call, &in[NORM_DY], r);
        turn(d, width, r, &in[NORM_ANGLES], (Rope){how->rope.head_width, !how->rope.inverse, how->rope.adjacent});
        for (int64_t i = 0; how->kind != NORM_CLAMP && i < width; i += group)
            standardise_gradient(d + i, x + i, i, group, call);
        if (how->kind == NORM_CLAMP)
            clamp_gradient(d, x, width, call);

        for (int64_t i = 0; i < width; i++) {
            d[i] = plus(d[i], rounded(get_or(&in[NORM_DTOTAL], r * width + i, 0)));
            add_to(&call->out[NORM_DBIAS], i, d[i]);
        }
        put_row(&call->out[NORM_DX], r, d, width);
        put_row(&call->out[NORM_DADDEND], r, d, width);
    }
}

/* The variance gets no slack for the size of the mean, which a kernel must therefore keep out of its squares. */
void reference_group_norm(const Call *call)
{
    const Norm *how = &call->attributes->norm;
    const int64_t width = shape_width(call->in->shape), count = shape_rows(call->in->shape) * how->group;
    double *x = ARENA_NEW(call->arena, double, count);
    for (int64_t first = 0; first < width; first += how->group) {
        Number mean = {0};
        double squares = 0;
        for (int64_t i = 0; i < count; i++) {
            x[i] = call->in->value[i / how->group * width + first + i % how->group];
            mean = plus(mean, rounded(x[i] / (double)count));
        }
        for (int64_t i = 0; i < count; i++)
            squares += (x[i] - mean.value) * (x[i] - mean.value);
        const Number factor = positive_sum(1 / sqrt(squares / (double)count + how->epsilon), count);
        for (int64_t i = first; i < first + how->group; i++) {
            const Number scale = scaled(factor, call->in[1].value[i]);
            put(&call->out[0], i, scale);
            put(&call->out[1], i, plus(rounded(call->in[2].value[i]), times(scale, scaled(mean, -1))));
        }
    }
}
