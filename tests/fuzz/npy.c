/* Fuzzes .npy and .npz files: their headers, where they place each array, and loading it. */
#include "data/npy_file.h"
#include "tests/fuzz/targets.h"

#include <assert.h>
#include <string.h>

bool fuzz_npy(Mapping input, Arena *arena, Error *error)
{
    NpyArrays arrays = {0};
    if (!npy_list(&arrays, arena, fuzz_file(arena, input), error))
        return false;
    for (int64_t i = 0; i < arrays.count; i++) {
        NpyArray *array = &arrays.items[i];
        if (!array->tensor.dtype)
            continue;
        if (array->offset >= 0)
            fuzz_touch(input.bytes + array->offset, stored_bytes(&array->tensor));
        if (!npy_load(array, arena, error))
            return false;
        assert(array->offset < 0 ||
               memcmp(input.bytes + array->offset, array->tensor.data, (size_t)stored_bytes(&array->tensor)) == 0);
    }
    return true;
}
