/* Makes a process a client of NFS, with the caches that Linux's has, for LD_PRELOAD. The local disk is the server.
 * It takes over relative paths and those through /proc/self/fd, and so leaves MPI's own files alone.
 *
 *  - A name that led to a folder, or to nothing, does so again until this process opens or changes its folder.
 *  - A write to a page beyond where the file is believed to end takes the rest of the page for zeros. All of that page
 *    goes to the server when the file is synced or closed.
 *  - A lock on a folder is not shared.
 *
 *     NFS_WHOLE_PAGES=1   every page goes whole, with the rest as it was at opening, as close-to-open allows
 *     NFS_IN_USE=NAME     a file of this name is held open, so removing it leaves .nfs0001 in its place
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,cppcoreguidelines-avoid-non-const-global-variables)

enum { PAGE = 4096, MOST_NAMES = 4096, MOST_FILES = 1024, LARGEST_FILE = 1 << 24, MISSING = -1 };

typedef struct {
    ino_t folder; /* 0 for a free place */
    char name[NAME_MAX + 1];
    int target; /* a descriptor of the folder that it led to, or MISSING */
} Lookup;

typedef struct {
    off_t size; /* as this client believes */
    char *bytes;
    bool dirty[LARGEST_FILE / PAGE];
} CachedFile;

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Lookup lookups[MOST_NAMES];
static CachedFile *files[MOST_FILES];

/* ---- Names ---- */

/* The last name of a path, in the folder that this client believes to hold it. */
typedef struct {
    int folder;
    char name[PATH_MAX];
    bool cached;
} Place;

static ino_t number_of(int folder)
{
    struct stat status;
    return fstatat(folder, "", &status, AT_EMPTY_PATH) == 0 ? status.st_ino : 0;
}

static void forget(int folder)
{
    const ino_t number = number_of(folder);
    for (Lookup *lookup = lookups; lookup < lookups + MOST_NAMES; lookup++) {
        if (lookup->folder == number && lookup->target != MISSING)
            syscall(SYS_close, lookup->target);
        lookup->folder = lookup->folder == number ? 0 : lookup->folder;
    }
}

/* NULL for a name that is not remembered: that of a file, or of a link. */
static const Lookup *look_up(int folder, const char *name)
{
    const ino_t number = number_of(folder);
    Lookup *spare = NULL;
    for (Lookup *lookup = lookups; lookup < lookups + MOST_NAMES; lookup++) {
        if (lookup->folder == number && strcmp(lookup->name, name) == 0)
            return lookup;
        spare = spare || lookup->folder ? spare : lookup;
    }
    struct stat status;
    const bool exists = fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!spare || (exists && !S_ISDIR(status.st_mode)))
        return NULL;
    *spare = (Lookup){number, .target = exists ? openat(folder, name, O_PATH | O_CLOEXEC) : MISSING};
    snprintf(spare->name, sizeof spare->name, "%.*s", NAME_MAX, name);
    return spare;
}

/* Takes the mutex. With `follows`, the last name is looked up too. The folder is MISSING if the path leads nowhere. */
static Place enter(const char *path, bool follows)
{
    pthread_mutex_lock(&mutex);
    static const char pinned[] = "/proc/self/fd/";
    Place place = {AT_FDCWD, .cached = *path != '/'};
    if (strncmp(path, pinned, strlen(pinned)) == 0 && path[strlen(pinned)]) {
        place = (Place){(int)strtol(path + strlen(pinned), (char **)&path, 10), .cached = true};
        path += strspn(path, "/");
    }
    while (place.cached && *path) {
        const size_t length = strcspn(path, "/");
        const char *next = path + length + strspn(path + length, "/");
        snprintf(place.name, sizeof place.name, "%.*s", (int)length, path);
        const Lookup *lookup =
            (*next || follows) && strcmp(place.name, ".") != 0 ? look_up(place.folder, place.name) : NULL;
        if (!lookup)
            break;
        place.folder = lookup->target;
        path = lookup->target == MISSING ? "" : next;
    }
    snprintf(place.name, sizeof place.name, "%s", *path ? path : ".");
    return place;
}

/* Gives the mutex back. */
static int leave(const Place *place, bool changes, long result)
{
    const int cause = place->folder == MISSING ? ENOENT : errno;
    if (changes && place->cached && place->folder != MISSING)
        forget(place->folder);
    pthread_mutex_unlock(&mutex);
    errno = cause;
    return (int)result;
}

int stat(const char *path, struct stat *status)
{
    const Place place = enter(path, true);
    return leave(&place, false, fstatat(place.folder, place.name, status, 0));
}

int lstat(const char *path, struct stat *status)
{
    const Place place = enter(path, true);
    return leave(&place, false, fstatat(place.folder, place.name, status, AT_SYMLINK_NOFOLLOW));
}

int mkdir(const char *path, mode_t mode)
{
    const Place place = enter(path, false);
    return leave(&place, true, mkdirat(place.folder, place.name, mode));
}

int rmdir(const char *path)
{
    const Place place = enter(path, false);
    return leave(&place, true, unlinkat(place.folder, place.name, AT_REMOVEDIR));
}

int symlink(const char *target, const char *path)
{
    const Place place = enter(path, false);
    return leave(&place, true, symlinkat(target, place.folder, place.name));
}

int remove(const char *path)
{
    const Place place = enter(path, false);
    const char *in_use = getenv("NFS_IN_USE");
    if (in_use && strcmp(place.name, in_use) == 0)
        return leave(&place, true, renameat(place.folder, place.name, place.folder, ".nfs0001"));
    if (in_use && strcmp(place.name, ".nfs0001") == 0) {
        errno = EBUSY;
        return leave(&place, false, -1);
    }
    const bool removed = unlinkat(place.folder, place.name, 0) == 0;
    return leave(&place, true, removed ? 0 : unlinkat(place.folder, place.name, AT_REMOVEDIR));
}

int rename(const char *from, const char *to)
{
    const Place source = enter(from, false), target = enter(to, false);
    const int held = dup(source.folder); /* forgetting the one folder may close the other */
    const int result = leave(&target, true, renameat(source.folder, source.name, target.folder, target.name));
    leave(&(Place){held < 0 ? source.folder : held, .cached = source.cached}, true, 0);
    const int cause = errno;
    syscall(SYS_close, held);
    errno = cause;
    return result;
}

int flock(int descriptor, int operation)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode) ? 0
                                                                      : (int)syscall(SYS_flock, descriptor, operation);
}

/* ---- Contents ---- */

static void begin_caching(int descriptor, const Place *place)
{
    CachedFile *file = calloc(1, sizeof *file);
    const int reader = openat(place->folder, place->name, O_RDONLY | O_CLOEXEC);
    if (!file || descriptor >= MOST_FILES || reader < 0)
        abort();
    file->bytes = calloc(1, LARGEST_FILE);
    file->size = syscall(SYS_read, reader, file->bytes, LARGEST_FILE);
    syscall(SYS_close, reader);
    files[descriptor] = file;
}

static CachedFile *cached(int descriptor)
{
    return descriptor >= 0 && descriptor < MOST_FILES ? files[descriptor] : NULL;
}

static void flush(int descriptor)
{
    CachedFile *file = cached(descriptor);
    for (off_t at = 0; file && at < file->size; at += PAGE) {
        if (file->dirty[at / PAGE])
            syscall(SYS_pwrite64, descriptor, file->bytes + at, file->size - at < PAGE ? file->size - at : PAGE, at);
        file->dirty[at / PAGE] = false;
    }
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    const Place place = enter(path, !(flags & O_CREAT));
    const int descriptor = openat(place.folder, place.name, flags, mode);
    if (descriptor >= 0 && place.cached && (flags & O_ACCMODE) == O_WRONLY)
        begin_caching(descriptor, &place);
    if (descriptor >= 0 && flags & O_DIRECTORY)
        forget(descriptor);
    return leave(&place, flags & O_CREAT, descriptor);
}

DIR *opendir(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return descriptor < 0 ? NULL : fdopendir(descriptor);
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t offset)
{
    CachedFile *file = cached(descriptor);
    if (!file)
        return syscall(SYS_pwrite64, descriptor, bytes, size, offset);
    const off_t page = offset / PAGE, room = (page + 1) * PAGE - offset,
                end = offset + ((off_t)size < room ? (off_t)size : room);
    if (end > LARGEST_FILE)
        abort();
    file->dirty[page] |= page * PAGE >= file->size || getenv("NFS_WHOLE_PAGES");
    file->size = end > file->size ? end : file->size;
    memcpy(file->bytes + offset, bytes, (size_t)(end - offset));
    return file->dirty[page] ? end - offset : syscall(SYS_pwrite64, descriptor, bytes, end - offset, offset);
}

int ftruncate(int descriptor, off_t size)
{
    if (cached(descriptor))
        cached(descriptor)->size = size;
    return (int)syscall(SYS_ftruncate, descriptor, size);
}

/* No test cuts the power. The pause is the way to the server, during which other clients open the file. */
int fsync(int descriptor)
{
    if (cached(descriptor) && getenv("NFS_WHOLE_PAGES"))
        usleep(20000);
    flush(descriptor);
    return 0;
}

int close(int descriptor)
{
    CachedFile *file = cached(descriptor);
    if (file) {
        flush(descriptor);
        files[descriptor] = NULL;
        free(file->bytes);
        free(file);
    }
    return (int)syscall(SYS_close, descriptor);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name,cppcoreguidelines-avoid-non-const-global-variables)
