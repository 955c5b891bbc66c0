/* Segmentation sets keep a mask for each picture: in a folder of their own, or beside it under a like name. */
#include "data/layout_advice.h"

#include "core/base/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char *const mask_words[] = {
    "mask",   "masks",   "seg",   "segs",   "segmentation", "segmentations", "gt",
    "trimap", "trimaps", "label", "labels", "labelids",     "annotation",    "annotations",
    "anno",   "matte",   "alpha", "depth",  "truth",        "groundtruth",   NULL};
static const char *const picture_words[] = {"image",  "images", "img",   "imgs",   "jpegimages",
                                            "photos", "rgb",    "input", "frames", NULL};

/* The pictures that look like masks: how many, the first, and a glob for data.exclude that takes it. */
typedef struct {
    int64_t count;
    const char *example, *glob;
} Suspects;

static void suspect(Suspects *suspects, const char *path, const char *glob)
{
    if (suspects->count++ == 0)
        *suspects = (Suspects){1, path, glob};
}

static const char *without_ending(Arena *arena, const char *path)
{
    const char *dot = strrchr(path_name(path), '.');
    return dot ? text_format(arena, "%.*s", (int)(dot - path), path) : path;
}

/* Its folder and the numbers in its name, which a picture and its mask share. NULL if it has none. */
static const char *numbering(Arena *arena, const char *path)
{
    char *key = text_copy(arena, path), *end = key + (path_name(path) - path);
    for (const char *next = path_name(path); *next; next++)
        if (isdigit((unsigned char)*next) ||
            (next > path && isdigit((unsigned char)next[-1]) && strpbrk(next, "0123456789")))
            *end++ = isdigit((unsigned char)*next) ? *next : '_';
    *end = '\0';
    return *path_name(key) ? key : NULL;
}

/* NULL unless a folder on the path has one of the words. */
static const char *folder_with(Arena *arena, const char *path, const char *const *words)
{
    for (const char *name = path, *end; (end = strchr(name, '/')); name = end + 1) {
        const char *folder = text_format(arena, "%.*s", (int)(end - name), name);
        if (*name_find_word(folder, words).text)
            return folder;
    }
    return NULL;
}

/* Classes may be called "mask" and "no_mask", so the other folder must be named for holding the pictures. */
static void find_by_folders(Suspects *suspects, Arena *arena, NameList paths)
{
    const char *masks = NULL;
    bool has_pictures = false;
    for (int64_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        const size_t length = (size_t)(path_name(path) - path);
        if (i == 0 || strncmp(paths.items[i - 1], path, length) != 0 || strchr(paths.items[i - 1] + length, '/')) {
            masks = folder_with(arena, path, mask_words);
            has_pictures |= !masks && folder_with(arena, path, picture_words);
        }
        if (masks)
            suspect(suspects, path, masks);
    }
    suspects->count = has_pictures ? suspects->count : 0;
}

/* A mask has such a word in its name. Its picture has none, and has the same numbers, or the rest of its name. */
static void find_by_names(Suspects *suspects, Arena *arena, NameList paths, const char *const *stems)
{
    LIST(int64_t) named = {0};
    for (int64_t i = 0; i < paths.count; i++)
        if (*name_find_word(path_name(stems[i]), mask_words).text)
            LIST_PUSH(arena, named, i);
    NameList keys = {0};
    for (int64_t i = 0, next = 0; named.items && i < paths.count; i++) {
        if (next < named.count && named.items[next] == i) {
            next++;
            continue;
        }
        const char *numbers = numbering(arena, stems[i]);
        LIST_PUSH(arena, keys, path_name(stems[i]));
        if (numbers)
            LIST_PUSH(arena, keys, numbers);
    }
    const Occurrences pictures = names_count(arena, keys.items, keys.count);
    for (int64_t i = 0; i < named.count; i++) {
        const char *stem = stems[named.items[i]], *name = path_name(stem), *numbers = numbering(arena, stem);
        const Label word = name_find_word(name, mask_words);
        const char *at = strstr(name, word.text), *after = at + strlen(word.text);
        const char *rest =
            at > name ? text_format(arena, "%.*s", (int)(at - 1 - name), name) : after + (*after != '\0');
        if (occurrences_find(&pictures, rest) || (numbers && occurrences_find(&pictures, numbers)))
            suspect(suspects, paths.items[named.items[i]],
                    at > name ? text_format(arena, "*%c%s*", at[-1], word.text)
                              : text_format(arena, "%.*s*", (int)(after + (*after != '\0') - name), name));
    }
}

bool layout_warn_of_masks(const Layout *layout)
{
    Arena arena = {0};
    const NameList paths = layout->paths;
    const char **stems = ARENA_NEW(&arena, const char *, paths.count);
    for (int64_t i = 0; i < paths.count; i++)
        stems[i] = without_ending(&arena, paths.items[i]);
    Suspects suspects = {0};
    find_by_folders(&suspects, &arena, paths);
    if (suspects.count == 0)
        find_by_names(&suspects, &arena, paths, stems);
    /* In order of their paths, names that differ only in their endings are neighbours. */
    int64_t twins = 0;
    for (int64_t i = 1; i < paths.count; i++)
        twins += text_equal(stems[i - 1], stems[i]) && !text_equal(paths.items[i - 1], paths.items[i]);
    if (suspects.count)
        warning("%" PRId64 " of the pictures in %s, such as %s, look like masks of others, and are trained on too; "
                "data.exclude=\"'%s'\" leaves such ones out",
                suspects.count, layout->root, suspects.example, suspects.glob);
    else if (4 * twins > paths.count)
        warning("%" PRId64 " pictures in %s differ from another only in their ending, as masks and copies do, and are "
                "trained on too; data.exclude=\"'*.png'\" or the like leaves them out",
                twins, layout->root);
    arena_free(&arena);
    return suspects.count;
}
