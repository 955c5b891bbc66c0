/* Files by name, from a folder or from a zip alike. Any number of threads may read at once. */
#pragma once

#include "core/base/file.h"

typedef struct FileStore FileStore;

/* `path` is a folder, or else a zip. On failure `*out` is NULL. */
bool file_store_open(FileStore **out, const char *path, Error *error);
/* Takes NULL too. */
void file_store_close(FileStore *store);
const char *file_store_path(const FileStore *store);

/* Every file at any depth, by its path within the store, in byte order. Links are followed, and what is hidden is left
 * out. The names last as long as both the arena and the store. */
bool file_store_list(NameList *out, Arena *arena, const FileStore *store, Error *error);
/* A number that changes when the file does. The file is not read, and need not exist. */
uint64_t file_store_stamp(FileStore *store, const char *name);

/* A zeroed one may be released. */
typedef struct {
    Mapping contents;
    void *unpacked; /* where they are, if they came out of a zip */
} StoredFile;

/* It is the input's fault if trying again would not help. Then the message is only the reason, without the name. */
bool file_store_read(StoredFile *out, FileStore *store, const char *name, Error *error);
void file_store_release(StoredFile *file);

/* Whether a name, or a folder on its path, starts with a dot or is one that file managers leave behind. */
bool name_is_hidden(const char *name);
