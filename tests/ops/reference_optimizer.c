/* The references of the optimizer's ops. */
#include "tests/ops/reference.h"

void reference_square_sum(const Call *call)
{
    double squares = 0;
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        squares += call->in->value[i] * call->in->value[i];
    put(call->out, 0, positive_sum(squares, tensor_count(call->in)));
}

void reference_control(const Call *call)
{
    const Optimizer *how = &call->attributes->optimizer;
    double squares = 0;
    for (int64_t i = 0; i < tensor_count(call->in); i++)
        squares += call->in->value[i];
    const double norm = sqrt(squares), n = call->in[2].value[0] + 1;
    const bool skip = !isfinite(norm);

    put(call->out, CONTROL_GRADIENT_SCALE, rounded(how->clip > 0 ? fmin(1, how->clip / (norm + 1e-6)) : 1));
    put(call->out, CONTROL_RATE, exact(call->in[1].value[0]));
    put(call->out, CONTROL_FIRST_SCALE, rounded(1 / (1 - pow(how->beta1, n))));
    put(call->out, CONTROL_SECOND_SCALE, rounded(1 / sqrt(1 - pow(how->beta2, n))));
    put(call->out, CONTROL_EMA_WEIGHT, rounded(1 - fmin(how->ema, n / (n + 9))));
    /* Nothing reads those in a skipped step. */
    for (int i = 0; skip && i < CONTROL_COUNT; i++)
        call->out->slack[i] = INFINITY;
    put(call->out, CONTROL_NORM, rounded(norm));
    put(call->out, CONTROL_SKIP, exact(skip));
    put(&call->changed[2], 0, exact(skip ? n - 1 : n));
}

void reference_momentum(const Call *call)
{
    const double *factors = call->in[2].value, momentum = call->attributes->optimizer.momentum;
    for (int64_t i = 0; factors[CONTROL_SKIP] == 0 && i < tensor_count(call->in); i++) {
        const Number gradient = rounded(call->in[0].value[i] * factors[CONTROL_GRADIENT_SCALE]);
        const Number first = plus(rounded(momentum * call->in[1].value[i]), scaled(gradient, 1 - momentum));
        put(&call->changed[1], i, first);
        put(&call->changed[0], i, plus(gradient, scaled(plus(first, scaled(gradient, -1)), momentum)));
    }
}

/* Each returns what the rate multiplies, to be taken from the weight. */
static Number adamw_direction(const Call *call, int64_t i, double gradient, Number decay)
{
    const Optimizer *how = &call->attributes->optimizer;
    const double *factors = call->in[UPDATE_CONTROL].value;
    const Number first =
        plus(rounded(how->beta1 * call->in[UPDATE_FIRST].value[i]), rounded((1 - how->beta1) * gradient));
    const double second = how->beta2 * call->in[UPDATE_SECOND].value[i] + (1 - how->beta2) * gradient * gradient;
    put(&call->changed[UPDATE_FIRST], i, first);
    put(&call->changed[UPDATE_SECOND], i, rounded(second));
    const double step = factors[CONTROL_FIRST_SCALE] / (sqrt(second) * factors[CONTROL_SECOND_SCALE] + how->epsilon);
    return plus(decay, times(first, rounded(step)));
}

static Number sgd_direction(const Call *call, int64_t i, double gradient, Number decay)
{
    const double carried = call->attributes->optimizer.momentum * get_or(&call->in[UPDATE_FIRST], i, 0);
    const Number velocity = plus(rounded(carried), plus(rounded(gradient), decay));
    put(&call->changed[UPDATE_FIRST], i, velocity);
    return velocity;
}

void reference_update(const Call *call)
{
    const Tensor *in = call->in;
    const double *factors = in[UPDATE_CONTROL].value;
    const OptimizerKind kind = call->attributes->optimizer.kind;
    for (int64_t i = 0, segment = 0; factors[CONTROL_SKIP] == 0 && i < tensor_count(in); i++) {
        while ((double)i >= in[UPDATE_ENDS].value[segment])
            segment++;
        const double *rates = &in[UPDATE_RATES].value[2 * segment], old = in[UPDATE_WEIGHT].value[i];
        const double gradient = in[UPDATE_GRADIENT].value[i] * factors[CONTROL_GRADIENT_SCALE];
        const Number decay = rounded(rates[1] * old);
        const Number direction =
            kind == OPTIMIZER_MUON
                ? plus(decay, rounded(in[UPDATE_GRADIENT].value[i]))
                : (kind == OPTIMIZER_ADAMW ? adamw_direction : sgd_direction)(call, i, gradient, decay);
        const Number weight = plus(rounded(old), scaled(direction, -rates[0] * factors[CONTROL_RATE]));
        const Number ema = rounded(get_or(&in[UPDATE_EMA], i, 0));
        put(&call->changed[UPDATE_WEIGHT], i, weight);
        put(&call->changed[UPDATE_ROUNDED], i, weight);
        put(&call->changed[UPDATE_EMA], i,
            plus(ema, scaled(plus(weight, scaled(ema, -1)), factors[CONTROL_EMA_WEIGHT])));
    }
}
