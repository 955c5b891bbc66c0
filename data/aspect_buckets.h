/* Aspect buckets, as kohya's scripts make them: sizes of about one area and of many proportions. A picture is scaled to
 * cover the one nearest to its own proportions, so little of it is cut off. */
#pragma once

#include "core/base/shape.h"
#include "data/file_store.h"

/* Each is [height, width]. */
typedef LIST(Shape) BucketSizes;

/* For the area of `size`, [N] or [H, W]; the squarest first. Sides go from half of the square's to twice it, in steps
 * of 64 pixels, or below a side of 512 in smaller ones, which are multiples of `multiple`. */
BucketSizes bucket_sizes(Arena *arena, Shape size, int64_t multiple);
int64_t bucket_nearest(BucketSizes sizes, int64_t height, int64_t width);
/* That of each file, by its header. One that has none goes with the most others, to be skipped there. */
const int64_t *buckets_of_files(Arena *arena, BucketSizes sizes, FileStore *store, NameList files);
