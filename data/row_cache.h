/* A cache of what a network makes of each row of a set. It is written in order, and each row has a checksum, so that
 * work which was cut short in any way carries on from the last whole row. Nothing in memory grows with it.
 * All ranks open and finish one together, and the first writes it. */
#pragma once

#include "data/dataset.h"

typedef struct {
    const char *title;   /* begins the file's name */
    uint64_t key;        /* the first rank's counts */
    int64_t rows, bytes; /* how many, and the size of each */
    bool everywhere;     /* every rank will read it, and not just the first */
    bool of_text;        /* and not of pictures, for messages */
} RowCacheSpec;

/* Zeroed, it may be closed. */
typedef struct {
    RowCacheSpec spec;
    World *world;
    const char *path;
    const char *unfinished; /* its name on the first rank while it is being written; otherwise NULL */
    int descriptor;
    int64_t done;    /* rows so far */
    uint64_t digest; /* of their checksums */
} RowCache;

/* It waits for any other run that is making the same one. Close it even after a failure. */
bool row_cache_open(RowCache *out, Arena *arena, RowCacheSpec spec, const DataOptions *options, World *world,
                    Error *error);
/* On the first rank. */
bool row_cache_append(RowCache *cache, const void *rows, int64_t count, Error *error);
/* Once it has all its rows, whether from this launch or an earlier one. */
bool row_cache_finish(RowCache *cache, Error *error);
/* After that, from any number of threads. The row is put in the arena. */
bool row_cache_read(const void **out, Arena *arena, const RowCache *cache, int64_t row, Error *error);
void row_cache_close(RowCache *cache);

/* Of its file. */
int64_t row_cache_bytes(RowCacheSpec spec);
