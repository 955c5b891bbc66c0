/* Sorts a store's files into pictures and others, leaves out what is not the set's, and sees through archives. */
#include "data/picture_list.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "data/layout_advice.h"
#include "data/litter.h"
#include "data/picture.h"

#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SHOWN = 5 };

/* A file with one of these endings is meant as a picture, so it counts against data.max_skipped if it is none. */
static const char *const picture_endings[] = {"jpg",  "jpeg", "jpe",  "jfif", "png", "webp", "bmp", "gif", "heic",
                                              "heif", "avif", "tiff", "tif",  "jxl", "jp2",  "ppm", "pgm", NULL};
static const char *const later_endings[] = {"tga", "pnm", "pbm", NULL};
/* Captions and the like, of which there may be too many to look into at each start. */
static const char *const text_endings[] = {"txt", "json", "xml", "xmp", "caption", "cls", NULL};

typedef struct {
    PictureList *list;
    Arena *arena;
    FileStore *store;
    const DataOptions *options;
    Occurrences runs;
    const char *held; /* the validation set's name in the store, if it lies there */
    bool *excludes;   /* whether each glob of data.exclude has matched */
    NameList broken;  /* links */
} Listing;

/* ---- Which files ---- */

static bool is_picture(Listing *listing, const char *name)
{
    const bool first_rules = listing->options->first_rules;
    const char *dot = strrchr(path_name(name), '.'), *ending = dot ? dot + 1 : "";
    if (name_is_among(ending, picture_endings) || (!first_rules && name_is_among(ending, later_endings)))
        return true;
    if (name_is_among(ending, text_endings))
        return false;
    FileStart start;
    if (!file_store_peek(&start, listing->store, name))
        LIST_PUSH(listing->arena, listing->broken, name);
    return picture_is_recognised((Mapping){(const uint8_t *)start.bytes, start.size}, first_rules);
}

/* A glob may match the whole path, or begin at any folder on it; and it may match a folder. */
static bool is_excluded(const Listing *listing, const char *name)
{
    const NameList globs = listing->options->exclude;
    bool excluded = false;
    for (int64_t i = 0; i < globs.count; i++) {
        const int flags = text_ends_with(globs.items[i], "/") ? 0 : FNM_LEADING_DIR;
        const char *glob = flags ? globs.items[i] : text_format(listing->arena, "%s*", globs.items[i]);
        for (const char *part = name; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
            if (fnmatch(glob, part, flags) == 0)
                excluded = listing->excludes[i] = true;
    }
    return excluded;
}

static bool is_in_run(const Listing *listing, const char *name)
{
    for (const char *slash = name; listing->runs.count && (slash = strchr(slash, '/')); slash++)
        if (occurrences_find(&listing->runs, text_format(listing->arena, "%.*s", (int)(slash + 1 - name), name)))
            return true;
    return false;
}

static bool is_held(const Listing *listing, const char *name)
{
    return listing->held &&
           (text_equal(listing->held, name) || fnmatch(listing->held, name, FNM_LEADING_DIR | FNM_PATHNAME) == 0 ||
            (text_starts_with(name, listing->held) && name[strlen(listing->held)] == '/'));
}

/* NULL unless data.val_path lies below the store. */
static const char *name_of_held(Arena *arena, const FileStore *store, const DataOptions *options)
{
    const char *root = path_join(arena, path_resolve(arena, file_store_path(store)), "");
    const char *held = path_resolve(arena, options->val_path);
    return text_starts_with(held, root) && held[strlen(root)] && !text_equal(held, path_resolve(arena, options->path))
               ? held + strlen(root)
               : NULL;
}

static bool sort_out(Listing *listing, Error *error)
{
    Arena *arena = listing->arena;
    PictureList *list = listing->list;
    const bool first_rules = listing->options->first_rules;
    NameList all;
    if (!file_store_list(&all, arena, listing->store, error))
        return false;
    const NameList runs = first_rules ? (NameList){0} : litter_find_runs(arena, &all);
    listing->runs = names_count(arena, runs.items, runs.count);
    for (int64_t i = 0; i < runs.count; i++)
        LIST_PUSH(arena, list->left_out, text_format(arena, "%s: it is a run of ftrain", runs.items[i]));
    bool has_held = false;
    for (int64_t i = 0; i < all.count; i++) {
        const char *name = all.items[i];
        has_held |= is_held(listing, name);
        if (is_in_run(listing, name) || (is_held(listing, name) && !first_rules))
            continue;
        if (is_excluded(listing, name))
            LIST_PUSH(arena, list->left_out, text_format(arena, "%s: data.exclude matches it", name));
        else if (is_picture(listing, name))
            LIST_PUSH(arena, list->pictures, (ListedPicture){name, name});
        else
            LIST_PUSH(arena, list->others, name);
    }
    if (has_held && first_rules)
        warning("data.val_path lies within %s, so this run trains on it too; a new run leaves it out", list->root);
    else if (has_held)
        LIST_PUSH(arena, list->left_out, text_format(arena, "%s: it is data.val_path", listing->held));
    return true;
}

static NameList archives_among(Arena *arena, NameList names)
{
    NameList archives = {0};
    for (int64_t i = 0; i < names.count; i++)
        if (archive_stem(names.items[i]))
            LIST_PUSH(arena, archives, names.items[i]);
    return archives;
}

static bool open_archives(Listing *listing, Error *error)
{
    PictureList *list = listing->list;
    list->archives = archives_among(listing->arena, list->others);
    if (list->archives.count == 0)
        return true;
    list->others = (NameList){0};
    return (listing->options->labels != LABELS_AUTO ||
            layout_check_archives(&(Layout){.root = list->root}, &list->archives, error)) &&
           file_store_mount(listing->store, &list->archives, error) && sort_out(listing, error);
}

/* ---- Their paths ---- */

/* Whether the pictures are in more than one folder. */
static bool are_in_folders(const PictureList *list)
{
    const char *first = list->pictures.items[0].path;
    for (int64_t i = 1; i < list->pictures.count; i++) {
        const char *path = list->pictures.items[i].path;
        if (path_name(path) - path != path_name(first) - first ||
            strncmp(path, first, (size_t)(path_name(path) - path)) != 0)
            return true;
    }
    return false;
}

/* Each archive is a folder of its name. But numbered ones are parts of one tree of folders; and if there is no such
 * tree, they are classes only where the numbers are not like a shard's. */
static void merge_archives(PictureList *list, Arena *arena, bool wants_classes)
{
    const Occurrences archives = names_count(arena, list->archives.items, list->archives.count);
    const int64_t count = list->pictures.count;
    const char **stems = ARENA_NEW(arena, const char *, count), **inners = ARENA_NEW(arena, const char *, count);
    for (int64_t i = 0; i < count; i++) {
        ListedPicture *picture = &list->pictures.items[i];
        char *archive = text_copy(arena, picture->name);
        while (!occurrences_find(&archives, archive))
            *strrchr(archive, '/') = '\0';
        const char *inner = picture->name + strlen(archive) + 1;
        archive[archive_stem(archive)] = '\0';
        const char *own = path_name(archive);
        stems[i] = archive;
        inners[i] = text_starts_with(inner, own) && inner[strlen(own)] == '/' ? inner + strlen(own) + 1 : inner;
        picture->path = text_format(arena, "%.*s%s", (int)(own - archive), archive, inners[i]);
    }
    if (names_are_serial(stems, count) && (are_in_folders(list) || (!wants_classes && name_suits_a_shard(stems[0]))))
        return;
    for (int64_t i = 0; i < count; i++)
        list->pictures.items[i].path = path_join(arena, stems[i], inners[i]);
}

/* An archive is usually made of a folder, and has that folder's name before every other. But a validation set may have
 * a single class. */
static void drop_outer_folders(PictureList *list, Arena *arena, const Schema *trained)
{
    const NameIndex classes =
        trained && trained->class_names ? name_index(arena, trained->class_names, trained->classes) : (NameIndex){0};
    for (const char *slash; (slash = strchr(list->pictures.items[0].path, '/'));) {
        const char *first = list->pictures.items[0].path;
        const size_t length = (size_t)(slash - first);
        const char *outer = text_format(arena, "%.*s", (int)length, first);
        bool is_outer = name_index_find(&classes, arena, outer) < 0;
        for (int64_t i = 0; is_outer && i < list->pictures.count; i++)
            is_outer = strncmp(list->pictures.items[i].path, first, length + 1) == 0;
        if (!is_outer)
            return;
        for (int64_t i = 0; i < list->pictures.count; i++)
            list->pictures.items[i].path += length + 1;
        list->root = list->archives.count > 1 ? list->root : path_join(arena, list->root, outer);
    }
}

/* A slash sorts first, so that the folder "a" comes before "a-b", as its class does. */
static int compare_paths(const char *a, const char *b)
{
    const unsigned char *left = (const unsigned char *)a, *right = (const unsigned char *)b;
    for (; *left && *left == *right; left++)
        right++;
    return *left == *right ? 0 : *left == '/' && *right ? -1 : *right == '/' && *left ? 1 : *left - *right;
}

static int compare_pictures(const void *a, const void *b)
{
    const ListedPicture *left = a, *right = b;
    const int order = compare_paths(left->path, right->path);
    return order ? order : strcmp(left->name, right->name);
}

/* ---- What may be missed ---- */

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    const struct dirent *entry = NULL;
    while ((entry = readdir(folder)) && name_is_hidden(entry->d_name, false))
        continue;
    closedir(folder);
    return !entry;
}

/* Those at the top. A disk that is not mounted leaves one. */
static NameList empty_folders(Arena *arena, const FileStore *store, const Listing *listing)
{
    NameList names = {0}, empty = {0};
    Error ignored;
    if (!file_store_is_archived(store))
        folder_list(&names, arena, file_store_path(store), &ignored);
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (!name_is_hidden(name, false) && !is_excluded(listing, name) &&
            is_empty_folder(path_join(arena, file_store_path(store), name)))
            LIST_PUSH(arena, empty, name);
    }
    return empty;
}

static void warn_of_the_missed(const Listing *listing, DataSplit split)
{
    Arena *arena = listing->arena;
    const PictureList *list = listing->list;
    const char *source = file_store_path(listing->store);
    const NameList broken = listing->broken, archives = archives_among(arena, list->others);
    const NameList empty =
        strchr(list->pictures.items[0].path, '/') ? empty_folders(arena, listing->store, listing) : (NameList){0};
    if (broken.count)
        warning("%s has links that %s, so whatever they stood for is missing: %s", source,
                file_store_is_archived(listing->store) ? "cannot be followed in an archive"
                                                       : "lead nowhere, as to a disk that is not mounted",
                names_brief(arena, broken.items, broken.count, MOST_SHOWN));
    if (empty.count && split == DATA_TRAIN)
        warning("%s has empty folders, which are no classes: %s", source,
                names_brief(arena, empty.items, empty.count, MOST_SHOWN));
    if (archives.count)
        warning("%s has %" PRId64 " picture%s, so the archives in it are not opened: %s. To read those, name one, or a "
                "pattern such as '*.tar'",
                source, list->pictures.count, list->pictures.count == 1 ? "" : "s",
                names_brief(arena, archives.items, archives.count, MOST_SHOWN));
    for (int64_t i = 0; split == DATA_TRAIN && i < listing->options->exclude.count; i++)
        if (!listing->excludes[i])
            warning("data.exclude: '%s' matches nothing in %s", listing->options->exclude.items[i], source);
}

static bool refuse_empty(const Listing *listing, const char *source, Error *error)
{
    const PictureList *list = listing->list;
    const NameList *held = list->left_out.count    ? &list->left_out
                           : listing->broken.count ? &listing->broken
                                                   : &list->others;
    return error_input(error, "%s holds no pictures%s%s%s; name a folder, zip or tar of " PICTURE_FORMATS " files",
                       source,
                       held->count == 0           ? ""
                       : held == &listing->broken ? ", but links that lead nowhere, such as "
                                                  : ", but files such as ",
                       held->count ? held->items[0] : "",
                       held == &list->others && held->count && archive_stem(held->items[0])
                           ? ", and an archive within another is not opened"
                           : "");
}

bool picture_list(PictureList *out, Arena *arena, FileStore *store, Dataset *dataset, const DataOptions *options,
                  DataSplit split, Error *error)
{
    *out = (PictureList){.root = file_store_path(store)};
    Listing listing = {out, arena, store, options, .excludes = ARENA_NEW(arena, bool, options->exclude.count)};
    listing.held = split == DATA_TRAIN && options->val_path ? name_of_held(arena, store, options) : NULL;
    if (!sort_out(&listing, error) ||
        (out->pictures.count == 0 && !file_store_is_archived(store) && !open_archives(&listing, error)))
        return false;
    dataset->is_of_another_kind = out->pictures.count == 0;
    if (!out->pictures.items)
        return refuse_empty(&listing, dataset->schema.source, error);
    if (out->archives.count > 1) {
        merge_archives(out, arena, options->labels == LABELS_FOLDERS);
    } else if (out->archives.items) {
        out->root = path_join(arena, out->root, out->archives.items[0]);
        for (int64_t i = 0; i < out->pictures.count; i++)
            out->pictures.items[i].path += strlen(out->archives.items[0]) + 1;
    }
    if (file_store_is_archived(store))
        drop_outer_folders(out, arena, options->trained);
    qsort(out->pictures.items, (size_t)out->pictures.count, sizeof *out->pictures.items, compare_pictures);
    if (!dataset->is_quiet)
        warn_of_the_missed(&listing, split);
    return true;
}
