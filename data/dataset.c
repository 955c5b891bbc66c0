/* What all data kinds share: the options, holding rows out, and opening a set. */
#include "core/base/integer.h"
#include "core/base/philox.h"
#include "data/reader.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

/* Far beyond any real set, but low enough to keep a mistake from asking for all memory. */
enum { MAX_SIDE = 1 << 14, MAX_EXTENT = 1 << 20 };

#define KIND_NAME(name, size) #name,
const char *const data_kind_names[] = {DATA_KINDS(KIND_NAME) NULL};

#define KIND_READER(name, size) {name##_open, size},
static const struct {
    OpenReader *open;
    int64_t size;
} readers[] = {DATA_KINDS(KIND_READER)};

static const char *const label_sources[] = {"auto", "folders", "none", NULL};
static const char *const crop_names[] = {"center", "random", NULL};

const Option data_options[] = {
    {"kind", OPTION_CHOICE(DataOptions, kind, data_kind_names), .fallback = "celeba", .help = "how the data is stored"},
    {"path", OPTION_PATH(DataOptions, path), .fallback = "celeba", .any_kind = true,
     .help = "the folder or file; for images also a zip, a tar, or a pattern such as shards/train-*.tar"},
    {"val_path", OPTION_PATH(DataOptions, val_path), .fallback = "null",
     .help = "the same for the validation set; null takes the test or validation split of path"},
    {"val_fraction", OPTION_REAL(DataOptions, val_fraction), .fallback = "0", .max = 1, .below_max = true,
     .help = "the share to hold out for validation, of a set that has no split of its own"},
    {"size", OPTION_SHAPE(DataOptions, size), .fallback = "null", .min = 1, .max = MAX_SIDE,
     .help =
         "N or [H, W] to resize and crop pictures to; null is 32 for celeba and images, and otherwise the stored size"},
    {"shuffle", OPTION_BOOL(DataOptions, shuffle), .fallback = "true", .any_kind = true,
     .help = "take each epoch in a new order"},
    {"flip", OPTION_BOOL(DataOptions, flip), .fallback = "false", .any_kind = true,
     .help = "mirror half of the images, at random"},
    {"crop", OPTION_CHOICE(DataOptions, crop, crop_names), .fallback = "center",
     .help = "where training cuts a picture that has other proportions than size"},
    {"vae", OPTION_PATH(DataOptions, vae), .fallback = "null", .any_kind = true,
     .help =
         "a VAE, to train on its latents and decode samples with: a folder, a file, or a name in Hugging Face's cache"},
    {"aspect_buckets", OPTION_BOOL(DataOptions, aspect_buckets), .fallback = "false",
     .help = "images: keeps each picture's proportions, at about the area of size; a batch then has one shape"},
    {"caption", OPTION_TEXT(DataOptions, caption), .fallback = "null", .may_be_empty = true, .any_kind = true,
     .help = "for a model that reads text: the caption of pictures that have none, with {class} for a picture's class"},
    {"caption_prefix", OPTION_TEXT(DataOptions, caption_prefix), .fallback = "null", .any_kind = true,
     .help = "goes before every caption, as a trigger word does"},
    {"repeats", OPTION_INT(DataOptions, repeats), .fallback = "1", .min = 1, .max = 1e6, .any_kind = true,
     .help = "how often an epoch sees each sample"},
    {"divide_by", OPTION_REAL(DataOptions, divide_by), .fallback = "1", .help = "what stored latents are divided by"},
    {"white_level", OPTION_REAL(DataOptions, white_level), .fallback = "null", .above_min = true,
     .help = "the stored value of white, where black is 0: for tensors, and for picture files with over 8 bits"},
    {"labels", OPTION_CHOICE(DataOptions, labels, label_sources), .fallback = "auto",
     .help = "images: where classes come from; auto takes .cls files, else the folders, and warns if those look wrong"},
    {"exclude", OPTION_LIST(DataOptions, exclude, .type = TYPE_TEXT), .fallback = "[]",
     .help = "images: globs for files and folders to leave out, such as \"*_mask.png\""},
    {"cache", OPTION_PATH(DataOptions, cache), .fallback = "auto", .any_kind = true,
     .help = "the folder for decoded pictures and all that is encoded; auto is ftrain in $XDG_CACHE_HOME or ~/.cache"},
    {"max_skipped", OPTION_REAL(DataOptions, max_skipped), .fallback = "0.2", .max = 1, .any_kind = true,
     .help = "the share of pictures that may be damaged or missing; more is an error"},
    {"shape", OPTION_SHAPE(DataOptions, shape), .fallback = "null", .min = 1, .max = MAX_EXTENT,
     .help = "synthetic: the shape of one sample"},
    {"count", OPTION_INT(DataOptions, count), .fallback = "10000", .min = 1, .max = 1e9,
     .help = "synthetic: the number of samples"},
    {0},
};

/* Holding rows out */

bool dataset_note_unsplit(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    dataset->unsplit = true;
    if (split == DATA_VALIDATION && dataset->shape == 0 && options->val_path && options->path &&
        path_same(options->val_path, options->path))
        warning(
            "data.val_path is the training set, so its loss cannot show overfitting; name another set, or hold some "
            "out with data.val_fraction");
    return split == DATA_TRAIN || options->val_path || options->val_fraction > 0 ||
           error_input(error,
                       "%s is not split, so there is nothing to validate on; name another set in data.val_path, or "
                       "train with a data.val_fraction",
                       dataset->schema.source);
}

/* One row is drawn from each of so many equal stretches, so a set that is sorted by class keeps its balance. The draw
 * ignores run.seed, so that the runs of a sweep are scored on the same rows. */
static bool hold_out(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    if (options->val_fraction == 0 || (split == DATA_VALIDATION && options->val_path))
        return true;
    if (!dataset->unsplit)
        return error_input(error, "%s has a validation set of its own; set data.val_fraction=0",
                           dataset->schema.source);
    const int64_t rows = dataset->rows;
    const int64_t held =
        dataset->has_buckets ? dataset->held_in_bucket : int_max(1, llround(options->val_fraction * (double)rows));
    if (held == 0)
        return true;
    if (held >= rows)
        return error_input(error,
                           "data.val_fraction=%g leaves none of the %" PRId64 " rows of %s to train on; lower it",
                           options->val_fraction, rows, dataset->schema.source);
    int64_t *chosen = ARENA_NEW(&dataset->arena, int64_t, split == DATA_VALIDATION ? held : rows - held);
    dataset->chosen = chosen;
    dataset->rows = 0;
    for (int64_t i = 0; i < held; i++) {
        const Range stretch = range_part(rows, 1, i, held);
        assert(stretch.end > stretch.begin);
        const int64_t drawn = philox_draw(0, PURPOSE_HOLD_OUT, (uint64_t)i, 0).word[0] % (stretch.end - stretch.begin);
        for (int64_t row = stretch.begin; row < stretch.end; row++)
            if ((row == stretch.begin + drawn) == (split == DATA_VALIDATION))
                chosen[dataset->rows++] = row;
    }
    return true;
}

/* Repeats */

static void list_visits(Dataset *dataset, const DataOptions *options, DataSplit split)
{
    if (split != DATA_TRAIN)
        return;
    dataset->repeats = int_max(1, options->repeats);
    for (int64_t row = 0; dataset->row_repeats && row < dataset->rows; row++)
        for (int64_t i = 0; i < dataset->row_repeats[dataset->chosen ? dataset->chosen[row] : row]; i++)
            LIST_PUSH(&dataset->arena, dataset->visits, row);
}

int64_t dataset_visits(const Dataset *dataset)
{
    return (dataset->visits.count ? dataset->visits.count : dataset->rows) * dataset->repeats;
}

int64_t dataset_visited_row(const Dataset *dataset, int64_t visit)
{
    return dataset->visits.count ? dataset->visits.items[visit % dataset->visits.count] : visit % dataset->rows;
}

/* Opening */

Shape dataset_size(const DataOptions *options)
{
    const int64_t side = readers[options->kind].size;
    return options->size.rank || !side ? options->size : SHAPE(side);
}

bool dataset_decodes(const DataOptions *options)
{
    return readers[options->kind].size > 0;
}

static bool apply_size(Schema *schema, Shape size, Error *error)
{
    if (size.rank == 0)
        return true;
    const int index = schema_index(schema, "images");
    if (index < 0)
        return error_input(error, "data.size resizes images, and %s has none; set data.size=null", schema->source);
    Column *images = &schema->columns[index];
    const Shape shape = SHAPE(images->shape.dim[0], size.dim[0], size.dim[size.rank - 1]);
    if (images->dtype != DTYPE_U8 && !shape_equal(shape, images->shape))
        return error_input(error,
                           "data.size resizes only U8 images, and those in %s are floats of shape %s; "
                           "set data.size=null, or to their size",
                           schema->source, shape_text(images->shape).text);
    images->shape = shape;
    return true;
}

/* Picture files may each have proportions of their own. */
static bool can_slide(const Dataset *dataset)
{
    const int index = schema_index(&dataset->schema, "images");
    if (index < 0)
        return false;
    const int64_t *stored = dataset->sources[index].shape.dim, *seen = dataset->schema.columns[index].shape.dim;
    return dataset->crops[0] || dataset->only_shapes || stored[1] * seen[2] != stored[2] * seen[1];
}

static bool apply_options(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    Schema *schema = &dataset->schema;
    if (options->flip && !schema_find(schema, "images"))
        return error_input(error, "data.flip mirrors images, and %s has none; set data.flip=false", schema->source);
    if (!(dataset->has_buckets || apply_size(schema, dataset_size(options), error)) ||
        !latents_add_columns(dataset, options, split, error) || !captions_add_columns(dataset, options, error))
        return false;
    for (Column *column = schema->columns; column < schema->columns + schema->column_count; column++)
        if (text_equal(column->name, "latents") || text_equal(column->name, "latents_std"))
            column->scale = options->divide_by;
    if (!schema_find(schema, "latents") && options->divide_by != 1)
        warning("data.divide_by has no effect: it divides latents, and %s has none", schema->source);
    if (options->crop == CROP_RANDOM && !can_slide(dataset))
        warning("data.crop=random has no effect: data.size cuts nothing off the rows of %s", schema->source);
    return true;
}

static void warn_of_idle_options(const DataOptions *options)
{
    OpenReader *reader = readers[options->kind].open;
    const char *idle = reader != images_open && options->exclude.count                               ? "exclude"
                       : reader != images_open && options->aspect_buckets                            ? "aspect_buckets"
                       : reader != images_open && options->labels != LABELS_AUTO                     ? "labels"
                       : reader != images_open && reader != tensors_open && options->white_level > 0 ? "white_level"
                                                                                                     : NULL;
    if (idle)
        warning("data.%s has no effect on data.kind=%s", idle, data_kind_names[options->kind]);
    if (options->val_path && options->val_fraction > 0)
        warning(
            "data.val_path is validated on, so the rows that data.val_fraction holds out are never used; set it to 0");
}

static bool check_options(const DataOptions *options, Error *error)
{
    const bool synthetic = readers[options->kind].open == synthetic_open;
    if (!synthetic && options->shape.rank)
        return error_input(error,
                           "data.shape is for data.kind=synthetic; leave it out, or resize pictures with data.size");
    if (!synthetic && (!options->path || !options->path[0]))
        return error_input(error, "data.path is not set; set it to where the data is");
    if (options->size.rank > 2)
        return error_input(error, "data.size is %s; give N or [H, W]", shape_text(options->size).text);
    if (!(options->divide_by > 0))
        return error_input(error, "data.divide_by is %g; give a number above 0", options->divide_by);
    return !dataset_decodes(options) || latents_check_size(options, options->size, error);
}

Dataset *dataset_new(const char *path, const ColumnSpec *own_columns)
{
    Arena arena = {0};
    Dataset *dataset = ARENA_NEW(&arena, Dataset, 1);
    dataset->schema.source = text_copy(&arena, path);
    dataset->rules = column_rules(own_columns);
    dataset->shape_count = dataset->repeats = 1;
    dataset->arena = arena;
    return dataset;
}

Dataset *dataset_add_shape(Dataset *last)
{
    Dataset *next = last->next = dataset_new(last->schema.source, NULL);
    next->rules = last->rules;
    next->shape = last->shape + 1;
    next->only_shapes = last->only_shapes;
    next->is_quiet = last->is_quiet;
    next->first_rules = last->first_rules;
    next->unsplit = last->unsplit;
    return next;
}

static bool keep_if_opened(Dataset **out, Dataset *dataset, bool opened)
{
    *out = opened ? dataset : NULL;
    if (!opened)
        dataset_close(dataset);
    return opened;
}

static bool check_same_columns(const Schema *first, const Dataset *other, Error *error)
{
    for (int i = 0; i < int_max(first->column_count, other->schema.column_count); i++) {
        const Column *column = i < first->column_count ? &first->columns[i] : &other->schema.columns[i];
        const Column *own = schema_find(first, column->name), *its = schema_find(&other->schema, column->name);
        if (!own || !its || own->dtype != its->dtype)
            return error_input(error, "%s: '%s' and '%" PRId64 "/%s' must both be there, and stored alike",
                               first->source, column->name, other->shape, column->name);
    }
    return true;
}

static bool open_shapes(Dataset *first, const DataOptions *options, DataSplit split, Error *error)
{
    int64_t classes = 0;
    captions_add_rules(first, options);
    for (Dataset *dataset = first; dataset; dataset = dataset->next) {
        if (dataset->schema.column_count == 0 && !readers[options->kind].open(dataset, options, split, error))
            return false;
        const Schema stored = dataset_stored_schema(first);
        if (!check_same_columns(&stored, dataset, error))
            return false;
        if (!dataset->is_quiet)
            dataset_warn_of_values(dataset);
        if (!apply_options(dataset, options, split, error) || !hold_out(dataset, options, split, error))
            return first->shape_count > 1 && error_context(error, "shape %" PRId64, dataset->shape);
        classes = int_max(classes, dataset->schema.classes);
        list_visits(dataset, options, split);
        if (!dataset->next && dataset->shape + 1 < first->shape_count)
            dataset_add_shape(dataset);
    }
    for (Dataset *dataset = first; dataset; dataset = dataset->next)
        dataset->schema.classes = classes;
    if (options->text)
        captions_gather(first, options->text);
    return true;
}

/* For a reader that found nothing of its own: tries the others that read files. */
static bool suggest_kind(const char *path, const DataOptions *options, Error *error)
{
    for (unsigned kind = COUNT_OF(readers); kind-- > 0;) {
        if (kind == options->kind || readers[kind].open == synthetic_open || readers[kind].open == celeba_open)
            continue;
        Dataset *trial = dataset_new(path, options->own_columns);
        trial->only_shapes = trial->is_quiet = true;
        Error ignored;
        const bool fits =
            readers[kind].open(trial, &(DataOptions){kind, path, .labels = LABELS_NONE}, DATA_TRAIN, &ignored);
        dataset_close(trial);
        if (fits)
            return error_input(error,
                               "data.kind is %s, but %s looks like a set for data.kind=%s; set that. As it is: %s",
                               data_kind_names[options->kind], path, data_kind_names[kind], error->message);
    }
    return false;
}

static bool follow_training_names(Dataset *dataset, const DataOptions *options, Error *error)
{
    if (dataset_follow_names(dataset, options->trained, "the training set", NEW_NAMES_REFUSED, error))
        return true;
    /* The first release compared only the names of folders. */
    if (!options->first_rules || readers[options->kind].open == images_open)
        return error_input(error, "%s; give both sets the same names", error->message);
    warning("%s; they go by their numbers, as when this run began", error->message);
    return true;
}

static bool open_set(Dataset **out, const DataOptions *options, DataSplit split, bool only_shapes, Error *error)
{
    *out = NULL;
    if (!check_options(options, error))
        return false;
    if (split == DATA_TRAIN)
        warn_of_idle_options(options);
    const bool is_apart = split == DATA_VALIDATION && options->val_path;
    const char *path = is_apart ? options->val_path : options->path;
    Dataset *dataset = dataset_new(path ? path : "", options->own_columns);
    dataset->only_shapes = only_shapes;
    dataset->is_quiet = split == DATA_VALIDATION && !is_apart && options->val_fraction > 0;
    dataset->first_rules = options->first_rules;
    path_refresh(dataset->schema.source);
    DataOptions own = *options;
    own.crop = split == DATA_TRAIN ? own.crop : CROP_CENTER;
    if (!open_shapes(dataset, &own, split, error))
        return keep_if_opened(out, dataset, dataset->is_of_another_kind && suggest_kind(path, options, error));
    return keep_if_opened(out, dataset, !options->trained || follow_training_names(dataset, options, error));
}

bool dataset_open(Dataset **out, const DataOptions *options, DataSplit split, Error *error)
{
    return open_set(out, options, split, false, error);
}

bool dataset_describe(Dataset **out, const DataOptions *options, DataSplit split, Error *error)
{
    return open_set(out, options, split, true, error);
}

bool dataset_open_tensors(Dataset **out, const char *path, const ColumnSpec *own_columns, Error *error)
{
    Dataset *dataset = dataset_new(path, own_columns);
    return keep_if_opened(
        out, dataset,
        tensors_open(dataset, &(DataOptions){0}, DATA_TRAIN, error) &&
            (dataset->shape_count == 1 || error_input(error, "%s has samples of several shapes; give it one", path)));
}

void dataset_close(Dataset *dataset)
{
    if (!dataset)
        return;
    for (const Source *source = dataset->sources; source < dataset->sources + SCHEMA_MAX_COLUMNS; source++)
        if (source->stream && source->stream->descriptor >= 0)
            close(source->stream->descriptor);
    safetensors_close(&dataset->mapped);
    latents_close(dataset);
    captions_close(dataset);
    for (int i = 0; i < COUNT_OF(dataset->crops); i++)
        dataset_close(dataset->crops[i]);
    dataset_close(dataset->next);
    arena_free(&dataset->arena);
}

int64_t dataset_shape_count(const Dataset *dataset)
{
    return dataset->shape_count;
}

const Dataset *dataset_of_shape(const Dataset *dataset, int64_t shape)
{
    while (dataset->shape < shape)
        dataset = dataset->next;
    return dataset;
}

bool dataset_has_buckets(const Dataset *dataset)
{
    return dataset->has_buckets;
}

int64_t dataset_epoch_samples(const Dataset *dataset, int64_t batch)
{
    int64_t samples = 0;
    for (const Dataset *shape = dataset; shape; shape = shape->next)
        samples += round_up(dataset_visits(shape), dataset->next ? batch : 1);
    return samples;
}

const char *dataset_later_shapes(Arena *arena, const Dataset *dataset)
{
    const char *text = NULL;
    for (const Dataset *later = dataset->next; later; later = later->next) {
        text = text_format(arena, "%s%s%" PRId64 " rows of", text ? text : "", text ? "; " : "", later->rows);
        for (int i = 0; i < later->schema.column_count; i++)
            text = text_format(arena, "%s %s %s", text, later->schema.columns[i].name,
                               shape_text(later->schema.columns[i].shape).text);
    }
    return text;
}

int64_t dataset_total_rows(const Dataset *dataset)
{
    return dataset->rows + (dataset->next ? dataset_total_rows(dataset->next) : 0);
}

int64_t dataset_stored_rows(const Dataset *dataset)
{
    return dataset->stored_rows + (dataset->next ? dataset_stored_rows(dataset->next) : 0);
}

const Schema *dataset_schema(const Dataset *dataset)
{
    return &dataset->schema;
}

Schema dataset_stored_schema(const Dataset *dataset)
{
    Schema stored = dataset->schema;
    while (dataset->sources[stored.column_count - 1].is_encoded)
        stored.column_count--;
    return stored;
}

int64_t dataset_decoded_bytes(const Dataset *dataset, const DataOptions *options)
{
    int64_t bytes = 0;
    for (; dataset && dataset_decodes(options); dataset = dataset->next)
        bytes += dataset->stored_rows * column_bytes(schema_find(&dataset->schema, "images"));
    return bytes * (options->crop == CROP_RANDOM ? STORED_CROPS : 1);
}

const char *dataset_cache(const Dataset *dataset)
{
    return dataset->cache;
}

int64_t dataset_rows(const Dataset *dataset)
{
    return dataset->rows;
}
