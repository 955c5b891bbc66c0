/* Opens picture files as a set with a shape for each aspect bucket. */
#include "core/base/integer.h"
#include "data/aspect_buckets.h"
#include "data/image_files.h"

#include <math.h>

/* A latent cell or a pixel is seldom a token by itself. */
enum { USUAL_PATCH = 2, USUAL_PIXEL_PATCH = 4 };

static ImageFiles files_of_bucket(Arena *arena, const ImageFiles *all, const int64_t *buckets, int64_t bucket)
{
    ImageFiles own = {all->store, .names = all->names};
    NameList captions = {0};
    LIST(int64_t) repeats = {0};
    LIST(int32_t) labels = {0};
    for (int64_t i = 0; i < all->files.count; i++) {
        if (buckets[i] != bucket)
            continue;
        LIST_PUSH(arena, own.files, all->files.items[i]);
        if (all->captions)
            LIST_PUSH(arena, captions, all->captions[i]);
        if (all->repeats)
            LIST_PUSH(arena, repeats, all->repeats[i]);
        if (all->labels.name)
            LIST_PUSH(arena, labels, ((const int32_t *)all->labels.data)[i]);
    }
    own.captions = captions.items;
    own.repeats = repeats.items;
    own.labels = (StoredTensor){all->labels.name, DTYPE_I32, SHAPE(labels.count), labels.items};
    own.in_other_buckets = all->files.count - own.files.count;
    return own;
}

/* The rounding is carried from one bucket to the next, so that small ones give their share together. None is emptied.
 */
static const int64_t *count_held(Arena *arena, const ImageFiles *each, int64_t count, double fraction)
{
    int64_t *held = ARENA_NEW(arena, int64_t, count), seen = 0, taken = 0;
    for (int64_t i = 0; fraction > 0 && i < count; i++) {
        seen += each[i].files.count;
        held[i] = int_max(0, int_min(each[i].files.count - 1, int_max(1, llround(fraction * (double)seen)) - taken));
        taken += held[i];
    }
    return held;
}

static bool open_buckets(Dataset *first, Arena *arena, const ImageFiles *pictures, const DataOptions *options,
                         DataSplit split, Error *error)
{
    const int64_t multiple = options->size_multiple ? options->size_multiple
                             : options->latent_zoom ? USUAL_PATCH * options->latent_zoom
                                                    : USUAL_PIXEL_PATCH;
    const BucketSizes sizes = bucket_sizes(arena, dataset_size(options), multiple);
    const int64_t *buckets = buckets_of_files(arena, sizes, pictures->store, pictures->files);
    ImageFiles *each = ARENA_NEW(arena, ImageFiles, sizes.count);
    for (int64_t i = 0; i < sizes.count; i++)
        each[i] = files_of_bucket(arena, pictures, buckets, i);
    const int64_t *held = count_held(arena, each, sizes.count, options->val_fraction);
    const bool only_held = split == DATA_VALIDATION && !options->val_path;
    Dataset *last = NULL;
    for (int64_t i = 0; i < sizes.count; i++) {
        if (each[i].files.count == 0 || (only_held && held[i] == 0))
            continue;
        each[i].bucket = sizes.items[i];
        each[i].ignored = last ? (NameList){0} : pictures->ignored;
        last = last ? dataset_add_shape(last) : first;
        last->has_buckets = true;
        last->held_in_bucket = held[i];
        first->shape_count = last->shape + 1;
        if (!image_files_open(last, &each[i], options, error))
            return false;
    }
    return last || error_input(error,
                               "each picture of %s is alone in its aspect bucket, so data.val_fraction can hold "
                               "none out; name another set in data.val_path",
                               first->schema.source);
}

bool image_buckets_open(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, DataSplit split,
                        Error *error)
{
    Arena arena = {0};
    const bool opened = open_buckets(dataset, &arena, pictures, options, split, error);
    arena_free(&arena);
    return opened;
}
