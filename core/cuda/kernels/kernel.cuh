/* What every kernel file starts from: a task's operands as matrices, and the commonest way to share out their packs. */
#pragma once

#include "core/cuda/kernels/device.cuh"

#include "core/ops/formulas.h"

/* How many loads a thread keeps under way in a loop over rows. With one, it would mostly be waiting. */
enum { AHEAD = 4 };
#define EACH_AHEAD(i)                                                                                                  \
    UNROLLED                                                                                                           \
    for (int i = 0; i < AHEAD; i++)

static inline Matrix matrix_of(void *data, const TensorSpec *tensor)
{
    return {(char *)data, (size_t)tensor->stride, tensor->dtype == DTYPE_BF16};
}

static inline Matrix input(const GpuTask *task, int slot)
{
    return matrix_of(task->operands->in[slot], &task->spec->in[slot]);
}

static inline Matrix output(const GpuTask *task, int slot)
{
    return matrix_of(task->operands->out[slot], &task->spec->out[slot]);
}

template <typename T> static inline T *input_array(const GpuTask *task, int slot)
{
    return (T *)task->operands->in[slot];
}

template <typename T> static inline T *output_array(const GpuTask *task, int slot)
{
    return (T *)task->operands->out[slot];
}

static inline Matrix floats(float *data, size_t width)
{
    return {(char *)data, width, false};
}

/* A dense matrix, cut into rows of another width. */
static inline Matrix with_width(Matrix matrix, size_t width)
{
    return {matrix.data, width, matrix.bf16};
}

static inline unsigned blocks_for(size_t threads, size_t block = BLOCK)
{
    return (unsigned)divide_up(threads, block);
}

/* The packs of a matrix, numbered row by row. */
struct Sweep {
    size_t rows, width, packs;
};

static inline Sweep sweep_over(size_t rows, size_t width)
{
    return {rows, width, (size_t)divide_up(width, PACK)};
}

static inline Sweep sweep_rows(Shape shape)
{
    return sweep_over(shape_rows(shape), shape_width(shape));
}

static inline Sweep sweep_samples(Shape shape)
{
    return sweep_over(shape.dim[0], shape_span(shape, 1, shape.rank));
}

/* For an op that works element by element. When every operand is dense the rows run together into one, so that rows of
 * any width move in whole packs. */
static inline Sweep sweep_elements(const GpuTask *task)
{
    bool dense = true;
    for (const TensorSpec &tensor : task->spec->in)
        dense &= !tensor.dtype || tensor_is_dense(&tensor);
    for (const TensorSpec &tensor : task->spec->out)
        dense &= !tensor.dtype || tensor_is_dense(&tensor);
    const Shape shape = task->spec->out[0].shape;
    return dense ? sweep_over(1, shape_count(shape)) : sweep_rows(shape);
}

/* Past the last pack, an empty span of the first row. */
DEVICE_INLINE Span span_number(Sweep sweep, size_t index)
{
    const size_t row = sweep.rows == 1 ? 0 : index / sweep.packs;
    return row < sweep.rows ? span_of(row, (index - row * sweep.packs) * PACK, sweep.width) : Span{0, 0, 0};
}

DEVICE_INLINE Span own_span(Sweep sweep)
{
    return span_number(sweep, thread_index());
}

/* With a thread for each pack, which it finds with `own_span`. */
template <typename Kernel, typename... Arguments>
static void launch_sweep(Kernel kernel, const GpuTask *task, Sweep sweep, Arguments... arguments)
{
    const size_t packs = sweep.rows * sweep.packs;
    launch(kernel, blocks_for(packs), block_of_teams(1, packs), task->stream, sweep, arguments...);
}

/* The same columns of AHEAD rows that lie `step` apart, from `row` on. Those from `end` on are 0. */
DEVICE_INLINE Several<AHEAD> load_ahead(Matrix matrix, Span span, size_t row, size_t step, size_t end)
{
    return load_each(matrix, in_row(span, row, end), in_row(span, row + step, end), in_row(span, row + 2 * step, end),
                     in_row(span, row + 3 * step, end));
}

/* 1 in the given column, and 0 in the others. */
DEVICE_INLINE Real one_at(Span span, size_t column)
{
    const int lane = column - span.at < PACK ? (int)(column - span.at) : -1;
    Real x;
    EACH_LANE (i)
        x.lane[i] = i == lane ? 1.0F : 0.0F;
    return x;
}

/* How many elements of a sorted array are less than `limit`. */
template <typename T> DEVICE_INLINE size_t count_below(const T *sorted, size_t count, T limit)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = (low + count) / 2;
        if (sorted[middle] < limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* Adds up dense rows of partial sums into a "sum" output, if that is present. */
void finish_sum(const GpuTask *task, int slot, float *partials, size_t rows);

/* An I32 constant, or else a real one, as the float that `store` takes. */
static inline float constant_for(const TensorSpec *tensor, double number)
{
    float real = (float)number;
    if (tensor->dtype == DTYPE_I32) {
        const int32_t whole = (int32_t)number;
        memcpy(&real, &whole, sizeof real);
    }
    return real;
}
