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

/* Far beyond any real set, but low enough to keep a mistake from asking for all memory. */
enum { MAX_CLASSES = 1 << 20 };

#define TENSORS_FILE "a safetensors, .npz or .npy file with one row per sample"
#define NOT_FINITE_ROW "holds NaN or an infinity, which spoils any step or score that meets it; mend or remove it"

/* The file of a column that is read a row at a time, and never scanned. */
typedef struct {
    const char *path;
    int descriptor;
    int64_t offset; /* of the first row */
    struct stat as_opened;
    _Atomic int warnings; /* given so far */
} Stream;

/* Where a column's rows are: in an array, in a file, or nowhere until they are drawn. */
typedef struct {
    DType dtype;
    Shape shape; /* of one row as it is stored, but with the channel first */
    bool has_channel_last;
    double white; /* if above 0, images go from 0 to this */
    /* NULL, or of labels each stored class's number, and of attributes the place where each is stored. */
    const int32_t *order;
    int64_t order_count; /* of the stored classes */
    const uint8_t *array;
    const char *path; /* of the array's file, for messages */
    Stream *stream;
    const uint64_t *checksums; /* of each row, if it is from a cache */
    DrawRow *draw;
    uint64_t seed;   /* for `draw` */
    bool is_encoded; /* it is in the set's `latents` or its `captions` */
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
     * many there are if that is more than one. Or it adds and fills them all at once. */
    int64_t shape, shape_count;
    Dataset *next; /* shape */
    int64_t rows, stored_rows;
    const int64_t *chosen;   /* the stored row of each, where data.val_fraction leaves some out; otherwise NULL */
    bool unsplit;            /* the files have no validation split of their own */
    bool only_shapes;        /* no row will be read, so nothing need be decoded */
    bool is_quiet;           /* these files have been warned of, or are only being tried */
    bool is_of_another_kind; /* the reader failed because it found nothing of its own */
    bool first_rules;        /* as in DataOptions */
    double white_level;      /* of the images that are added as an array, if above 0 */
    const char *cache;
    const char *lacked;               /* as dataset_lacked_classes gives it */
    Safetensors mapped;               /* closed with the set */
    bool stores_crops;                /* so its pictures are cut only at those places */
    Dataset *crops[STORED_CROPS - 1]; /* of picture files: all but the centre; otherwise NULL */
    struct Latents *latents;          /* or NULL */
    struct Captions *captions;        /* or NULL */
    /* By stored row. A reader that has captions or repeats sets the first two, and otherwise they may be NULL. */
    const char **row_captions;
    const int64_t *row_repeats, *caption_numbers;
    LIST(int64_t) visits; /* a row for each time that its repeats ask for; empty without those */
    int64_t repeats;      /* of the whole set */
    bool has_buckets;
    int64_t held_in_bucket; /* then, how many of its rows data.val_fraction takes */
};

/* With no columns yet. */
Dataset *dataset_new(const char *path, const ColumnSpec *own_columns);

/* Adds the next shape, with no columns yet. */
Dataset *dataset_add_shape(Dataset *last);

static inline int stored_crop(View view)
{
    return 3 * view.slide < -1 ? 1 : 3 * view.slide > 1 ? 2 : 0;
}

static inline double stored_slide(int crop)
{
    return crop == 0 ? 0 : 2 * crop - 3;
}

/* `<name>_open` adds the columns that it finds at `dataset->schema.source`, which is data.path or data.val_path. */
typedef bool OpenReader(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error);
#define DECLARE_READER(name, size) OpenReader name##_open;
DATA_KINDS(DECLARE_READER)

/* Adds an array whose first axis is the rows, and checks it against its name's rules. `path` is for messages. */
bool dataset_add_array(Dataset *dataset, StoredTensor array, const char *path, Error *error);
/* Has the last one's rows read from a file when they are needed. Its array need not have had data. */
bool dataset_stream_last(Dataset *dataset, const char *path, int64_t offset, Error *error);
/* Adds a column that is drawn. `shape` is that of all its rows, as for an array. */
bool dataset_add_drawn(Dataset *dataset, const char *name, Shape shape, DrawRow *draw, uint64_t seed, Error *error);
/* Adds the columns of a safetensors file, with their names. */
bool tensors_attach(Dataset *dataset, const char *path, Error *error);
/* The metadata that names the classes of "labels", or the attributes of "cond". */
Metadatum tensors_names(Arena *arena, const char *column, const char *const *names, int64_t count);
/* Gives such a column its names. False if they are too few, or for attributes too many. */
bool tensors_take_names(Dataset *dataset, const char *column, NameList names);
/* For the tensors of a file that are no columns: refuses a set that has nothing else, and otherwise warns of them. */
bool tensors_check_rest(Dataset *dataset, const StoredTensor *rest, int64_t count, Error *error);
/* The part of `tensors` that reads NumPy's files. */
OpenReader numpy_open;
/* For files with no validation split of their own. It refuses if the options give nothing to validate on. */
bool dataset_note_unsplit(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error);
/* One stored row of an array or a stream, as it is stored. It may be put in the arena. */
bool source_read_row(const uint8_t **out, Arena *arena, const Source *source, int64_t row, Error *error);
/* That of column number `index`, or for picture files that of the view's crop. */
const Source *source_for_view(const Dataset *dataset, int index, View view);
/* The parts of latents.c that opening, reading and closing a set need. `row` is a stored one. */
bool latents_check_size(const DataOptions *options, Shape size, Error *error);
bool latents_add_columns(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error);
bool latents_read(const uint8_t **out, Arena *arena, const Dataset *dataset, const Column *column, int64_t row,
                  View view, Error *error);
void latents_close(Dataset *dataset);
/* Likewise those of captions.c. The third is for the whole set, once each shape has its columns. */
void captions_add_rules(Dataset *dataset, const DataOptions *options);
bool captions_add_columns(Dataset *dataset, const DataOptions *options, Error *error);
void captions_gather(Dataset *first, const Schema *text);
/* If this cell is in a cache of encoded text, sets `*out` to an array of that one row. */
bool captions_find(Source *out, Arena *arena, const Dataset *dataset, const Column *column, int64_t row, View view,
                   Error *error);
void captions_close(Dataset *dataset);
/* Whether each class has a stored row, before any renumbering. NULL if the labels are drawn. */
const bool *dataset_classes_in_use(Dataset *first);
void dataset_warn_of_values(const Dataset *dataset);
/* As Source has them. */
uint64_t row_checksum(const void *row, int64_t size);
/* data.size, or the kind's default; of rank 0 for the stored size. */
Shape dataset_size(const DataOptions *options);
