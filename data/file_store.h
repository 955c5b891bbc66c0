/* Files by name, from a folder or from archives alike. Any number of threads may read at once. */
#pragma once

#include "data/archive.h"

enum { STORE_MAX_DEPTH = 256 };

typedef struct FileStore FileStore;

/* `path` is a folder; a zip or a tar; a folder in one, as in set.zip/train; or a folder with a pattern for the names at
 * its top, as in shards/train-*.tar. `first_rules` is as in DataOptions. On failure `*out` is NULL. */
bool file_store_open(FileStore **out, const char *path, bool first_rules, Error *error);
/* Whether there is anything at such a path to try. */
bool file_store_exists(const char *path);
/* Takes NULL too. */
void file_store_close(FileStore *store);
/* What its names are relative to. */
const char *file_store_path(const FileStore *store);
/* Makes these archives of a folder into folders, such as "a.tar/", which from then on are all that the store has. */
bool file_store_mount(FileStore *store, const NameList *archives, Error *error);
bool file_store_is_archived(const FileStore *store);

/* Every file at any depth, by its path within the store, in byte order. Links are followed, and what is hidden is left
 * out. The names last as long as both the arena and the store. */
bool file_store_list(NameList *out, Arena *arena, const FileStore *store, Error *error);
/* A number that changes when the file does. The file is not read, and need not exist. */
uint64_t file_store_stamp(const FileStore *store, const char *name);
/* Archived files are best read one at a time, in the rising order of this number. */
int64_t file_store_position(const FileStore *store, const char *name);
/* The places in `names`, in that order. */
const int64_t *file_store_order(Arena *arena, const FileStore *store, NameList names);
/* False if the file is a link that cannot be followed. One that cannot be read has no bytes. */
bool file_store_peek(FileStart *out, FileStore *store, const char *name);

/* A zeroed one may be released. */
typedef struct {
    Mapping contents;
    void *unpacked; /* where they are, if they came out of an archive */
} StoredFile;

/* It is the input's fault if trying again would not help. Then the message is only the reason, without the name. */
bool file_store_read(StoredFile *out, FileStore *store, const char *name, Error *error);
void file_store_release(StoredFile *file);
