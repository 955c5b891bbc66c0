/* A data set: numbered rows of named columns, in the types that core/base/schema.h gives, whatever the files hold.
 * Opening checks the files, and decodes any pictures into a cache. After that any number of threads may read. */
#pragma once

#include "core/base/column.h"
#include "core/config/option.h"
#include "core/io/safetensors.h"
#include "core/world/world.h"

/* Who decodes a set's picture files, and who is told of it. Any member may be NULL. */
typedef struct {
    World *world;                                                 /* all its ranks must then open the set together */
    void (*progress)(void *context, int64_t done, int64_t total); /* first with 0 done, and last with all */
    void *context;
    /* For files that are left out, in place of warnings: their folder or archive, then a name there and the reason. */
    void (*skipped)(const char *source, const char *line);
    bool in_full; /* each file gets a line of its own */
} Decoding;

typedef enum { LABELS_AUTO, LABELS_FOLDERS, LABELS_NONE } LabelSource;
typedef enum { CROP_CENTER, CROP_RANDOM } CropChoice;

/* The `data` section of a config. */
typedef struct {
    unsigned kind; /* an index into data_kind_names */
    const char *path, *val_path, *cache;
    double val_fraction, max_skipped;
    Shape size; /* [N] or [H, W]; rank 0 leaves it to the kind */
    bool shuffle, flip;
    CropChoice crop;
    const char *vae;
    /* No keys, but that VAE's sizes. With 0, nothing is encoded: see latents.h. */
    int64_t latent_channels, latent_zoom;
    bool aspect_buckets;
    const char *caption, *caption_prefix;
    int64_t repeats; /* 0 means 1 */
    /* No keys either: the columns that the model's text encoders make, or NULL (see captions.h); and what the sides of
     * its pictures must be multiples of, or 0. */
    const Schema *text;
    int64_t size_multiple;
    double divide_by, white_level; /* the second counts if it is above 0 */
    LabelSource labels;
    NameList exclude;
    /* Of synthetic data. `columns` is no key: the model names them, and the list ends with NULL. */
    Shape shape;
    int64_t count;
    const char *const *columns;
    const ColumnSpec *own_columns; /* the model's, or NULL; no key either */
    /* No keys either. A validation set numbers its classes as `trained` does, if that is not NULL. */
    const Schema *trained;
    /* For a run that began under the first release's rules for which files are rows and how they are read: only JPEG,
     * PNG, WebP and BMP, less litter, no .cls files or latents_std, and the channel always first. Under other rules its
     * rows would move. */
    bool first_rules;
    Decoding decoding;
} DataOptions;

extern const Option data_options[];
/* Ends with NULL. */
extern const char *const data_kind_names[];

/* The validation set is the kind's own test or validation split, of `val_path` if that is set and otherwise of `path`.
 * A kind without splits needs a `val_path`, or else a `val_fraction`, whose rows the training set then lacks. */
typedef enum { DATA_TRAIN, DATA_VALIDATION } DataSplit;

typedef struct Dataset Dataset;

/* `options` need not outlive the call. On failure `*out` is NULL. */
bool dataset_open(Dataset **out, const DataOptions *options, DataSplit split, Error *error);
/* For its schema and its size alone. Nothing is decoded, and `celeba` needs no files. */
bool dataset_describe(Dataset **out, const DataOptions *options, DataSplit split, Error *error);
/* Whether opening decodes picture files, which may take hours. */
bool dataset_decodes(const DataOptions *options);
/* A `tensors` file, as it is stored. */
bool dataset_open_tensors(Dataset **out, const char *path, const ColumnSpec *own_columns, Error *error);
/* Takes NULL too. */
void dataset_close(Dataset *dataset);

/* A set's samples may come in several shapes. Those of each are a set of their own, with the same columns and classes,
 * and the first is the set itself: all other functions see that shape alone. */
int64_t dataset_shape_count(const Dataset *dataset);
const Dataset *dataset_of_shape(const Dataset *dataset, int64_t shape);
/* Of all shapes. */
int64_t dataset_total_rows(const Dataset *dataset);
/* Whether its shapes are those of data.aspect_buckets. There may be just one. */
bool dataset_has_buckets(const Dataset *dataset);
/* How many of one shape's samples an epoch has, with repeats; and the row of each. */
int64_t dataset_visits(const Dataset *dataset);
int64_t dataset_visited_row(const Dataset *dataset, int64_t visit);
/* Those of all shapes. With several, each fills up its last batch. */
int64_t dataset_epoch_samples(const Dataset *dataset, int64_t batch);
/* "9 rows of images [3, 10, 2] labels []", for each shape after the first; NULL if there is none. */
const char *dataset_later_shapes(Arena *arena, const Dataset *dataset);

/* Every column on offer. It lasts until the set is closed. */
const Schema *dataset_schema(const Dataset *dataset);
/* Without those that a VAE or a text encoder is to make. */
Schema dataset_stored_schema(const Dataset *dataset);
/* At least 1. */
int64_t dataset_rows(const Dataset *dataset);
/* Of all shapes, and with those that data.val_fraction gives to the other split. */
int64_t dataset_stored_rows(const Dataset *dataset);
/* Of those rows: every picture file's pixels, every label and caption, and 64 rows of any other column. 0 for synthetic
 * data. */
uint64_t dataset_fingerprint(const Dataset *dataset);
/* What the pictures of all its shapes take in the cache, once they are decoded. */
int64_t dataset_decoded_bytes(const Dataset *dataset, const DataOptions *options);
/* The file that its pictures were decoded into, or NULL. */
const char *dataset_cache(const Dataset *dataset);

typedef enum {
    NEW_NAMES_REFUSED,
    NEW_NAMES_REPLACE, /* with a warning, each takes the number of a name that the set lacks, if there are enough */
    NEW_NAMES_ADDED,   /* the same, and classes for which there are not enough get new numbers */
} NewNames;

/* Gives classes and attributes the numbers that their names have in `known`, which messages call `whose`. The set may
 * lack classes, and have more attributes. Where either has no names, numbers stay. The caller adds the remedy. At most
 * once for a set, and not if it was opened with `trained`. */
bool dataset_follow_names(Dataset *dataset, const Schema *known, const char *whose, NewNames rule, Error *error);

/* After that, the known classes that the set has not, in words; or NULL. */
const char *dataset_lacked_classes(const Dataset *dataset);

/* The metadata by which a safetensors file names a schema's classes and attributes. Returns how many there are. */
int64_t tensors_write_names(Metadatum out[2], Arena *arena, const Schema *schema);

/* A schema with just the names that such metadata gives, and the columns that they are of. */
Schema tensors_read_names(Arena *arena, const Safetensors *file);

/* Refuses a set that lacks one of the wanted columns, or has it in another shape or type. Where a column is small
 * enough to scan, this also finds the first value that is not below its `limit`; otherwise reading does. */
bool dataset_check(const Dataset *dataset, const Schema *wanted, Error *error);

enum { STORED_CROPS = 3 }; /* the centre, and both ends */

/* How a row's picture, and so its latents, are taken. Zeroed, it is the centre as it stands. */
typedef struct {
    bool mirrored;    /* from left to right */
    double slide;     /* as for picture_crop. A set that stores a few crops takes one for each third of the range. */
    bool uncaptioned; /* it has the empty caption in place of its own */
} View;

/* Reads one row into sample number `slot` of the batch, whose schema is the set's own or leaves some of its columns
 * out. It fails on a file that cannot be read, and on a value beyond the limit that the batch's schema gives. */
bool dataset_read(const Dataset *dataset, int64_t row, View view, const Batch *batch, int64_t slot, Error *error);
/* Fills the batch with the rows from `batch->first` on, in the order stored, going round if there are too few. */
bool dataset_read_rows(const Dataset *dataset, const Batch *batch, Error *error);
/* Adds to `counts` the rows of each class, for "labels", or those that have each attribute, for "cond". */
bool dataset_tally(int64_t *counts, const Dataset *dataset, const char *name, Error *error);
/* Fills the batch with rows at even distances, which stand for the whole set even if it is sorted. */
bool dataset_read_spread(const Dataset *dataset, const Batch *batch, Error *error);
