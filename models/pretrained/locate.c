/* From a network's name to its files. */
#include "models/pretrained/locate.h"

#include "core/io/download.h"

#include <stdarg.h>
#include <string.h>

const char *network_weights(Arena *arena, const char *folder, const NetworkFiles *files)
{
    const char *usual = download_weights(arena, path_join(arena, folder, files->stem));
    const char *older = text_format(arena, "%s.bin", path_join(arena, folder, files->torch_stem));
    return !path_is_file(usual) && path_is_file(older) ? older : usual;
}

/* Only under its usual name is a file sure to belong with the config beside it. */
static Located locate_file(Arena *arena, const char *path, const NetworkFiles *files)
{
    const char *folder = path_parent(arena, path), *name = path_name(path);
    const bool is_usual = text_starts_with(name, text_format(arena, "%s.", files->stem)) ||
                          text_starts_with(name, text_format(arena, "%s.", files->torch_stem));
    return (Located){is_usual && path_is_file(path_join(arena, folder, "config.json")) ? folder : NULL, path};
}

/* A pipeline's other parts may be hundreds of times its size. */
static const char *fetch_command(Arena *arena, const char *name, const NetworkFiles *files)
{
    if (files->subfolder && !strcasestr(path_name(name), files->subfolder))
        return text_format(arena, "hf download %s --include '%s/*'", name, files->subfolder);
    return text_format(arena, "hf download %s config.json %s.safetensors", name, files->stem);
}

bool network_locate(Located *out, Arena *arena, const char *name, const NetworkFiles *files, bool needs_weights,
                    Error *error)
{
    path_refresh(name);
    if (path_is_file(name)) {
        *out = locate_file(arena, name, files);
        return true;
    }
    const char *cached = path_is_folder(name) ? NULL : download_cache_folder(arena, name);
    if (!cached && !path_is_folder(name))
        return error_input(error, "%s %s; give a folder, a file of weights, or a hub's name as OWNER/NAME", name,
                           path_absence(arena, name));
    const char *folder = download_snapshot(arena, cached ? cached : name);
    if (files->subfolder && path_is_folder(path_join(arena, folder, files->subfolder)))
        folder = path_join(arena, folder, files->subfolder);
    *out = (Located){folder, network_weights(arena, folder, files)};

    const char *missing = !path_is_file(path_join(arena, folder, "config.json")) ? "config.json"
                          : needs_weights && !path_is_file(out->weights)         ? path_name(out->weights)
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
