/* The checksums of a checkpoint's files. A file's checksum is a sum over its four-byte words, each mixed with its
 * position. So it can be taken in parts, by any ranks and in any order, and a change within one word always alters it.
 */
#pragma once

#include "core/world/world.h"

#define CHECKSUMS_FILE "checksums.txt"

typedef struct {
    const char *name;
    uint64_t sum;
} Checksum;

typedef LIST(Checksum) Checksums;

/* What the bytes at `offset`, a multiple of 4, add to their file's checksum. Only its last part may end within a word.
 */
uint64_t checksum_part(int64_t offset, const void *bytes, int64_t size);

typedef struct {
    int part, parts; /* which of so many equal parts of the file */
    bool uncached;   /* from where it is stored, and not from what this machine remembers of it */
} FilePart;

/* What a part of a file adds to its checksum. A file of another size is refused. */
bool checksum_read(uint64_t *out, const char *path, int64_t size, FilePart which, Error *error);

/* Lists every file of a folder in its CHECKSUMS_FILE. Those that are not `known` are read. */
bool checksums_write(const char *folder, const Checksums *known, Error *error);

typedef enum { CHECK_ALL_FILES, CHECK_PRESENT_FILES } CheckScope;

/* Refuses a folder whose files are not as listed, and passes one that has no list. All ranks call it together, and get
 * the same verdict. Those of a machine share the reading. */
bool checksums_verify(const char *folder, CheckScope scope, World *world, Error *error);
/* The last line of a folder's list, which stands for all of its files; or "" if it has none. */
const char *checksums_digest(Arena *arena, const char *folder);
