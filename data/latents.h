/* A set whose pictures a VAE encodes. Opening gives it the columns "latents" and "latents_std", and they can be read
 * once a cache has been filled for each view of the pictures that the options ask for. The caller fills them. */
#pragma once

#include "data/row_cache.h"

enum { MOST_VIEWS = 2 * STORED_CROPS };

typedef struct {
    int count;
    View items[MOST_VIEWS];
} Views;

/* Those that need a cache: none unless the set is to be encoded. For one shape, like all that follows. */
Views latents_views(const Dataset *dataset);
/* A row of such a cache is F32: the latents, and then their deviations. It has those that data.val_fraction holds out,
 * so that one serves both sets. The key is left to the caller. */
RowCacheSpec latents_cache_spec(const Dataset *dataset);
/* The set with all those rows, to read their pictures from. It is not closed, and lasts no longer than the set. */
const Dataset *latents_pictures(Arena *arena, const Dataset *dataset);
/* Where that view's cache is to be opened. It is closed with the set. */
RowCache *latents_cache(const Dataset *dataset, View view);

/* A number that changes when any of a set's pictures, so viewed, does. */
uint64_t dataset_pictures_key(const Dataset *dataset, View view);
