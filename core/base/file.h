/* Paths, folders and whole files. A failure to read is the input's fault, and a failure to write the system's.
 *
 * No more is asked of a file system than NFS gives. A machine is sure to see another's writes only in a file that the
 * writer has synced and that it has opened since. It may remember for a minute what a name led to, or that it led to
 * nothing, unless it opens the folder that holds the name. */
#pragma once

#include "core/base/arena.h"
#include "core/base/error.h"

char *path_join(Arena *arena, const char *folder, const char *name);
/* The folder that holds `path`: "." if it names none. */
char *path_parent(Arena *arena, const char *path);
/* What follows the last slash. */
const char *path_name(const char *path);
/* The absolute path without links that `path` leads to, or will once the missing folders along it are made. */
const char *path_resolve(Arena *arena, const char *path);
/* With a leading "~" replaced by the home folder. */
char *path_expand(Arena *arena, const char *path);
/* Both follow links. */
bool path_is_file(const char *path);
bool path_is_folder(const char *path);
/* Neither does. */
bool path_is_link(const char *path);
bool path_exists(const char *path);
/* Refuses a name that leads to a folder, a pipe or a device. */
bool path_check_replaceable(const char *path, Error *error);
/* `stem` and `ending`, with a number between them if that name is taken. */
const char *path_unused(Arena *arena, const char *stem, const char *ending);
/* Makes this machine forget the names that it knows in one folder; or in every folder along a path, the last too. */
void folder_refresh(const char *path);
void path_refresh(const char *path);
/* Whether two paths lead to one file or folder, which exists. */
bool path_same(const char *a, const char *b);
/* Removes a file, or a folder and all in it. Links are not followed. It is no failure that a path is not there, or that
 * NFS keeps a file that is still open, and so its folder. */
bool path_remove(const char *path, Error *error);
/* Renames, then syncs the folder so that the new name outlasts a crash. */
bool path_rename(const char *from, const char *to, Error *error);

typedef LIST(const char *) NameList;

/* In byte order. */
void names_sort(NameList *names);

/* With any missing parents. */
bool folder_create(const char *path, Error *error);
/* The names in a folder, without "." and "..", in byte order. */
bool folder_list(NameList *out, Arena *arena, const char *path, Error *error);
/* For a path that is not there: the one beside it whose name is most like its own, or NULL if none is near. */
const char *path_nearest(Arena *arena, const char *path);
/* For a message about such a path: "does not exist", with that one as a question. */
const char *path_absence(Arena *arena, const char *path);
bool folder_sync(const char *path, Error *error);
/* The room left on a folder's file system, or INT64_MAX if that does not say. */
int64_t folder_free_bytes(const char *path);

/* A whole file, read-only. Its pages are read when they are touched. A zeroed Mapping may be unmapped. */
typedef struct {
    const uint8_t *bytes;
    int64_t size;
} Mapping;

bool file_map(Mapping *out, const char *path, Error *error);
/* Gives back the memory of the pages read so far. They can be read again. */
void file_forget(const Mapping *mapping);
void file_unmap(Mapping *mapping);
/* A copy of up to `longest` bytes, or "" if the file cannot be read. */
char *file_text(Arena *arena, const char *path, int64_t longest);
/* Fails if this is the few lines that a clone made without Git LFS has in a large file's place. The caller adds the
 * path to the message. */
bool file_refuse_lfs_pointer(const Mapping *mapping, Error *error);

typedef enum {
    LOCK_TAKEN,
    LOCK_UNSUPPORTED, /* the file is open, but its file system has no locks */
    LOCK_BUSY,
    LOCK_FAILED, /* errno says why it cannot be opened */
} LockResult;

/* Opens or creates a file, and locks it against all machines until it is closed. `*descriptor` is -1 if it is not open.
 * A holder may rename or remove the file: whoever is next gets the one that then has the name. */
LockResult file_lock(int *descriptor, const char *path, bool waits);

#define UNFINISHED_ENDING ".ftrain-partial"

/* A file being written. Zeroed, there is none. */
typedef struct {
    int descriptor;
    const char *path, *temporary;
} NewFile;

/* It has a temporary name until it is committed, so that nobody sees half of it. Discard it even after a failure. */
bool file_create(NewFile *out, Arena *arena, const char *path, Error *error);
/* For a new file that several processes write parts of: one allocates it, and then each joins and commits. It has its
 * full size first, since NFS fills a page with zeros from where it believes the file to end, over others' bytes. */
bool file_allocate(const char *path, int64_t size, Error *error);
bool file_join(NewFile *out, const char *path, Error *error);
bool file_write_at(const NewFile *file, int64_t offset, const void *bytes, int64_t size, Error *error);
/* Syncs, renames and closes. If that fails the file is discarded. */
bool file_commit(NewFile *file, Error *error);
/* Closes a file that was not committed, and removes it if file_create made it. */
void file_discard(NewFile *file);
/* Creates, writes, reads back and commits. */
bool file_replace(const char *path, const void *bytes, int64_t size, Error *error);
/* The same with what `print` makes of `subject`. */
bool file_print(const char *path, void (*print)(FILE *out, const void *subject), const void *subject, Error *error);
