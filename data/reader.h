/* What a reader of one data kind does: it finds its files and says where each column is stored. Converting, resizing
 * and flipping are the same for all kinds, and are rows.c's job.
 * To add a kind, write its `open` function in a file of its own and add a row to DATA_KINDS. */
#pragma once

#include "core/io/safetensors.h"
#include "data/dataset.h"

#include <sys/stat.h>

/* ROW(name, the side of its pictures when data.size is unset, or 0 for the stored size) */
#define DATA_KINDS(ROW)                                                                                                \
    ROW(celeba, 32)                                                                                                    \
    ROW(images, 32)                                                                                                    \
    ROW(idx, 0)                                                                                                        \
    ROW(cifar, 0)                                                                                                      \
    ROW(tensors, 0)                                                                                                    \
    ROW(synthetic, 0)

/* Makes up one row of a column, in the type and on the scale that the model takes. */
typedef void DrawRow(void *out, const Column *column, uint64_t seed, int64_t row);

/* A column up to this size is cheap to scan, and is kept in memory, where nothing that happens to its file matters. */
enum { MOST_RESIDENT_BYTES = 32 << 20 };

/* Where a column's rows are: in an array, or nowhere until they are drawn. */
typedef struct {
    DType dtype;
    Shape shape; /* of one row of the array */
    const uint8_t *array;
    const char *path; /* of the array's file, for messages */
    bool streamed;    /* the array is in `mapped`, but its rows are read through `descriptor` and never scanned */
    const uint64_t *checksums; /* of each row, if it is streamed from a cache */
    DrawRow *draw;
    uint64_t seed; /* for `draw` */
} Source;

/* The columns that a set may have. */
typedef struct {
    ColumnSpec items[SCHEMA_MAX_COLUMNS];
    int count;
} ColumnRules;

/* The usual ones, then a model's own, which may be NULL. */
ColumnRules column_rules(const ColumnSpec *own);

struct Dataset {
    Arena arena; /* owns the set itself, and all that a reader loads */
    Schema schema;
    Source sources[SCHEMA_MAX_COLUMNS];
    ColumnRules rules;
    /* The samples of each shape are a set of their own, which the same reader opens. It is told which, and says how
     * many there are if that is more than one. */
    int64_t shape, shape_count;
    Dataset *next; /* shape */
    int64_t rows;
    const int64_t *chosen; /* the stored row of each, where data.val_fraction leaves some out; otherwise NULL */
    bool unsplit;          /* the files have no validation split of their own */
    bool only_shapes;      /* no row will be read, so nothing need be decoded */
    const char *cache;
    Safetensors mapped;    /* closed with the set */
    int descriptor;        /* of the same file, or -1; closed likewise */
    struct stat as_opened; /* that file */
};

/* `<name>_open` adds the columns that it finds at `dataset->schema.source`, which is data.path or data.val_path. */
typedef bool OpenReader(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error);
#define DECLARE_READER(name, size) OpenReader name##_open;
DATA_KINDS(DECLARE_READER)

/* Adds an array whose first axis is the rows, and checks it against its name's rules. `path` is for messages. */
bool dataset_add_array(Dataset *dataset, StoredTensor array, const char *path, Error *error);
/* Adds a column that is drawn. `shape` is that of all its rows, as for an array. */
bool dataset_add_drawn(Dataset *dataset, const char *name, Shape shape, DrawRow *draw, uint64_t seed, Error *error);
/* Adds the columns of a safetensors file, with their names. */
bool tensors_attach(Dataset *dataset, const char *path, Error *error);
/* For files with no validation split of their own. It refuses if the options give nothing to validate on. */
bool dataset_note_unsplit(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error);
/* As Source has them. */
uint64_t row_checksum(const void *row, int64_t size);
/* data.size, or the kind's default; of rank 0 for the stored size. */
Shape dataset_size(const DataOptions *options);
