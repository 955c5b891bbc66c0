/* From a network's name to its files. */
#include "models/pretrained/locate.h"

#include "core/io/download.h"

#include <stdarg.h>
#include <string.h>

#define CONFIG_JSON "config.json"

const char *network_weights(Arena *arena, const char *folder, const NetworkFiles *files)
{
    const char *usual = download_weights(arena, path_join(arena, folder, files->stem));
    const char *older = text_format(arena, "%s.bin", path_join(arena, folder, files->torch_stem));
    return !path_is_file(usual) && path_is_file(older) ? older : usual;
}

/* Only under its usual name is a file sure to belong with the config beside it. */
static bool read_file(void *config, Arena *arena, const char *path, const NetworkFiles *files, Error *error)
{
    const char *folder = path_parent(arena, path), *name = path_name(path);
    const bool is_usual = text_starts_with(name, text_format(arena, "%s.", files->stem)) ||
                          text_starts_with(name, text_format(arena, "%s.", files->torch_stem));
    if (is_usual && path_is_file(path_join(arena, folder, CONFIG_JSON)))
        return hub_read(config, folder, CONFIG_JSON, files->read_keys, error);
    WeightFiles weights;
    const bool measured = weight_files_list(&weights, path, error) && files->measure(config, &weights, error);
    weight_files_close(&weights);
    return measured;
}

/* A pipeline's other parts may be hundreds of times its size. */
static const char *fetch_command(Arena *arena, const char *name, const NetworkFiles *files)
{
    if (files->fetched)
        return text_format(arena, "hf download %s %s", name, files->fetched);
    if (files->subfolder && !strcasestr(path_name(name), files->subfolder))
        return text_format(arena, "hf download %s --include '%s/*'", name, files->subfolder);
    return text_format(arena, "hf download %s config.json %s.safetensors", name, files->stem);
}

bool network_find(void *config, const char **weights, Arena *arena, const char *name, const NetworkFiles *files,
                  bool needs_weights, Error *error)
{
    path_refresh(name);
    if (text_equal(path_name(name), CONFIG_JSON))
        name = path_parent(arena, name);
    *weights = name;
    if (path_is_file(name))
        return read_file(config, arena, name, files, error);
    if (strlen(name) > 1 && text_ends_with(name, "/"))
        name = text_format(arena, "%.*s", (int)strlen(name) - 1, name);
    const char *cached = path_is_folder(name) ? NULL : download_cache_folder(arena, name);
    if (!cached && !path_is_folder(name))
        return error_input(error, "%s %s; give a folder, a file of weights, or a hub's name as OWNER/NAME", name,
                           path_absence(arena, name));
    const char *folder = download_snapshot(arena, cached ? cached : name);
    if (files->subfolder && path_is_folder(path_join(arena, folder, files->subfolder)))
        folder = path_join(arena, folder, files->subfolder);
    *weights = network_weights(arena, folder, files);

    const bool has_config = path_is_file(path_join(arena, folder, CONFIG_JSON));
    if (has_config && !hub_read(config, folder, CONFIG_JSON, files->read_keys, error))
        return false;
    const char *missing = !has_config                                ? CONFIG_JSON
                          : needs_weights && !path_is_file(*weights) ? path_name(*weights)
                                                                     : NULL;
    if (!missing)
        return true;
    if (!cached)
        return error_input(error, "%s has no %s; name a network's whole folder, or its file of weights", folder,
                           missing);
    if (path_is_folder(cached))
        return error_input(error, "%s has no %s in %s; fetch it with: %s", name, missing, folder,
                           fetch_command(arena, name, files));
    return error_input(error,
                       "%s %s, and is not in Hugging Face's cache, %s. If it is the hub's name, fetch it with: %s",
                       name, path_absence(arena, name), path_parent(arena, cached), fetch_command(arena, name, files));
}

bool network_find_part(void *config, const char **weights, Arena *arena, const char *folder, const char *name,
                       const NetworkFiles *files, Error *error)
{
    if (name && !(path_is_file(name) && path_is_file(path_join(arena, folder, CONFIG_JSON))))
        return network_find(config, weights, arena, name, files, false, error);
    *weights = name ? name : network_weights(arena, folder, files);
    return hub_read(config, folder, CONFIG_JSON, files->read_keys, error);
}

Shape stored_shape(const WeightFiles *files, const char *format, ...)
{
    Label ending;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ending.text, sizeof ending.text, format, arguments);
    va_end(arguments);
    for (int64_t i = 0; i < files->stored.count; i++)
        if (text_ends_with(files->stored.items[i].name, ending.text))
            return files->stored.items[i].tensor->shape;
    return (Shape){0};
}

int64_t stored_layers(const WeightFiles *files, const char *before, const char *after)
{
    int count = 0;
    while (stored_shape(files, "%s%d%s", before, count, after).rank)
        count++;
    return count;
}

bool refuse_stored(const WeightFiles *files, const char *path, const char *wanted, Error *error)
{
    return error_input(error, "%s holds no %s%s%s", path, wanted, files->stored.count ? ", but tensors such as " : "",
                       files->stored.count ? files->stored.items[0].name : "");
}
