/* The writing half of file.h: locks, and files that appear whole or not at all. */
#include "core/base/file.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The last holder may have renamed or removed the file, and on another machine. */
static bool is_named(int descriptor, const char *path)
{
    Arena arena = {0};
    folder_refresh(path_parent(&arena, path));
    arena_free(&arena);
    struct stat held, named;
    return fstat(descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

LockResult file_lock(int *descriptor, const char *path, bool waits)
{
    /* Only a file system whose files keep no number would use these up. */
    enum { MOST_TRIES = 100 };
    for (int tries = 1;; tries++) {
        *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (*descriptor < 0)
            return LOCK_FAILED;
        const bool locked = flock(*descriptor, LOCK_EX | (waits ? 0 : LOCK_NB)) == 0;
        const int cause = locked ? 0 : errno;
        if (!locked && cause != EWOULDBLOCK && cause != ESTALE && cause != EINTR)
            return LOCK_UNSUPPORTED;
        if (locked && (is_named(*descriptor, path) || tries >= MOST_TRIES))
            return LOCK_TAKEN;
        close(*descriptor);
        *descriptor = -1;
        if (cause == EWOULDBLOCK)
            return LOCK_BUSY;
    }
}

static bool fail(const char *path, Error *error)
{
    return error_system(error, "cannot write %s: %s", path, strerror(errno));
}

/* Under a lock the temporary name can be the same each time, so what a crash leaves is used again. */
bool file_create(NewFile *out, Arena *arena, const char *path, Error *error)
{
    *out = (NewFile){0};
    if (!path_check_replaceable(path, error))
        return false;
    int descriptor = -1;
    const int kept =
        (int)int_min((int64_t)strlen(path), path_name(path) - path + NAME_MAX - 32); /* room for the ending */
    const char *temporary = text_format(arena, "%.*s" UNFINISHED_ENDING, kept, path);
    for (int number = 2; file_lock(&descriptor, temporary, false) == LOCK_BUSY; number++)
        temporary = text_format(arena, "%.*s.%d" UNFINISHED_ENDING, kept, path, number);
    if (descriptor < 0)
        return fail(path, error);
    *out = (NewFile){descriptor, text_copy(arena, path), temporary};
    return ftruncate(descriptor, 0) == 0 || fail(path, error);
}

bool file_allocate(const char *path, int64_t size, Error *error)
{
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return fail(path, error);
    const bool sized = ftruncate(descriptor, size) == 0 || fail(path, error);
    return (close(descriptor) == 0 || fail(path, error)) && sized;
}

bool file_join(NewFile *out, const char *path, Error *error)
{
    /* For a process that may read it too, NFS would fetch each page and write all of it back. */
    const int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    *out = (NewFile){descriptor, descriptor < 0 ? NULL : path, NULL};
    return descriptor >= 0 || error_system(error, "cannot write %s: %s%s", path, strerror(errno),
                                           errno == ENOENT ? "; it must be on a file system that all ranks share" : "");
}

bool file_write_at(const NewFile *file, int64_t offset, const void *bytes, int64_t size, Error *error)
{
    for (int64_t done = 0; done < size;) {
        const ssize_t written =
            pwrite(file->descriptor, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (written < 0 && errno != EINTR)
            return fail(file->path, error);
        done += written > 0 ? written : 0;
    }
    return true;
}

bool file_commit(NewFile *file, Error *error)
{
    const bool committed = (fsync(file->descriptor) == 0 || fail(file->path, error)) &&
                           (!file->temporary || path_rename(file->temporary, file->path, error));
    if (committed)
        file->temporary = NULL;
    file_discard(file);
    return committed;
}

void file_discard(NewFile *file)
{
    if (file->temporary)
        unlink(file->temporary);
    if (file->path)
        close(file->descriptor);
    *file = (NewFile){0};
}

static bool reads_back(const NewFile *file, const char *bytes, int64_t size, Error *error)
{
    char stored[1 << 14];
    for (int64_t at = 0, got = 0; at < size; at += got) {
        got = pread(file->descriptor, stored, (size_t)int_min(size - at, sizeof stored), at);
        if (got <= 0 || memcmp(stored, bytes + at, (size_t)got) != 0)
            return error_system(error, "cannot write %s: it does not read back as it was written", file->path);
    }
    return true;
}

bool file_replace(const char *path, const void *bytes, int64_t size, Error *error)
{
    Arena arena = {0};
    NewFile file;
    const bool done = file_create(&file, &arena, path, error) && file_write_at(&file, 0, bytes, size, error) &&
                      reads_back(&file, bytes, size, error) && file_commit(&file, error);
    file_discard(&file);
    arena_free(&arena);
    return done;
}

bool file_print(const char *path, void (*print)(FILE *out, const void *subject), const void *subject, Error *error)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (out)
        print(out, subject);
    const bool written = out && fclose(out) == 0 ? file_replace(path, text, (int64_t)size, error)
                                                 : error_system(error, "cannot write %s: out of memory", path);
    free(text);
    return written;
}
