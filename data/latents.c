/* Gives a set of pictures its latents' columns, and finds each view's rows. */
#include "data/latents.h"

#include "core/base/integer.h"
#include "data/archive.h"
#include "data/reader.h"

#include <inttypes.h>
#include <xxhash.h>

struct Latents {
    RowCache caches[MOST_VIEWS];
    bool flips;
};

static int view_number(View view)
{
    return 2 * stored_crop(view) + view.mirrored;
}

bool latents_check_size(const DataOptions *options, Shape size, Error *error)
{
    const int64_t zoom = int_max(options->latent_zoom, options->size_multiple);
    if (options->latent_zoom == 0)
        return true;
    if (size.rank == 0)
        return error_input(error, "%s needs data.size, the size of the pictures in pixels, such as 256",
                           options->vae ? "data.vae" : "the model's VAE");
    const Shape rounded = SHAPE(round_up(size.dim[0], zoom), round_up(size.dim[size.rank - 1], zoom));
    return (rounded.dim[0] == size.dim[0] && rounded.dim[1] == size.dim[size.rank - 1]) ||
           error_input(error, "data.size is %s, but this %s takes multiples of %" PRId64 " pixels; use %s",
                       shape_text(size).text, options->size_multiple ? "model" : "VAE", zoom, shape_text(rounded).text);
}

static bool check_pictures(const Dataset *dataset, const DataOptions *options, Error *error)
{
    const char *source = dataset->schema.source;
    const Column *images = schema_find(&dataset->schema, "images");
    if (!images && !options->vae)
        return error_input(error, "%s has neither pictures nor 'latents', and this model needs one of them", source);
    if (!images)
        return error_input(error, "data.vae encodes pictures, and %s has none; set data.vae=null", source);
    if (images->shape.dim[0] != 1 && images->shape.dim[0] != 3)
        return error_input(error, "data.vae encodes grey or RGB pictures, and those of %s have %" PRId64 " channels",
                           source, images->shape.dim[0]);
    /* No one size would leave several shapes as they are. */
    const bool has_several = dataset->shape > 0 || dataset->shape_count > 1;
    return latents_check_size(options, has_several || dataset->has_buckets ? shape_tail(images->shape) : options->size,
                              error);
}

bool latents_add_columns(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    Schema *schema = &dataset->schema;
    if (options->latent_zoom == 0 || schema_find(schema, "latents"))
        return true;
    if (!check_pictures(dataset, options, error))
        return false;
    const Shape picture = schema_find(schema, "images")->shape;
    const Shape shape =
        SHAPE(options->latent_channels, picture.dim[1] / options->latent_zoom, picture.dim[2] / options->latent_zoom);
    if (schema_find(schema, "latents_std"))
        return error_input(error, "%s has 'latents_std' without 'latents'; remove it", schema->source);
    for (int part = 0; part < 2; part++) {
        dataset->sources[schema->column_count] = (Source){DTYPE_F32, shape, .path = schema->source, .is_encoded = true};
        schema->columns[schema->column_count++] =
            (Column){part ? "latents_std" : "latents", DTYPE_F32, shape, .scale = 1};
    }
    dataset->latents = ARENA_NEW(&dataset->arena, struct Latents, 1);
    dataset->latents->flips = options->flip && split == DATA_TRAIN;
    dataset->stores_crops = options->crop == CROP_RANDOM;
    return true;
}

Views latents_views(const Dataset *dataset)
{
    Views views = {0};
    for (int crop = 0; dataset->latents && crop < (dataset->stores_crops ? STORED_CROPS : 1); crop++)
        for (int mirrored = 0; mirrored <= dataset->latents->flips; mirrored++)
            views.items[views.count++] = (View){mirrored, .slide = stored_slide(crop)};
    return views;
}

RowCacheSpec latents_cache_spec(const Dataset *dataset)
{
    return (RowCacheSpec){"latents", .rows = dataset->stored_rows,
                          .bytes = 2 * column_bytes(schema_find(&dataset->schema, "latents")), .everywhere = true};
}

const Dataset *latents_pictures(Arena *arena, const Dataset *dataset)
{
    Dataset *whole = arena_copy(arena, dataset, sizeof *dataset);
    whole->chosen = NULL;
    whole->rows = dataset->stored_rows;
    return whole;
}

RowCache *latents_cache(const Dataset *dataset, View view)
{
    return &dataset->latents->caches[view_number(view)];
}

bool latents_read(const uint8_t **out, Arena *arena, const Dataset *dataset, const Column *column, int64_t row,
                  View view, Error *error)
{
    const void *both = NULL;
    if (!row_cache_read(&both, arena, latents_cache(dataset, view), row, error))
        return false;
    *out = (const uint8_t *)both + (text_equal(column->name, "latents") ? 0 : column_bytes(column));
    return true;
}

void latents_close(Dataset *dataset)
{
    for (int i = 0; dataset->latents && i < MOST_VIEWS; i++)
        row_cache_close(&dataset->latents->caches[i]);
}

/* A file that is too large to read at every start goes by its size and its time. */
static uint64_t hash_stored_pictures(const Dataset *dataset, const Source *source)
{
    if (source->checksums)
        return XXH3_64bits(source->checksums, (size_t)dataset->stored_rows * sizeof *source->checksums);
    if (source->stream)
        return file_status_stamp(&source->stream->as_opened) + (uint64_t)source->stream->offset +
               dataset_fingerprint(dataset);
    if (source->draw)
        return source->seed;
    return XXH3_64bits(source->array,
                       (size_t)(dataset->stored_rows * shape_count(source->shape) * dtype_bytes(source->dtype)));
}

uint64_t dataset_pictures_key(const Dataset *dataset, View view)
{
    const int index = schema_index(&dataset->schema, "images");
    const Source *source = source_for_view(dataset, index, view);
    const int64_t *stored = source->shape.dim, *seen = dataset->schema.columns[index].shape.dim;
    /* Where nothing is cut off, every crop is the same. */
    const bool is_cut = stored[1] * seen[2] != stored[2] * seen[1];
    const double facts[] = {(double)dataset->rows, (double)stored[0], (double)stored[1],      (double)stored[2],
                            (double)seen[1],       (double)seen[2],   source->dtype,          source->has_channel_last,
                            source->white,         view.mirrored,     is_cut ? view.slide : 0};
    const uint64_t key = XXH3_64bits_withSeed(facts, sizeof facts, hash_stored_pictures(dataset, source));
    return dataset->chosen ? XXH3_64bits_withSeed(dataset->chosen, (size_t)dataset->rows * sizeof *dataset->chosen, key)
                           : key;
}
