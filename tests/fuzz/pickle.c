/* Fuzzes the pickle machine, and the two things that are looked for in a pickle: weights, and CIFAR's array. */
#include "core/base/integer.h"
#include "core/io/state_dict.h"
#include "tests/fuzz/targets.h"

enum { MOST_TRIED_ELEMENTS = 4096, MOST_TRIED_VIEWS = 32 };

static void try_view(const TensorView *view, Arena *arena)
{
    if (view->problem || view->storage_count > MOST_TRIED_ELEMENTS ||
        shape_count(view->tensor.shape) > MOST_TRIED_ELEMENTS)
        return;
    const uint8_t *storage = ARENA_NEW(arena, uint8_t, view->storage_count * dtype_bytes(view->tensor.dtype));
    fuzz_touch(view_elements(arena, view, storage), stored_bytes(&view->tensor));
}

bool fuzz_pickle(Mapping input, Arena *arena, Error *error)
{
    const Pickled *top = NULL;
    if (!pickle_read(&top, arena, input, error))
        return false;
    ByteMatrix matrix;
    if (pickled_matrix(&matrix, pickled_find(top, "data"))) {
        if (matrix.rows && matrix.columns)
            fuzz_touch(matrix.bytes,
                       (matrix.rows - 1) * matrix.row_stride + (matrix.columns - 1) * matrix.column_stride + 1);
        return true;
    }
    TensorViews views;
    if (!state_dict_find(&views, arena, top, error))
        return false;
    for (int64_t i = 0; i < int_min(views.count, MOST_TRIED_VIEWS); i++)
        try_view(&views.items[i], arena);
    return true;
}
