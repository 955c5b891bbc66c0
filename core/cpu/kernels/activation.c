/* Activations and their gradients. Each function has a loop of its own, which takes a few vectors at a time: one
 * exponential is a long chain of steps, and the processor overlaps chains only if no branch comes between them. */
#include "core/cpu/kernels/kernel.h"

enum { VECTORS = 4, CHUNK = VECTORS * LANES };

typedef struct {
    Row x, gate, dy, result, dgate;
} Rows;

/* `activation`, `backward` and `vectors` are constants wherever this is inlined. */
ALWAYS_INLINE void activate_vectors(Activation activation, bool backward, int vectors, const Rows *rows, Span span)
{
    Real x[VECTORS];
    Curve curves[VECTORS];
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        x[v] = load(rows->x, (Span){span.at + v * LANES, span.left});
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        curves[v] = activation_curve(activation, x[v]);
        KEEP_IN_REGISTER(curves[v].value);
    }
    UNROLLED_FOR (int v = 0; v < vectors; v++) {
        const Span own = {span.at + v * LANES, span.left};
        const Real gate = rows->gate.data ? load(rows->gate, own) : splat(1);
        const Real upstream = backward ? load(rows->dy, own) : splat(1);
        store(rows->result, own, backward ? upstream * gate * curves[v].slope : curves[v].value * gate);
        if (backward)
            store_any(rows->dgate, own, upstream * curves[v].value);
    }
}

ALWAYS_INLINE void activate_row(Activation activation, bool backward, const Rows *rows, int64_t width)
{
    int64_t at = 0;
    for (; at + CHUNK <= width; at += CHUNK)
        activate_vectors(activation, backward, VECTORS, rows, (Span){at, LANES});
    for (; at < width; at += LANES)
        activate_vectors(activation, backward, 1, rows, (Span){at, width - at});
}

ALWAYS_INLINE void activate(const Task *task, bool backward)
{
    const Sweep sweep = sweep_of(task);
    const Activation activation = task->spec->attributes.activation;
    for (int64_t r = sweep.rows.begin; r < sweep.rows.end; r++) {
        const Rows rows = {swept(input(task, 0), &sweep, r), swept(input(task, 1), &sweep, r),
                           swept(input(task, 2), &sweep, r), swept(output(task, 0), &sweep, r),
                           swept(output(task, 1), &sweep, r)};
        switch (activation) {
        case ACTIVATION_SILU: activate_row(ACTIVATION_SILU, backward, &rows, sweep.width); break;
        case ACTIVATION_RELU: activate_row(ACTIVATION_RELU, backward, &rows, sweep.width); break;
        case ACTIVATION_RELU_SQUARED: activate_row(ACTIVATION_RELU_SQUARED, backward, &rows, sweep.width); break;
        case ACTIVATION_GELU: activate_row(ACTIVATION_GELU, backward, &rows, sweep.width); break;
        case ACTIVATION_QUICK_GELU: activate_row(ACTIVATION_QUICK_GELU, backward, &rows, sweep.width); break;
        case ACTIVATION_EXACT_GELU: activate_row(ACTIVATION_EXACT_GELU, backward, &rows, sweep.width); break;
        }
    }
}

static void run_activation(const Task *task)
{
    activate(task, false);
}

static void run_activation_gradient(const Task *task)
{
    activate(task, true);
}

const CpuOp FOR_ISA(activation) = {.run = run_activation};
const CpuOp FOR_ISA(activation_gradient) = {.run = run_activation_gradient};
