/* Finds a run's checkpoints, wherever the folder has been and whatever they are now called. */
#include "core/io/checkpoint.h"

#include "core/base/integer.h"
#include "core/io/manifest.h"
#include "core/io/weights.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const file_names[] = {MANIFEST_FILE, WEIGHTS_FILE,   EMA_FILE,   OPTIMIZER_FILE,
                                         KEPT_FILE,     CHECKSUMS_FILE, CONFIG_FILE};

bool checkpoint_owns(const char *name)
{
    for (int i = 0; i < COUNT_OF(file_names); i++)
        if (text_equal(name, file_names[i]))
            return true;
    return false;
}

Label step_name(int64_t step)
{
    Label name;
    snprintf(name.text, sizeof name.text, "step_%06" PRId64, step);
    return name;
}

/* The step whose name this is, or -1. */
static int64_t step_named(const char *name)
{
    const int64_t step = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
    return text_equal(name, step_name(step).text) ? step : -1;
}

const char *checkpoint_entry(Arena *arena, const char *run, const char *name)
{
    return path_join(arena, path_join(arena, run, CHECKPOINTS_FOLDER), name);
}

const char *checkpoint_path(Arena *arena, const char *run, int64_t step)
{
    return checkpoint_entry(arena, run, step_name(step).text);
}

static NameList list_entries(Arena *arena, const char *run)
{
    const char *folder = path_join(arena, run, CHECKPOINTS_FOLDER);
    NameList names;
    Error no_folder;
    path_refresh(folder);
    folder_list(&names, arena, folder, &no_folder);
    return names;
}

/* With one file it is a damaged checkpoint, and with none it is some other folder. */
static bool has_any_file(Arena *arena, const char *folder)
{
    for (int i = 0; i < COUNT_OF(file_names); i++)
        if (path_exists(path_join(arena, folder, file_names[i])))
            return true;
    return false;
}

static int compare_steps(const void *a, const void *b)
{
    const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

Steps steps_named(Arena *arena, NameList names, const char *ending)
{
    Steps steps = {0};
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const int64_t step = text_ends_with(name, ending)
                                 ? step_named(text_format(arena, "%.*s", (int)(strlen(name) - strlen(ending)), name))
                                 : -1;
        if (step >= 0)
            LIST_PUSH(arena, steps, step);
    }
    if (steps.count)
        qsort(steps.items, (size_t)steps.count, sizeof *steps.items, compare_steps);
    return steps;
}

Steps checkpoint_steps(Arena *arena, const char *run)
{
    const Steps named = steps_named(arena, list_entries(arena, run), "");
    Steps steps = {0};
    for (int64_t i = 0; i < named.count; i++)
        if (has_any_file(arena, checkpoint_path(arena, run, named.items[i])))
            LIST_PUSH(arena, steps, named.items[i]);
    return steps;
}

/* Those under other names, and the link. */
static SavedSteps list_renamed(Arena *arena, const char *run)
{
    const NameList names = list_entries(arena, run);
    SavedSteps renamed = {0};
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *folder = checkpoint_entry(arena, run, name);
        Checkpoint checkpoint;
        Error unreadable;
        if (*name != '.' && step_named(name) < 0 && !strstr(name, DAMAGED_ENDING) &&
            manifest_read(&checkpoint, arena, folder, &unreadable))
            LIST_PUSH(arena, renamed, (SavedStep){checkpoint.step, folder});
    }
    return renamed;
}

/* The newest of those that may carry the run on. Its step is -1 if there is none. */
static SavedStep find_renamed(Arena *arena, const char *run, int64_t newest_named)
{
    const char *latest = checkpoint_entry(arena, run, LATEST_LINK);
    char target[PATH_MAX] = "";
    const int64_t linked = readlink(latest, target, sizeof target - 1) > 0 ? step_named(path_name(target)) : -1;
    const bool renamed_again = *target && linked < 0 && !path_is_folder(latest);
    const SavedSteps renamed = list_renamed(arena, run);
    SavedStep best = {-1, NULL};
    for (int64_t i = 0; i < renamed.count; i++) {
        const SavedStep *saved = &renamed.items[i];
        const bool is_latest = renamed_again || saved->step == linked || path_same(saved->folder, latest);
        const bool is_newer = saved->step > best.step || (saved->step == best.step && !path_is_link(saved->folder));
        if (is_newer && saved->step > newest_named && (is_latest || newest_named < 0))
            best = *saved;
    }
    return best;
}

SavedSteps checkpoint_history(Arena *arena, const char *run)
{
    /* The names are surer than the link, which moves last, and which some ways of copying drop or make a folder of. */
    const Steps steps = checkpoint_steps(arena, run);
    SavedSteps history = {0};
    for (int64_t i = 0; i < steps.count; i++)
        LIST_PUSH(arena, history, (SavedStep){steps.items[i], checkpoint_path(arena, run, steps.items[i])});
    const SavedStep renamed = find_renamed(arena, run, steps.count ? steps.items[steps.count - 1] : -1);
    if (renamed.folder)
        LIST_PUSH(arena, history, renamed);
    return history;
}

static const char *newest_of(SavedSteps history)
{
    return history.count ? history.items[history.count - 1].folder : NULL;
}

const char *checkpoint_newest(Arena *arena, const char *run)
{
    return newest_of(checkpoint_history(arena, run));
}

void checkpoint_warn_of_later(Arena *arena, const char *run, SavedSteps history)
{
    const SavedSteps renamed = list_renamed(arena, run);
    for (int64_t i = 0; history.count && i < renamed.count; i++)
        if (renamed.items[i].step > history.items[history.count - 1].step)
            warning("%s holds a later step, %" PRId64 ", but is passed over; if it is this run's, rename it to %s",
                    renamed.items[i].folder, renamed.items[i].step, step_name(renamed.items[i].step).text);
}

bool checkpoint_find(const char **folder, Arena *arena, const char *path, Error *error)
{
    path_refresh(path);
    const SavedSteps history = checkpoint_history(arena, path);
    checkpoint_warn_of_later(arena, path, history);
    *folder = path_is_file(path_join(arena, path, MANIFEST_FILE)) ? path : newest_of(history);
    if (*folder)
        return true;
    if (path_is_folder(path_join(arena, path, CHECKPOINTS_FOLDER)))
        return error_input(error, "the run in %s has no checkpoint yet; train it until it saves one", path);
    return error_input(error, "%s %s; name a run folder, or a checkpoint folder such as RUN/checkpoints/latest", path,
                       path_is_folder(path) ? "holds neither " CHECKPOINTS_FOLDER "/ nor " MANIFEST_FILE
                       : path_is_file(path) ? "is a file"
                                            : path_absence(arena, path));
}

bool checkpoint_read(Checkpoint *out, Arena *arena, const char *folder, Error *error)
{
    return manifest_read(out, arena, folder, error) || error_context(error, "cannot load checkpoint %s", folder);
}

bool checkpoint_verify(const char *folder, World *world, Error *error)
{
    return checksums_verify(folder, CHECK_PRESENT_FILES, world, error) ||
           error_input(error, "%s; use another checkpoint or, if you changed it on purpose, delete its " CHECKSUMS_FILE,
                       error->message);
}
