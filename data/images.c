/* A folder of pictures, either flat or with a subfolder for each class. */
#include "core/base/escape.h"
#include "data/image_files.h"

#include "data/picture.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A file with one of these endings is meant as a picture, so it counts against data.max_skipped if it is none. */
static const char *const picture_endings[] = {"jpg",  "jpeg", "jpe",  "jfif", "png", "webp", "bmp", "gif", "heic",
                                              "heif", "avif", "tiff", "tif",  "jxl", "jp2",  "ppm", "pgm", NULL};
/* Captions and the like, of which there may be too many to look into at each start. */
static const char *const text_endings[] = {"txt", "json", "xml", "xmp", "caption", NULL};
static const char *const split_names[] = {"train", "training", "val", "valid", "validation", "test", "testing", NULL};

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words;
}

static bool is_picture(FileStore *store, const char *name)
{
    const char *dot = strrchr(path_name(name), '.'), *ending = dot ? dot + 1 : "";
    if (is_among(ending, picture_endings) || is_among(ending, text_endings))
        return is_among(ending, picture_endings);
    StoredFile file;
    Error ignored;
    const bool recognised = file_store_read(&file, store, name, &ignored) && picture_is_recognised(file.contents);
    file_store_release(&file);
    return recognised;
}

static bool list_pictures(ImageFiles *pictures, Arena *arena, Error *error)
{
    NameList all;
    if (!file_store_list(&all, arena, pictures->store, error))
        return false;
    for (int64_t i = 0; i < all.count; i++) {
        if (is_picture(pictures->store, all.items[i]))
            LIST_PUSH(arena, pictures->files, all.items[i]);
        else
            LIST_PUSH(arena, pictures->ignored, text_format(arena, "%s: it is not a picture", all.items[i]));
    }
    return pictures->files.count ||
           error_input(error, "%s holds no pictures; name a folder of JPEG, PNG or WebP files, or of folders of them",
                       file_store_path(pictures->store));
}

/* A slash sorts first, so that the folder "a" comes before "a-b", as its class does. */
static int compare_paths(const void *a, const void *b)
{
    const unsigned char *left = *(const unsigned char *const *)a, *right = *(const unsigned char *const *)b;
    for (; *left && *left == *right; left++)
        right++;
    return *left == '/' && *right ? -1 : *right == '/' && *left ? 1 : *left - *right;
}

/* Every folder at the top that has a picture anywhere below it is a class. */
static bool find_classes(ImageFiles *pictures, Arena *arena, int32_t *labels, Error *error)
{
    const char *loose = NULL, *prefix = NULL;
    qsort(pictures->files.items, (size_t)pictures->files.count, sizeof *pictures->files.items, compare_paths);
    for (int64_t i = 0; i < pictures->files.count; i++) {
        const char *file = pictures->files.items[i];
        const int length = (int)strcspn(file, "/");
        if (!file[length]) {
            loose = file;
        } else if (!prefix || !text_starts_with(file, prefix)) {
            prefix = text_format(arena, "%.*s/", length, file);
            LIST_PUSH(arena, pictures->names, escape_bytes(arena, text_format(arena, "%.*s", length, file)));
        }
        labels[i] = (int32_t)pictures->names.count - 1;
    }
    return !loose || !prefix ||
           error_input(error,
                       "%s has pictures both at the top (%s) and in folders (%s), so it is unclear whether it has "
                       "classes; move the one kind or the other",
                       file_store_path(pictures->store), loose, prefix);
}

static bool check_not_splits(const ImageFiles *pictures, Error *error)
{
    const char *folder = file_store_path(pictures->store), *training = NULL;
    for (int64_t i = 0; i < pictures->names.count; i++) {
        if (!is_among(pictures->names.items[i], split_names))
            return true;
        if (strncasecmp(pictures->names.items[i], "train", strlen("train")) == 0)
            training = pictures->names.items[i];
    }
    return !training || error_input(error,
                                    "the folders in %s look like splits, not classes; set data.path=%s/%s, and "
                                    "data.val_path to the validation folder",
                                    folder, folder, training);
}

/* A validation folder may lack some classes, and the rest must keep their numbers. */
static bool renumber(ImageFiles *pictures, Arena *arena, int32_t *labels, const Schema *trained, Error *error)
{
    int32_t *numbers = ARENA_NEW(arena, int32_t, pictures->names.count);
    for (int64_t i = 0; i < pictures->names.count; i++) {
        while (numbers[i] < trained->classes && !text_equal(trained->class_names[numbers[i]], pictures->names.items[i]))
            numbers[i]++;
        if (numbers[i] == trained->classes)
            return error_input(error, "%s has the class '%s', which the training set has not; rename or remove it",
                               file_store_path(pictures->store), pictures->names.items[i]);
    }
    for (int64_t i = 0; i < pictures->files.count; i++)
        labels[i] = numbers[labels[i]];
    pictures->names = (NameList){(const char **)trained->class_names, trained->classes, trained->classes};
    return true;
}

static bool add_labels(ImageFiles *pictures, Arena *arena, const Schema *trained, Error *error)
{
    int32_t *labels = ARENA_NEW(arena, int32_t, pictures->files.count);
    if (!find_classes(pictures, arena, labels, error) || !check_not_splits(pictures, error))
        return false;
    if (pictures->names.count == 0)
        return true;
    pictures->labels = (StoredTensor){"labels", DTYPE_I32, SHAPE(pictures->files.count), labels};
    return !trained || !trained->class_names || renumber(pictures, arena, labels, trained, error);
}

bool images_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    const char *folder = dataset->schema.source;
    if (!path_is_folder(folder))
        return error_input(error, "%s %s; set %s to a folder of pictures, flat or with a subfolder for each class",
                           folder, path_is_file(folder) ? "is not a folder" : path_absence(&dataset->arena, folder),
                           split == DATA_VALIDATION && options->val_path ? "data.val_path" : "data.path");
    Arena arena = {0};
    ImageFiles pictures = {.reported = split == DATA_VALIDATION && !options->val_path};
    const bool opened = dataset_note_unsplit(dataset, options, split, error) &&
                        file_store_open(&pictures.store, folder, error) && list_pictures(&pictures, &arena, error) &&
                        add_labels(&pictures, &arena, options->trained, error) &&
                        image_files_open(dataset, &pictures, options, error);
    file_store_close(pictures.store);
    arena_free(&arena);
    return opened;
}
