/* Folders through POSIX calls, and zips through libzip. */
#include "data/file_store.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>
#include <zip.h>

enum { MOST_UNPACKED_BYTES = 128 << 20 };

struct FileStore {
    Arena arena; /* owns the store itself */
    const char *path;
    int folder; /* a descriptor, or -1 */
    zip_t *zip;
    pthread_mutex_t lock; /* libzip serves one thread at a time */
};

bool name_is_hidden(const char *name)
{
    static const char *const litter[] = {"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "Icon\r", "lost+found"};
    while (*name) {
        const size_t length = strcspn(name, "/");
        for (int i = 0; i < COUNT_OF(litter); i++)
            if (strlen(litter[i]) == length && strncasecmp(name, litter[i], length) == 0)
                return true;
        if (*name == '.')
            return true;
        name += length + (name[length] == '/');
    }
    return false;
}

static bool refuse_zip(const char *path, int code, Error *error)
{
    Mapping file;
    if (!file_map(&file, path, error))
        return false;
    const bool page = file.size && memchr(file.bytes, '<', (size_t)int_min(file.size, 4));
    zip_error_t cause;
    zip_error_init_with_code(&cause, code);
    if (file_refuse_lfs_pointer(&file, error))
        error_input(error, "%s; download it again",
                    page                   ? "it is a web page, as a failed download leaves"
                    : code == ZIP_ER_NOZIP ? "it is truncated, or not a zip"
                                           : zip_error_strerror(&cause));
    zip_error_fini(&cause);
    file_unmap(&file);
    return error_context(error, "%s", path);
}

bool file_store_open(FileStore **out, const char *path, Error *error)
{
    *out = NULL;
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 && errno != ENOTDIR)
        return error_input(error, "cannot read %s: %s", path, strerror(errno));
    int code = 0;
    zip_t *zip = folder < 0 ? zip_open(path, ZIP_RDONLY, &code) : NULL;
    if (folder < 0 && !zip)
        return refuse_zip(path, code, error);
    Arena arena = {0};
    FileStore *store = *out = ARENA_NEW(&arena, FileStore, 1);
    *store = (FileStore){.path = text_copy(&arena, path), .folder = folder, .zip = zip};
    store->arena = arena;
    pthread_mutex_init(&store->lock, NULL);
    return true;
}

void file_store_close(FileStore *store)
{
    if (!store)
        return;
    if (store->zip)
        zip_discard(store->zip);
    else
        close(store->folder);
    pthread_mutex_destroy(&store->lock);
    arena_free(&store->arena);
}

const char *file_store_path(const FileStore *store)
{
    return store->path;
}

/* ---- Listing ---- */

typedef struct Visit {
    const char *path;
    const struct Visit *outer;
} Visit;

static bool leads_back(const char *path, const Visit *visit)
{
    return visit && (path_same(path, visit->path) || leads_back(path, visit->outer));
}

/* `prefix` is the folder's name within the store, with its slash. */
static bool list_folder(NameList *out, Arena *arena, const Visit *visit, const char *prefix, Error *error)
{
    DIR *folder = opendir(visit->path);
    if (!folder)
        return error_input(error, "cannot read %s: %s", visit->path, strerror(errno));
    bool listed = true;
    for (const struct dirent *entry; listed && (entry = readdir(folder));) {
        if (name_is_hidden(entry->d_name))
            continue;
        const char *name = text_format(arena, "%s%s", prefix, entry->d_name);
        struct stat status;
        if (entry->d_type == DT_REG || fstatat(dirfd(folder), entry->d_name, &status, 0) || !S_ISDIR(status.st_mode)) {
            LIST_PUSH(arena, *out, name);
            continue;
        }
        const Visit inner = {path_join(arena, visit->path, entry->d_name), visit};
        listed = leads_back(inner.path, visit) || list_folder(out, arena, &inner, path_join(arena, name, ""), error);
    }
    closedir(folder);
    return listed;
}

bool file_store_list(NameList *out, Arena *arena, const FileStore *store, Error *error)
{
    *out = (NameList){0};
    if (!store->zip && !list_folder(out, arena, &(Visit){store->path, NULL}, "", error))
        return false;
    for (int64_t i = 0, count = store->zip ? zip_get_num_entries(store->zip, 0) : 0; i < count; i++) {
        const char *name = zip_get_name(store->zip, (uint64_t)i, 0);
        if (name && !text_ends_with(name, "/") && !name_is_hidden(name))
            LIST_PUSH(arena, *out, name);
    }
    names_sort(out);
    return true;
}

/* ---- Reading ---- */

uint64_t file_store_stamp(FileStore *store, const char *name)
{
    if (store->zip) {
        zip_stat_t entry;
        pthread_mutex_lock(&store->lock);
        const bool found = zip_stat(store->zip, name, 0, &entry) == 0;
        pthread_mutex_unlock(&store->lock);
        return found ? entry.size << 32 ^ entry.crc : 0;
    }
    struct stat file;
    if (fstatat(store->folder, name, &file, 0) != 0)
        return 0;
    /* The time of the last change of status also catches a mended permission, and a copy that kept its date. */
    const int64_t facts[] = {file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec,
                             file.st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

static bool unpack(StoredFile *out, zip_t *zip, const char *name, Error *error)
{
    zip_stat_t entry;
    if (zip_stat(zip, name, 0, &entry) != 0)
        return error_input(error, "the file is missing");
    if (entry.size > MOST_UNPACKED_BYTES)
        return error_input(error, "it is larger than %s; unpack the zip", text_bytes(MOST_UNPACKED_BYTES).text);
    zip_file_t *file = zip_fopen_index(zip, entry.index, 0);
    if (!file)
        return error_input(error, "%s; unpack the zip", zip_strerror(zip));
    out->unpacked = malloc(entry.size + 1);
    out->contents = (Mapping){out->unpacked, (int64_t)entry.size};
    /* Reading past the end is what makes libzip compare the checksum. */
    const bool whole = out->unpacked && zip_fread(file, out->unpacked, entry.size + 1) == (int64_t)entry.size &&
                       zip_fread(file, &(char){0}, 1) == 0;
    const bool unreadable = !out->unpacked || zip_error_code_zip(zip_file_get_error(file)) == ZIP_ER_READ;
    zip_fclose(file);
    return whole || (unreadable ? error_system(error, "cannot unpack %s", name)
                                : error_input(error, "its entry in the zip is damaged"));
}

static bool map_file(Mapping *out, const FileStore *store, const char *name, Error *error)
{
    Arena arena = {0};
    const char *path = path_join(&arena, store->path, name);
    const bool mapped = file_map(out, path, error);
    if (!mapped && access(path, R_OK) != 0 && (errno == ENOENT || errno == EACCES || errno == ELOOP))
        error_input(error, "%s", errno == EACCES ? "there is no permission to read it" : "the file is missing");
    else if (!mapped && path_is_file(path))
        error->fault = FAULT_SYSTEM;
    arena_free(&arena);
    return mapped;
}

bool file_store_read(StoredFile *out, FileStore *store, const char *name, Error *error)
{
    *out = (StoredFile){0};
    if (!store->zip)
        return map_file(&out->contents, store, name, error);
    pthread_mutex_lock(&store->lock);
    const bool unpacked = unpack(out, store->zip, name, error);
    pthread_mutex_unlock(&store->lock);
    if (!unpacked)
        file_store_release(out);
    return unpacked;
}

void file_store_release(StoredFile *file)
{
    if (file->unpacked)
        free(file->unpacked);
    else
        file_unmap(&file->contents);
    *file = (StoredFile){0};
}
