/* Kernels that pick and place elements by index. */
#include "core/cpu/kernels/kernel.h"

static void run_patchify(const Task *task)
{
    const bool inverse = task->spec->attributes.patch.inverse;
    const int64_t size = task->spec->attributes.patch.size;
    const Shape image = inverse ? task->spec->out[0].shape : task->spec->in[0].shape;
    const int64_t channels = image.dim[1], height = image.dim[2], width = image.dim[3];
    const Row x = input(task, 0).first, y = output(task, 0).first;
    const Range lines = share_of(task, shape_rows(image));
    for (int64_t line = lines.begin; line < lines.end; line++) {
        /* A line of pixels crosses a row of patches, and leaves `size` elements in each. */
        int64_t pixel = line * width, patch = patch_position(pixel, channels, height, width, size);
        for (; pixel < (line + 1) * width; pixel += size, patch += channels * size * size)
            for (int64_t i = 0; i < size; i++)
                set_element(y, (inverse ? pixel : patch) + i, get_element(x, (inverse ? patch : pixel) + i));
    }
}

static void run_one_hot(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const int32_t *labels = task->operands->in[0];
    const Range rows = share_of(task, shape_rows(shape));
    for (int64_t r = rows.begin; r < rows.end; r++)
        for (int64_t i = 0; i < shape_width(shape); i++)
            set_element(row_of(output(task, 0), r), i, i == labels[r] ? 1 : 0);
}

static void run_embedding(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const int32_t *ids = task->operands->in[1];
    const Range rows = share_of(task, shape_rows(shape));
    for (int64_t r = rows.begin; r < rows.end; r++)
        copy_row(row_of(output(task, 0), r), row_of(input(task, 0), ids[r]), shape_width(shape));
}

/* Each part owns some rows of the table, and adds to them in the order of the ids. */
static void run_embedding_gradient(const Task *task)
{
    const int64_t width = shape_width(task->spec->out[0].shape), count = shape_count(task->spec->in[1].shape);
    const int32_t *ids = task->operands->in[1];
    float *table = task->operands->out[0];
    const Range own = share_of(task, shape_rows(task->spec->out[0].shape));
    if (!task->spec->accumulate)
        memset(table + own.begin * width, 0, (size_t)((own.end - own.begin) * width) * sizeof *table);
    for (int64_t r = 0; r < count; r++) {
        if (ids[r] < own.begin || ids[r] >= own.end)
            continue;
        const Row dy = row_of(input(task, 0), r), sum = floats(table + ids[r] * width);
        EACH_VECTOR (span, width)
            add_to(sum, span, load(dy, span));
    }
}

static void run_repeat(const Task *task)
{
    const Shape shape = task->spec->out[0].shape;
    const Range rows = share_of(task, shape_rows(shape));
    for (int64_t r = rows.begin; r < rows.end; r++)
        copy_row(row_of(output(task, 0), r), row_of(input(task, 0), r / shape.dim[1]), shape_width(shape));
}

static void run_unfold(const Task *task)
{
    const Shape image = task->spec->in[0].shape;
    const int64_t channels = image.dim[2], bytes = channels * dtype_bytes(task->spec->out[0].dtype);
    const Matrix x = input(task, 0);
    const Range rows = share_of(task, task->spec->out[0].shape.dim[0]);
    for (int64_t r = rows.begin; r < rows.end; r++) {
        for (int tap = 0; tap < 9; tap++) {
            const int64_t pixel = unfold_source(&task->spec->attributes, image.dim[0], image.dim[1], r, tap);
            const Row y = row_from(row_of(output(task, 0), r), tap * channels);
            if (pixel < 0)
                memset(y.data, 0, (size_t)bytes);
            else if (y.bf16 == x.first.bf16)
                memcpy(y.data, row_of(x, pixel).data, (size_t)bytes);
            else
                copy_row(y, row_of(x, pixel), channels);
        }
    }
}

const CpuOp FOR_ISA(unfold) = {.run = run_unfold};
const CpuOp FOR_ISA(embedding_gradient) = {.run = run_embedding_gradient};
const CpuOp FOR_ISA(repeat) = {.run = run_repeat};
const CpuOp FOR_ISA(patchify) = {.run = run_patchify};
const CpuOp FOR_ISA(one_hot) = {.run = run_one_hot};
const CpuOp FOR_ISA(embedding) = {.run = run_embedding};
