/* The cache of a set of image files: its name, making it, and what it says was skipped. */
#include "data/image_files.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "data/cache.h"
#include "data/skipped.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* U8 tensors of lines, each ended by a zero. */
#define SKIPPED "skipped"
#define DOUBTED "doubted"
/* An I64 tensor: the checksum of each picture, and last that of all else in the file. */
#define CHECKSUMS "checksums"

/* Raise the version whenever the same files would give other pixels. */
enum { CACHE_VERSION = 2, FIRST_RULES_VERSION = 1, COPY_BYTES = 4 << 20 };

typedef struct {
    Arena arena;
    const ImageFiles *pictures;
    const DataOptions *options;
    World *world;
    Cut cut;
    const char *folder, *path;
    bool is_quiet;
} Cache;

/* ---- Its name ---- */

static uint64_t hash_names(NameList names, uint64_t hash)
{
    for (int64_t i = 0; i < names.count; i++)
        hash = XXH3_64bits_withSeed(names.items[i], strlen(names.items[i]), hash);
    return hash;
}

/* Each rank looks at a share of the files. A sum is the same however they are shared out. */
static bool compute_key(uint64_t *out, Cache *cache, Error *error)
{
    const ImageFiles *pictures = cache->pictures;
    const RankInfo info = world_rank_info(cache->world);
    const int64_t settings[] = {cache->options->first_rules ? FIRST_RULES_VERSION : CACHE_VERSION,
                                cache->cut.shape.dim[1], cache->cut.shape.dim[2]};
    uint64_t listed = hash_names(pictures->names, hash_names(pictures->files, XXH3_64bits(settings, sizeof settings)));
    if (cache->options->white_level > 0)
        listed = XXH3_64bits_withSeed(&cache->options->white_level, sizeof(double), listed);
    if (cache->cut.slide != 0)
        listed = XXH3_64bits_withSeed(&cache->cut.slide, sizeof cache->cut.slide, listed + 1);
    if (pictures->labels.name)
        listed = XXH3_64bits_withSeed(pictures->labels.data, (size_t)stored_bytes(&pictures->labels), listed);
    uint64_t own[2] = {listed, 0}, *all = ARENA_NEW(&cache->arena, uint64_t, 2 * info.size);
    const Range share = range_part(pictures->files.count, 1, info.rank, info.size);
    for (int64_t i = share.begin; i < share.end; i++)
        own[1] += XXH3_64bits_withSeed(&i, sizeof i, file_store_stamp(pictures->store, pictures->files.items[i]));
    world_all_gather(cache->world, own, sizeof own, all);
    *out = listed;
    for (int64_t rank = 0; rank < info.size; rank++) {
        if (all[2 * rank] != all[0])
            return error_input(error,
                               "the ranks disagree on the data: ranks 0 and %" PRId64 " find other files or labels in "
                               "%s. Every machine needs the whole set: make the copies the same, or share one.",
                               rank, file_store_path(pictures->store));
        *out += all[2 * rank + 1];
    }
    return true;
}

static bool name_cache(Cache *cache, Error *error)
{
    uint64_t key = 0;
    if (!cache_folder(&cache->folder, &cache->arena, cache->options, error) || !compute_key(&key, cache, error))
        return false;
    Arena *arena = &cache->arena;
    const char *name =
        text_format(arena, "%s-%" PRId64 "x%" PRId64 "-%016" PRIx64 ".safetensors",
                    data_kind_names[cache->options->kind], cache->cut.shape.dim[1], cache->cut.shape.dim[2], key);
    cache->path = path_join(arena, cache->folder, name);
    return true;
}

/* ---- Whether it is whole ---- */

static uint64_t checksum_of_the_rest(Contents contents)
{
    uint64_t sum = 0;
    for (const StoredTensor *tensor = contents.tensors; tensor < contents.tensors + contents.count; tensor++) {
        const uint64_t name = row_checksum(tensor->name, (int64_t)strlen(tensor->name));
        const int64_t size = text_equal(tensor->name, "images")
                                 ? 0
                                 : stored_bytes(tensor) - (text_equal(tensor->name, CHECKSUMS) ? 8 : 0);
        sum += XXH3_64bits_withSeed(tensor->data, (size_t)size, name + tensor->dtype);
    }
    for (const Metadatum *note = contents.metadata; note < contents.metadata + contents.metadata_count; note++)
        sum += hash_names((NameList){(const char *[]){note->key, note->value}, 2, 2}, 0);
    return sum;
}

/* Pictures that are too many to read before every run are checked as they are used. */
static bool matches_checksums(const Safetensors *file, Shape shape)
{
    const StoredTensor *images = safetensors_find(file, "images"), *sums = safetensors_find(file, CHECKSUMS);
    if (!images || !sums || images->shape.rank != 4 || !shape_equal(shape_tail(images->shape), shape) ||
        images->dtype != DTYPE_U8 || stored_bytes(sums) != 8 * (images->shape.dim[0] + 1))
        return false;
    const int64_t rows = images->shape.dim[0], size = shape_count(shape);
    for (int64_t row = stored_bytes(images) > MOST_RESIDENT_BYTES ? rows : 0; row <= rows; row++) {
        const uint64_t sum = row < rows ? row_checksum((const char *)images->data + row * size, size)
                                        : checksum_of_the_rest(file->contents);
        if (memcmp(&sum, (const char *)sums->data + 8 * row, 8) != 0)
            return false;
    }
    return true;
}

static bool is_whole(const void *context)
{
    const Cache *cache = context;
    path_refresh(cache->folder);
    Safetensors file;
    Error ignored;
    const bool whole = safetensors_open(&file, cache->path, &ignored) && matches_checksums(&file, cache->cut.shape);
    safetensors_close(&file);
    return whole;
}

/* ---- What was skipped ---- */

static bool report(Cache *cache, NameList skipped, int64_t kept, Error *error)
{
    const ImageFiles *pictures = cache->pictures;
    const Decoding *decoding = &cache->options->decoding;
    const char *source = file_store_path(pictures->store);
    const int64_t total = skipped.count + kept + pictures->in_other_buckets;
    NameList lines = {0};
    for (int64_t i = 0; i < skipped.count + pictures->ignored.count; i++)
        LIST_PUSH(&cache->arena, lines,
                  i < skipped.count ? skipped.items[i] : pictures->ignored.items[i - skipped.count]);
    if (decoding->skipped || !cache->is_quiet)
        report_skipped(source, lines, decoding);
    if (skipped.count == 0 || (kept && (double)skipped.count / (double)total <= cache->options->max_skipped))
        return true;
    return error_input(
        error, "%" PRId64 " of the %" PRId64 " pictures of %s cannot be used (%s). Mend or remove them%s",
        skipped.count, total, source, skipped.items[0],
        kept ? text_format(&cache->arena, ", or raise data.max_skipped from %g", cache->options->max_skipped) : "");
}

static void warn_of_empty_classes(Arena *arena, Dataset *dataset)
{
    enum { MOST_SHOWN = 5 };
    const Schema *schema = &dataset->schema;
    const bool *used = schema->class_names ? dataset_classes_in_use(dataset) : NULL;
    NameList empty = {0};
    for (int64_t i = 0; used && i < schema->classes; i++)
        if (!used[i])
            LIST_PUSH(arena, empty, schema->class_names[i]);
    if (empty.count)
        warning("%s has no usable picture of the class %s", schema->source,
                names_brief(arena, empty.items, empty.count, MOST_SHOWN));
}

static StoredTensor pack_lines(Arena *arena, const char *name, NameList lines)
{
    LIST(char) text = {0};
    for (int64_t i = 0; i < lines.count; i++)
        for (size_t at = 0, length = strlen(lines.items[i]); at <= length; at++)
            LIST_PUSH(arena, text, lines.items[i][at]);
    return (StoredTensor){name, DTYPE_U8, SHAPE(text.count), text.items};
}

static NameList unpack_lines(Arena *arena, const StoredTensor *tensor)
{
    NameList lines = {0};
    const char *text = tensor ? tensor->data : NULL;
    for (int64_t at = 0, start = 0; tensor && at < stored_bytes(tensor); at++) {
        if (text[at] == '\0') {
            LIST_PUSH(arena, lines, text + start);
            start = at + 1;
        }
    }
    return lines;
}

/* ---- Making it ---- */

static StoredTensor kept_labels(Arena *arena, const StoredTensor *all, const Decoded *decoded)
{
    const int64_t size = stored_bytes(all) / all->shape.dim[0];
    uint8_t *rows = ARENA_NEW(arena, uint8_t, decoded->kept.count * size);
    for (int64_t row = 0; row < decoded->kept.count; row++)
        memcpy(rows + row * size, (const uint8_t *)all->data + decoded->kept.items[row] * size, (size_t)size);
    return (StoredTensor){all->name, all->dtype, shape_prepend(decoded->kept.count, shape_tail(all->shape)), rows};
}

/* The spool gives its disk space back as it is copied, where the file system can do that. */
static bool copy_spool(const SafetensorsWriter *writer, Arena *arena, const NewFile *spool, const Decoded *decoded,
                       int64_t size, Error *error)
{
    const int64_t *files = decoded->kept.items, most = int_min(decoded->kept.count, divide_up(COPY_BYTES, size));
    uint8_t *buffer = ARENA_NEW(arena, uint8_t, most * size);
    for (int64_t row = 0, count = 1; row < decoded->kept.count; row += count) {
        for (count = 1; count < most && row + count < decoded->kept.count && files[row + count] == files[row] + count;)
            count++;
        if (pread(spool->descriptor, buffer, (size_t)(count * size), files[row] * size) != count * size)
            return error_system(error, "cannot read back %s", spool->path);
        if (!safetensors_write(writer, 0, row * size, count * size, buffer, error))
            return false;
        fallocate(spool->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, files[row] * size, count * size);
    }
    return true;
}

static bool write_cache(Cache *cache, const Decoded *decoded, const NewFile *spool, Error *error)
{
    Arena *arena = &cache->arena;
    const ImageFiles *pictures = cache->pictures;
    StoredTensor tensors[5] = {{"images", DTYPE_U8, shape_prepend(decoded->kept.count, cache->cut.shape), NULL}};
    Metadatum names = {0};
    Contents contents = {tensors, 1, &names, 0};
    if (pictures->labels.name) {
        tensors[contents.count++] = kept_labels(arena, &pictures->labels, decoded);
        names = tensors_names(arena, pictures->labels.name, pictures->names.items, pictures->names.count);
        contents.metadata_count = pictures->names.count > 0;
    }
    if (decoded->skipped.count)
        tensors[contents.count++] = pack_lines(arena, SKIPPED, decoded->skipped);
    if (decoded->doubted.count)
        tensors[contents.count++] = pack_lines(arena, DOUBTED, decoded->doubted);
    uint64_t *sums = ARENA_NEW(arena, uint64_t, decoded->kept.count + 1);
    memcpy(sums, decoded->checksums.items, (size_t)decoded->kept.count * sizeof *sums);
    tensors[contents.count++] = (StoredTensor){CHECKSUMS, DTYPE_I64, SHAPE(decoded->kept.count + 1), sums};
    sums[decoded->kept.count] = checksum_of_the_rest(contents);
    SafetensorsWriter writer;
    bool written = safetensors_create(&writer, cache->path, contents, error) &&
                   copy_spool(&writer, arena, spool, decoded, shape_count(cache->cut.shape), error);
    for (int64_t i = 1; written && i < contents.count; i++)
        written = safetensors_write(&writer, i, 0, shape_count(tensors[i].shape), tensors[i].data, error);
    written = written && safetensors_commit(&writer, error);
    safetensors_discard(&writer);
    return written;
}

/* The header cannot be written until the skipped pictures are known, so the pixels wait in a file. It has no name, and
 * so a run that is stopped leaves nothing behind. */
static bool open_spool(NewFile *out, Cache *cache, Error *error)
{
    char *path = text_format(&cache->arena, "%s.XXXXXX", cache->path);
    *out = (NewFile){.descriptor = mkostemp(path, O_CLOEXEC), .path = cache->path};
    return (out->descriptor >= 0 && unlink(path) == 0) || error_system(error, "cannot write in %s: %m", cache->folder);
}

static bool make_cache(Cache *cache, Error *error)
{
    const bool leads = world_is_root(cache->world);
    NewFile spool = {.descriptor = -1};
    Decoded decoded;
    DataOptions options = *cache->options;
    options.decoding.world = cache->world;
    arenas_hoard(true);
    const bool made =
        (!leads || open_spool(&spool, cache, error)) &&
        image_files_decode(&decoded, &cache->arena, cache->pictures, cache->cut, &spool, &options, error) &&
        (!leads ||
         (decoded.kept.count ? write_cache(cache, &decoded, &spool, error) : report(cache, decoded.skipped, 0, error)));
    arenas_hoard(false);
    if (spool.descriptor >= 0)
        close(spool.descriptor);
    return made;
}

/* Only saves work: without locks, two runs would each make the same file. Returns a descriptor, or -1. */
static int take_turn(const char *path)
{
    int lock = -1;
    if (file_lock(&lock, path, false) == LOCK_BUSY) {
        note("waiting for another run that is decoding the same pictures\n");
        file_lock(&lock, path, true);
    }
    return lock;
}

static bool make_if_missing(Cache *cache, Error *error)
{
    const bool missing = world_is_root(cache->world) && !is_whole(cache);
    if (missing && path_exists(cache->path))
        note("%s is damaged or has no checksums, so the pictures are decoded again\n", cache->path);
    if (missing && !folder_create(cache->folder, error))
        return false;
    const char *lock_path = text_format(&cache->arena, "%s.lock", cache->path);
    const int lock = missing ? take_turn(lock_path) : -1;
    const bool made = !world_any(cache->world, missing && !is_whole(cache)) || make_cache(cache, error);
    if (lock >= 0) {
        unlink(lock_path);
        close(lock);
    }
    return made;
}

/* ---- Opening ---- */

/* Captions and repeats are not in the cache, so that editing one decodes nothing. `skipped` is in the files' order. */
static void keep_captions(Dataset *dataset, const ImageFiles *pictures, NameList skipped)
{
    if (!pictures->captions)
        return;
    const char **captions = ARENA_NEW(&dataset->arena, const char *, pictures->files.count);
    int64_t *repeats = pictures->repeats ? ARENA_NEW(&dataset->arena, int64_t, pictures->files.count) : NULL;
    for (int64_t i = 0, row = 0; i < pictures->files.count; i++) {
        const char *line = i - row < skipped.count ? skipped.items[i - row] : "", *name = pictures->files.items[i];
        if (text_starts_with(line, name) && text_starts_with(line + strlen(name), ": "))
            continue;
        if (repeats)
            repeats[row] = pictures->repeats[i];
        captions[row++] = text_copy(&dataset->arena, pictures->captions[i]);
    }
    dataset->row_captions = captions;
    dataset->row_repeats = repeats;
}

static bool open_cache(Dataset *dataset, Cache *cache, Error *error)
{
    if (!name_cache(cache, error))
        return false;
    if (!make_if_missing(cache, error) || !cache_spread(cache->world, cache->path, is_whole, cache, error))
        return error->fault == FAULT_SYSTEM && error_context(error, "cannot keep the pictures in data.cache");
    dataset->cache = text_copy(&dataset->arena, cache->path);
    if (!tensors_attach(dataset, dataset->cache, error))
        return error_context(error, "remove this file from the cache");
    const StoredTensor *sums = safetensors_find(&dataset->mapped, CHECKSUMS);
    if (!sums || stored_bytes(sums) < 8 * dataset->rows)
        return error_system(error, "%s was replaced while this run started; run the command again", dataset->cache);
    dataset->sources[schema_index(&dataset->schema, "images")].checksums =
        arena_copy(&dataset->arena, sums->data, (size_t)stored_bytes(sums));
    const NameList skipped = unpack_lines(&cache->arena, safetensors_find(&dataset->mapped, SKIPPED));
    if (!report(cache, skipped, dataset->rows, error))
        return false;
    keep_captions(dataset, cache->pictures, skipped);
    if (!cache->is_quiet) {
        report_doubted(file_store_path(cache->pictures->store),
                       unpack_lines(&cache->arena, safetensors_find(&dataset->mapped, DOUBTED)),
                       &cache->options->decoding);
        if (!dataset->has_buckets)
            warn_of_empty_classes(&cache->arena, dataset);
    }
    return true;
}

/* As if every picture were sound. */
static bool describe(Dataset *dataset, const ImageFiles *pictures, Shape shape, Error *error)
{
    const StoredTensor images = {"images", DTYPE_U8, shape_prepend(pictures->files.count, shape), NULL};
    StoredTensor labels = pictures->labels;
    const bool has_classes = labels.name && text_equal(labels.name, "labels");
    labels.data = has_classes ? arena_copy(&dataset->arena, labels.data, (size_t)stored_bytes(&labels)) : NULL;
    if (has_classes && pictures->names.count) {
        const char **names = ARENA_NEW(&dataset->arena, const char *, pictures->names.count);
        for (int64_t i = 0; i < pictures->names.count; i++)
            names[i] = text_copy(&dataset->arena, pictures->names.items[i]);
        dataset->schema.class_names = names;
        dataset->schema.classes = pictures->names.count;
    }
    keep_captions(dataset, pictures, (NameList){0});
    return dataset_add_array(dataset, images, dataset->schema.source, error) &&
           (!labels.name || dataset_add_array(dataset, labels, dataset->schema.source, error));
}

static bool open_crop(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, Cut cut, Error *error)
{
    Cache cache = {.pictures = pictures, .options = options, .cut = cut, .is_quiet = dataset->is_quiet};
    cache.world = options->decoding.world ? options->decoding.world : world_alone(&cache.arena);
    const bool opened = open_cache(dataset, &cache, error);
    arena_free(&cache.arena);
    return opened;
}

/* Each further crop has a cache of its own, and is a set of its own within this one. */
bool image_files_open(Dataset *dataset, const ImageFiles *pictures, const DataOptions *options, Error *error)
{
    const Shape size = pictures->bucket.rank ? pictures->bucket : dataset_size(options);
    const Shape shape = SHAPE(3, size.dim[0], size.dim[size.rank - 1]);
    if (dataset->only_shapes)
        return describe(dataset, pictures, shape, error);
    if (!open_crop(dataset, pictures, options, (Cut){shape, 0}, error))
        return false;
    DataOptions quietly = *options;
    quietly.decoding.skipped = NULL;
    dataset->stores_crops = options->crop == CROP_RANDOM;
    for (int crop = 1; dataset->stores_crops && crop < STORED_CROPS; crop++) {
        Dataset *other = dataset->crops[crop - 1] = dataset_new(dataset->schema.source, NULL);
        other->is_quiet = true;
        if (!open_crop(other, pictures, &quietly, (Cut){shape, stored_slide(crop)}, error))
            return false;
        if (other->rows != dataset->rows)
            return error_input(error, "%s changed while it was read; run the command again", dataset->schema.source);
    }
    return true;
}
