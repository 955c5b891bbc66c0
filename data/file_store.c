/* Walks a folder, or keeps a sorted list of the members of archives. */
#include "data/file_store.h"

#include "core/base/integer.h"
#include "core/base/text.h"
#include "data/litter.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Member member; /* with its name in the store */
    Archive *archive;
    int64_t position;
} Entry;

struct FileStore {
    Arena arena; /* owns the store itself */
    const char *path, *pattern;
    bool first_rules;
    int folder; /* a descriptor, or -1 */
    bool is_archived;
    LIST(Entry) entries;
    Archive *current;     /* the only one that is open, since there may be thousands */
    pthread_mutex_t lock; /* of that one */
};

/* ---- Archives ---- */

static Archive *turn_to(FileStore *store, Archive *archive)
{
    if (store->current && store->current != archive)
        archive_close(store->current);
    return store->current = archive;
}

/* Takes the members whose names begin with `inner`, and puts `outer` in its place. */
static bool add_archive(FileStore *store, const char *path, const char *inner, const char *outer, Error *error)
{
    Archive *archive = turn_to(store, arena_copy(&store->arena, &(Archive){.path = path}, sizeof(Archive)));
    Arena arena = {0};
    Members members = {0};
    const bool listed = archive_list(&members, &arena, archive, error);
    for (int64_t i = 0; listed && i < members.count; i++) {
        Entry entry = {members.items[i], archive, store->entries.count};
        const char *name = entry.member.name;
        if (!text_starts_with(name, inner) || name_is_hidden(name + strlen(inner), store->first_rules))
            continue;
        entry.member.name = text_format(&store->arena, "%s%s", outer, name + strlen(inner));
        LIST_PUSH(&store->arena, store->entries, entry);
    }
    arena_free(&arena);
    return listed;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Entry *)a)->member.name, ((const Entry *)b)->member.name);
}

static int compare_entries(const void *a, const void *b)
{
    const int order = compare_names(a, b);
    return order ? order : ((const Entry *)a)->position < ((const Entry *)b)->position ? -1 : 1;
}

/* Of two members with one name the later counts, as when they are unpacked. */
static void sort_entries(FileStore *store)
{
    Entry *entries = store->entries.items;
    const int64_t count = store->entries.count;
    store->is_archived = true;
    if (!entries)
        return;
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    store->entries.count = 0;
    for (int64_t i = 0; i < count; i++)
        if (i + 1 == count || compare_names(&entries[i], &entries[i + 1]) != 0)
            entries[store->entries.count++] = entries[i];
}

static const Entry *find_entry(const FileStore *store, const char *name)
{
    const Entry key = {.member.name = name};
    return store->entries.items
               ? bsearch(&key, store->entries.items, (size_t)store->entries.count, sizeof key, compare_names)
               : NULL;
}

bool file_store_mount(FileStore *store, const NameList *archives, Error *error)
{
    for (int64_t i = 0; i < archives->count; i++)
        if (!add_archive(store, path_join(&store->arena, store->path, archives->items[i]), "",
                         path_join(&store->arena, archives->items[i], ""), error))
            return false;
    sort_entries(store);
    return true;
}

/* ---- Opening ---- */

/* The file that `path` is, or leads into. NULL if there is none. */
static const char *enclosing_file(Arena *arena, const char *path)
{
    char *outer = text_copy(arena, path);
    while (!path_exists(outer) && strrchr(outer, '/'))
        *strrchr(outer, '/') = '\0';
    return path_is_file(outer) ? outer : NULL;
}

static bool is_pattern(Arena *arena, const char *path)
{
    return !path_exists(path) && strpbrk(path_name(path), "*?[") && path_is_folder(path_parent(arena, path));
}

bool file_store_exists(const char *path)
{
    Arena arena = {0};
    const bool exists = path_is_folder(path) || is_pattern(&arena, path) || enclosing_file(&arena, path);
    arena_free(&arena);
    return exists;
}

static bool open_store(FileStore *store, Error *error)
{
    Arena *arena = &store->arena;
    const char *file = enclosing_file(arena, store->path);
    if (file) {
        const char *inner = store->path + strlen(file) + strspn(store->path + strlen(file), "/");
        if (!add_archive(store, file, *inner ? path_join(arena, inner, "") : "", "", error))
            return false;
        sort_entries(store);
        return store->entries.count || !*inner ||
               error_input(error, "%s has no folder %s; give its whole path within the archive", file, inner);
    }
    if (is_pattern(arena, store->path)) {
        store->pattern = path_name(store->path);
        store->path = path_parent(arena, store->path);
    }
    store->folder = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return store->folder >= 0 || error_input(error, "cannot read %s: %s", store->path, strerror(errno));
}

bool file_store_open(FileStore **out, const char *path, bool first_rules, Error *error)
{
    Arena arena = {0};
    FileStore *store = ARENA_NEW(&arena, FileStore, 1);
    *store = (FileStore){.path = text_copy(&arena, path), .first_rules = first_rules, .folder = -1};
    store->arena = arena;
    pthread_mutex_init(&store->lock, NULL);
    *out = open_store(store, error) ? store : NULL;
    if (!*out)
        file_store_close(store);
    return *out;
}

void file_store_close(FileStore *store)
{
    if (!store)
        return;
    turn_to(store, NULL);
    if (store->folder >= 0)
        close(store->folder);
    pthread_mutex_destroy(&store->lock);
    arena_free(&store->arena);
}

const char *file_store_path(const FileStore *store)
{
    return store->path;
}

bool file_store_is_archived(const FileStore *store)
{
    return store->is_archived;
}

/* ---- Listing ---- */

typedef struct Visit {
    const char *path, *prefix; /* the second is its name within the store, with its slash */
    dev_t device;
    ino_t inode;
    int depth;
    const struct Visit *outer;
} Visit;

static bool leads_back(const Visit *visit)
{
    for (const Visit *outer = visit->outer; outer; outer = outer->outer)
        if (outer->device == visit->device && outer->inode == visit->inode)
            return true;
    return false;
}

static bool list_folder(NameList *out, Arena *arena, const FileStore *store, const Visit *visit, Error *error)
{
    if (visit->depth > STORE_MAX_DEPTH)
        return error_input(error, "%s has folders nested more than %d deep; name one further down", store->path,
                           STORE_MAX_DEPTH);
    DIR *folder = opendir(visit->path);
    if (!folder)
        return error_input(error, "cannot read %s: %s", visit->path, strerror(errno));
    bool listed = true;
    for (const struct dirent *entry; listed && (entry = readdir(folder));) {
        if (name_is_hidden(entry->d_name, store->first_rules) ||
            (store->pattern && !visit->outer && fnmatch(store->pattern, entry->d_name, 0) != 0))
            continue;
        const char *name = text_format(arena, "%s%s", visit->prefix, entry->d_name);
        struct stat status;
        if (entry->d_type == DT_REG || fstatat(dirfd(folder), entry->d_name, &status, 0) || !S_ISDIR(status.st_mode)) {
            LIST_PUSH(arena, *out, name);
            continue;
        }
        const Visit inner = {path_join(arena, visit->path, entry->d_name),
                             path_join(arena, name, ""),
                             status.st_dev,
                             status.st_ino,
                             visit->depth + 1,
                             visit};
        listed = leads_back(&inner) || list_folder(out, arena, store, &inner, error);
    }
    closedir(folder);
    return listed;
}

bool file_store_list(NameList *out, Arena *arena, const FileStore *store, Error *error)
{
    *out = (NameList){0};
    for (int64_t i = 0; i < store->entries.count; i++)
        LIST_PUSH(arena, *out, store->entries.items[i].member.name);
    if (store->is_archived)
        return true;
    struct stat top = {0};
    fstat(store->folder, &top);
    const bool listed =
        list_folder(out, arena, store, &(Visit){store->path, "", top.st_dev, top.st_ino, 0, NULL}, error);
    names_sort(out);
    return listed;
}

/* ---- Reading ---- */

uint64_t file_store_stamp(const FileStore *store, const char *name)
{
    const Entry *entry = find_entry(store, name);
    if (store->is_archived)
        return entry ? entry->member.stamp : 0;
    struct stat file;
    return fstatat(store->folder, name, &file, 0) == 0 ? file_status_stamp(&file) : 0;
}

int64_t file_store_position(const FileStore *store, const char *name)
{
    const Entry *entry = find_entry(store, name);
    return entry ? entry->position : 0;
}

bool file_store_peek(FileStart *out, FileStore *store, const char *name)
{
    *out = (FileStart){0};
    const Entry *entry = find_entry(store, name);
    if (entry) {
        pthread_mutex_lock(&store->lock);
        *out = archive_start(entry->archive->is_zip ? turn_to(store, entry->archive) : entry->archive, &entry->member);
        pthread_mutex_unlock(&store->lock);
        return entry->member.size >= 0;
    }
    /* Opening a pipe would wait, and opening a device may do anything. */
    struct stat status;
    if (fstatat(store->folder, name, &status, 0) != 0)
        return false;
    const int file = S_ISREG(status.st_mode) ? openat(store->folder, name, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        out->size = (int8_t)int_max(0, read(file, out->bytes, MEMBER_START_BYTES));
        close(file);
    }
    return true;
}

static bool unpack(StoredFile *out, FileStore *store, const Entry *entry, Error *error)
{
    if (!entry)
        return error_input(error, "the file is missing");
    const Member *member = &entry->member;
    if (member->size < 0)
        return error_input(error, "it is a link; unpack the archive");
    if (member->size > MOST_MEMBER_BYTES)
        return error_input(error, "it is larger than %s; unpack the archive", text_bytes(MOST_MEMBER_BYTES).text);
    out->unpacked = malloc((size_t)member->size + 1);
    if (!out->unpacked)
        return error_system(error, "out of memory for %s", member->name);
    out->contents = (Mapping){out->unpacked, member->size};
    pthread_mutex_lock(&store->lock);
    const bool unpacked = archive_read(out->unpacked, turn_to(store, entry->archive), member, error);
    pthread_mutex_unlock(&store->lock);
    if (!unpacked)
        file_store_release(out);
    return unpacked;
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
    return store->is_archived ? unpack(out, store, find_entry(store, name), error)
                              : map_file(&out->contents, store, name, error);
}

void file_store_release(StoredFile *file)
{
    if (file->unpacked)
        free(file->unpacked);
    else
        file_unmap(&file->contents);
    *file = (StoredFile){0};
}

static int compare_places(const void *a, const void *b, void *positions)
{
    const int64_t left = *(const int64_t *)a, right = *(const int64_t *)b, *of = positions;
    const int64_t order = of[left] != of[right] ? of[left] - of[right] : left - right;
    return (order > 0) - (order < 0);
}

const int64_t *file_store_order(Arena *arena, const FileStore *store, NameList names)
{
    int64_t *places = ARENA_NEW(arena, int64_t, names.count), *positions = ARENA_NEW(arena, int64_t, names.count);
    for (int64_t i = 0; i < names.count; i++) {
        places[i] = i;
        positions[i] = file_store_position(store, names.items[i]);
    }
    qsort_r(places, (size_t)names.count, sizeof *places, compare_places, positions);
    return places;
}
