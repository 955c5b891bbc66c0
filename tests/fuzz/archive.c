/* Fuzzes zips and tars: reading their members, and what `images` makes of their names and their .cls files. */
#include "data/dataset.h"
#include "data/file_store.h"
#include "tests/fuzz/targets.h"

#include <assert.h>

static void read_members(const char *path, Arena *arena)
{
    FileStore *store = NULL;
    NameList names = {0};
    Error error;
    if (file_store_open(&store, path, false, &error))
        file_store_list(&names, arena, store, &error);
    for (int64_t i = 0; i < names.count; i++) {
        StoredFile file;
        if (file_store_read(&file, store, names.items[i], &error))
            fuzz_touch(file.contents.bytes, file.contents.size);
        file_store_release(&file);
    }
    file_store_close(store);
}

bool fuzz_archive(Mapping input, Arena *arena, Error *error)
{
    DataOptions options = {.path = fuzz_file(arena, input), .divide_by = 1};
    while (!text_equal(data_kind_names[options.kind], "images"))
        options.kind++;
    read_members(options.path, arena);
    Dataset *dataset = NULL;
    const bool opened = dataset_describe(&dataset, &options, DATA_TRAIN, error);
    assert(!opened || dataset_rows(dataset) > 0);
    dataset_close(dataset);
    return opened;
}
