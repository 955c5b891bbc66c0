/* Which files of a folder or an archive are a set's pictures, and where each stands among its folders. */
#pragma once

#include "data/image_files.h"

typedef struct {
    const char *name; /* in the store */
    const char *path; /* as if its archive were unpacked, and without an archive's outer folders */
} ListedPicture;

typedef struct {
    LIST(ListedPicture) pictures; /* by path, with a folder "a" before "a-b" */
    const char *root;             /* what those paths are relative to */
    NameList archives;            /* of a folder that holds nothing else to train on */
    NameList others;              /* the store's other files, in byte order */
    NameList left_out;            /* a line for each picture or folder that is not wanted: its name and why */
} PictureList;

/* Refuses a store with no pictures. One of a folder may then be that of its archives. */
bool picture_list(PictureList *out, Arena *arena, FileStore *store, Dataset *dataset, const DataOptions *options,
                  DataSplit split, Error *error);
