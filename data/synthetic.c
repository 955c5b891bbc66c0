/* Made-up data, for trying a model or a machine without files. A row depends only on its number and its split. */
#include "data/reader.h"

#include "core/base/philox.h"

#include <string.h>

/* CLASSES is for a model that takes its number of classes from the data. */
enum { CLASSES = 10, MOST_ELEMENTS = 1 << 28 };

/* Integers are uniform below the limit, `inputs` in [0, 1], and pixels and latents in [-1, 1]. Targets are zeros. */
static void draw_row(void *out, const Column *column, uint64_t seed, int64_t row)
{
    if (text_equal(column->name, "targets")) {
        memset(out, 0, (size_t)column_bytes(column));
        return;
    }
    const uint64_t limit = column->limit ? (uint64_t)column->limit : CLASSES;
    const float lowest = text_equal(column->name, "inputs") ? 0 : -1;
    Philox bits = {0};
    for (int64_t i = 0, count = shape_count(column->shape); i < count; i++) {
        if (i % 4 == 0)
            bits = philox_draw(seed, PURPOSE_SYNTHETIC, (uint64_t)row, (uint64_t)i / 4);
        const float real = lowest + (1 - lowest) * philox_uniform(bits.word[i % 4]);
        if (column->dtype == DTYPE_I32)
            ((int32_t *)out)[i] = (int32_t)(bits.word[i % 4] * limit >> 32);
        else if (column->dtype == DTYPE_BF16)
            ((uint16_t *)out)[i] = bf16_from_float(real);
        else
            ((float *)out)[i] = real;
    }
}

static bool check_options(const DataOptions *options, Error *error)
{
    if (options->val_path)
        return error_input(error, "synthetic data makes up its own validation set; set data.val_path=null");
    if (options->shape.rank == 0)
        return error_input(error, "synthetic data needs data.shape, the shape of one sample, such as [1, 28, 28]");
    double elements = 1;
    for (int64_t axis = 0; axis < options->shape.rank; axis++)
        elements *= (double)options->shape.dim[axis];
    if (options->shape.rank >= SHAPE_MAX_RANK || elements > MOST_ELEMENTS)
        return error_input(error, "data.shape is %s; give at most %d axes and %d elements",
                           shape_text(options->shape).text, SHAPE_MAX_RANK - 1, MOST_ELEMENTS);
    return true;
}

static bool add_column(Dataset *dataset, const DataOptions *options, DataSplit split, const char *name, Shape row,
                       Error *error)
{
    const uint64_t seed = (uint64_t)split << 32 | (uint64_t)dataset->schema.column_count;
    return dataset_add_drawn(dataset, name, shape_prepend(options->count, row), draw_row, seed, error) ||
           error_context(error, "data.count and data.shape=%s do not suit this model", shape_text(options->shape).text);
}

bool synthetic_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    if (!check_options(options, error))
        return false;
    dataset->schema.source = "synthetic data";
    for (const char *const *name = options->columns; *name; name++) {
        const bool labels = text_equal(*name, "labels");
        if (!add_column(dataset, options, split, *name, labels ? (Shape){0} : options->shape, error))
            return false;
        if (labels)
            dataset->schema.classes = CLASSES;
    }
    for (const ColumnSpec *own = options->own_columns; own && own->name; own++)
        if (!add_column(dataset, options, split, own->name, column_form_shape(own->form, options->shape), error))
            return false;
    for (int i = 0; options->text && i < options->text->column_count; i++)
        if (!add_column(dataset, options, split, options->text->columns[i].name, options->text->columns[i].shape,
                        error))
            return false;
    return true;
}
