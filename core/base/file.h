/* Paths, folders and whole files. A failure to read is the input's fault, and a failure to write the system's. */
#pragma once

#include "core/base/arena.h"
#include "core/base/error.h"

char *path_join(Arena *arena, const char *folder, const char *name);
/* The folder that holds `path`: "." if it names none. */
char *path_parent(Arena *arena, const char *path);
/* With a leading "~" replaced by the home folder. */
char *path_expand(Arena *arena, const char *path);
/* Both follow links. */
bool path_is_file(const char *path);
bool path_is_folder(const char *path);
/* Whether two paths lead to one file or folder, which exists. */
bool path_same(const char *a, const char *b);
/* Removes a file, or a folder and all in it. Links are not followed, and a path that is not there is no failure. */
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
/* Fails if this is the few lines that a clone made without Git LFS has in a large file's place. The caller adds the
 * path to the message. */
bool file_refuse_lfs_pointer(const Mapping *mapping, Error *error);

/* A file being written. It has a temporary name until it is committed, so that nobody sees half of it. */
typedef struct {
    int descriptor;
    const char *path, *temporary;
    bool joined;
} NewFile;

bool file_create(NewFile *out, Arena *arena, const char *path, Error *error);
/* Opens a file that another process has created, to write other parts of it. Committing or discarding it then leaves
 * its name to the creator. */
bool file_join(NewFile *out, Arena *arena, const char *path, Error *error);
bool file_write_at(const NewFile *file, int64_t offset, const void *bytes, int64_t size, Error *error);
bool file_sync(const NewFile *file, Error *error);
/* Syncs, renames and closes. If that fails the file is discarded. */
bool file_commit(NewFile *file, Error *error);
/* Closes and removes a file that was not committed; otherwise, or if zeroed, does nothing. */
void file_discard(NewFile *file);
/* Creates, writes and commits. */
bool file_replace(const char *path, const void *bytes, int64_t size, Error *error);
