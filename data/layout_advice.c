/* Each suspicion is a function that warns, with the setting that would act on it. */
#include "data/layout_advice.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "data/file_store.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define IF_CLASSES "data.labels=folders says that they are classes"

enum { MOST_SHOWN = 3 };

static const char *const training_words[] = {"train", "training", "trainset", "trainval", NULL};
static const char *const held_words[] = {"val", "valid", "validation", "test",    "testing", "testset", "valset",
                                         "dev", "eval",  "evaluation", "holdout", "heldout", NULL};

/* ---- Names ---- */

static bool has_word(const char *name, const char *const *words)
{
    return *name_find_word(name, words).text;
}

/* NULL if no name has one. */
static const char *find_with_word(NameList names, const char *const *words)
{
    for (int64_t i = 0; i < names.count; i++)
        if (has_word(names.items[i], words))
            return names.items[i];
    return NULL;
}

/* The one for training, if another is held out; otherwise NULL. */
static const char *find_training(NameList names)
{
    const char *training = find_with_word(names, training_words), *held = find_with_word(names, held_words);
    return held && held != training ? training : NULL;
}

/* The distinct paths of the folders at that depth, where 1 is the top; or with `own_names`, their last parts. */
static NameList folders_at(Arena *arena, NameList paths, int depth, bool own_names)
{
    NameList found = {0}, distinct = {0};
    const char *previous = NULL;
    for (int64_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i], *name = path, *end = strchr(path, '/');
        for (int level = 1; end && level < depth; level++)
            end = strchr(name = end + 1, '/');
        if (!end || (previous && strncmp(previous, path, (size_t)(end + 1 - path)) == 0))
            continue;
        previous = path;
        name = own_names ? name : path;
        LIST_PUSH(arena, found, text_format(arena, "%.*s", (int)(end - name), name));
    }
    const Occurrences counted = names_count(arena, found.items, found.count);
    for (int64_t i = 0; i < counted.count; i++)
        LIST_PUSH(arena, distinct, counted.items[i].text);
    return distinct;
}

static const char *brief(Arena *arena, NameList names)
{
    return names_brief(arena, names.items, names.count, MOST_SHOWN);
}

/* ---- Splits ---- */

bool layout_check_splits(const Layout *layout, Error *error)
{
    static const char *const plain[] = {"train", "training", "val", "valid", "validation", "test", "testing", NULL};
    Arena arena = {0};
    const NameList tops = folders_at(&arena, layout->paths, 1, true);
    const char *training = find_with_word(tops, training_words);
    for (int64_t i = 0; i < tops.count; i++)
        training = name_is_among(tops.items[i], plain) ? training : NULL;
    const bool good = !training || error_input(error,
                                               "the folders in %s look like splits, not classes; set data.path=%s, and "
                                               "data.val_path to the validation folder",
                                               layout->root, path_join(&arena, layout->root, training));
    arena_free(&arena);
    return good;
}

bool layout_check_archives(const Layout *layout, const NameList *archives, Error *error)
{
    const char *training = find_training(*archives);
    return !training ||
           error_input(error,
                       "%s holds archives of several splits, such as %s and %s; set data.path and "
                       "data.val_path each to one archive, to a folder, or to a pattern such as '%s/*train*'",
                       layout->root, training, find_with_word(*archives, held_words), layout->root);
}

static bool warn_of_splits(Arena *arena, const Layout *layout, NameList tops)
{
    const NameList inner = folders_at(arena, layout->paths, 2, true);
    const int64_t pairs = folders_at(arena, layout->paths, 2, false).count;
    const char *training = find_training(tops);
    /* Under any name, splits have the same classes in them. */
    const bool repeat =
        layout->has_classes && inner.count > 1 && 2 * pairs >= 3 * inner.count && 2 * pairs > tops.count * inner.count;
    if (!training && find_training(inner))
        warning("the folders in %s have splits in them (%s), and all are trained on; leave some out, as with "
                "data.exclude=\"'*/%s'\"",
                layout->root, brief(arena, inner), find_with_word(inner, held_words));
    else if (training)
        warning("%s look like splits of %s, not classes, and all are trained on; set %s=%s. " IF_CLASSES,
                brief(arena, tops), layout->root, layout->key, path_join(arena, layout->root, training));
    else if (repeat)
        warning(
            "%s are taken for the classes of %s, but have the same folders in them (%s), as splits do; if so, set %s "
            "to one of them. " IF_CLASSES,
            brief(arena, tops), layout->root, brief(arena, inner), layout->key);
    else
        return false;
    return true;
}

/* Of the paths, those below a folder, without that folder's name. */
static NameList paths_below(Arena *arena, NameList paths, const char *folder)
{
    NameList below = {0};
    for (int64_t i = 0; i < paths.count; i++)
        if (text_starts_with(paths.items[i], folder) && paths.items[i][strlen(folder)] == '/')
            LIST_PUSH(arena, below, paths.items[i] + strlen(folder) + 1);
    return below;
}

/* One that has most of the pictures, and alone has folders in it; one that is named as a split is, and has; or one that
 * has the other classes in it again. */
static const char *find_outer_folder(Arena *arena, const Layout *layout, NameList tops)
{
    const NameList pairs = folders_at(arena, layout->paths, 2, false);
    const Occurrences classes = names_count(arena, tops.items, tops.count);
    NameList outers = {0}, repeating = {0};
    for (int64_t i = 0; i < pairs.count; i++) {
        const char *inner = path_name(pairs.items[i]), *outer = path_parent(arena, pairs.items[i]);
        LIST_PUSH(arena, outers, outer);
        if (!text_equal(inner, outer) && occurrences_find(&classes, inner))
            LIST_PUSH(arena, repeating, outer);
    }
    const Occurrences with_folders = names_count(arena, outers.items, outers.count),
                      with_classes = names_count(arena, repeating.items, repeating.count);
    for (int64_t i = 0; i < with_folders.count; i++) {
        const Occurrence *outer = &with_folders.items[i], *again = occurrences_find(&with_classes, outer->text);
        const bool is_split = name_is_among(outer->text, training_words) || name_is_among(outer->text, held_words);
        if ((is_split && outer->count > 1) || (again && again->count > 1) ||
            (with_folders.count == 1 && 2 * paths_below(arena, layout->paths, outer->text).count > layout->paths.count))
            return outer->text;
    }
    return NULL;
}

static bool warn_of_outer_folder(Arena *arena, const Layout *layout, NameList tops)
{
    const char *outer = find_outer_folder(arena, layout, tops);
    if (!outer)
        return false;
    const NameList below = paths_below(arena, layout->paths, outer);
    const char *path = path_join(arena, layout->root, outer);
    for (int depth = 1; depth <= STORE_MAX_DEPTH; depth++) {
        const NameList inner = folders_at(arena, below, depth, true);
        if (inner.count > 1)
            warning(
                "%s is taken for one class of %s, but has folders in it (%s); if those are the classes, set %s=%s, or "
                "leave it out with data.exclude. data.labels=folders says that it is a class",
                outer, layout->root, brief(arena, inner), layout->key, path);
        if (inner.count != 1)
            return inner.count > 1;
        path = path_join(arena, path, inner.items[0]);
    }
    return false;
}

/* ---- Shards ---- */

bool names_are_serial(const char *const *names, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const char *first = names[0], *name = names[i];
        /* ImageNet's classes go by WordNet's numbers, as in n01440764. */
        if (*name == 'n' && strspn(name + 1, DIGITS) == 8)
            return false;
        while (*(first += strspn(first, DIGITS)) == *(name += strspn(name, DIGITS)) && *name)
            first++, name++;
        if (*first != *name)
            return false;
    }
    return true;
}

static int64_t number_in(const char *name)
{
    return strtoll(name + strcspn(name, DIGITS), NULL, 10);
}

/* Whether each picture is in the folder that its own name picks: by its first letters, or by a range of numbers. */
static bool are_filed_by_name(Arena *arena, const Layout *layout, NameList tops)
{
    const Occurrences folders = names_count(arena, tops.items, tops.count);
    Range *numbers = ARENA_NEW(arena, Range, tops.count);
    bool by_letters = true;
    for (int64_t i = 0; i < layout->paths.count; i++) {
        const char *path = layout->paths.items[i], *name = path_name(path);
        const size_t length = strcspn(path, "/");
        by_letters &= length <= 3 && strspn(path, DIGITS "abcdef") == length && strncmp(path, name, length) == 0 &&
                      isxdigit((unsigned char)name[length]);
        Range *range = &numbers[occurrences_find(&folders, text_format(arena, "%.*s", (int)length, path))->first];
        const int64_t number = int_min(number_in(name), INT64_MAX - 1);
        *range = (Range){range->end ? int_min(range->begin, number) : number, int_max(range->end, number + 1)};
    }
    /* Classes that were saved one after another run on too, but are not all of one size. */
    bool by_ranges = names_are_serial(tops.items, tops.count) && range_length(numbers[0]) > 1;
    for (int64_t i = 1; i < tops.count; i++)
        by_ranges &= numbers[i].begin >= numbers[i - 1].end &&
                     (i + 1 == tops.count || range_length(numbers[i]) == range_length(numbers[0]));
    return by_letters || by_ranges;
}

bool name_suits_a_shard(const char *name)
{
    static const char *const words[] = {"shard", "part", "batch", "chunk",  "split", "fold",    "images",  "imgs",
                                        "vol",   "disk", "set",   "folder", "data",  "dataset", "archive", NULL};
    return has_word(name, words) || has_word(name, training_words) || has_word(name, held_words) ||
           strspn(name + strcspn(name, DIGITS), DIGITS) >= 3;
}

static bool warn_of_shards(Arena *arena, const Layout *layout, NameList tops)
{
    if (tops.count < 2 || !((names_are_serial(tops.items, tops.count) && name_suits_a_shard(tops.items[0])) ||
                            are_filed_by_name(arena, layout, tops)))
        return false;
    warning(
        "%s are taken for the classes of %s, but look like numbered shards; if so, set data.labels=none. " IF_CLASSES,
        brief(arena, tops), layout->root);
    return true;
}

/* ---- Classes that are lost or doubled ---- */

static void warn_of_doubles(Arena *arena, const Layout *layout, NameList tops)
{
    const NameIndex index = name_index(arena, tops.items, tops.count);
    for (int64_t i = 0; i < tops.count; i++) {
        const int64_t first = occurrences_find(&index.folded, name_fold(arena, tops.items[i]))->first;
        if (first != i) {
            warning("'%s' and '%s' are two classes of %s, though their names are so alike; if they are one, merge them",
                    tops.items[first], tops.items[i], layout->root);
            return;
        }
    }
}

static void warn_of_label_files(const Layout *layout, bool is_flat)
{
    static const char *const endings[] = {".csv", ".tsv", ".jsonl", ".json", ".cls.txt"};
    for (int64_t i = 0; i < layout->others.count; i++) {
        const char *name = layout->others.items[i];
        for (int j = 0; is_flat && j < COUNT_OF(endings); j++) {
            if (text_ends_with(name, endings[j])) {
                warning(
                    "%s has no classes, since files such as %s are not read; classes come from folders, or from .cls "
                    "files. data.labels=none says that none are wanted",
                    layout->root, name);
                return;
            }
        }
        const char *slash = strchr(name, '/');
        if (layout->has_classes && slash && text_equal(slash, "/labels.csv")) {
            warning("the class %.*s of %s has a labels.csv, as a folder of ftrain's samples does; if it is one, leave "
                    "it out "
                    "with data.exclude. data.labels=folders says that it is a class",
                    (int)(slash - name), name, layout->root);
            return;
        }
    }
}

void layout_warn(const Layout *layout)
{
    Arena arena = {0};
    const NameList tops = folders_at(&arena, layout->paths, 1, true);
    if (!layout_warn_of_masks(layout) && !warn_of_splits(&arena, layout, tops) && layout->has_classes &&
        !warn_of_outer_folder(&arena, layout, tops) && !warn_of_shards(&arena, layout, tops))
        warn_of_doubles(&arena, layout, tops);
    warn_of_label_files(layout, tops.count == 0);
    arena_free(&arena);
}
