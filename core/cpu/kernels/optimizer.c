/* The optimizer's kernels. The update clips, steps, averages and rounds in one trip through memory. */
#include "core/cpu/kernels/kernel.h"

static int64_t square_sum_scratch(const KernelSpec *spec)
{
    (void)spec;
    return 1;
}

static void run_square_sum(const Task *task)
{
    const float *x = task->operands->in[0];
    const Range range = range_part(shape_count(task->spec->in[0].shape), STRETCH, task->part, task->parts);
    double total = 0;
    for (int64_t at = range.begin; at < range.end; at += STRETCH) {
        Real squares = splat(0);
        EACH_VECTOR (span, int_min(STRETCH, range.end - at)) {
            const Real element = load(floats(x + at), span);
            squares += element * element;
        }
        total += lane_sum(squares);
    }
    task->scratch[0] = (float)total;
}

static void finish_square_sum(const Task *task)
{
    finish_sum(task, 0, 0, 1);
}

static void run_control(const Task *task)
{
    if (task->part > 0)
        return;
    const float *squares = task->operands->in[0], *rate = task->operands->in[1];
    double total = 0;
    for (int64_t i = 0; i < shape_count(task->spec->in[0].shape); i++)
        total += squares[i];
    update_control(&task->spec->attributes.optimizer, total, *rate, task->operands->in[2], task->operands->out[0]);
}

static void run_momentum(const Task *task)
{
    const float *control = task->operands->in[2], momentum = (float)task->spec->attributes.optimizer.momentum;
    if (control[CONTROL_SKIP] != 0)
        return;
    const Row gradient = floats(task->operands->in[0]), first = floats(task->operands->in[1]);
    const Range own = range_part(shape_count(task->spec->in[0].shape), UPDATE_GRAIN, task->part, task->parts);
    for (Span span = {own.begin, LANES}; span.at < own.end; span.at += LANES) {
        const Nesterov after =
            momentum_element(momentum, load(first, span), load(gradient, span) * control[CONTROL_GRADIENT_SCALE]);
        store(first, span, after.first);
        store(gradient, span, after.ahead);
    }
}

static void update_range(const Task *task, UpdateStep step, Range range)
{
    void *const *in = task->operands->in;
    const Row weight = floats(in[UPDATE_WEIGHT]), gradient = floats(in[UPDATE_GRADIENT]), ema = floats(in[UPDATE_EMA]);
    const Row first = floats(in[UPDATE_FIRST]), second = floats(in[UPDATE_SECOND]),
              rounded = {in[UPDATE_ROUNDED], true};
    for (Span span = {range.begin, LANES}; span.at < range.end; span.at += LANES) {
        Kept kept = {load(weight, span), load_any(first, span), load_any(second, span), load_any(ema, span)};
        kept = update_element(&step, kept, load(gradient, span));
        store(weight, span, kept.weight);
        store_any(first, span, kept.first);
        store_any(second, span, kept.second);
        store_any(ema, span, kept.ema);
        store_any(rounded, span, kept.weight);
    }
}

static void run_update(const Task *task)
{
    const KernelSpec *spec = task->spec;
    const float *control = task->operands->in[UPDATE_CONTROL], *rates = task->operands->in[UPDATE_RATES];
    const int64_t *ends = task->operands->in[UPDATE_ENDS];
    if (control[CONTROL_SKIP] != 0)
        return;
    const Range own = range_part(shape_count(spec->in[UPDATE_WEIGHT].shape), UPDATE_GRAIN, task->part, task->parts);
    for (int64_t segment = 0; segment < spec->in[UPDATE_ENDS].shape.dim[0]; segment++)
        update_range(task, update_step(&spec->attributes.optimizer, control, rates + 2 * segment),
                     (Range){int_max(own.begin, segment ? ends[segment - 1] : 0), int_min(own.end, ends[segment])});
}

const CpuOp FOR_ISA(square_sum) = {.run = run_square_sum, .scratch = square_sum_scratch, .finish = finish_square_sum};
const CpuOp FOR_ISA(control) = {.run = run_control};
const CpuOp FOR_ISA(momentum) = {.run = run_momentum};
const CpuOp FOR_ISA(update) = {.run = run_update};
