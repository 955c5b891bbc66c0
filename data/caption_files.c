/* Finds each picture's caption. A file of its own comes before a table, and that before data.caption; the name of a
 * folder such as "10_sks dog" is the last resort. */
#include "data/caption_files.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "data/caption_table.h"
#include "data/captions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SHOWN = 3, MOST_DIGITS = 3 };

typedef struct {
    Arena *arena;
    FileStore *store;
    const PictureList *list;
    NameList names;   /* of the pictures, in the store */
    const char **own; /* by picture; NULL where there is none so far */
    bool *used;
    bool is_quiet;
} Search;

/* A text's faults are told with its path. */
static bool blame(const Search *search, const char *name, Error *error)
{
    return error_context(error, "%s", path_join(search->arena, file_store_path(search->store), name));
}

/* ---- Tables ---- */

typedef struct {
    NameIndex whole, bare; /* the pictures, by their names in the store, and without their folders */
    Occurrences folders;   /* that they are in */
    NameList absent;
} Lookup;

/* With its slash; "" at the top. */
static const char *folder_of(Arena *arena, const char *name)
{
    return text_format(arena, "%.*s", (int)(path_name(name) - name), name);
}

static Lookup lookup_of(Arena *arena, NameList names)
{
    const char **bare = ARENA_NEW(arena, const char *, names.count),
               **folders = ARENA_NEW(arena, const char *, names.count);
    for (int64_t i = 0; i < names.count; i++) {
        bare[i] = path_name(names.items[i]);
        folders[i] = folder_of(arena, names.items[i]);
    }
    return (Lookup){name_index(arena, names.items, names.count), name_index(arena, bare, names.count),
                    .folders = names_count(arena, folders, names.count)};
}

/* A path is from the table's folder or from the top, perhaps after folders of another machine. Once it leads to a
 * folder of pictures, a namesake elsewhere is another picture. -1 if there is none. */
static int64_t find_picture(const Search *search, const Lookup *lookup, const char *table, const char *written)
{
    Arena *arena = search->arena;
    const char *home = folder_of(arena, table);
    char *path = text_copy(arena, written);
    for (char *slash = path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    for (const char *tail = path; tail; tail = strchr(tail, '/') ? strchr(tail, '/') + 1 : NULL) {
        const char *const readings[] = {text_format(arena, "%s%s", home, tail), tail};
        for (int i = 0; i < (strchr(tail, '/') ? 2 : 1); i++) {
            const int64_t found = name_index_find(&lookup->whole, arena, readings[i]);
            if (found >= 0 || occurrences_find(&lookup->folders, folder_of(arena, readings[i])))
                return found;
        }
    }
    const Occurrence *bare = occurrences_find(&lookup->bare.exact, path);
    const char *only = bare && bare->count == 1 ? search->list->pictures.items[bare->first].name : NULL;
    return only && text_starts_with(only, home) ? bare->first : -1;
}

static bool read_table(Search *search, Lookup *lookup, const char *name, Error *error)
{
    StoredFile file = {0};
    CaptionRows rows = {0};
    const bool read = file_store_read(&file, search->store, name, error) &&
                      caption_table_parse(&rows, search->arena, file.contents, name, error);
    file_store_release(&file);
    for (int64_t i = 0; read && i < rows.count; i++) {
        const int64_t picture = find_picture(search, lookup, name, rows.items[i].file);
        const char *caption = caption_tidied(search->arena, rows.items[i].caption);
        if (picture < 0)
            LIST_PUSH(search->arena, lookup->absent, rows.items[i].file);
        else if (caption && search->own[picture] && !text_equal(caption, search->own[picture]))
            return error_input(error, "%s is given two captions, '%.80s' and '%.80s'; keep one", rows.items[i].file,
                               search->own[picture], caption);
        else if (caption)
            search->own[picture] = caption;
    }
    return read;
}

static bool read_tables(Search *search, Error *error)
{
    const NameList others = search->list->others;
    Lookup lookup = {0};
    for (int64_t i = 0; i < others.count; i++) {
        if (!is_caption_table(others.items[i]))
            continue;
        if (lookup.whole.exact.count == 0)
            lookup = lookup_of(search->arena, search->names);
        search->used[i] = true;
        if (!read_table(search, &lookup, others.items[i], error))
            return blame(search, others.items[i], error);
    }
    if (lookup.absent.count && !search->is_quiet)
        warning("the metadata of %s has captions for %" PRId64 " files that are not among its pictures: %s",
                file_store_path(search->store), lookup.absent.count,
                names_brief(search->arena, lookup.absent.items, lookup.absent.count, MOST_SHOWN));
    return true;
}

/* ---- A file for each picture ---- */

enum { BESIDE_FORMS = 4 };

/* For a.jpg, the forms are a.txt, a.jpg.txt, and the same with .caption. */
static const char *name_beside(Arena *arena, const char *picture, int form)
{
    const char *dot = form % 2 ? NULL : strrchr(path_name(picture), '.');
    return text_format(arena, "%.*s.%s", (int)(dot ? (size_t)(dot - picture) : strlen(picture)), picture,
                       form < 2 ? "txt" : "caption");
}

/* Marks each file that has the very name of a picture's caption. */
static void mark_beside(bool *marks, Arena *arena, const PictureList *list, const Occurrences *others)
{
    for (int64_t i = 0; others->count && i < list->pictures.count; i++)
        for (int form = 0; form < BESIDE_FORMS; form++) {
            const Occurrence *found = occurrences_find(others, name_beside(arena, list->pictures.items[i].name, form));
            if (found)
                marks[found->first] = true;
        }
}

void caption_files_mark(bool *used, Arena *arena, const PictureList *list)
{
    const Occurrences others = names_count(arena, list->others.items, list->others.count);
    mark_beside(used, arena, list, &others);
}

static bool read_beside(const char **out, const Search *search, const char *name, Error *error)
{
    StoredFile file = {0};
    const char *text = NULL;
    const bool read = file_store_read(&file, search->store, name, error) &&
                      caption_file_parse(&text, search->arena, file.contents, error);
    file_store_release(&file);
    *out = read ? caption_tidied(search->arena, text) : NULL;
    return read || blame(search, name, error);
}

static bool read_files_beside(Search *search, Error *error)
{
    const NameList others = search->list->others;
    const NameIndex index = name_index(search->arena, others.items, others.count);
    const int64_t *order = file_store_order(search->arena, search->store, search->names);
    /* Such a file is no other picture's that is spelled otherwise. */
    bool *taken = ARENA_NEW(search->arena, bool, others.count);
    mark_beside(taken, search->arena, search->list, &index.exact);
    NameList both = {0};
    for (const int64_t *picture = order; picture < order + search->names.count; picture++) {
        const char *caption = NULL, **own = &search->own[*picture];
        for (int form = 0; !caption && form < BESIDE_FORMS; form++) {
            const char *name = name_beside(search->arena, search->names.items[*picture], form);
            const int64_t found = name_index_find(&index, search->arena, name);
            if (found < 0 || (taken[found] && !text_equal(others.items[found], name)))
                continue;
            search->used[found] = true;
            if (!read_beside(&caption, search, others.items[found], error))
                return false;
            if (caption && *own && !text_equal(caption, *own))
                LIST_PUSH(search->arena, both, others.items[found]);
        }
        *own = caption ? caption : *own;
    }
    if (both.count && !search->is_quiet)
        warning("the metadata of %s has other captions than %s, which are the ones that are used",
                file_store_path(search->store), names_brief(search->arena, both.items, both.count, MOST_SHOWN));
    return true;
}

/* ---- Folders ---- */

/* What a picture's folders say of it. */
typedef struct {
    const char *class_name, *counted; /* the second is a folder such as "10_sks dog"; either may be NULL */
    const char *words;                /* "sks dog" */
    int64_t repeats;
} Place;

/* A longer number is a year or a date. */
static bool is_counted(const char *folder)
{
    const size_t digits = strspn(folder, "0123456789");
    return digits > 0 && digits <= MOST_DIGITS && folder[digits] == '_';
}

/* The set's own folder may be the counted one. The innermost counts. */
static Place place_of(Arena *arena, const char *root, const char *path)
{
    Place place = {.counted = is_counted(root) ? root : NULL, .repeats = 1};
    for (char *rest = text_copy(arena, path); strchr(rest, '/');) {
        const char *folder = strsep(&rest, "/");
        place.class_name = place.class_name ? place.class_name : folder;
        place.counted = is_counted(folder) ? folder : place.counted;
    }
    if (place.counted) {
        place.repeats = strtoll(place.counted, NULL, 10);
        place.class_name = place.words = caption_tidied(arena, strchr(place.counted, '_') + 1);
    }
    return place;
}

static void tell_repeats(Arena *arena, NameList counted)
{
    const Occurrences folders = names_count(arena, counted.items, counted.count);
    NameList lines = {0};
    for (int64_t i = 0; i < folders.count; i++)
        LIST_PUSH(
            arena, lines,
            text_format(arena, "'%s' %lld times", folders.items[i].text, strtoll(folders.items[i].text, NULL, 10)));
    note("by their names, an epoch sees the folders %s\n",
         names_brief(arena, lines.items, lines.count, (int64_t)2 * MOST_SHOWN));
}

static bool refuse_lacking(const Search *search, NameList lacking, Error *error)
{
    Arena *arena = search->arena;
    NameList unused = {0};
    for (int64_t i = 0; i < search->list->others.count; i++)
        if (!search->used[i])
            LIST_PUSH(arena, unused, search->list->others.items[i]);
    return error_input(error,
                       "%s has no caption for %" PRId64 " of its %" PRId64 " pictures: %s. Write each in a .txt "
                       "file of the picture's name, beside it, or in a metadata.jsonl or metadata.csv; or give one for "
                       "all that lack it in data.caption%s%s",
                       file_store_path(search->store), lacking.count, search->names.count,
                       names_brief(arena, lacking.items, lacking.count, MOST_SHOWN),
                       unused.count ? ". These files have no such name: " : "",
                       names_brief(arena, unused.items, unused.count, MOST_SHOWN));
}

static bool complete(FileCaptions *out, const Search *search, const DataOptions *options, Error *error)
{
    Arena *arena = search->arena;
    const PictureList *list = search->list;
    const char *root = path_name(path_resolve(arena, list->root));
    int64_t *repeats = ARENA_NEW(arena, int64_t, list->pictures.count);
    NameList lacking = {0}, counted = {0};
    for (int64_t i = 0; i < list->pictures.count; i++) {
        const Place place = place_of(arena, root, list->pictures.items[i].path);
        if (place.repeats == 0)
            return error_input(error,
                               "%s: to a model that reads text, the number before the folder '%s' is how often an "
                               "epoch sees it; rename it, or name it in data.exclude",
                               list->root, place.counted);
        repeats[i] = place.repeats;
        if (place.repeats > 1)
            LIST_PUSH(arena, counted, place.counted);
        if (!caption_compose(&out->captions[i], arena, options, search->own[i], place.class_name, place.words, error))
            return blame(search, search->names.items[i], error);
        if (!out->captions[i])
            LIST_PUSH(arena, lacking, search->names.items[i]);
    }
    if (lacking.count)
        return refuse_lacking(search, lacking, error);
    if (counted.count && !search->is_quiet)
        tell_repeats(arena, counted);
    out->repeats = counted.count ? repeats : NULL;
    return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
bool caption_files_read(FileCaptions *out, bool *used, Arena *arena, FileStore *store, const PictureList *list,
                        const DataOptions *options, bool is_quiet, Error *error)
{
    const int64_t count = list->pictures.count;
    Search search = {arena, store, list, .own = ARENA_NEW(arena, const char *, count), used, is_quiet};
    for (int64_t i = 0; i < count; i++)
        LIST_PUSH(arena, search.names, list->pictures.items[i].name);
    *out = (FileCaptions){.captions = ARENA_NEW(arena, const char *, count)};
    return read_tables(&search, error) && read_files_beside(&search, error) && complete(out, &search, options, error);
}
