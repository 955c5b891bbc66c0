/* Goes by the names that Hugging Face's libraries give to shards. */
#include "core/io/weight_shards.h"

#include "core/base/names.h"
#include "core/base/text.h"
#include "core/io/download.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

enum { NUMBER_DIGITS = 5 };

/* Where a shard's own number is in its path. NULL if it is named otherwise. */
static const char *shard_number(const char *path)
{
    for (const char *dash = path_name(path); (dash = strchr(dash, '-')); dash++)
        if (fnmatch("-" NUMBER "-of-" NUMBER ".*", dash, 0) == 0)
            return dash + 1;
    return NULL;
}

static bool read_index(NameList *out, Arena *arena, const char *path, Error *error)
{
    json_t *index = NULL, *name = NULL;
    if (!download_json(&index, path, 0, error))
        return false;
    json_t *map = json_object_get(index, "weight_map");
    bool good = json_object_size(map) > 0 || error_input(error, "%s has no weight_map; download it again", path);
    NameList shards = {0};
    const char *tensor = NULL, *folder = path_parent(arena, path);
    json_object_foreach (map, tensor, name) {
        const char *shard = path_join(arena, folder, json_is_string(name) ? json_string_value(name) : "");
        if (good && !path_is_file(shard))
            good = error_input(error, "the shard %s is missing, where %s puts '%s'; download it", shard, path, tensor);
        LIST_PUSH(arena, shards, shard);
    }
    json_decref(index);
    const Occurrences distinct = names_count(arena, shards.items, shards.count);
    for (int64_t i = 0; i < distinct.count; i++)
        LIST_PUSH(arena, *out, distinct.items[i].text);
    return good;
}

bool weight_shards(NameList *out, const char **missing, Arena *arena, const char *path, Error *error)
{
    *out = (NameList){0};
    *missing = NULL;
    if (text_ends_with(path, ".json"))
        return read_index(out, arena, path, error);
    if (path_is_folder(path)) {
        const NameList all = weight_sets(arena, path, false);
        for (int64_t i = 0; i < all.count; i++)
            if (strpbrk(path_name(all.items[i]), "0123456789") &&
                !text_starts_with(path_name(all.items[i]), "random_states"))
                LIST_PUSH(arena, *out, all.items[i]);
        return out->count > 1 || error_input(error, "%s has no numbered files of weights", path);
    }
    LIST_PUSH(arena, *out, path);
    const char *number = shard_number(path);
    const long count = number ? strtol(number + NUMBER_DIGITS + strlen("-of-"), NULL, 10) : 0;
    /* Some count from 0. */
    for (long i = 0; number && i <= count; i++) {
        const char *other = text_format(arena, "%.*s%05ld%s", (int)(number - path), path, i, number + NUMBER_DIGITS);
        if (!text_equal(other, path) && path_is_file(other))
            LIST_PUSH(arena, *out, other);
        else if (!text_equal(other, path) && i > 0 && !*missing)
            *missing = other;
    }
    *missing = out->count < count ? *missing : NULL;
    return true;
}

/* What the set is called, whatever its format and shards; NULL for a file of something else. The lower `*rank`, the
 * better the file stands for it. */
static const char *set_name(int *rank, Arena *arena, const char *name)
{
    static const char *const endings[] = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".tar", NULL};
    const char *index = text_ends_with(name, ".json") ? strstr(name, ".index.") : NULL;
    char *stem = text_format(arena, "%.*s", (int)(index ? (size_t)(index - name) : strlen(name)), name);
    char *ending = strrchr(stem, '.');
    if (*name == '.' || !ending || !name_is_among(ending, endings))
        return NULL;
    *rank = 2 * !text_equal(ending, endings[0]) + !index;
    const char *number = shard_number(stem);
    *(number ? stem + (number - 1 - stem) : ending) = '\0';
    return text_equal(stem, "pytorch_model") ? "model" : stem;
}

static void add_sets(NameList *sets, Arena *arena, const char *folder)
{
    enum { RANKS = 4 };
    NameList names, found = {0}, files = {0};
    Error unlisted;
    if (!folder_list(&names, arena, folder, &unlisted))
        return;
    for (int wanted = 0; wanted < RANKS; wanted++) {
        for (int64_t i = 0; i < names.count; i++) {
            int rank = 0;
            const char *name = set_name(&rank, arena, names.items[i]), *path = path_join(arena, folder, names.items[i]);
            if (name && rank == wanted && path_is_file(path)) {
                LIST_PUSH(arena, found, name);
                LIST_PUSH(arena, files, path);
            }
        }
    }
    const Occurrences distinct = names_count(arena, found.items, found.count);
    for (int64_t i = 0; files.items && i < distinct.count; i++)
        LIST_PUSH(arena, *sets, files.items[distinct.items[i].first]);
}

NameList weight_sets(Arena *arena, const char *folder, bool within)
{
    NameList sets = {0}, inner = {0};
    Error unlisted;
    folder = download_snapshot(arena, folder);
    if (within)
        folder_list(&inner, arena, folder, &unlisted);
    else
        add_sets(&sets, arena, folder);
    for (int64_t i = 0; i < inner.count; i++)
        if (*inner.items[i] != '.' && !path_is_link(path_join(arena, folder, inner.items[i])))
            add_sets(&sets, arena, path_join(arena, folder, inner.items[i]));
    return sets;
}
