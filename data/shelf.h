/* Files by name, from a folder or from a zip alike. Any number of threads may read at once. */
#pragma once

#include "core/base/file.h"

typedef struct Shelf Shelf;

/* `path` is a folder, or else a zip. On failure `*out` is NULL. */
bool shelf_open(Shelf **out, const char *path, Error *error);
/* Takes NULL too. */
void shelf_close(Shelf *shelf);
const char *shelf_path(const Shelf *shelf);

/* Every file at any depth, by its path within the shelf, in byte order. Links are followed, and what is hidden is left
 * out. The names last as long as both the arena and the shelf. */
bool shelf_list(NameList *out, Arena *arena, const Shelf *shelf, Error *error);
/* A number that changes when the file does. The file is not read, and need not exist. */
uint64_t shelf_stamp(Shelf *shelf, const char *name);

/* A zeroed one may be released. */
typedef struct {
    Mapping contents;
    void *unpacked; /* where they are, if they came out of a zip */
} ShelfFile;

/* It is the input's fault if trying again would not help. Then the message is only the reason, without the name. */
bool shelf_read(ShelfFile *out, Shelf *shelf, const char *name, Error *error);
void shelf_release(ShelfFile *file);

/* Whether a name, or a folder on its path, starts with a dot or is one that file managers leave behind. */
bool name_is_hidden(const char *name);
