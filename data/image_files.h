/* A set whose images are picture files. They are decoded once, into a cache that is then read as a `tensors` file. */
#pragma once

#include "data/file_store.h"
#include "data/reader.h"

typedef struct {
    FileStore *store;
    NameList files;      /* in the store, one for each row; they may be damaged or missing */
    StoredTensor labels; /* `labels` or `cond`, with a row for each file; or zeroed */
    NameList names;      /* of the classes, or of the attributes; classes may have none */
    NameList ignored;    /* a line for each other file that the store has: its name and why it is no row */
    /* With an item for each file; or NULL. */
    const char *const *captions;
    const int64_t *repeats;
    /* Of one aspect bucket: its [height, width], and how many pictures the others have. Otherwise zeros. */
    Shape bucket;
    int64_t in_other_buckets;
} ImageFiles;

/* Gives the set its columns, from the cache, which is made if need be. All ranks call it together. */
bool image_files_open(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, Error *error);
/* The same for data.aspect_buckets: the set gets a shape for each bucket that has any of the files. */
bool image_buckets_open(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, DataSplit split,
                        Error *error);

/* ---- For image_files.c ---- */

/* What is kept of each picture: see picture_crop. */
typedef struct {
    Shape shape;
    double slide;
} Cut;

typedef struct {
    LIST(int64_t) kept;       /* which of the set's files made the rows */
    LIST(uint64_t) checksums; /* of those rows */
    NameList skipped;         /* a line for each of the others: its name and the reason */
    NameList doubted;         /* the same for those kept whose pixels may not be the ones meant */
} Decoded;

/* All ranks decode, and the first gets the result: `out`, and in `spool` each kept picture at the
 * place of its file. */
bool image_files_decode(Decoded *out, Arena *arena, const ImageFiles *pictures, Cut cut, const NewFile *spool,
                        const DataOptions *options, Error *error);
