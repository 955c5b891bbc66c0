/* What every kernel file starts from: a task's operands as rows, and its share of the work. */
#pragma once

#include "core/cpu/kernels/vector.h"
#include "core/cpu/task.h"
#include "core/ops/formulas.h"

/* Each file is compiled once for each set, so the names that it exports end in the set's. */
#define PASTE(name, isa) name##_##isa
#define PASTE_EXPANDED(name, isa) PASTE(name, isa)
#define FOR_ISA(name) PASTE_EXPANDED(name, ISA)

/* A long sum is taken this many terms at a time in fp32, and those are added up in fp64. */
enum { STRETCH = 1024 };

/* A real operand, seen as a matrix. */
typedef struct {
    Row first;
    int64_t stride;
} Matrix;

ALWAYS_INLINE Matrix input(const Task *task, int slot)
{
    const TensorSpec *tensor = &task->spec->in[slot];
    return (Matrix){{task->operands->in[slot], tensor->dtype == DTYPE_BF16}, tensor->stride};
}

ALWAYS_INLINE Matrix output(const Task *task, int slot)
{
    const TensorSpec *tensor = &task->spec->out[slot];
    return (Matrix){{task->operands->out[slot], tensor->dtype == DTYPE_BF16}, tensor->stride};
}

ALWAYS_INLINE Row row_of(Matrix matrix, int64_t row)
{
    return row_from(matrix.first, row * matrix.stride);
}

/* For a matrix that is known to be fp32, so that the compiler knows too. */
ALWAYS_INLINE Matrix as_floats(Matrix matrix)
{
    return (Matrix){floats((float *)matrix.first.data), matrix.stride};
}

ALWAYS_INLINE Range share_of(const Task *task, int64_t count)
{
    return range_part(count, 1, task->part, task->parts);
}

/* This part's share of an op that works element by element: the same columns of some rows. When every operand is
 * dense the rows run together into one, so that neither narrow rows nor few rows cost anything. */
typedef struct {
    Range rows;
    int64_t column, width;
} Sweep;

static inline Sweep sweep_of(const Task *task)
{
    const KernelSpec *spec = task->spec;
    const Shape shape = spec->out[0].shape;
    bool dense = true;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        dense &= !spec->in[slot].dtype || tensor_is_dense(&spec->in[slot]);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        dense &= !spec->out[slot].dtype || tensor_is_dense(&spec->out[slot]);
    if (!dense)
        return (Sweep){share_of(task, shape_rows(shape)), 0, shape_width(shape)};
    const Range elements = range_part(shape_count(shape), 64, task->part, task->parts);
    return (Sweep){{0, 1}, elements.begin, elements.end - elements.begin};
}

ALWAYS_INLINE Row swept(Matrix matrix, const Sweep *sweep, int64_t row)
{
    return row_from(row_of(matrix, row), sweep->column);
}

/* For `finish`: adds up `width` floats that each part left at `offset` in its scratch, into a "sum" output. */
static inline void finish_sum(const Task *task, int slot, int64_t offset, int64_t width)
{
    const Row out = output(task, slot).first;
    if (!out.data)
        return;
    EACH_VECTOR (span, width) {
        Real sum = task->spec->accumulate >> slot & 1 ? load(out, span) : splat(0);
        for (int part = 0; part < task->parts; part++)
            sum += load(floats(task->scratch + part * task->scratch_floats + offset), span);
        store(out, span, sum);
    }
}
