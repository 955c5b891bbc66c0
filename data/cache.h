/* The folder in which slow work on a data set is kept: decoded pictures, latents and features. The first rank makes
 * each file, under a name that is a hash of all that it follows from. */
#pragma once

#include "data/dataset.h"

/* data.cache, or its default. */
bool cache_folder(const char **out, Arena *arena, const DataOptions *options, Error *error);
/* Copies the first rank's file to each machine on which `is_whole` finds it lacking. All ranks call it together. */
bool cache_spread(World *world, const char *path, bool (*is_whole)(const void *context), const void *context,
                  Error *error);
