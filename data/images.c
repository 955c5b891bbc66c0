/* A folder of pictures, either flat or with a subfolder for each class. */
#include "core/base/escape.h"
#include "data/album.h"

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

static bool is_picture(Shelf *shelf, const char *name)
{
    const char *dot = strrchr(path_name(name), '.'), *ending = dot ? dot + 1 : "";
    if (is_among(ending, picture_endings) || is_among(ending, text_endings))
        return is_among(ending, picture_endings);
    ShelfFile file;
    Error ignored;
    const bool recognised = shelf_read(&file, shelf, name, &ignored) && picture_is_recognised(file.contents);
    shelf_release(&file);
    return recognised;
}

static bool list_pictures(Album *album, Arena *arena, Error *error)
{
    NameList all;
    if (!shelf_list(&all, arena, album->shelf, error))
        return false;
    for (int64_t i = 0; i < all.count; i++) {
        if (is_picture(album->shelf, all.items[i]))
            LIST_PUSH(arena, album->files, all.items[i]);
        else
            LIST_PUSH(arena, album->ignored, text_format(arena, "%s: it is not a picture", all.items[i]));
    }
    return album->files.count ||
           error_input(error, "%s holds no pictures; name a folder of JPEG, PNG or WebP files, or of folders of them",
                       shelf_path(album->shelf));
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
static bool find_classes(Album *album, Arena *arena, int32_t *labels, Error *error)
{
    const char *loose = NULL, *prefix = NULL;
    qsort(album->files.items, (size_t)album->files.count, sizeof *album->files.items, compare_paths);
    for (int64_t i = 0; i < album->files.count; i++) {
        const char *file = album->files.items[i];
        const int length = (int)strcspn(file, "/");
        if (!file[length]) {
            loose = file;
        } else if (!prefix || !text_starts_with(file, prefix)) {
            prefix = text_format(arena, "%.*s/", length, file);
            LIST_PUSH(arena, album->names, escape_bytes(arena, text_format(arena, "%.*s", length, file)));
        }
        labels[i] = (int32_t)album->names.count - 1;
    }
    return !loose || !prefix ||
           error_input(error,
                       "%s has pictures both at the top (%s) and in folders (%s), so it is unclear whether it has "
                       "classes; move the one kind or the other",
                       shelf_path(album->shelf), loose, prefix);
}

static bool check_not_splits(const Album *album, Error *error)
{
    const char *folder = shelf_path(album->shelf), *training = NULL;
    for (int64_t i = 0; i < album->names.count; i++) {
        if (!is_among(album->names.items[i], split_names))
            return true;
        if (strncasecmp(album->names.items[i], "train", strlen("train")) == 0)
            training = album->names.items[i];
    }
    return !training || error_input(error,
                                    "the folders in %s look like splits, not classes; set data.path=%s/%s, and "
                                    "data.val_path to the validation folder",
                                    folder, folder, training);
}

/* A validation folder may lack some classes, and the rest must keep their numbers. */
static bool renumber(Album *album, Arena *arena, int32_t *labels, const Schema *trained, Error *error)
{
    int32_t *numbers = ARENA_NEW(arena, int32_t, album->names.count);
    for (int64_t i = 0; i < album->names.count; i++) {
        while (numbers[i] < trained->classes && !text_equal(trained->class_names[numbers[i]], album->names.items[i]))
            numbers[i]++;
        if (numbers[i] == trained->classes)
            return error_input(error, "%s has the class '%s', which the training set has not; rename or remove it",
                               shelf_path(album->shelf), album->names.items[i]);
    }
    for (int64_t i = 0; i < album->files.count; i++)
        labels[i] = numbers[labels[i]];
    album->names = (NameList){(const char **)trained->class_names, trained->classes, trained->classes};
    return true;
}

static bool add_labels(Album *album, Arena *arena, const Schema *trained, Error *error)
{
    int32_t *labels = ARENA_NEW(arena, int32_t, album->files.count);
    if (!find_classes(album, arena, labels, error) || !check_not_splits(album, error))
        return false;
    if (album->names.count == 0)
        return true;
    album->labels = (StoredTensor){"labels", DTYPE_I32, SHAPE(album->files.count), labels};
    return !trained || !trained->class_names || renumber(album, arena, labels, trained, error);
}

bool images_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    const char *folder = dataset->schema.source;
    if (!path_is_folder(folder))
        return error_input(error, "%s %s; set %s to a folder of pictures, flat or with a subfolder for each class",
                           folder, path_is_file(folder) ? "is not a folder" : path_absence(&dataset->arena, folder),
                           split == DATA_VALIDATION && options->val_path ? "data.val_path" : "data.path");
    Arena arena = {0};
    Album album = {.reported = split == DATA_VALIDATION && !options->val_path};
    const bool opened = dataset_note_unsplit(dataset, options, split, error) &&
                        shelf_open(&album.shelf, folder, error) && list_pictures(&album, &arena, error) &&
                        add_labels(&album, &arena, options->trained, error) &&
                        album_open(dataset, &album, options, error);
    shelf_close(album.shelf);
    arena_free(&arena);
    return opened;
}
