/* MNIST and its kin: a file of images and a file of labels in the IDX format, gzipped or not. */
#include "data/reader.h"

#include "core/base/integer.h"
#include "data/idx_file.h"
#include "data/litter.h"

#include <inttypes.h>

static const char *const split_prefixes[] = {[DATA_TRAIN] = "train", [DATA_VALIDATION] = "t10k"};

/* The file of a column, under any of the names that it is found by. NULL if there is none. */
static const char *find_file(Arena *arena, const char *folder, DataSplit split, const StoredTensor *column)
{
    static const char *const places[] = {"", "raw/"}, *const joints[] = {"-", "."}, *const endings[] = {"", ".gz"};
    for (int place = 0; place < COUNT_OF(places); place++)
        for (int joint = 0; joint < COUNT_OF(joints); joint++)
            for (int ending = 0; ending < COUNT_OF(endings); ending++) {
                const char *name =
                    text_format(arena, "%s%s-%s%sidx%" PRId64 "-ubyte%s", places[place], split_prefixes[split],
                                column->name, joints[joint], column->shape.rank, endings[ending]);
                const char *path = path_join(arena, folder, name);
                if (path_is_file(path))
                    return path;
            }
    return NULL;
}

/* torchvision downloads each set to a folder of its own under the root that it is given, as in MNIST/raw. */
static bool find_folder(const char **folder, Arena *arena, DataSplit split, Error *error)
{
    const StoredTensor images = {"images", .shape.rank = 3};
    NameList names = {0}, sets = {0};
    Error unlisted;
    if (!find_file(arena, *folder, split, &images))
        folder_list(&names, arena, *folder, &unlisted);
    for (int64_t i = 0; i < names.count; i++) {
        const char *inner = path_join(arena, *folder, names.items[i]);
        if (!name_is_hidden(names.items[i], false) && path_is_folder(inner) && find_file(arena, inner, split, &images))
            LIST_PUSH(arena, sets, inner);
    }
    if (sets.count > 1)
        return error_input(error, "%s holds several sets; name %s", *folder,
                           text_join(arena, sets.items, sets.count, " or "));
    *folder = sets.count ? sets.items[0] : *folder;
    return true;
}

bool idx_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    (void)options;
    const char *folder = dataset->schema.source;
    if (!find_folder(&folder, &dataset->arena, split, error))
        return false;
    StoredTensor columns[] = {{"images", DTYPE_U8, .shape.rank = 3}, {"labels", DTYPE_U8, .shape.rank = 1}};
    for (StoredTensor *column = columns; column < columns + COUNT_OF(columns); column++) {
        const char *path = find_file(&dataset->arena, folder, split, column);
        dataset->is_of_another_kind = !path && column == columns;
        if (!path)
            return error_input(error,
                               "found no %s-%s-idx%" PRId64 "-ubyte[.gz] in %s%s; set %s to a folder of "
                               "MNIST-style files. Debian's and Ubuntu's package dataset-fashion-mnist puts one at "
                               "/usr/share/datasets/fashion-mnist",
                               split_prefixes[split], column->name, column->shape.rank, folder,
                               path_is_folder(folder) ? "" : ", which is not a folder",
                               split == DATA_TRAIN ? "data.path" : "data.val_path");
        if (!idx_read(column, &dataset->arena, path, error) || !dataset_add_array(dataset, *column, path, error))
            return false;
    }
    return true;
}
