/* Pictures in a folder or in archives. Their classes are the folders at the top, or as in WebDataset, the numbers in
 * .cls files beside them. For a model that reads text they have captions instead. */
#include "data/picture_list.h"

#include "core/base/escape.h"
#include "core/base/names.h"
#include "core/config/number.h"
#include "data/caption_files.h"
#include "data/layout_advice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena arena;
    PictureList list;
    ImageFiles pictures;
    int32_t *labels;
    bool *is_label; /* for each of the list's other files */
} Images;

static void add_labels(Images *images)
{
    images->pictures.labels = (StoredTensor){"labels", DTYPE_I32, SHAPE(images->pictures.files.count), images->labels};
}

/* ---- Classes from .cls files ---- */

static bool read_class(int32_t *out, FileStore *store, const char *name, Error *error)
{
    FileStart start;
    file_store_peek(&start, store, name);
    char *text = start.bytes + (text_starts_with(start.bytes, "\uFEFF") ? strlen("\uFEFF") : 0);
    text += strspn(text, " \t");
    char *rest = text + strcspn(text, " \t\r\n");
    const bool is_alone =
        !rest[strspn(rest, " \t\r\n")] && strlen(start.bytes) == (size_t)start.size && start.size < MEMBER_START_BYTES;
    Label number = {{0}};
    memcpy(number.text, text, (size_t)(rest - text));
    int64_t label = 0;
    if (!is_alone || !number_parse_whole(&label, number.text) || label < 0 || label >= MAX_CLASSES)
        return error_input(error,
                           "%s/%s holds '%.*s', and not one class's number, from 0 and below %d; mend it, or set "
                           "data.labels=none",
                           file_store_path(store), name, (int)strcspn(text, "\r\n"), text, MAX_CLASSES);
    *out = (int32_t)label;
    return true;
}

/* WebDataset's key for a sample is its files' name up to the first dot. Others take off only the last ending. */
static const Occurrence *find_class_file(Arena *arena, const Occurrences *others, const char *picture)
{
    const char *name = path_name(picture), *dots[] = {strrchr(name, '.'), strchr(name, '.')};
    const Occurrence *found = NULL;
    for (int i = 0; i < 2 && dots[i] && !found; i++)
        found = occurrences_find(others, text_format(arena, "%.*s.cls", (int)(dots[i] - picture), picture));
    return found;
}

static int compare_files(const void *a, const void *b)
{
    return strcmp(((const Occurrence *)a)->text, ((const Occurrence *)b)->text);
}

static bool read_class_files(Images *images, Error *error)
{
    Arena *arena = &images->arena;
    const NameList files = images->pictures.files, others = images->list.others;
    bool any = false;
    for (int64_t i = 0; i < others.count; i++)
        any |= text_ends_with(others.items[i], ".cls");
    const Occurrences index = names_count(arena, others.items, any ? others.count : 0);
    Occurrences wanted = {0}; /* each .cls file, and its picture's row */
    const char *lacking = NULL;
    for (int64_t row = 0; any && row < files.count; row++) {
        const Occurrence *found = find_class_file(arena, &index, files.items[row]);
        lacking = lacking || found ? lacking : files.items[row];
        if (found) {
            images->is_label[found->first] = true;
            LIST_PUSH(arena, wanted, (Occurrence){found->text, .first = row});
        }
    }
    if (!wanted.items)
        return true;
    if (lacking)
        return error_input(error,
                           "%s/%s has no .cls file, though %" PRId64
                           " other pictures have; add it, leave the picture out "
                           "with data.exclude, or set data.labels=none",
                           file_store_path(images->pictures.store), lacking, wanted.count);
    /* One archive after another. */
    qsort(wanted.items, (size_t)wanted.count, sizeof *wanted.items, compare_files);
    for (int64_t i = 0; i < wanted.count; i++)
        if (!read_class(&images->labels[wanted.items[i].first], images->pictures.store, wanted.items[i].text, error))
            return false;
    add_labels(images);
    return true;
}

/* ---- Classes from folders ---- */

/* Every folder at the top that has a picture anywhere below it is a class. */
static bool read_folders(Images *images, Error *error)
{
    Arena *arena = &images->arena;
    NameList *names = &images->pictures.names;
    const char *loose = NULL, *prefix = NULL;
    for (int64_t i = 0; i < images->list.pictures.count; i++) {
        const char *path = images->list.pictures.items[i].path;
        const int length = (int)strcspn(path, "/");
        if (!path[length]) {
            loose = path;
        } else if (!prefix || !text_starts_with(path, prefix)) {
            prefix = text_format(arena, "%.*s/", length, path);
            LIST_PUSH(arena, *names, escape_bytes(arena, text_format(arena, "%.*s", length, path)));
        }
        images->labels[i] = (int32_t)names->count - 1;
    }
    if (loose && prefix)
        return error_input(error,
                           "%s has pictures both at the top (%s) and in folders (%s), so it is unclear whether it has "
                           "classes; move the one kind or the other, name it in data.exclude, or set data.labels=none",
                           images->list.root, loose, prefix);
    if (prefix)
        add_labels(images);
    return true;
}

/* ---- The set ---- */

static Layout layout_of(Images *images, const char *key)
{
    const PictureList *list = &images->list;
    Layout layout = {list->root, key, .others = list->others, .has_classes = images->pictures.names.count > 0};
    for (int64_t i = 0; i < list->pictures.count; i++)
        LIST_PUSH(&images->arena, layout.paths, list->pictures.items[i].path);
    return layout;
}

static bool find_captions(Images *images, const Dataset *dataset, const DataOptions *options, const char *key,
                          Error *error)
{
    Layout layout = layout_of(images, key);
    layout.has_classes = layout.paths.items && strchr(layout.paths.items[0], '/');
    FileCaptions found;
    if ((options->labels == LABELS_AUTO && !layout_check_splits(&layout, error)) ||
        !caption_files_read(&found, images->is_label, &images->arena, images->pictures.store, &images->list, options,
                            dataset->is_quiet, error))
        return false;
    images->pictures.captions = found.captions;
    images->pictures.repeats = found.repeats;
    return true;
}

static bool find_classes(Images *images, const Dataset *dataset, const DataOptions *options, const char *key,
                         Error *error)
{
    ImageFiles *pictures = &images->pictures;
    const bool automatic = options->labels == LABELS_AUTO;
    if ((automatic && !options->first_rules && !read_class_files(images, error)) ||
        (options->labels != LABELS_NONE && !pictures->labels.name && !read_folders(images, error)))
        return false;
    Layout layout = layout_of(images, key);
    if (automatic && !layout_check_splits(&layout, error))
        return false;
    if (pictures->labels.name && !layout.has_classes)
        layout.others.count = 0;
    if (automatic && !dataset->is_quiet)
        layout_warn(&layout);
    return true;
}

static bool gather(Images *images, Dataset *dataset, const DataOptions *options, DataSplit split, const char *key,
                   Error *error)
{
    Arena *arena = &images->arena;
    const PictureList *list = &images->list;
    ImageFiles *pictures = &images->pictures;
    if (!picture_list(&images->list, arena, pictures->store, dataset, options, split, error))
        return false;
    for (int64_t i = 0; i < list->pictures.count; i++)
        LIST_PUSH(arena, pictures->files, list->pictures.items[i].name);
    images->labels = ARENA_NEW(arena, int32_t, list->pictures.count);
    images->is_label = ARENA_NEW(arena, bool, list->others.count);
    if (!(options->text ? find_captions : find_classes)(images, dataset, options, key, error))
        return false;
    if (!options->text)
        caption_files_mark(images->is_label, arena, list);
    pictures->ignored = list->left_out;
    for (int64_t i = 0; i < list->others.count; i++)
        if (!images->is_label[i])
            LIST_PUSH(arena, pictures->ignored, text_format(arena, "%s: it is not a picture", list->others.items[i]));
    return true;
}

/* A fine-tuning run's memory hardly depends on its pictures, so it can be planned before there are any. */
static bool imagine_pictures(Dataset *dataset, const DataOptions *options, const char *key, Error *error)
{
    enum { COUNT = 100 };
    Arena *arena = &dataset->arena;
    warning("%s: %s %s, so this is for %d pictures of data.size, each with a caption of its own", key,
            dataset->schema.source, path_absence(arena, dataset->schema.source), COUNT);
    ImageFiles pictures = {0};
    for (int i = 0; i < COUNT; i++)
        LIST_PUSH(arena, pictures.files, text_format(arena, "%d", i));
    pictures.captions = pictures.files.items;
    dataset->unsplit = true;
    return image_files_open(dataset, &pictures, options, error);
}

bool images_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    const char *path = dataset->schema.source;
    const char *key = split == DATA_VALIDATION && options->val_path ? "data.val_path" : "data.path";
    if (!file_store_exists(path) && dataset->only_shapes && options->text)
        return imagine_pictures(dataset, options, key, error);
    if (!file_store_exists(path))
        return error_input(error, "%s %s; set %s to %s", path, path_absence(&dataset->arena, path), key,
                           strstr(path, "..") && strchr(path, '{')
                               ? "a pattern with * in place of the braces"
                               : "a folder, zip or tar of pictures, flat or with a subfolder for each class");
    Images images = {0};
    dataset->is_of_another_kind = path_is_file(path) && !archive_stem(path);
    const bool opened = dataset_note_unsplit(dataset, options, split, error) &&
                        file_store_open(&images.pictures.store, path, options->first_rules, error) &&
                        gather(&images, dataset, options, split, key, error) &&
                        (options->aspect_buckets ? image_buckets_open(dataset, &images.pictures, options, split, error)
                                                 : image_files_open(dataset, &images.pictures, options, error));
    file_store_close(images.pictures.store);
    arena_free(&images.arena);
    return opened;
}
