/* Recognises and writes a run folder's config. */
#include "cmd/common/run_config.h"

#include "cmd/train/metrics.h"
#include "core/base/integer.h"
#include "core/io/checkpoint.h"

#include <string.h>

enum { LONGEST_CONFIG = 1 << 20 };

/* "" if there is none. */
static const char *read_config(Arena *arena, const char *folder)
{
    Mapping file;
    Error none;
    file_map(&file, path_join(arena, folder, CONFIG_FILE), &none);
    const char *text = file.size ? text_format(arena, "%.*s", (int)int_min(file.size, LONGEST_CONFIG), file.bytes) : "";
    file_unmap(&file);
    return text;
}

/* By keys that every release has, from its first section, its middle and its last, and that few people set. */
static bool spells_out_every_key(const char *text)
{
    return strstr(text, "\n  stall_limit: ") && strstr(text, "\n  init_skip: ") && strstr(text, "\n  trace_steps: ");
}

bool run_config_is_in(Arena *arena, const char *folder)
{
    if (!spells_out_every_key(read_config(arena, folder)))
        return false;
    NameList names;
    Error none;
    return path_is_file(path_join(arena, folder, METRICS_FILE)) || checkpoint_newest(arena, folder) ||
           (folder_list(&names, arena, path_join(arena, folder, CHECKPOINTS_FOLDER), &none) && names.count == 0);
}

const char *run_config_folder(Arena *arena, const char *path)
{
    const char *folder = path_parent(arena, path);
    return text_equal(path_name(path), CONFIG_FILE) && run_config_is_in(arena, folder) ? folder : NULL;
}

bool run_config_write(Arena *arena, const char *folder, const char *config, Error *error)
{
    const char *path = path_join(arena, folder, CONFIG_FILE), *old = read_config(arena, folder);
    if (text_equal(old, config))
        return true;
    if (*old && (!spells_out_every_key(old) || strchr(old, '#'))) {
        const char *kept = path_unused(arena, path_join(arena, folder, "config_edited"), ".yaml");
        if (!path_rename(path, kept, error))
            return false;
        note("the run's " CONFIG_FILE " was edited, so it is kept as %s\n", path_name(kept));
    }
    return file_replace(path, config, (int64_t)strlen(config), error);
}
