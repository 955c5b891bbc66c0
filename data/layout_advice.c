/* Each suspicion is a function that warns, with the setting that would act on it. */
#include "data/layout_advice.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "core/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define IF_CLASSES "data.labels=folders says that they are classes"

enum { MOST_SHOWN = 3 };

static const char *const training_words[] = {"train", "training", "trainset", "trainval", NULL};
static const char *const held_words[] = {"val", "valid", "validation", "test",    "testing", "testset", "valset",
                                         "dev", "eval",  "evaluation", "holdout", "heldout", NULL};
static const char *const mask_words[] = {"mask",
                                         "masks",
                                         "seg",
                                         "segs",
                                         "segmentation",
                                         "segmentations",
                                         "segmentationclass",
                                         "segmentationobject",
                                         "gt",
                                         "trimap",
                                         "trimaps",
                                         "label",
                                         "labels",
                                         "labelids",
                                         "annotation",
                                         "annotations",
                                         "anno",
                                         "matte",
                                         "alpha",
                                         "depth",
                                         "groundtruth",
                                         NULL};

/* ---- Names ---- */

/* Whether a word of the name is among `words`. Words are runs of letters, and a capital may start one: "trainA". */
static bool has_word(const char *name, const char *const *words)
{
    while (*name) {
        Label word = {{0}};
        size_t length = 0;
        while (isalpha((unsigned char)name[length]) &&
               !(length && isupper((unsigned char)name[length]) && islower((unsigned char)name[length - 1])))
            length++;
        memcpy(word.text, name, length < sizeof word.text ? length : 0);
        if (name_is_among(word.text, words))
            return true;
        name += length ? length : 1;
    }
    return false;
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

static bool warn_of_outer_folder(Arena *arena, const Layout *layout, NameList tops)
{
    for (int depth = 2; tops.count == 1; depth++) {
        const NameList inner = folders_at(arena, layout->paths, depth, true);
        if (inner.count == 0)
            break;
        if (inner.count == 1)
            continue;
        warning("%s is the only class of %s, and has folders in it (%s); if those are the classes, set %s=%s",
                tops.items[0], layout->root, brief(arena, inner), layout->key,
                path_join(arena, layout->root, folders_at(arena, layout->paths, depth - 1, false).items[0]));
        return true;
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

static bool warn_of_shards(Arena *arena, const Layout *layout, NameList tops)
{
    static const char *const words[] = {"shard", "part", "batch", "chunk",  "split", "fold",    "images", "imgs",
                                        "vol",   "disk", "set",   "folder", "data",  "archive", NULL};
    if (tops.count < 2)
        return false;
    const char *first = tops.items[0];
    /* As 00000 and 01000 are, and a camera's 100CANON. Classes such as digits have short numbers. */
    const bool has_long_numbers = strspn(first + strcspn(first, DIGITS), DIGITS) >= 3;
    if (!(names_are_serial(tops.items, tops.count) && (has_word(first, words) || has_long_numbers)) &&
        !are_filed_by_name(arena, layout, tops))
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

static void warn_of_label_files(const Layout *layout)
{
    for (int64_t i = 0; i < layout->others.count; i++) {
        const char *name = layout->others.items[i];
        if (!strchr(name, '/') && (text_ends_with(name, ".csv") || text_ends_with(name, ".jsonl"))) {
            warning("%s has no classes, since %s is not read; for classes, put the pictures in a folder for each",
                    layout->root, name);
            return;
        }
    }
}

/* ---- Masks ---- */

static const char *without_ending(Arena *arena, const char *name)
{
    const char *dot = strrchr(path_name(name), '.');
    return dot ? text_format(arena, "%.*s", (int)(dot - name), name) : name;
}

/* A glob for the folder of masks that the path goes through, or NULL. */
static const char *mask_folder(Arena *arena, const char *path)
{
    Label folder;
    for (const char *name = path, *end; (end = strchr(name, '/')); name = end + 1) {
        snprintf(folder.text, sizeof folder.text, "%.*s", (int)(end - name), name);
        if (name_is_among(folder.text, mask_words) || text_ends_with(folder.text, "_masks"))
            return text_format(arena, "%s%s", name == path ? "" : "*/", folder.text);
    }
    return NULL;
}

/* A glob for the picture if another is called as it is without its first or last word, and that means a mask. */
static const char *mask_affix(Arena *arena, const char *stem, const Occurrences *stems)
{
    static const char joints[] = "_-. ";
    const int length = (int)strlen(stem), first = (int)strcspn(stem, joints);
    int last = length;
    while (last > first && !strchr(joints, stem[last - 1]))
        last--;
    if (first == length)
        return NULL;
    if (name_is_among(stem + last, mask_words) && occurrences_find(stems, text_format(arena, "%.*s", last - 1, stem)))
        return text_format(arena, "*%s.*", stem + last - 1);
    if (occurrences_find(stems, stem + first + 1) && name_is_among(text_format(arena, "%.*s", first, stem), mask_words))
        return text_format(arena, "%.*s*", first + 1, stem);
    return NULL;
}

static bool warn_of_masks(Arena *arena, const Layout *layout)
{
    const NameList paths = layout->paths;
    const char **stems = ARENA_NEW(arena, const char *, paths.count),
               **bare = ARENA_NEW(arena, const char *, paths.count);
    for (int64_t i = 0; i < paths.count; i++)
        stems[i] = path_name(bare[i] = without_ending(arena, paths.items[i]));
    const Occurrences counted = names_count(arena, stems, paths.count);
    const char *example = NULL, *example_glob = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < paths.count; i++) {
        const char *glob = mask_affix(arena, stems[i], &counted);
        if (!glob && occurrences_find(&counted, stems[i])->count > 1)
            glob = mask_folder(arena, paths.items[i]);
        if (glob && count++ == 0)
            example = paths.items[i], example_glob = glob;
    }
    const int64_t twins = paths.count - names_count(arena, bare, paths.count).count;
    if (count)
        warning("%" PRId64 " of the pictures in %s, such as %s, look like masks of others, and are trained on too; "
                "data.exclude=\"'%s'\" leaves such ones out",
                count, layout->root, example, example_glob);
    else if (4 * twins > paths.count)
        warning("%" PRId64 " pictures in %s differ from another only in their ending, as masks and copies do, and are "
                "trained on too; data.exclude=\"'*.png'\" or the like leaves them out",
                twins, layout->root);
    return count;
}

void layout_warn(const Layout *layout)
{
    Arena arena = {0};
    const NameList tops = folders_at(&arena, layout->paths, 1, true);
    if (!warn_of_masks(&arena, layout) && !warn_of_splits(&arena, layout, tops) && layout->has_classes &&
        !warn_of_outer_folder(&arena, layout, tops) && !warn_of_shards(&arena, layout, tops))
        warn_of_doubles(&arena, layout, tops);
    if (tops.count == 0)
        warn_of_label_files(layout);
    arena_free(&arena);
}
