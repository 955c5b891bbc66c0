/* The sample stream, and threads that prepare batches of it ahead of need.
 * The stream is one epoch after another without end, so a batch may span several and no sample is dropped. What stands
 * at a place depends only on the seed and the place: not on the batch size, the threads, or where reading began.
 *
 * Where a set has several shapes, each has such a stream, and a whole batch comes from one. An epoch then has as many
 * batches of each as its rows fill, in an order that the seed gives. */
#pragma once

#include "data/dataset.h"

/* More than this gain little, and take cores from the model. */
enum { MOST_LOADER_THREADS = 4 };

typedef struct {
    const Schema *schema; /* the columns wanted; NULL for all */
    uint64_t seed;
    bool shuffle, flip, slide; /* the last two draw each sample's View */
    double caption_dropout;    /* and so does this: how often it is uncaptioned */
    int64_t first;             /* the place of the first batch in the stream */
    int64_t count;             /* samples in a batch */
    int64_t stride;            /* places from one batch's start to the next one's; 0 means `count` */
    int threads;               /* 0 means 1 */
    /* For all of a set's shapes and not just its first: `schema` is then an array, with one for each. `stride` must be
     * the whole batch, of which this loader reads from sample number `within` on. */
    bool all_shapes;
    int64_t within;
} LoaderOptions;

typedef struct Loader Loader;

/* Starts reading at once. The set and the schema must outlive the loader. On failure `*out` is NULL. */
bool loader_open(Loader **out, const Dataset *dataset, LoaderOptions options, Error *error);
/* Waits for the next batch, whose memory is good until the next call. A row that cannot be read fails the call that
 * would have delivered it, and no earlier one. */
bool loader_next(Loader *loader, Batch *out, Error *error);
/* Takes NULL too. */
void loader_close(Loader *loader);

/* The row at a place in the shuffled stream of a set with `rows` rows. Each epoch has every row once. */
int64_t shuffled_row(uint64_t seed, int64_t rows, int64_t sample_id);
