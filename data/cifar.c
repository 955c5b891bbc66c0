/* CIFAR-10 and CIFAR-100, as the binary batches or as the pickled ones that torchvision downloads. */
#include "data/reader.h"

#include "core/base/integer.h"
#include "core/io/download.h"
#include "core/io/pickle.h"

#include <inttypes.h>
#include <string.h>

enum {
    CHANNELS = 3,
    SIDE = 32,
    PIXELS = CHANNELS * SIDE * SIDE,
    MOST_BATCHES = 5,
    MOST_CLASSES = 100,
    LONGEST_NAME = 100
};

typedef struct {
    const char *folder;                 /* that its archive unpacks to */
    const char *files[2][MOST_BATCHES]; /* by DataSplit */
    int64_t classes;
    const char *names_file;
    int64_t label_bytes;                /* of a binary record; the last is the class */
    const char *labels_key, *names_key; /* of a pickled edition */
} Edition;

static const Edition editions[] = {
    {"cifar-10-batches-bin",
     {{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"},
      {"test_batch.bin"}},
     10,
     "batches.meta.txt",
     .label_bytes = 1},
    {"cifar-10-batches-py",
     {{"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"}, {"test_batch"}},
     10,
     "batches.meta",
     .labels_key = "labels",
     .names_key = "label_names"},
    {"cifar-100-binary", {{"train.bin"}, {"test.bin"}}, MOST_CLASSES, "fine_label_names.txt", .label_bytes = 2},
    {"cifar-100-python",
     {{"train"}, {"test"}},
     MOST_CLASSES,
     "meta",
     .labels_key = "fine_labels",
     .names_key = "fine_label_names"},
};

typedef struct {
    Arena *arena; /* for what is needed only while reading */
    const Edition *edition;
    const char *folder;
    uint8_t *images, *labels; /* with room for as many rows as the files have bytes for */
    int64_t rows, room;
} Reading;

static bool holds_edition(Arena *arena, const char *folder, const Edition *edition, DataSplit split)
{
    for (int i = 0; i < MOST_BATCHES && edition->files[split][i]; i++)
        if (path_is_file(path_join(arena, folder, edition->files[split][i])))
            return true;
    return false;
}

/* The batches are in `root` itself, or in the folder that was unpacked there. */
static bool find_edition(Reading *reading, const char *root, DataSplit split, Error *error)
{
    for (const Edition *edition = editions; edition < editions + COUNT_OF(editions); edition++) {
        const char *folder = holds_edition(reading->arena, root, edition, split)
                                 ? root
                                 : path_join(reading->arena, root, edition->folder);
        if (!holds_edition(reading->arena, folder, edition, split))
            continue;
        if (reading->edition && reading->edition->classes != edition->classes)
            return error_input(error, "%s has both CIFAR-10 and CIFAR-100; name %s or %s", root, reading->folder,
                               folder);
        if (!reading->edition)
            *reading = (Reading){reading->arena, edition, .folder = folder};
    }
    return reading->edition ||
           error_input(
               error,
               "found no CIFAR %s batches in %s%s; download them from https://www.cs.toronto.edu/~kriz/cifar.html, "
               "unpack the archive, and set %s to the folder",
               split == DATA_TRAIN ? "training" : "test", root, path_is_folder(root) ? "" : ", which is not a folder",
               split == DATA_TRAIN ? "data.path" : "data.val_path");
}

static bool add_row(Reading *reading, int64_t label, const uint8_t *pixels, int64_t stride, Error *error)
{
    if (reading->rows == reading->room)
        return error_input(error, "it grew while it was read; wait until it is complete");
    if (label < 0 || label >= reading->edition->classes)
        return error_input(error, "a label is not a class from 0 to %" PRId64 "; download it again",
                           reading->edition->classes - 1);
    uint8_t *image = reading->images + reading->rows * PIXELS;
    for (int64_t i = 0; i < PIXELS; i++)
        image[i] = pixels[i * stride];
    reading->labels[reading->rows++] = (uint8_t)label;
    return true;
}

static bool add_records(Reading *reading, Mapping file, Error *error)
{
    const int64_t label_bytes = reading->edition->label_bytes, record = label_bytes + PIXELS;
    if (file.size % record)
        return error_input(
            error, "it is truncated, or is no CIFAR batch: its records have %" PRId64 " bytes each; download it again",
            record);
    for (const uint8_t *next = file.bytes; next < file.bytes + file.size; next += record)
        if (!add_row(reading, next[label_bytes - 1], next + label_bytes, 1, error))
            return false;
    return true;
}

static bool add_pickled(Reading *reading, Mapping file, Error *error)
{
    const Pickled *batch = NULL;
    if (!pickle_read(&batch, reading->arena, file, error))
        return false;
    const Pickled *labels = pickled_find(batch, reading->edition->labels_key);
    ByteMatrix data;
    if (!pickled_matrix(&data, pickled_find(batch, "data")) || data.columns != PIXELS ||
        !pickled_is(labels, PICKLE_LIST) || labels->items.count != data.rows)
        return error_input(error,
                           "this is no CIFAR batch, with a uint8 array 'data' of shape [N, %d] and a list '%s' of N; "
                           "download it again",
                           PIXELS, reading->edition->labels_key);
    for (int64_t row = 0, label = 0; row < data.rows; row++) {
        pickled_count(&label, pickled_item(labels, row));
        if (!add_row(reading, label, data.bytes + row * data.row_stride, data.column_stride, error))
            return false;
    }
    return true;
}

static bool read_batches(Reading *reading, Arena *keeper, DataSplit split, Error *error)
{
    const char *const *names = reading->edition->files[split];
    Mapping files[MOST_BATCHES] = {0};
    bool read = true;
    for (int i = 0; read && i < MOST_BATCHES && names[i]; i++) {
        read = download_map(&files[i], path_join(reading->arena, reading->folder, names[i]), error);
        reading->room += files[i].size / PIXELS;
    }
    reading->images = ARENA_NEW(keeper, uint8_t, reading->room * PIXELS);
    reading->labels = ARENA_NEW(keeper, uint8_t, reading->room);
    for (int i = 0; i < MOST_BATCHES; i++) {
        if (read && names[i])
            read = (reading->edition->labels_key ? add_pickled : add_records)(reading, files[i], error) ||
                   error_context(error, "%s", path_join(reading->arena, reading->folder, names[i]));
        file_unmap(&files[i]);
    }
    return read;
}

static NameList parse_names(const Reading *reading, Arena *keeper, Mapping file)
{
    NameList names = {0};
    const Pickled *meta = NULL;
    Error ignored;
    if (!reading->edition->names_key) {
        char *rest =
            text_format(keeper, "%.*s", (int)int_min(file.size, (int64_t)MOST_CLASSES * LONGEST_NAME), file.bytes);
        for (const char *line; (line = strsep(&rest, "\r\n"));)
            if (*line)
                LIST_PUSH(keeper, names, line);
    } else if (pickle_read(&meta, reading->arena, file, &ignored)) {
        const Pickled *list = pickled_find(meta, reading->edition->names_key);
        for (const char *name; (name = pickled_text(keeper, pickled_item(list, names.count), LONGEST_NAME));)
            LIST_PUSH(keeper, names, name);
    }
    return names;
}

/* Without the file of names, classes go by number. */
static bool read_names(Dataset *dataset, const Reading *reading, Error *error)
{
    const char *path = path_join(reading->arena, reading->folder, reading->edition->names_file);
    Mapping file;
    if (!path_is_file(path))
        return true;
    if (!download_map(&file, path, error))
        return false;
    const NameList names = parse_names(reading, &dataset->arena, file);
    file_unmap(&file);
    if (names.count != reading->edition->classes)
        return error_input(error, "%s does not name %" PRId64 " classes; download it again, or remove it", path,
                           reading->edition->classes);
    dataset->schema.class_names = names.items;
    return true;
}

bool cifar_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    (void)options;
    Arena arena = {0};
    Reading reading = {.arena = &arena};
    const bool found = find_edition(&reading, dataset->schema.source, split, error);
    dataset->is_of_another_kind = !reading.edition;
    const bool opened =
        found && read_batches(&reading, &dataset->arena, split, error) &&
        dataset_add_array(dataset,
                          (StoredTensor){"images", DTYPE_U8, SHAPE(reading.rows, CHANNELS, SIDE, SIDE), reading.images},
                          reading.folder, error) &&
        dataset_add_array(dataset, (StoredTensor){"labels", DTYPE_U8, SHAPE(reading.rows), reading.labels},
                          reading.folder, error) &&
        read_names(dataset, &reading, error);
    arena_free(&arena);
    return opened;
}
