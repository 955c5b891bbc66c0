/* Per-element maths, written once for every backend.
 * Before including this, a backend defines `Real`, which is a float or a vector of floats, and these for it:
 * real_exp, real_sqrt, real_reciprocal, and real_if_positive(x, y), which is y where x > 0 or is NaN, and else 0. */
#pragma once

#include "core/ops/op.h"

#include <string.h>

SHARED_INLINE Real real_sigmoid(Real x)
{
    return real_reciprocal(1.0F + real_exp(-x));
}

SHARED_INLINE Real real_tanh(Real x)
{
    return 2.0F * real_sigmoid(2.0F * x) - 1.0F;
}

/* A function's value and its derivative. What a caller leaves unused is compiled away. */
typedef struct {
    Real value, slope;
} Curve;

/* The tail of the normal distribution is Abramowitz and Stegun's 26.2.17, which is within 1e-7. */
SHARED_INLINE Curve exact_gelu(Real x)
{
    const Real t = real_reciprocal(1.0F + 0.2316419F * (2.0F * real_if_positive(x, x) - x));
    const Real density = 0.3989422804F * real_exp(-0.5F * x * x);
    const Real series = 0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
    const Real tail = density * t * series, below = tail + real_if_positive(x, 1.0F - 2.0F * tail);
    const Curve curve = {x * below, below + x * density};
    return curve;
}

SHARED_INLINE Curve activation_curve(Activation activation, Real x)
{
    if (activation == ACTIVATION_EXACT_GELU)
        return exact_gelu(x);
    if (activation == ACTIVATION_RELU || activation == ACTIVATION_RELU_SQUARED) {
        const Real above = real_if_positive(x, x);
        const Curve relu = {above, real_if_positive(x, 0.0F * above + 1.0F)}, squared = {above * above, 2.0F * above};
        return activation == ACTIVATION_RELU ? relu : squared;
    }
    /* The others are x * sigmoid(a x + b x^3). */
    const float a = activation == ACTIVATION_GELU ? 1.5957691216F : activation == ACTIVATION_QUICK_GELU ? 1.702F : 1.0F;
    const Real cubic = (activation == ACTIVATION_GELU ? 0.0713548163F : 0.0F) * x * x;
    const Real s = real_sigmoid(x * (a + cubic));
    const Curve gated = {x * s, s * (1.0F + x * (1.0F - s) * (a + 3.0F * cubic))};
    return gated;
}

/* What one step's update needs to know, from the gradient's squared norm. `updates` counts the steps not skipped. */
SHARED_INLINE void update_control(const Optimizer *optimizer, double squares, float rate, int64_t *updates,
                                  float control[CONTROL_COUNT])
{
    const float norm = (float)sqrt(squares);
    const bool skip = !isfinite(norm);
    const double n = (double)(*updates + 1);
    *updates += !skip;
    control[CONTROL_NORM] = norm;
    control[CONTROL_SKIP] = skip ? 1.0F : 0.0F;
    control[CONTROL_GRADIENT_SCALE] = optimizer->clip > 0 ? (float)fmin(1.0, optimizer->clip / (norm + 1e-6)) : 1.0F;
    control[CONTROL_RATE] = rate;
    control[CONTROL_FIRST_SCALE] = (float)(1 / (1 - pow(optimizer->beta1, n)));
    control[CONTROL_SECOND_SCALE] = (float)(1 / sqrt(1 - pow(optimizer->beta2, n)));
    /* Early on the average is short, or it would long remember the random start. */
    control[CONTROL_EMA_WEIGHT] = (float)(1 - fmin(optimizer->ema, n / (n + 9)));
}

/* The numbers that all elements of a segment share. */
typedef struct {
    OptimizerKind kind;
    float gradient_scale, rate, decay, momentum, epsilon;
    float first_weight, second_weight, first_scale, second_scale, ema_weight;
} UpdateStep;

SHARED_INLINE UpdateStep update_step(const Optimizer *optimizer, const float *control, const float rates[2])
{
    UpdateStep step;
    step.kind = optimizer->kind;
    step.gradient_scale = control[CONTROL_GRADIENT_SCALE];
    step.rate = rates[0] * control[CONTROL_RATE];
    step.decay = rates[1];
    step.momentum = (float)optimizer->momentum;
    step.epsilon = (float)optimizer->epsilon;
    step.first_weight = (float)(1 - optimizer->beta1);
    step.second_weight = (float)(1 - optimizer->beta2);
    step.first_scale = control[CONTROL_FIRST_SCALE];
    step.second_scale = control[CONTROL_SECOND_SCALE];
    step.ema_weight = control[CONTROL_EMA_WEIGHT];
    return step;
}

/* All that is kept for an element. What the state does not keep comes in as 0, and is dropped. */
typedef struct {
    Real weight, first, second, ema;
} Kept;

SHARED_INLINE Kept update_element(const UpdateStep *step, Kept kept, Real gradient)
{
    if (step->kind == OPTIMIZER_MUON) {
        kept.weight = kept.weight * (1.0F - step->rate * step->decay) - step->rate * gradient;
    } else if (step->kind == OPTIMIZER_ADAMW) {
        gradient *= step->gradient_scale;
        kept.first += (gradient - kept.first) * step->first_weight;
        kept.second += (gradient * gradient - kept.second) * step->second_weight;
        const Real spread = real_sqrt(kept.second) * step->second_scale + step->epsilon;
        kept.weight =
            kept.weight * (1.0F - step->rate * step->decay) - step->rate * step->first_scale * kept.first / spread;
    } else {
        gradient *= step->gradient_scale;
        kept.first = kept.first * step->momentum + (gradient + step->decay * kept.weight);
        kept.weight -= step->rate * kept.first;
    }
    kept.ema += (kept.weight - kept.ema) * step->ema_weight;
    return kept;
}

/* What a MOMENTUM op leaves of an element. */
typedef struct {
    Real first, ahead;
} Nesterov;

SHARED_INLINE Nesterov momentum_element(float momentum, Real first, Real gradient)
{
    Nesterov after;
    after.first = first + (gradient - first) * (1.0F - momentum);
    after.ahead = gradient + (after.first - gradient) * momentum;
    return after;
}

SHARED_INLINE void draw_unshifted(const Draw *how, int64_t sample_id, int64_t quad, const float *cumulative,
                                  int64_t points, float out[4])
{
    const Philox bits = philox_draw(how->seed, how->purpose, (uint64_t)sample_id, (uint64_t)quad);
    if (how->distribution == DISTRIBUTION_NORMAL || how->distribution == DISTRIBUTION_LOGIT_NORMAL) {
        philox_normals(bits, out);
        for (int i = 0; i < 4 && how->distribution == DISTRIBUTION_LOGIT_NORMAL; i++)
            out[i] = 1.0F / (1.0F + expf(-out[i]));
        return;
    }
    for (int i = 0; i < 4; i++) {
        out[i] = philox_uniform(bits.word[i]);
        if (how->distribution != DISTRIBUTION_TABLE)
            continue;
        int64_t low = 0, high = points - 1;
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (out[i] < cumulative[middle])
                high = middle;
            else
                low = middle + 1;
        }
        out[i] = (float)low / (float)(points - 1);
    }
}

/* Four elements of a RANDOM op. */
SHARED_INLINE void draw_quad(const Draw *how, int64_t sample_id, int64_t quad, const float *cumulative, int64_t points,
                             float out[4])
{
    draw_unshifted(how, sample_id, quad, cumulative, points, out);
    const float shift = (float)how->shift;
    for (int i = 0; i < 4; i++)
        out[i] = shift == 0 ? out[i] : shift * out[i] / (1.0F - out[i] + shift * out[i]);
}

/* Sample `b` of a CHOOSE op, by selection sampling: each token is taken with the chance that those still wanted have
 * among those still to come. */
SHARED_INLINE void choose_tokens_of(const Draw *how, int64_t sample_id, int64_t b, int64_t batch, int64_t tokens,
                                    int64_t count, int32_t *chosen, int32_t *places)
{
    int64_t taken = 0;
    for (int64_t quad = 0; 4 * quad < tokens; quad++) {
        const Philox bits = philox_draw(how->seed, how->purpose, (uint64_t)sample_id, (uint64_t)quad);
        for (int i = 0; i < 4; i++) {
            const int64_t t = 4 * quad + i;
            if (t >= tokens)
                continue;
            const bool takes = (int64_t)(bits.word[i] * (uint64_t)(tokens - t) >> 32) < count - taken;
            places[b * tokens + t] = (int32_t)(takes ? b * count + taken : batch * count);
            if (takes)
                chosen[b * count + taken++] = (int32_t)(b * tokens + t);
        }
    }
}

/* An element of a POWER op. A NaN stays one. */
SHARED_INLINE float power_element(const Attributes *how, float x)
{
    return powf(x < (float)how->power.least ? (float)how->power.least : x, (float)how->power.exponent);
}

/* Whether a DROP op replaces an element. */
SHARED_INLINE bool is_dropped(const Draw *how, int64_t sample_id, int64_t element)
{
    const int64_t drawn = how->each ? element : 0;
    const Philox bits = philox_draw(how->seed, how->purpose, (uint64_t)sample_id, (uint64_t)drawn / 4);
    return philox_uniform(bits.word[drawn % 4]) < how->rate;
}

/* A number that orders floats as they compare, with NaN lowest. */
SHARED_INLINE uint32_t float_order(float x)
{
    uint32_t bits;
    x += 0.0F; /* which turns -0 into 0 */
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? 0 : bits >> 31 ? ~bits : bits | 0x80000000U;
}

/* Above -log(-log(u)) for the highest u that philox_uniform gives. */
#define MOST_GUMBEL 17.0F

/* The draws for `token` and the others of its quad. */
SHARED_INLINE Philox pick_draws(const Pick *how, int64_t sample_id, int64_t position, int64_t vocab, int64_t token)
{
    const uint64_t quad = (uint64_t)(position * ((vocab + 3) / 4) + token / 4);
    return philox_draw(how->seed, PURPOSE_SAMPLE_TOKEN, (uint64_t)sample_id, quad);
}

/* With Gumbel noise added, each token has the highest score exactly as often as the softmax says. Unlike a running sum
 * of probabilities, that needs no order among the tokens. */
SHARED_INLINE float pick_score(const Pick *how, int64_t sample_id, int64_t position, int64_t vocab, int64_t token,
                               float logit)
{
    const Philox bits = pick_draws(how, sample_id, position, vocab, token);
    return logit - (float)how->temperature * logf(-logf(philox_uniform(bits.word[token % 4])));
}

/* Element `column` of a SINUSOID op's row. Angles reach a thousand, where fp32 has only four decimals left. */
SHARED_INLINE float sinusoid_element(const Attributes *how, float t, int64_t column, int64_t half)
{
    const double angle = t * how->sinusoid.scale * pow(how->sinusoid.period, -(double)(column % half) / (double)half);
    return (float)(column < half ? cos(angle) : sin(angle));
}

/* Which of an AFFINE op's samples a row is of. */
SHARED_INLINE int64_t affine_sample(const AffineRows *how, int64_t row, int64_t samples)
{
    const int64_t sample = (how->first_row + row) / how->tokens;
    return sample < samples ? sample : samples - 1;
}

/* The first of its rows that is of that sample or a later one, or `rows` if none is. */
SHARED_INLINE int64_t affine_first_row(const AffineRows *how, int64_t sample, int64_t samples, int64_t rows)
{
    const int64_t row = sample * how->tokens - how->first_row;
    return sample == samples || row > rows ? rows : row < 0 ? 0 : row;
}

/* The first of the three rows, or columns, of x that a CONVOLUTION op reads for one of y. */
SHARED_INLINE int64_t convolution_origin(const Attributes *how, int64_t place)
{
    return how->convolution.halves ? 2 * place : place - 1;
}

/* The pixel of x [height, width] that is tap number `tap` of an UNFOLD op's row `row`, or -1 past an edge. */
SHARED_INLINE int64_t unfold_source(const Attributes *how, int64_t height, int64_t width, int64_t row, int tap)
{
    const int halves = how->convolution.halves;
    const int64_t pixel = how->convolution.first + row, across = width >> halves;
    const int64_t y = convolution_origin(how, pixel / across) + tap / 3;
    const int64_t x = convolution_origin(how, pixel % across) + tap % 3;
    return y < 0 || x < 0 || y >= height || x >= width ? -1 : y * width + x;
}

/* Where element `index` of the images [B, C, H, W] lies among their patches. */
SHARED_INLINE int64_t patch_position(int64_t index, int64_t channels, int64_t height, int64_t width, int64_t size)
{
    const int64_t x = index % width, y = index / width % height, plane = index / (width * height);
    const int64_t token = (plane / channels * (height / size) + y / size) * (width / size) + x / size;
    return ((token * channels + plane % channels) * size + y % size) * size + x % size;
}
