/* A zip or a tar, which may be compressed, read where it lies. For one thread at a time. */
#pragma once

#include "core/base/file.h"

#include <sys/stat.h>

enum { MEMBER_START_BYTES = 32, MOST_MEMBER_BYTES = 128 << 20 };

/* A file's first bytes, with zeros after them. */
typedef struct {
    char bytes[MEMBER_START_BYTES + 1];
    int8_t size;
} FileStart;

/* A file in an archive. */
typedef struct {
    const char *name; /* with slashes between its folders, and none before them */
    int64_t index;    /* its place in the archive */
    int64_t size;     /* -1 for a link */
    uint64_t stamp;   /* changes when it does */
    FileStart start;  /* in a tar, which cannot go back for it */
} Member;

typedef LIST(Member) Members;

/* With only `path` set it is closed, and opens itself when it is used. */
typedef struct {
    const char *path;
    bool is_zip;
    struct zip *zip;
    struct archive *tar;
    int64_t next; /* the index that `tar` comes to next */
} Archive;

/* A number that changes when a file does. */
uint64_t file_status_stamp(const struct stat *file);

/* Whether it ends as a zip's or a tar's name does. Gives the length without that ending, or else 0. */
int64_t archive_stem(const char *name);

/* Appends its files, in its own order. Errors name the archive. */
bool archive_list(Members *out, Arena *arena, Archive *archive, Error *error);
/* Into `bytes`, which has room for the member and one more. A tar is quick only in its own order. It is the input's
 * fault if trying again would not help, and then the message is only the reason. */
bool archive_read(uint8_t *bytes, Archive *archive, const Member *member, Error *error);
FileStart archive_start(Archive *archive, const Member *member);
/* Gives back its descriptor and memory. It may be used again. */
void archive_close(Archive *archive);
