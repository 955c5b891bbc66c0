/* POSIX calls on paths and folders, and for reading files, with messages that name the path. */
#include "core/base/file.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

char *path_join(Arena *arena, const char *folder, const char *name)
{
    return text_format(arena, "%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

char *path_parent(Arena *arena, const char *path)
{
    return text_copy(arena, dirname(text_copy(arena, path)));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static const char *resolve(Arena *arena, const char *path, int *links_left)
{
    char found[PATH_MAX] = "";
    if (realpath(path, found))
        return text_copy(arena, found);
    const char *parent = path_parent(arena, path), *name = basename(text_copy(arena, path));
    if (text_equal(parent, path))
        return parent;
    const char *folder = resolve(arena, parent, links_left), *joined = path_join(arena, folder, name);
    if (text_equal(name, ".") || text_equal(name, ".."))
        return name[1] ? path_parent(arena, folder) : folder;
    const ssize_t length = readlink(joined, found, sizeof found - 1);
    if (length <= 0 || (*links_left)-- <= 0)
        return joined;
    found[length] = '\0';
    return resolve(arena, *found == '/' ? found : path_join(arena, folder, found), links_left);
}

const char *path_resolve(Arena *arena, const char *path)
{
    int links_left = 40; /* as in Linux */
    return resolve(arena, path, &links_left);
}

char *path_expand(Arena *arena, const char *path)
{
    const char *home = getenv("HOME");
    if (home && (text_equal(path, "~") || text_starts_with(path, "~/")))
        return text_format(arena, "%s%s", home, path + 1);
    return text_copy(arena, path);
}

bool path_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool path_check_replaceable(const char *path, Error *error)
{
    struct stat status;
    return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           error_input(error, "%s is %s, and only a plain file is ever replaced; give another name", path,
                       S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
}

const char *path_unused(Arena *arena, const char *stem, const char *ending)
{
    const char *path = text_format(arena, "%s%s", stem, ending);
    for (int number = 2; path_exists(path); number++)
        path = text_format(arena, "%s_%d%s", stem, number, ending);
    return path;
}

void folder_refresh(const char *path)
{
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        close(folder);
}

void path_refresh(const char *path)
{
    Arena arena = {0};
    folder_refresh(*path == '/' ? "/" : ".");
    for (const char *slash = strchr(path + (*path == '/'), '/'); slash; slash = strchr(slash + 1, '/'))
        folder_refresh(text_format(&arena, "%.*s", (int)(slash - path), path));
    folder_refresh(path);
    arena_free(&arena);
}

bool path_same(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path) == 0 || errno == EBUSY || errno == ENOTEMPTY || errno == ENOENT ? 0 : -1;
}

bool path_remove(const char *path, Error *error)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0 && errno != ENOENT)
        return error_system(error, "cannot remove %s: %s", path, strerror(errno));
    return true;
}

bool path_rename(const char *from, const char *to, Error *error)
{
    if (rename(from, to) != 0)
        return error_system(error, "cannot rename %s to %s: %s", from, to, strerror(errno));
    Arena arena = {0};
    const bool synced = folder_sync(path_parent(&arena, to), error);
    arena_free(&arena);
    return synced;
}

bool folder_create(const char *path, Error *error)
{
    Arena arena = {0};
    char *prefix = path_join(&arena, path, "");
    path_refresh(path);
    bool made = true;
    for (char *slash = strchr(prefix + 1, '/'); made && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(prefix, 0777) != 0) {
            const int cause = errno == EEXIST ? ENOTDIR : errno;
            made = path_is_folder(prefix) || error_system(error, "cannot create %s: %s", prefix, strerror(cause));
        }
        *slash = '/';
    }
    arena_free(&arena);
    return made;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(NameList *names)
{
    if (names->count)
        qsort(names->items, (size_t)names->count, sizeof *names->items, compare_names);
}

bool folder_list(NameList *out, Arena *arena, const char *path, Error *error)
{
    *out = (NameList){0};
    DIR *folder = opendir(path);
    if (!folder)
        return error_input(error, "cannot read %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            LIST_PUSH(arena, *out, text_copy(arena, entry->d_name));
    closedir(folder);
    names_sort(out);
    return true;
}

const char *path_nearest(Arena *arena, const char *path)
{
    const char *name = path_name(path);
    NameList names = {0};
    Error unused;
    if (!*name || !folder_list(&names, arena, path_parent(arena, path), &unused))
        return NULL;
    const char *nearest = text_nearest(name, names.items, names.count);
    return nearest ? text_format(arena, "%.*s%s", (int)(name - path), path, nearest) : NULL;
}

const char *path_absence(Arena *arena, const char *path)
{
    const char *nearest = path_nearest(arena, path);
    return nearest && !text_equal(nearest, path) ? text_format(arena, "does not exist (did you mean %s?)", nearest)
                                                 : "does not exist";
}

bool folder_sync(const char *path, Error *error)
{
    const int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network file systems cannot sync a folder, and say so with EINVAL. */
    const bool synced = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
                        error_system(error, "cannot sync %s: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return synced;
}

int64_t folder_free_bytes(const char *path)
{
    struct statvfs disk;
    int64_t bytes = 0;
    const bool says =
        statvfs(path, &disk) == 0 && disk.f_blocks > 0 && !__builtin_mul_overflow(disk.f_bavail, disk.f_frsize, &bytes);
    return says ? bytes : INT64_MAX;
}

static bool map_descriptor(Mapping *out, int descriptor, const char *path, Error *error)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return error_input(error, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_input(error, "cannot read %s: it is %s", path,
                           S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
    /* An empty file cannot be mapped. */
    const void *bytes = status.st_size ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED)
        return error_system(error, "cannot map %s: %s", path, strerror(errno));
    *out = (Mapping){bytes, status.st_size};
    return true;
}

static bool refuse_missing(const char *path, Error *error)
{
    Arena arena = {0};
    NameList names = {0};
    const char *nearest = folder_list(&names, &arena, path_parent(&arena, path), error)
                              ? text_nearest(path_name(path), names.items, names.count)
                              : NULL;
    error_input(error, "cannot read %s: %s; %s", path, strerror(ENOENT),
                nearest        ? text_format(&arena, "did you mean %s?", nearest)
                : *path == '/' ? "check the path"
                               : "check the path, which starts from the working folder");
    arena_free(&arena);
    return false;
}

bool file_map(Mapping *out, const char *path, Error *error)
{
    *out = (Mapping){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT ? refuse_missing(path, error)
                               : error_input(error, "cannot read %s: %s", path, strerror(errno));
    const bool mapped = map_descriptor(out, descriptor, path, error);
    close(descriptor);
    return mapped;
}

void file_forget(const Mapping *mapping)
{
    if (mapping->size > 0)
        madvise((void *)mapping->bytes, (size_t)mapping->size, MADV_DONTNEED);
}

void file_unmap(Mapping *mapping)
{
    if (mapping->size)
        munmap((void *)mapping->bytes, (size_t)mapping->size);
    *mapping = (Mapping){0};
}

char *file_text(Arena *arena, const char *path, int64_t longest)
{
    Mapping file;
    Error unreadable;
    file_map(&file, path, &unreadable);
    const int64_t size = int_min(file.size, longest);
    char *text = ARENA_NEW(arena, char, size + 1);
    if (size > 0)
        memcpy(text, file.bytes, (size_t)size);
    file_unmap(&file);
    return text;
}

bool file_refuse_lfs_pointer(const Mapping *mapping, Error *error)
{
    static const char start[] = "version https://git-lfs.";
    if (mapping->size >= (int64_t)strlen(start) && memcmp(mapping->bytes, start, strlen(start)) == 0)
        return error_input(error, "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder");
    return true;
}
