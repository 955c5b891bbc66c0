/* Decides whether a file may be replaced. */
#include "cmd/common/outputs.h"

#include "core/base/integer.h"
#include "core/io/manifest.h"

#include <string.h>
#include <sys/stat.h>

OutputRule output_rule(Arena *arena, const Settings *settings, bool force)
{
    OutputRule rule = {.force = force};
    if (!settings)
        return rule;
    const DataOptions *data = &settings->data;
    const char *paths[] = {
        data->path,         data->val_path, settings->train.init, settings->sample.inputs, settings->sample.prompts,
        settings->lora.init};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        if (paths[i])
            LIST_PUSH(arena, rule.inputs, paths[i]);
        if (paths[i] && i < 2 && text_equal(data_kind_names[data->kind], "images"))
            LIST_PUSH(arena, rule.folders, paths[i]);
    }
    return rule;
}

bool output_is_among_pictures(const OutputRule *rule, const char *path)
{
    Arena arena = {0};
    bool inside = false;
    const char *folder = path_resolve(&arena, path_parent(&arena, path));
    for (; folder && !inside; folder = strlen(folder) == 1 ? NULL : path_parent(&arena, folder))
        for (int64_t i = 0; i < rule->folders.count; i++)
            inside |= path_same(folder, rule->folders.items[i]);
    arena_free(&arena);
    return inside;
}

/* What the file is, if that should keep it from being replaced; or NULL. */
static const char *find_objection(Arena *arena, const OutputRule *rule, const OutputFile *output, const char *target)
{
    /* One that a checkpoint lacks would become a part of it. */
    if (checkpoint_owns(path_name(target)) && path_is_file(path_join(arena, path_parent(arena, target), MANIFEST_FILE)))
        return path_exists(target) ? "is in a checkpoint, and would be replaced"
                                   : "would become a part of a checkpoint";
    for (int64_t i = 0; i < rule->inputs.count; i++)
        if (path_same(target, rule->inputs.items[i]))
            return "is an input of this run";
    struct stat status;
    if (stat(target, &status) != 0)
        return path_is_link(output->path) ? "is a link that leads nowhere" : NULL;
    /* As mktemp leaves one. */
    if (status.st_size == 0 || (output->is_same_kind && output->is_same_kind(target, output->context)))
        return NULL;
    return output->is_same_kind ? text_format(arena, "exists, and is not %s", output->kind) : "exists already";
}

bool output_check(const char **target, Arena *arena, const OutputRule *rule, OutputFile output, Error *error)
{
    path_refresh(output.path);
    const char *real = path_resolve(arena, output.path);
    const bool is_link =
        path_is_link(path_join(arena, path_resolve(arena, path_parent(arena, output.path)), path_name(output.path)));
    *target = is_link ? real : output.path;
    if (!path_check_replaceable(path_exists(output.path) ? output.path : real, error))
        return false;
    const char *objection = rule->force ? NULL : find_objection(arena, rule, &output, real);
    return !objection ||
           error_input(error, "%s %s; give another %s, or --force to replace it", output.path, objection, output.flag);
}
