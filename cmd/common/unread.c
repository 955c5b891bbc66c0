/* Compares a command's overrides with the keys that it reads. */
#include "cmd/common/unread.h"

#include "core/config/print.h"

#include <fnmatch.h>
#include <string.h>

static bool is_read(const Invocation *call, const char *key)
{
    if (call->unread && fnmatch(call->unread, key, FNM_EXTMATCH) == 0)
        return false;
    if (!call->command || !call->command->reads)
        return true;
    for (const char *const *glob = call->command->reads; *glob; glob++)
        if (fnmatch(*glob + (**glob == '!'), key, FNM_EXTMATCH) == 0)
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
    if (keys.items && call->command)
        warning("%s ha%s no effect on 'ftrain %s'%s", text_join(call->arena, keys.items, keys.count, " and "),
                keys.count == 1 ? "s" : "ve", call->command->name,
                keys.count == 1 ? suggest_namesake(call, keys.items[0]) : "");
}

typedef struct {
    const char *key;
    Branch branch;
} Leaf;

typedef LIST(Leaf) Leaves;

static Leaves leaves_of(Arena *arena, const Tree *layer)
{
    Leaves leaves = {0};
    for (const Section *section = settings_sections; section->name; section++) {
        const Branch *map = tree_find(layer, section->name);
        for (int64_t i = 0; map && i < map->value->branches.count; i++) {
            const Branch branch = map->value->branches.items[i];
            LIST_PUSH(arena, leaves, (Leaf){text_format(arena, "%s.%s", section->name, branch.key), branch});
        }
    }
    return leaves;
}

void unread_warn(const Invocation *call, const Tree *config)
{
    Config given = {.arena = call->arena, .sections = settings_sections, .tree = config};
    for (int64_t i = 0; i < call->overrides.count; i++)
        config_apply(&given, call->overrides.items[i]);
    const Leaves leaves = leaves_of(call->arena, given.tree);
    NameList keys = {0};
    for (int64_t i = 0; i < leaves.count; i++)
        if (!is_read(call, leaves.items[i].key))
            LIST_PUSH(call->arena, keys, leaves.items[i].key);
    warn_of(call, keys);
}

void unread_apply_rest(Config *config, const Invocation *call)
{
    for (int64_t i = 0; i < call->overrides.count; i++) {
        const Leaves leaves = leaves_of(call->arena, call->overrides.items[i]);
        for (int64_t j = 0; j < leaves.count; j++) {
            const Leaf *leaf = &leaves.items[j];
            if (is_read(call, leaf->key))
                config_apply(config, layer_of(call->arena, leaf->key, leaf->branch.value, leaf->branch.origin));
        }
    }
}

static bool has_size(const Schema *data, Shape size)
{
    const Column *images = schema_find(data, "images");
    return images && size.rank && images->shape.dim[1] == size.dim[0] &&
           images->shape.dim[2] == size.dim[size.rank - 1];
}

bool unread_check(const Invocation *call, const Settings *before, const Settings *after, const Schema *data,
                  Error *error)
{
    const Differences changes = config_differences(call->arena, settings_sections, before, after);
    NameList keys = {0};
    for (int64_t i = 0; i < changes.count; i++) {
        const char *key = changes.items[i].key;
        const bool is_size = text_equal(key, "data.size");
        if (is_read(call, key) || !invocation_overrides(call, key) || (is_size && has_size(data, after->data.size)))
            continue;
        if (is_size && call->command == &sample_command)
            return error_input(error, "data.size is what the model was trained at, and cannot change; a model that "
                                      "draws other sizes takes --size");
        LIST_PUSH(call->arena, keys, key);
    }
    warn_of(call, keys);
    return true;
}

void unread_warn_of_edits(const Invocation *call, const Settings *recorded, const Settings *used, const Settings *named,
                          const char *folder)
{
    const Differences edits = config_differences(call->arena, settings_sections, recorded, named);
    const Differences unused = config_differences(call->arena, settings_sections, used, named);
    const char *lines = "";
    for (const Difference *edit = edits.items; edit < edits.items + edits.count; edit++)
        for (const Difference *at = unused.items; at < unused.items + unused.count; at++)
            if (text_equal(edit->key, at->key) && !invocation_overrides(call, at->key) &&
                (is_read(call, at->key) || text_equal(at->key, "data.size")))
                lines =
                    text_format(call->arena, "%s\n    %s: %.200s, not %.200s", lines, at->key, at->before, at->after);
    if (*lines)
        warning("%s stands for %s, which is used with these settings in place of its own:%s", call->operand, folder,
                lines);
}
