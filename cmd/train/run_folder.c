/* Tells a run folder from any other, locks it, creates it, and follows it. */
#include "cmd/train/run_folder.h"

#include "cmd/common/run_config.h"
#include "core/io/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Whose it is ---- */

/* Besides hidden files, a folder that counts as empty may hold what a crash in run_folder_claim leaves. */
static bool is_harmless(Arena *arena, const char *folder, const char *name)
{
    NameList inside;
    Error unreadable;
    if (text_equal(name, CHECKPOINTS_FOLDER))
        return folder_list(&inside, arena, path_join(arena, folder, name), &unreadable) && inside.count == 0;
    return run_config_overlooks(name);
}

static bool look(RunFolder *folder, Arena *arena, Error *error)
{
    NameList names;
    if (!folder_list(&names, arena, folder->name, error))
        return false;
    folder->holds_run = checkpoint_newest(arena, folder->name) || run_config_is_in(arena, folder->name);
    for (int64_t i = 0; !folder->holds_run && i < names.count; i++)
        if (!is_harmless(arena, folder->name, names.items[i]))
            return error_input(error, "%s is not a run folder, and holds files such as %s; give a new or empty run.dir",
                               folder->name, names.items[i]);
    return true;
}

/* Checkpoints are often a link to a larger disk, and a copy of the run then has the same link. So a folder that is
 * linked to names the run that uses it. */
#define OWNER_FILE ".ftrain-run"

static bool check_own_checkpoints(const RunFolder *folder, Arena *arena, Error *error)
{
    const char *checkpoints = path_join(arena, folder->name, CHECKPOINTS_FOLDER);
    const char *owner = file_text(arena, path_join(arena, checkpoints, OWNER_FILE), PATH_MAX);
    return !*owner || path_same(owner, folder->name) ||
           !path_same(path_join(arena, owner, CHECKPOINTS_FOLDER), checkpoints) ||
           error_input(error, "%s shares its checkpoints with %s, through a link; copy the run with cp -rL",
                       folder->name, owner);
}

static bool sign_checkpoints(const RunFolder *folder, Arena *arena, Error *error)
{
    const char *checkpoints = path_join(arena, folder->path, CHECKPOINTS_FOLDER);
    const char *owner = path_resolve(arena, folder->name);
    return !path_is_link(checkpoints) ||
           file_replace(path_join(arena, checkpoints, OWNER_FILE), owner, (int64_t)strlen(owner), error);
}

/* ---- The lock ---- */

static bool open_folder(RunFolder *folder, Error *error)
{
    folder->folder = open(folder->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->folder >= 0 ||
           error_input(error, "cannot use %s as run.dir: %s; give another", folder->name, strerror(errno));
}

/* What the job that last claimed the folder wrote in its lock, or "". */
static Label read_holder(const RunFolder *folder)
{
    Label holder = {""};
    folder_refresh(folder->path);
    const int file = openat(folder->folder, LOCK_FILE, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, holder.text, sizeof holder.text - 1);
        close(file);
    }
    return holder;
}

/* NFS shares only the locks on files. That on the folder is for one in which this user cannot make a file, and for
 * older releases. The kernel drops both with the process. */
static bool lock(RunFolder *folder, Arena *arena, Error *error)
{
    const char *path = path_join(arena, folder->name, LOCK_FILE);
    const bool is_new = !path_exists(path);
    const bool busy = flock(folder->folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    folder->locked = busy ? LOCK_BUSY : file_lock(&folder->lock, path, false);
    folder->owns_lock_file = is_new && folder->lock >= 0;
    if (folder->locked != LOCK_BUSY)
        return true;
    const Label holder = read_holder(folder);
    return error_input(error, "another ftrain is training in %s%s%s; stop it, or give a new run.dir", folder->name,
                       *holder.text ? ", as " : "", holder.text);
}

/* The name in the lock is the last defence where locks are not shared, or one was lost with the server. */
static bool sign_lock(RunFolder *folder, Arena *arena, Error *error)
{
    if (folder->locked != LOCK_TAKEN)
        warning("%s cannot be locked, so a second run in it would not be refused", folder->name);
    if (folder->lock < 0)
        return true;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    snprintf(folder->holder.text, sizeof folder->holder.text, "process %d on %s", getpid(), host);
    folder->owns_lock_file = true;
    const char *path = path_join(arena, folder->name, LOCK_FILE);
    return file_write_at(&(NewFile){.descriptor = folder->lock, .path = path}, 0, folder->holder.text,
                         sizeof folder->holder.text, error) &&
           (fsync(folder->lock) == 0 || error_system(error, "cannot write %s: %s", path, strerror(errno)));
}

bool run_folder_check_held(const RunFolder *folder, Error *error)
{
    const Label holder = read_holder(folder);
    struct stat status;
    if (fstat(folder->folder, &status) != 0 || status.st_nlink == 0)
        return error_system(error, "%s has been deleted, or moved to another disk", folder->name);
    return !*holder.text || !*folder->holder.text || text_equal(holder.text, folder->holder.text) ||
           error_system(error, "another ftrain has taken %s over, as %s", folder->name, holder.text);
}

/* ---- Opening and closing ---- */

bool run_folder_open(RunFolder *out, Arena *arena, const char *name, bool writes, Error *error)
{
    *out = (RunFolder){.name = name, .path = name, .folder = -1, .lock = -1};
    path_refresh(name);
    if (!path_is_folder(name) && !path_is_file(name))
        return true;
    /* Nothing is made in a stranger's folder, and what is in a run's may change until it is locked. */
    return !writes ? look(out, arena, error)
                   : open_folder(out, error) && look(out, arena, error) && lock(out, arena, error) &&
                         look(out, arena, error) && check_own_checkpoints(out, arena, error);
}

static void pin(RunFolder *folder, Arena *arena)
{
    const char *pinned = text_format(arena, "/proc/self/fd/%d/", folder->folder);
    if (path_is_folder(pinned))
        folder->path = pinned;
}

static bool create(RunFolder *folder, Arena *arena, Error *error)
{
    return folder_create(folder->name, error) && open_folder(folder, error) && lock(folder, arena, error) &&
           look(folder, arena, error) &&
           (!folder->holds_run ||
            error_input(error, "another ftrain has trained in %s since this one started; run the command again",
                        folder->name));
}

bool run_folder_claim(RunFolder *folder, Arena *arena, const char *config, Error *error)
{
    if ((folder->folder < 0 && !create(folder, arena, error)) || !sign_lock(folder, arena, error))
        return false;
    pin(folder, arena);
    return folder_create(path_join(arena, folder->path, CHECKPOINTS_FOLDER), error) &&
           sign_checkpoints(folder, arena, error) && run_config_write(arena, folder->path, config, error);
}

bool run_folder_join(RunFolder *folder, Arena *arena, Error *error)
{
    const char *checkpoints = path_join(arena, folder->name, CHECKPOINTS_FOLDER);
    path_refresh(checkpoints);
    if (access(checkpoints, W_OK) != 0)
        return error_input(
            error,
            "cannot write in %s, which rank 0 has made: %s; give a run.dir on a file system that all machines share",
            checkpoints, strerror(errno));
    if (!open_folder(folder, error))
        return false;
    pin(folder, arena);
    return true;
}

/* This machine's kernel knows where the folder went, unless another machine moved it. */
static const char *present_name(const RunFolder *folder, Arena *arena)
{
    char known[PATH_MAX];
    path_refresh(folder->name);
    if (path_same(folder->name, folder->path))
        return folder->name;
    if (realpath(folder->path, known) && path_same(known, folder->path))
        return text_copy(arena, known);
    NameList beside;
    Error unreadable;
    const char *parent = path_parent(arena, folder->name);
    folder_list(&beside, arena, parent, &unreadable);
    for (int64_t i = 0; i < beside.count; i++)
        if (path_same(path_join(arena, parent, beside.items[i]), folder->path))
            return path_join(arena, parent, beside.items[i]);
    return folder->name;
}

const char *run_folder_reword(const RunFolder *folder, Arena *arena, const char *text)
{
    if (folder->path == folder->name)
        return text;
    const char *now = path_join(arena, present_name(folder, arena), ""), *reworded = "";
    for (const char *found; (found = strstr(text, folder->path)); text = found + strlen(folder->path))
        reworded = text_format(arena, "%s%.*s%s", reworded, (int)(found - text), text, now);
    return text_format(arena, "%s%s", reworded, text);
}

void run_folder_close(RunFolder *folder)
{
    if (!folder->name)
        return;
    const Label holder = folder->owns_lock_file ? read_holder(folder) : (Label){""};
    if (folder->owns_lock_file && text_equal(holder.text, folder->holder.text))
        unlinkat(folder->folder, LOCK_FILE, 0);
    if (folder->lock >= 0)
        close(folder->lock);
    if (folder->folder >= 0)
        close(folder->folder);
    *folder = (RunFolder){0};
}
