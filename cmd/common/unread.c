/* Compares a command's overrides with the keys that it reads. */
#include "cmd/common/unread.h"

#include "core/config/print.h"

#include <fnmatch.h>
#include <string.h>

static bool is_read(const Invocation *call, const char *key)
{
    if (!call->command || !call->command->reads)
        return true;
    for (const char *const *glob = call->command->reads; *glob; glob++)
        if (fnmatch(*glob + (**glob == '!'), key, 0) == 0)
            return **glob != '!';
    return false;
}

/* The key of that name in another section, as sample.seed is for run.seed. Later sections are nearer to the output. */
static const char *suggest_namesake(const Invocation *call, const char *key)
{
    const char *name = strchr(key, '.') + 1, *suggestion = "";
    for (const Section *section = settings_sections; section->name; section++) {
        const char *other = text_format(call->arena, "%s.%s", section->name, name);
        if (section->options && options_find(section->options, name) && is_read(call, other))
            suggestion = text_format(call->arena, "; did you mean %s?", other);
    }
    return suggestion;
}

static void warn_of(const Invocation *call, NameList keys)
{
    if (keys.items)
        warning("%s ha%s no effect on 'ftrain %s'%s", text_join(call->arena, keys.items, keys.count, " and "),
                keys.count == 1 ? "s" : "ve", call->command->name,
                keys.count == 1 ? suggest_namesake(call, keys.items[0]) : "");
}

void unread_warn(const Invocation *call)
{
    Config given = {.arena = call->arena, .sections = settings_sections};
    for (int64_t i = 0; i < call->overrides.count; i++)
        config_apply(&given, call->overrides.items[i]);
    NameList keys = {0};
    for (const Section *section = settings_sections; section->name; section++) {
        const Branch *map = tree_find(given.tree, section->name);
        for (int64_t i = 0; map && i < map->value->branches.count; i++) {
            const char *key = text_format(call->arena, "%s.%s", section->name, map->value->branches.items[i].key);
            if (!is_read(call, key))
                LIST_PUSH(call->arena, keys, key);
        }
    }
    warn_of(call, keys);
}

bool unread_check(const Invocation *call, const Settings *before, const Settings *after, Error *error)
{
    const Differences changes = config_differences(call->arena, settings_sections, before, after);
    NameList keys = {0};
    for (int64_t i = 0; i < changes.count; i++) {
        const Difference *change = &changes.items[i];
        if (is_read(call, change->key) || !invocation_overrides(call, change->key))
            continue;
        if (is_read(call, "sample.size") && text_equal(change->key, "data.size"))
            return error_input(error,
                               "data.size is what the model was trained at, %s, and cannot change; a model that draws "
                               "other sizes takes --size",
                               text_equal(change->before, "null") ? "the data's own" : change->before);
        LIST_PUSH(call->arena, keys, change->key);
    }
    warn_of(call, keys);
    return true;
}

void unread_warn_of_edits(const Invocation *call, const Settings *recorded, const Settings *named, const char *folder)
{
    const Differences edits = config_differences(call->arena, settings_sections, recorded, named);
    const char *lines = "";
    for (int64_t i = 0; i < edits.count; i++) {
        const Difference *edit = &edits.items[i];
        const bool is_taken = text_starts_with(edit->key, "sample.") || invocation_overrides(call, edit->key) ||
                              (text_equal(edit->key, "data.val_path") && named->data.val_path);
        if (!is_taken && (is_read(call, edit->key) || text_equal(edit->key, "data.size")))
            lines =
                text_format(call->arena, "%s\n    %s: %.200s, not %.200s", lines, edit->key, edit->before, edit->after);
    }
    if (*lines)
        warning("where %s differs from %s, that one's settings are used:%s", call->operand, folder, lines);
}
