/* The references of the simple ops, and the table of all references. */
#include "tests/ops/reference.h"

#include <assert.h>

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static int64_t sample_size(const Tensor *tensor)
{
    return shape_count(shape_tail(tensor->shape));
}

/* ---- Arrangement ---- */

static void reshape(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, exact(call->in->value[i]));
}

/* Where element `index` of a part lies in the whole. */
static int64_t index_in_whole(Shape part, Shape whole, int64_t axis, int64_t start, int64_t index)
{
    const int64_t run = shape_span(part, axis, part.rank);
    return index / run * shape_span(whole, axis, whole.rank) + start * shape_span(whole, axis + 1, whole.rank) +
           index % run;
}

static void slice(const Call *call)
{
    const int64_t axis = call->attributes->part.axis, start = call->attributes->part.start;
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, exact(call->in->value[index_in_whole(call->out->shape, call->in->shape, axis, start, i)]));
}

static void concat(const Call *call)
{
    const int64_t axis = call->attributes->part.axis;
    int64_t start = 0;
    for (const Tensor *part = call->in; part < call->in + OP_MAX_INPUTS; start += part->shape.dim[axis], part++)
        for (int64_t i = 0; i < tensor_count(part); i++)
            put(call->out, index_in_whole(part->shape, call->out->shape, axis, start, i), exact(part->value[i]));
}

static void fill(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, exact(call->attributes->constant));
}

static void convert(const Call *call)
{
    const double scale = call->attributes->convert.scale, shift = call->attributes->convert.shift;
    const bool is_exact = call->out->dtype == DTYPE_I32 || (scale == 1 && shift == 0);
    for (int64_t i = 0; i < tensor_count(call->out); i++) {
        const Number y = plus(rounded(call->in->value[i] * scale), rounded(shift));
        put(call->out, i, is_exact ? exact(y.value) : y);
    }
}

static void dequantise(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, rounded(call->in[0].value[i] * call->in[1].value[0]));
}

static void patchify(const Call *call)
{
    const bool inverse = call->attributes->patch.inverse;
    const Shape image = (inverse ? call->out : call->in)->shape;
    const int64_t size = call->attributes->patch.size, channels = image.dim[1], height = image.dim[2],
                  width = image.dim[3];
    for (int64_t i = 0; i < shape_count(image); i++) {
        const int64_t x = i % width, y = i / width % height, plane = i / width / height;
        const int64_t token = (plane / channels * (height / size) + y / size) * (width / size) + x / size;
        const int64_t j = ((token * channels + plane % channels) * size + y % size) * size + x % size;
        put(call->out, inverse ? i : j, exact(call->in->value[inverse ? j : i]));
    }
}

static void one_hot(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        put(call->out, i * shape_width(call->out->shape) + (int64_t)call->in->value[i], exact(1));
}

static void embedding(const Call *call)
{
    const int64_t width = shape_width(call->out->shape);
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, exact(call->in[0].value[(int64_t)call->in[1].value[i / width] * width + i % width]));
}

static void embedding_gradient(const Call *call)
{
    const int64_t width = shape_width(call->out->shape);
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        add_to(call->out, (int64_t)call->in[1].value[i / width] * width + i % width, rounded(call->in->value[i]));
}

/* Where element `index` of [B, T, D] lies in [B, 1, D]. */
static int64_t index_without_token(const Tensor *tokens, int64_t index)
{
    const int64_t width = shape_width(tokens->shape);
    return index / sample_size(tokens) * width + index % width;
}

static void repeat(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, exact(call->in->value[index_without_token(call->out, i)]));
}

/* ---- Random draws ---- */

static double uniform(const Draw *how, double sample_id, int64_t element)
{
    return philox_uniform(
        philox_draw(how->seed, how->purpose, (uint64_t)sample_id, (uint64_t)element / 4).word[element % 4]);
}

static Number normal(const Draw *how, double sample_id, int64_t element)
{
    const int64_t pair = element - element % 2;
    const double radius = sqrt(-2 * log(uniform(how, sample_id, pair))),
                 angle = 2 * M_PI * uniform(how, sample_id, pair + 1);
    return (Number){radius * (element == pair ? cos(angle) : sin(angle)), FEW_ULPS * radius};
}

static Number drawn(const Call *call, double sample_id, int64_t element)
{
    const Draw *how = &call->attributes->draw;
    if (how->distribution == DISTRIBUTION_NORMAL)
        return normal(how, sample_id, element);
    if (how->distribution == DISTRIBUTION_LOGIT_NORMAL)
        return (Number){sigmoid(normal(how, sample_id, element).value), FEW_ULPS};
    const double fraction = uniform(how, sample_id, element);
    if (how->distribution == DISTRIBUTION_UNIFORM)
        return exact(fraction);
    int64_t i = 0;
    while (fraction >= call->in[1].value[i])
        i++;
    return rounded((double)i / (double)(tensor_count(&call->in[1]) - 1));
}

static Number shifted(Number share, double shift)
{
    if (shift == 0)
        return share;
    const double sum = 1 + (shift - 1) * share.value, value = shift * share.value / sum;
    return (Number){value, share.slack * shift / (sum * sum) + FEW_ULPS * value};
}

static void random_draw(const Call *call)
{
    const int64_t size = sample_size(call->out);
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, shifted(drawn(call, call->in[0].value[i / size], i % size), call->attributes->draw.shift));
}

static void choose(const Call *call)
{
    const Draw *how = &call->attributes->draw;
    const int64_t count = sample_size(call->out), tokens = sample_size(&call->out[1]);
    for (int64_t row = 0, taken = 0; row < tensor_count(&call->out[1]); row++) {
        const int64_t b = row / tokens, t = row % tokens;
        const Philox bits = philox_draw(how->seed, how->purpose, (uint64_t)call->in->value[b], (uint64_t)t / 4);
        const bool takes = bits.word[t % 4] / 0x1p32 * (double)(tokens - t) < (double)((b + 1) * count - taken);
        put(&call->out[1], row, exact((double)(takes ? taken : tensor_count(call->out))));
        if (takes)
            put(call->out, taken++, exact((double)row));
    }
}

static void drop(const Call *call)
{
    const Draw *how = &call->attributes->draw;
    const int64_t size = sample_size(call->out);
    for (int64_t i = 0; i < tensor_count(call->out); i++) {
        const bool dropped = uniform(how, call->in[1].value[i / size], how->each ? i % size : 0) < how->rate;
        put(call->out, i, exact(dropped ? how->replacement : call->in[0].value[i]));
    }
}

/* ---- Arithmetic ---- */

static void weighted_sum(const Call *call, double a, double b)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, plus(rounded(call->in[0].value[i] * a), rounded(call->in[1].value[i] * b)));
}

static void add(const Call *call)
{
    weighted_sum(call, call->attributes->add.weight_a, call->attributes->add.weight_b);
}

static void multiply(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, rounded(call->in[0].value[i] * call->in[1].value[i]));
}

static void power(const Call *call)
{
    const double least = call->attributes->power.least, *x = call->in->value;
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        put(call->out, i, rounded(pow(x[i] < least ? least : x[i], call->attributes->power.exponent)));
}

static void mix(const Call *call)
{
    weighted_sum(call, call->in[2].value[0], call->in[3].value[0]);
}

static void mix_gradient(const Call *call)
{
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0; i < tensor_count(call->in); i++) {
            const double dy = call->in[4].value[i];
            put(&call->out[side], i, rounded(dy * call->in[2 + side].value[0]));
            add_to(&call->out[2 + side], 0, rounded(dy * call->in[side].value[i]));
        }
}

/* Where the scale of element `index` of an AFFINE op's x lies. */
static int64_t index_of_scale(const Call *call, int64_t index)
{
    const AffineRows *how = &call->attributes->affine;
    const int64_t width = shape_width(call->in->shape), last = shape_rows(call->in[1].shape) - 1;
    const int64_t sample = (how->first_row + index / width) / how->tokens;
    return (sample > last ? last : sample) * width + index % width;
}

static Number affine_factor(const Call *call, int64_t index)
{
    return plus(rounded(call->attributes->affine.offset), rounded(call->in[1].value[index]));
}

static void affine(const Call *call)
{
    const Tensor *in = call->in;
    for (int64_t i = 0; i < tensor_count(in); i++) {
        const int64_t at = index_of_scale(call, i);
        const Number added = plus(rounded(get_or(&in[2], at, 0)), rounded(get_or(&in[3], i, 0)));
        put(call->out, i, plus(scaled(affine_factor(call, at), in[0].value[i]), added));
    }
}

static void affine_gradient(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->in); i++) {
        const int64_t at = index_of_scale(call, i);
        const double dy = call->in[0].value[i];
        put(&call->out[0], i, scaled(affine_factor(call, at), dy));
        add_to(&call->out[1], at, rounded(dy * get_or(&call->in[2], i, 0)));
        add_to(&call->out[2], at, rounded(dy));
    }
}

static void sinusoid(const Call *call)
{
    const int64_t half = shape_width(call->out->shape) / 2;
    for (int64_t sample = 0; sample < tensor_count(call->in); sample++)
        for (int64_t i = 0; i < half; i++) {
            const double frequency = exp(-log(call->attributes->sinusoid.period) * (double)i / (double)half);
            const double angle = call->in->value[sample] * call->attributes->sinusoid.scale * frequency;
            put(call->out, 2 * sample * half + i, (Number){cos(angle), FEW_ULPS});
            put(call->out, (2 * sample + 1) * half + i, (Number){sin(angle), FEW_ULPS});
        }
}

static void lerp(const Call *call)
{
    const int64_t size = sample_size(call->out);
    for (int64_t i = 0; i < tensor_count(call->out); i++) {
        const double t = call->in[2].value[i / size];
        put(call->out, i, plus(rounded(call->in[0].value[i] * (1 - t)), rounded(call->in[1].value[i] * t)));
    }
}

/* An exponential magnifies the rounding of its argument. */
static Number logistic(double x)
{
    return (Number){sigmoid(x), FEW_ULPS * sigmoid(x) * (1 + fabs(x) / 8)};
}

typedef struct {
    Number height, slope;
} Point;

/* x * sigmoid(z), for a z that took some roundings to compute, and that changes with x at `rate`. A
 * kernel may stop its exponential at the end of fp32's range, and a cubic's rate magnifies even that. */
static Point self_gated(double x, double z, double rate)
{
    const Number s = plus(logistic(z), (Number){0, rounded(z).slack * sigmoid(z) * sigmoid(-z) + 2 * FLT_MIN});
    return (Point){scaled(s, x), times(s, plus(rounded(1 + x * rate), scaled(s, -x * rate)))};
}

static Point activation_at(Activation kind, double x)
{
    /* (1 + tanh(u)) / 2 is sigmoid(2 u). */
    if (kind == ACTIVATION_GELU)
        return self_gated(x, 2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x),
                          2 * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x));
    if (kind == ACTIVATION_QUICK_GELU)
        return self_gated(x, 1.702 * x, 1.702);
    if (kind == ACTIVATION_EXACT_GELU) {
        const Number below = {erfc(-x / M_SQRT2) / 2, FEW_ULPS / 2};
        return (Point){scaled(below, x), plus(below, (Number){x * exp(-x * x / 2) / sqrt(2 * M_PI), FEW_ULPS / 2})};
    }
    if (kind == ACTIVATION_SILU) {
        const Number s = logistic(x);
        return (Point){scaled(s, x), times(s, plus(rounded(1 + x), scaled(s, -x)))};
    }
    const double step = isnan(x) ? NAN : x > 0 ? 1 : 0;
    return kind == ACTIVATION_RELU ? (Point){rounded(step * x), rounded(step)}
                                   : (Point){rounded(step * x * x), rounded(step * 2 * x)};
}

static void activation(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++) {
        const Point point = activation_at(call->attributes->activation, call->in[0].value[i]);
        put(call->out, i, scaled(point.height, get_or(&call->in[1], i, 1)));
    }
}

static void activation_gradient(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->out); i++) {
        const Point point = activation_at(call->attributes->activation, call->in[0].value[i]);
        const double dy = call->in[2].value[i];
        put(&call->out[0], i, scaled(point.slope, dy * get_or(&call->in[1], i, 1)));
        put(&call->out[1], i, scaled(point.height, dy));
    }
}

static void column_sum(const Call *call)
{
    const int64_t width = tensor_count(call->out);
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        add_to(call->out, i % width, rounded(call->in->value[i]));
}

static void pool(const Call *call)
{
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        add_to(call->out, index_without_token(call->in, i), rounded(call->in->value[i]));
}

static void squared_error(const Call *call)
{
    const int64_t size = sample_size(call->in);
    for (int64_t sample = 0; sample < call->in->shape.dim[0]; sample++) {
        double squares = 0;
        for (int64_t i = sample * size; i < (sample + 1) * size; i++) {
            const double miss = call->in[0].value[i] - call->in[1].value[i];
            squares += miss * miss;
            put(&call->out[1], i, rounded(2 * miss / (double)size * get_or(&call->in[2], sample, 0)));
        }
        put(&call->out[0], sample, positive_sum(squares / (double)size, size));
    }
}

static void (*const references[OP_COUNT])(const Call *call) = {
    [OP_RESHAPE] = reshape,
    [OP_SLICE] = slice,
    [OP_CONCAT] = concat,
    [OP_HEAD_LOSS] = reference_head_loss,
    [OP_FILL] = fill,
    [OP_CONVERT] = convert,
    [OP_DEQUANTISE] = dequantise,
    [OP_PATCHIFY] = patchify,
    [OP_ONE_HOT] = one_hot,
    [OP_EMBEDDING] = embedding,
    [OP_EMBEDDING_GRADIENT] = embedding_gradient,
    [OP_REPEAT] = repeat,
    [OP_UNFOLD] = reference_unfold,
    [OP_CONVOLUTION] = reference_convolution,
    [OP_RANDOM] = random_draw,
    [OP_DROP] = drop,
    [OP_CHOOSE] = choose,
    [OP_PICK] = reference_pick,
    [OP_ADD] = add,
    [OP_MULTIPLY] = multiply,
    [OP_POWER] = power,
    [OP_LERP] = lerp,
    [OP_MIX] = mix,
    [OP_MIX_GRADIENT] = mix_gradient,
    [OP_AFFINE] = affine,
    [OP_AFFINE_GRADIENT] = affine_gradient,
    [OP_SINUSOID] = sinusoid,
    [OP_ACTIVATION] = activation,
    [OP_ACTIVATION_GRADIENT] = activation_gradient,
    [OP_COLUMN_SUM] = column_sum,
    [OP_POOL] = pool,
    [OP_ROPE] = reference_rope,
    [OP_NORM] = reference_norm,
    [OP_NORM_GRADIENT] = reference_norm_gradient,
    [OP_GROUP_NORM] = reference_group_norm,
    [OP_LINEAR] = reference_linear,
    [OP_LINEAR_INPUT_GRADIENT] = reference_linear_input_gradient,
    [OP_LINEAR_WEIGHT_GRADIENT] = reference_linear_weight_gradient,
    [OP_ATTENTION] = reference_attention,
    [OP_ATTENTION_GRADIENT] = reference_attention_gradient,
    [OP_CACHED_ATTENTION] = reference_cached_attention,
    [OP_SQUARED_ERROR] = squared_error,
    [OP_CROSS_ENTROPY] = reference_cross_entropy,
    [OP_SQUARE_SUM] = reference_square_sum,
    [OP_CONTROL] = reference_control,
    [OP_MOMENTUM] = reference_momentum,
    [OP_UPDATE] = reference_update,
};

Problem reference_solve(const Problem *problem, Arena *arena)
{
    const Problem solved = problem_blank(problem, arena);
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        for (int64_t i = 0; problem_writes(problem, slot) && i < tensor_count(&problem->in[slot]); i++)
            solved.in[slot].value[i] = problem->in[slot].value[i];
    assert(references[problem->op]);
    references[problem->op](&(Call){&problem->attributes, problem->in, solved.out, solved.in, arena});
    return solved;
}
