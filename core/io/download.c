/* Finds, maps and parses downloaded files. */
#include "core/io/download.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <stdlib.h>
#include <string.h>

bool download_map(Mapping *out, const char *path, Error *error)
{
    if (!file_map(out, path, error))
        return false;
    if (out->size ? file_refuse_lfs_pointer(out, error) : error_input(error, "it is empty; copy or download it again"))
        return true;
    file_unmap(out);
    return error_context(error, "%s", path);
}

bool download_json(json_t **out, const char *path, size_t flags, Error *error)
{
    *out = NULL;
    Mapping file;
    if (!download_map(&file, path, error))
        return false;
    json_error_t syntax;
    json_t *root = json_loadb((const char *)file.bytes, (size_t)file.size, flags, &syntax);
    file_unmap(&file);
    if (!json_is_object(root)) {
        error_input(error, "%s:%d: it is truncated or damaged (%s); copy or download it again", path,
                    root ? 1 : syntax.line, root ? "not a JSON object" : syntax.text);
        json_decref(root);
        return false;
    }
    *out = root;
    return true;
}

const char *download_cache_folder(Arena *arena, const char *name)
{
    static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                            {"HUGGINGFACE_HUB_CACHE", ""},
                                            {"HF_HOME", "/hub"},
                                            {"XDG_CACHE_HOME", "/huggingface/hub"}};
    const char *slash = strchr(name, '/'), *cache = "~/.cache/huggingface/hub";
    if (!slash || slash != strrchr(name, '/') || strchr("./", *name) || !slash[1] ||
        text_ends_with(name, ".safetensors"))
        return NULL;
    for (int i = COUNT_OF(places) - 1; i >= 0; i--) {
        const char *value = getenv(places[i][0]);
        cache = value && *value ? text_format(arena, "%s%s", value, places[i][1]) : cache;
    }
    return text_format(arena, "%s/models--%.*s--%s", path_expand(arena, cache), (int)(slash - name), name, slash + 1);
}

const char *download_snapshot(Arena *arena, const char *folder)
{
    enum { LONGEST_COMMIT = 64 };
    const char *inside = path_join(arena, folder, "snapshots");
    const char *snapshots = path_is_folder(inside) ? inside : folder;
    NameList names;
    Error none;
    if (!path_same(snapshots, path_join(arena, snapshots, "../snapshots")) ||
        !folder_list(&names, arena, snapshots, &none))
        return folder;
    const char *commit = file_text(arena, path_join(arena, snapshots, "../refs/main"), LONGEST_COMMIT);
    for (int64_t i = 0; i < names.count; i++)
        if (names.count == 1 || text_starts_with(commit, names.items[i]))
            return path_join(arena, snapshots, names.items[i]);
    return folder;
}

const char *download_weights(Arena *arena, const char *stem)
{
    static const char *const variants[] = {"", ".bf16", ".fp32", ".fp16"};
    for (int i = 0; i < COUNT_OF(variants); i++) {
        const char *names[] = {text_format(arena, "%s.safetensors.index%s.json", stem, variants[i]),
                               text_format(arena, "%s.safetensors%s.index.json", stem, variants[i]),
                               text_format(arena, "%s%s.safetensors", stem, variants[i])};
        for (int name = 0; name < COUNT_OF(names); name++)
            if (path_is_file(names[name]))
                return names[name];
    }
    return text_format(arena, "%s.safetensors", stem);
}
