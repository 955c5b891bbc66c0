/* Reads a picture from whichever of the two a set is made of. */
#include "data/picture_set.h"

#include "data/latents.h"
#include "data/picture_list.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

enum { MOST_WARNINGS = 5 };

struct PictureSet {
    Arena arena; /* owns the set itself */
    const char *source;
    int64_t count;
    const Dataset *dataset; /* or else the rest */
    FileStore *store;
    NameList names; /* as they are stored */
    double white_level;
    _Atomic int warnings;
};

static PictureSet *set_new(const char *source)
{
    Arena arena = {0};
    PictureSet *set = ARENA_NEW(&arena, PictureSet, 1);
    set->source = text_copy(&arena, source);
    set->arena = arena;
    return set;
}

bool picture_set_of(PictureSet **out, const Dataset *dataset, Error *error)
{
    const Schema *schema = dataset_schema(dataset);
    PictureSet *set = *out = set_new(schema->source);
    set->dataset = dataset;
    set->count = dataset_total_rows(dataset);
    const Column *images = schema_find(schema, "images");
    if (!images)
        return error_input(error, "%s has %s, and a score needs pictures; name those that it was made from",
                           set->source, schema->columns[0].name);
    return images->shape.dim[0] == 1 || images->shape.dim[0] == 3 ||
           error_input(error, "the pictures of %s have %" PRId64 " channels, and a score needs grey or RGB",
                       set->source, images->shape.dim[0]);
}

bool picture_set_open(PictureSet **out, const DataOptions *options, Error *error)
{
    PictureSet *set = *out = set_new(options->path);
    Dataset about = {.schema.source = set->source};
    PictureList list;
    if (!file_store_exists(set->source))
        return error_input(error, "%s %s", set->source, path_absence(&set->arena, set->source));
    if (!file_store_open(&set->store, set->source, false, error) ||
        !picture_list(&list, &set->arena, set->store, &about, options, DATA_VALIDATION, error))
        return false;
    set->white_level = options->white_level;
    set->count = list.pictures.count;
    NameList names = {0};
    for (int64_t i = 0; i < set->count; i++)
        LIST_PUSH(&set->arena, names, list.pictures.items[i].name);
    const int64_t *order = file_store_order(&set->arena, set->store, names);
    for (int64_t i = 0; i < names.count; i++)
        LIST_PUSH(&set->arena, set->names, names.items[order[i]]);
    return true;
}

void picture_set_close(PictureSet *set)
{
    if (!set)
        return;
    file_store_close(set->store);
    arena_free(&set->arena);
}

const char *picture_set_source(const PictureSet *set)
{
    return set->source;
}

int64_t picture_set_count(const PictureSet *set)
{
    return set->count;
}

uint64_t picture_set_key(const PictureSet *set)
{
    uint64_t key = XXH3_64bits(&set->white_level, sizeof set->white_level);
    for (int64_t shape = 0; set->dataset && shape < dataset_shape_count(set->dataset); shape++)
        key = XXH3_64bits_withSeed(&key, sizeof key,
                                   dataset_pictures_key(dataset_of_shape(set->dataset, shape), (View){0}));
    for (int64_t i = 0; i < set->names.count; i++) {
        const char *name = set->names.items[i];
        key = XXH3_64bits_withSeed(name, strlen(name), key + file_store_stamp(set->store, name));
    }
    return key;
}

bool picture_set_is_serial(const PictureSet *set)
{
    return set->store && file_store_is_archived(set->store);
}

bool picture_set_imbalance(double *out, const PictureSet *set, Error *error)
{
    *out = 0;
    if (!set->dataset || !schema_find(&set->dataset->schema, "labels"))
        return true;
    Arena arena = {0};
    const int64_t classes = set->dataset->schema.classes;
    int64_t *counts = ARENA_NEW(&arena, int64_t, classes);
    bool read = true;
    for (const Dataset *shape = set->dataset; read && shape; shape = shape->next)
        read = dataset_tally(counts, shape, "labels", error);
    for (int64_t i = 0; i < classes; i++)
        *out += fmax(0, (double)counts[i] / (double)set->count - 1 / (double)classes);
    arena_free(&arena);
    return read;
}

static bool read_row(Picture *out, Arena *arena, const Dataset *dataset, int64_t row, Error *error)
{
    for (; row >= dataset->rows; dataset = dataset->next)
        row -= dataset->rows;
    const Schema schema = schema_select(&dataset->schema, (const char *[]){"images"}, 1);
    const Batch batch = batch_new(arena, &schema, 1);
    if (!dataset_read(dataset, row, (View){0}, &batch, 0, error))
        return false;
    *out = picture_from_row(arena, schema.columns, batch.columns[0], 0);
    return true;
}

bool picture_set_read(Picture *out, Arena *arena, PictureSet *set, int64_t index, Error *error)
{
    if (set->dataset)
        return read_row(out, arena, set->dataset, index, error);
    const char *name = set->names.items[index], *doubt = NULL;
    StoredFile file = {0};
    const bool decoded = file_store_read(&file, set->store, name, error) &&
                         picture_decode_with(out, &doubt, arena, file.contents,
                                             (PictureOptions){.white_level = set->white_level}, error);
    file_store_release(&file);
    if (!decoded && error->fault == FAULT_SYSTEM)
        return false;
    if ((!decoded || doubt) && set->warnings++ < MOST_WARNINGS)
        warning_of_this_rank("%s%s: %s", decoded ? "" : "skipping ",
                             path_join(arena, file_store_path(set->store), name), decoded ? doubt : error->message);
    *out = decoded ? *out : (Picture){0};
    return true;
}
