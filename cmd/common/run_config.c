/* Recognises and writes a run folder's config. */
#include "cmd/common/run_config.h"

#include "cmd/train/metrics.h"
#include "cmd/train/stop.h"
#include "core/io/checkpoint.h"

#include <string.h>

#define HEADING "# Written by ftrain for run.dir "
#define DIR_LINE "\n  dir: "

enum { LONGEST_CONFIG = 1 << 20 };

/* It repeats run.dir as the config spells it. */
static const char *heading_for(Arena *arena, const char *config)
{
    const char *line = strstr(config, DIR_LINE), *value = line ? line + strlen(DIR_LINE) : "";
    return text_format(arena, HEADING "%.*s\n", (int)strcspn(value, "\n"), value);
}

/* By keys that every release has, from its first section, its middle and its last, and that few people set. */
static bool spells_out_every_key(const char *text)
{
    return strstr(text, "\n  stall_limit: ") && strstr(text, "\n  init_skip: ") && strstr(text, "\n  trace_steps: ");
}

/* A launch that died before it opened its metrics has left only the config and an empty folder. */
static bool is_just_claimed(Arena *arena, const char *folder)
{
    NameList names, checkpoints;
    Error none;
    if (!folder_list(&names, arena, folder, &none) ||
        !folder_list(&checkpoints, arena, path_join(arena, folder, CHECKPOINTS_FOLDER), &none))
        return false;
    int64_t shown = 0;
    for (int64_t i = 0; i < names.count; i++)
        shown += !run_config_overlooks(names.items[i]);
    return shown == 2 && checkpoints.count == 0;
}

bool run_config_overlooks(const char *name)
{
    return *name == '.' || text_equal(name, "lost+found") || text_equal(name, STOP_FILE) ||
           text_equal(name, CONFIG_FILE ".partial") || text_ends_with(name, UNFINISHED_ENDING);
}

bool run_config_is_in(Arena *arena, const char *folder)
{
    return spells_out_every_key(file_text(arena, path_join(arena, folder, CONFIG_FILE), LONGEST_CONFIG)) &&
           (path_is_file(path_join(arena, folder, METRICS_FILE)) || checkpoint_newest(arena, folder) ||
            is_just_claimed(arena, folder));
}

const char *run_config_folder(Arena *arena, const char *path)
{
    const char *real = path_is_link(path) ? path_resolve(arena, path) : path, *folder = path_parent(arena, real);
    if (!run_config_is_in(arena, folder))
        return NULL;
    /* The first release wrote no heading. */
    const char *text = file_text(arena, path, LONGEST_CONFIG);
    const bool is_own = strstr(text, HEADING) ? strstr(text, heading_for(arena, text)) != NULL
                                              : text_equal(path_name(real), CONFIG_FILE);
    return is_own ? folder : NULL;
}

/* ftrain's own values have a # only within quotes. */
static bool has_notes(const char *text)
{
    bool quoted = false;
    for (text += text_starts_with(text, HEADING) ? strcspn(text, "\n") : 0; *text; text++) {
        if (*text == '#' && !quoted)
            return true;
        quoted ^= *text == '"';
        text += quoted && *text == '\\' && text[1];
    }
    return false;
}

bool run_config_write(Arena *arena, const char *folder, const char *config, Error *error)
{
    const char *path = path_join(arena, folder, CONFIG_FILE), *old = file_text(arena, path, LONGEST_CONFIG);
    const char *text = text_format(arena, "%s%s", heading_for(arena, config), config);
    if (text_equal(old, text))
        return true;
    if (*old && (!spells_out_every_key(old) || has_notes(old))) {
        const char *kept = path_unused(arena, path_join(arena, folder, "config_edited"), ".yaml");
        if (!path_rename(path, kept, error))
            return false;
        note("the run's " CONFIG_FILE " was edited, so it is kept as %s\n", path_name(kept));
    }
    return file_replace(path, text, (int64_t)strlen(text), error);
}
