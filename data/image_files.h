/* A set whose images are picture files. They are decoded once, into a cache that is then read as a `tensors` file. */
#pragma once

#include "data/file_store.h"
#include "data/reader.h"

typedef struct {
    FileStore *store;
    NameList files;      /* in the store, one for each row; they may be damaged or missing */
    StoredTensor labels; /* `labels` or `cond`, with a row for each file; or zeroed */
    NameList names;      /* of the classes, or of the attributes */
    NameList ignored;    /* a line for each other file that the store has: its name and why it is no row */
    bool reported;       /* what is left out has been warned of, for the training split of the same files */
} ImageFiles;

/* Gives the set its columns, from the cache, which is made if need be. All ranks call it together. */
bool image_files_open(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, Error *error);

/* ---- For image_files.c ---- */

typedef struct {
    LIST(int64_t) kept;       /* which of the set's files made the rows */
    LIST(uint64_t) checksums; /* of those rows */
    NameList skipped;         /* a line for each of the others: its name and the reason */
} Decoded;

/* All ranks decode, and the first gets the result: `out`, and in `spool` the kept pictures, each of the given shape. */
bool image_files_decode(Decoded *out, Arena *arena, const ImageFiles *pictures, Shape shape, const NewFile *spool,
                        const Decoding *decoding, Error *error);
