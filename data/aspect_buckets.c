/* Lists the buckets, and sorts pictures into them. */
#include "data/aspect_buckets.h"

#include "core/base/integer.h"
#include "data/picture.h"

#include <math.h>
#include <stdlib.h>

enum { LONGEST_STEP = 64, STEPS_ALONG_A_SIDE = 8 };

static void add_once(BucketSizes *sizes, Arena *arena, Shape size)
{
    for (int64_t i = 0; i < sizes->count; i++)
        if (shape_equal(sizes->items[i], size))
            return;
    LIST_PUSH(arena, *sizes, size);
}

/* Of a size and its transpose, the wide one comes first. */
static int compare_squareness(const void *a, const void *b)
{
    const int64_t *left = ((const Shape *)a)->dim, *right = ((const Shape *)b)->dim;
    const int64_t longer = int_max(left[0], left[1]) * int_min(right[0], right[1]) -
                           int_max(right[0], right[1]) * int_min(left[0], left[1]);
    const int64_t larger = right[0] * right[1] - left[0] * left[1];
    const int64_t order = longer ? longer : larger ? larger : left[0] - right[0];
    return (order > 0) - (order < 0);
}

BucketSizes bucket_sizes(Arena *arena, Shape size, int64_t multiple)
{
    const int64_t area = size.dim[0] * size.dim[size.rank - 1], side = (int64_t)sqrt((double)area);
    int64_t step = multiple;
    while (2 * step <= int_min(LONGEST_STEP, side / STEPS_ALONG_A_SIDE))
        step *= 2;
    const int64_t square = int_max(step, side / step * step), least = round_up(divide_up(square, 2), step);
    BucketSizes sizes = {0};
    add_once(&sizes, arena, SHAPE(square, square));
    for (int64_t width = least; width <= 2 * square; width += step) {
        const int64_t height = int_min(2 * square, area / width / step * step);
        if (height >= least) {
            add_once(&sizes, arena, SHAPE(height, width));
            add_once(&sizes, arena, SHAPE(width, height));
        }
    }
    qsort(sizes.items, (size_t)sizes.count, sizeof *sizes.items, compare_squareness);
    return sizes;
}

static double proportion(int64_t height, int64_t width)
{
    return (double)width / (double)height;
}

int64_t bucket_nearest(BucketSizes sizes, int64_t height, int64_t width)
{
    int64_t nearest = 0;
    double least = INFINITY;
    for (int64_t i = 0; i < sizes.count; i++) {
        const double gap = fabs(proportion(sizes.items[i].dim[0], sizes.items[i].dim[1]) - proportion(height, width));
        nearest = gap < least ? i : nearest;
        least = fmin(gap, least);
    }
    return nearest;
}

const int64_t *buckets_of_files(Arena *arena, BucketSizes sizes, FileStore *store, NameList files)
{
    int64_t *buckets = ARENA_NEW(arena, int64_t, files.count), *counts = ARENA_NEW(arena, int64_t, sizes.count);
    const int64_t *order = file_store_order(arena, store, files);
    for (const int64_t *place = order; place < order + files.count; place++) {
        StoredFile file = {0};
        Error told_when_decoded;
        const Picture picture = file_store_read(&file, store, files.items[*place], &told_when_decoded)
                                    ? picture_measure(file.contents)
                                    : (Picture){0};
        file_store_release(&file);
        buckets[*place] = picture.height ? bucket_nearest(sizes, picture.height, picture.width) : -1;
        if (picture.height)
            counts[buckets[*place]]++;
    }
    int64_t fullest = 0;
    for (int64_t i = 1; i < sizes.count; i++)
        fullest = counts[i] > counts[fullest] ? i : fullest;
    for (int64_t i = 0; i < files.count; i++)
        buckets[i] = buckets[i] < 0 ? fullest : buckets[i];
    return buckets;
}
