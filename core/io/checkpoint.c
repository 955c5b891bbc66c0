/* Finds, names, links and prunes checkpoint folders. */
#include "core/io/checkpoint.h"

#include "core/base/file.h"
#include "core/io/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LATEST_LINK "latest"
/* Whatever is half written or half deleted has this name, so the next save clears up after a crash. */
#define PARTIAL_NAME ".partial"

Label step_name(int64_t step)
{
    Label name;
    snprintf(name.text, sizeof name.text, "step_%06" PRId64, step);
    return name;
}

static const char *entry_path(Arena *arena, const char *run, const char *name)
{
    return path_join(arena, path_join(arena, run, CHECKPOINTS_FOLDER), name);
}

static int compare_steps(const void *a, const void *b)
{
    const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

Steps checkpoint_steps(Arena *arena, const char *run)
{
    Steps steps = {0};
    NameList names;
    Error no_folder;
    folder_list(&names, arena, path_join(arena, run, CHECKPOINTS_FOLDER), &no_folder);
    for (int64_t i = 0; i < names.count; i++) {
        const int64_t step = strtoll(names.items[i] + strcspn(names.items[i], "0123456789"), NULL, 10);
        if (text_equal(names.items[i], step_name(step).text))
            LIST_PUSH(arena, steps, step);
    }
    if (steps.count)
        qsort(steps.items, (size_t)steps.count, sizeof *steps.items, compare_steps);
    return steps;
}

const char *checkpoint_path(Arena *arena, const char *run, int64_t step)
{
    return entry_path(arena, run, step_name(step).text);
}

const char *checkpoint_newest(Arena *arena, const char *run)
{
    /* The names are surer than the link, which moves last, and which some ways of copying drop or make a folder of. */
    const Steps steps = checkpoint_steps(arena, run);
    if (steps.count)
        return checkpoint_path(arena, run, steps.items[steps.count - 1]);
    const char *latest = entry_path(arena, run, LATEST_LINK);
    return path_is_folder(latest) ? latest : NULL;
}

bool checkpoint_find(const char **folder, Arena *arena, const char *path, Error *error)
{
    *folder = path_is_file(path_join(arena, path, MANIFEST_FILE)) ? path : checkpoint_newest(arena, path);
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

bool checkpoint_verify(const char *folder, Team *team, Error *error)
{
    return checksums_verify(folder, CHECK_PRESENT_FILES, team, error) ||
           error_input(error, "%s; use another checkpoint or, if you changed it on purpose, delete its " CHECKSUMS_FILE,
                       error->message);
}

bool checkpoint_set_aside(Arena *arena, const char *folder, Error *error)
{
    const char *aside = text_format(arena, "%s_damaged", folder);
    for (int number = 2; access(aside, F_OK) == 0; number++)
        aside = text_format(arena, "%s_damaged_%d", folder, number);
    return path_rename(folder, aside, error);
}

const char *checkpoint_draft(Arena *arena, const char *run)
{
    return entry_path(arena, run, PARTIAL_NAME);
}

bool checkpoint_begin(Arena *arena, const char *run, Error *error)
{
    return path_remove(checkpoint_draft(arena, run), error) && folder_create(checkpoint_draft(arena, run), error);
}

static bool link_latest(Arena *arena, const char *run, int64_t step, Error *error)
{
    const char *latest = entry_path(arena, run, LATEST_LINK), *partial = entry_path(arena, run, PARTIAL_NAME);
    struct stat status;
    const bool is_copy = lstat(latest, &status) == 0 && S_ISDIR(status.st_mode);
    if (!is_copy && path_same(latest, checkpoint_path(arena, run, step)))
        return true;
    if (!path_remove(partial, error))
        return false;
    /* On a file system without links the run goes on, since nothing here depends on this one. */
    if (symlink(step_name(step).text, partial) != 0)
        return errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS ||
               error_system(error, "cannot link %s: %s", latest, strerror(errno));
    return (!is_copy || path_remove(latest, error)) && path_rename(partial, latest, error);
}

bool checkpoint_link_latest(const char *run, Error *error)
{
    Arena arena = {0};
    const Steps steps = checkpoint_steps(&arena, run);
    const bool linked = !steps.count || link_latest(&arena, run, steps.items[steps.count - 1], error);
    arena_free(&arena);
    return linked;
}

bool checkpoint_commit(const Checkpoint *checkpoint, const char *config, const Checksums *weights, const char *run,
                       Error *error)
{
    Arena arena = {0};
    const char *partial = entry_path(&arena, run, PARTIAL_NAME);
    const bool committed =
        file_replace(path_join(&arena, partial, CONFIG_FILE), config, (int64_t)strlen(config), error) &&
        manifest_write(checkpoint, partial, error) && checksums_write(partial, weights, error) &&
        folder_sync(partial, error) && path_rename(partial, checkpoint_path(&arena, run, checkpoint->step), error) &&
        link_latest(&arena, run, checkpoint->step, error);
    arena_free(&arena);
    return committed;
}

static bool prune_step(Arena *arena, const char *run, int64_t step, Error *error)
{
    const char *folder = checkpoint_path(arena, run, step), *partial = entry_path(arena, run, PARTIAL_NAME);
    /* One that cannot be read might be a finished one, so it stays too. */
    Checkpoint checkpoint;
    Error unreadable;
    if (!manifest_read(&checkpoint, arena, folder, &unreadable) || checkpoint.finished)
        return true;
    return path_rename(folder, partial, error) && path_remove(partial, error);
}

bool checkpoint_prune(const char *run, Retention retention, Error *error)
{
    Arena arena = {0};
    const Steps steps = checkpoint_steps(&arena, run);
    bool pruned = true;
    for (int64_t i = 0; pruned && retention.keep >= 0 && i < steps.count && steps.count - i > retention.keep; i++)
        if (retention.keep_every == 0 || steps.items[i] % retention.keep_every != 0)
            pruned = prune_step(&arena, run, steps.items[i], error);
    arena_free(&arena);
    return pruned;
}
