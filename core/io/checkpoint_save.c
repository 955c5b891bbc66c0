/* Names, links and prunes checkpoint folders. */
#include "core/io/checkpoint_save.h"

#include "core/base/file.h"
#include "core/io/manifest.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Whatever is half written or half deleted is in this folder, so the next save clears up after a crash. */
#define DRAFTS_FOLDER ".partial"

Label checkpoint_draft_name(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Label name;
    snprintf(name.text, sizeof name.text, "%lld.%09ld", (long long)now.tv_sec, now.tv_nsec);
    return name;
}

const char *checkpoint_draft(Arena *arena, const char *run, Label name)
{
    return path_join(arena, checkpoint_entry(arena, run, DRAFTS_FOLDER), name.text);
}

bool checkpoint_clear_drafts(const char *run, Error *error)
{
    Arena arena = {0};
    const bool cleared = path_remove(checkpoint_entry(&arena, run, DRAFTS_FOLDER), error);
    arena_free(&arena);
    return cleared;
}

/* An unused path among the drafts, one of which may be under way; or NULL. */
static const char *spare_path(Arena *arena, const char *run, Error *error)
{
    const bool made = folder_create(checkpoint_entry(arena, run, DRAFTS_FOLDER), error);
    return made ? checkpoint_draft(arena, run, checkpoint_draft_name()) : NULL;
}

/* Frees the arena too. */
static bool tidy_up(Arena *arena, const char *run, bool outcome)
{
    rmdir(checkpoint_entry(arena, run, DRAFTS_FOLDER));
    arena_free(arena);
    return outcome;
}

bool checkpoint_begin(const char *run, Label draft, Error *error)
{
    Arena arena = {0};
    const bool begun =
        checkpoint_clear_drafts(run, error) && folder_create(checkpoint_draft(&arena, run, draft), error);
    arena_free(&arena);
    return begun;
}

bool checkpoint_set_aside(const char *path, const char *ending, Error *error)
{
    Arena arena = {0};
    const char *aside = path_unused(&arena, text_format(&arena, "%s%s", path, ending), "");
    const bool renamed = path_rename(path, aside, error);
    if (renamed)
        note("%s is now %s\n", path_name(path), path_name(aside));
    arena_free(&arena);
    return renamed;
}

/* A backup that followed links has a folder there, which may be the only copy of its step. */
static bool vacate_latest(Arena *arena, const char *run, const char **name, Error *error)
{
    const char *latest = checkpoint_entry(arena, run, LATEST_LINK);
    if (!path_exists(latest) || path_is_link(latest))
        return true;
    Checkpoint held;
    Error unreadable;
    const char *proper =
        manifest_read(&held, arena, latest, &unreadable) ? checkpoint_path(arena, run, held.step) : latest;
    const char *aside = path_exists(proper) ? path_unused(arena, text_format(arena, "%s_copy", latest), "") : proper;
    *name = text_equal(*name, LATEST_LINK) ? path_name(aside) : *name;
    note(LATEST_LINK " was not a link, and is now %s\n", path_name(aside));
    return path_rename(latest, aside, error);
}

static bool link_latest(Arena *arena, const char *run, const char *name, Error *error)
{
    if (!vacate_latest(arena, run, &name, error))
        return false;
    const char *latest = checkpoint_entry(arena, run, LATEST_LINK);
    if (path_same(latest, checkpoint_entry(arena, run, name)))
        return true;
    const char *draft = spare_path(arena, run, error);
    if (!draft)
        return false;
    /* On a file system without links the run goes on, since nothing here depends on this one. */
    if (symlink(name, draft) != 0)
        return errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS ||
               error_system(error, "cannot link %s: %s", latest, strerror(errno));
    return path_rename(draft, latest, error);
}

bool checkpoint_link_latest(const char *run, const char *name, Error *error)
{
    Arena arena = {0};
    return tidy_up(&arena, run, link_latest(&arena, run, name, error));
}

bool checkpoint_commit(const Checkpoint *checkpoint, const char *config, const Checksums *weights, const char *run,
                       Label draft, Error *error)
{
    Arena arena = {0};
    const char *folder = checkpoint_draft(&arena, run, draft), *named = checkpoint_path(&arena, run, checkpoint->step);
    const bool committed =
        file_replace(path_join(&arena, folder, CONFIG_FILE), config, (int64_t)strlen(config), error) &&
        manifest_write(checkpoint, folder, error) && checksums_write(folder, weights, error) &&
        (!path_exists(named) || checkpoint_set_aside(named, "_old", error)) && path_rename(folder, named, error) &&
        link_latest(&arena, run, path_name(named), error);
    return tidy_up(&arena, run, committed);
}

/* ---- Pruning ---- */

/* NFS gives such a name to a file that was deleted while it was open. */
static bool is_ours(const char *name)
{
    return checkpoint_owns(name) || text_starts_with(name, ".nfs");
}

/* The folder loses its name first, so that no crash leaves half a checkpoint under it. */
static bool remove_checkpoint(Arena *arena, const char *run, const char *folder, Error *error)
{
    NameList names;
    if (!folder_list(&names, arena, folder, error))
        return false;
    const char *foreign = NULL;
    for (int64_t i = 0; i < names.count && !foreign; i++)
        foreign = is_ours(names.items[i]) ? NULL : names.items[i];
    const char *doomed =
        foreign ? path_unused(arena, text_format(arena, "%s_rest", folder), "") : spare_path(arena, run, error);
    if (!doomed || !path_rename(folder, doomed, error))
        return false;
    if (!foreign)
        return folder_sync(path_parent(arena, folder), error) && path_remove(doomed, error);
    note("%s is pruned; files that are no part of it, such as %s, are in %s\n", path_name(folder), foreign,
         path_name(doomed));
    for (int64_t i = 0; i < names.count; i++)
        if (checkpoint_owns(names.items[i]) && !path_remove(path_join(arena, doomed, names.items[i]), error))
            return false;
    return true;
}

/* One that cannot be read might be a finished one. A link, a read-only folder or another step's name is the user's
 * doing. */
static bool may_prune(Arena *arena, const char *folder, int64_t step)
{
    Checkpoint checkpoint;
    Error unreadable;
    return !path_is_link(folder) && access(folder, W_OK) == 0 &&
           manifest_read(&checkpoint, arena, folder, &unreadable) && !checkpoint.finished && checkpoint.step == step;
}

int64_t checkpoint_last_healthy(const char *run, int64_t healthy_step)
{
    Arena arena = {0};
    const Steps steps = checkpoint_steps(&arena, run);
    int64_t last = -1;
    for (int64_t i = 0; i < steps.count && steps.items[i] < healthy_step + (last < 0); i++)
        last = steps.items[i];
    arena_free(&arena);
    return last;
}

bool checkpoint_prune(const char *run, Retention retention, int64_t newest, int64_t healthy_step, Error *error)
{
    if (retention.keep < 0)
        return true;
    Arena arena = {0};
    Steps steps = checkpoint_steps(&arena, run);
    while (steps.count && steps.items[steps.count - 1] > newest)
        steps.count--;
    const int64_t healthy = checkpoint_last_healthy(run, healthy_step);
    bool pruned = true;
    for (int64_t i = 0; pruned && steps.count - i > retention.keep; i++) {
        const int64_t step = steps.items[i];
        const char *folder = checkpoint_path(&arena, run, step);
        const bool milestone = retention.keep_every > 0 && step % retention.keep_every == 0;
        /* If the step after the healthy one met bad data, the weights between the two are good as well. */
        if (!milestone && step != healthy && step != healthy_step && may_prune(&arena, folder, step))
            pruned = remove_checkpoint(&arena, run, folder, error);
    }
    return tidy_up(&arena, run, pruned);
}
