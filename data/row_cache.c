/* The file is each row followed by its checksum, and at last the sum of those. */
#include "data/row_cache.h"

#include "core/base/integer.h"
#include "data/cache.h"
#include "data/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum { SUM_BYTES = sizeof(uint64_t) };

int64_t row_cache_bytes(RowCacheSpec spec)
{
    return spec.rows * (spec.bytes + SUM_BYTES) + SUM_BYTES;
}

static int64_t offset_of(const RowCache *cache, int64_t row)
{
    return row * (cache->spec.bytes + SUM_BYTES);
}

static uint64_t checksum_of(const RowCache *cache, int64_t row, const void *bytes)
{
    return XXH3_64bits_withSeed(bytes, (size_t)cache->spec.bytes, cache->spec.key + (uint64_t)row);
}

/* Into room for the row and its checksum. False if it is not there whole. */
static bool read_record(char *record, uint64_t *sum, const RowCache *cache, int64_t row)
{
    const int64_t size = offset_of(cache, 1);
    if (pread(cache->descriptor, record, (size_t)size, offset_of(cache, row)) != size)
        return false;
    memcpy(sum, record + cache->spec.bytes, SUM_BYTES);
    return *sum == checksum_of(cache, row, record);
}

static void count_sound_rows(RowCache *cache)
{
    Arena arena = {0};
    char *record = ARENA_NEW(&arena, char, offset_of(cache, 1));
    cache->done = 0;
    cache->digest = 0;
    for (uint64_t sum = 0; cache->done < cache->spec.rows && read_record(record, &sum, cache, cache->done);
         cache->done++)
        cache->digest += sum;
    arena_free(&arena);
}

/* Leaves the finished file open, if there is one. The rows of a large one are checked only as they are read. */
static bool open_whole(RowCache *cache)
{
    const int64_t end = row_cache_bytes(cache->spec) - SUM_BYTES;
    path_refresh(cache->path);
    cache->descriptor = open(cache->path, O_RDONLY | O_CLOEXEC);
    uint64_t digest = 0;
    bool whole = cache->descriptor >= 0 && pread(cache->descriptor, &digest, SUM_BYTES, end) == SUM_BYTES;
    if (whole && end <= MOST_RESIDENT_BYTES) {
        count_sound_rows(cache);
        whole = cache->done == cache->spec.rows && cache->digest == digest;
    }
    cache->done = whole ? cache->spec.rows : 0;
    cache->digest = digest;
    if (!whole)
        row_cache_close(cache);
    return whole;
}

static const char *made_from(const RowCache *cache)
{
    return cache->spec.of_text ? "captions" : "pictures";
}

static bool open_unfinished(RowCache *cache, Arena *arena, const char *folder, Error *error)
{
    const char *path = text_format(arena, "%s.unfinished", cache->path);
    int lock = -1;
    if (!folder_create(folder, error))
        return false;
    if (file_lock(&lock, path, false) == LOCK_BUSY) {
        note("waiting for another run that is encoding the same %s\n", made_from(cache));
        file_lock(&lock, path, true);
    }
    if (lock < 0)
        return error_system(error, "cannot write %s: %m", path);
    if (open_whole(cache)) {
        unlink(path);
        close(lock);
        return true;
    }
    if (path_exists(cache->path))
        note("%s is damaged, so the %s are encoded again\n", cache->path, made_from(cache));
    cache->descriptor = lock;
    cache->unfinished = path;
    count_sound_rows(cache);
    const int64_t needed = row_cache_bytes(cache->spec) - offset_of(cache, cache->done),
                  room = folder_free_bytes(folder);
    return needed <= room || error_system(error, "%s needs %s more, and there is room for %s", path,
                                          text_bytes(needed).text, text_bytes(room).text);
}

bool row_cache_open(RowCache *out, Arena *arena, RowCacheSpec spec, const DataOptions *options, World *world,
                    Error *error)
{
    world_broadcast(world, &spec.key, sizeof spec.key);
    *out = (RowCache){spec, world, .descriptor = -1};
    const char *folder = NULL;
    if (!cache_folder(&folder, arena, options, error))
        return false;
    out->path = text_format(arena, "%s/%s-%016" PRIx64 ".rows", folder, spec.title, spec.key);
    if (world_is_root(world) && !open_whole(out) && !open_unfinished(out, arena, folder, error))
        return error_context(error, "cannot use data.cache");
    world_broadcast(world, &out->done, sizeof out->done);
    return true;
}

static NewFile file_of(const RowCache *cache)
{
    return (NewFile){cache->descriptor, .path = cache->unfinished};
}

bool row_cache_append(RowCache *cache, const void *rows, int64_t count, Error *error)
{
    Arena arena = {0};
    char *records = ARENA_NEW(&arena, char, offset_of(cache, count));
    for (int64_t i = 0; i < count; i++) {
        const char *row = (const char *)rows + i * cache->spec.bytes;
        const uint64_t sum = checksum_of(cache, cache->done + i, row);
        memcpy(mempcpy(records + offset_of(cache, i), row, (size_t)cache->spec.bytes), &sum, SUM_BYTES);
        cache->digest += sum;
    }
    const NewFile file = file_of(cache);
    const bool written = file_write_at(&file, offset_of(cache, cache->done), records, offset_of(cache, count), error);
    cache->done += count;
    arena_free(&arena);
    return written;
}

/* The lock goes with the file, and is given up only once that has its name. */
static bool commit(RowCache *cache, Error *error)
{
    const NewFile file = file_of(cache);
    if (!file_write_at(&file, offset_of(cache, cache->spec.rows), &cache->digest, SUM_BYTES, error))
        return false;
    if (fsync(cache->descriptor) != 0)
        return error_system(error, "cannot write %s: %m", cache->unfinished);
    if (!path_rename(cache->unfinished, cache->path, error))
        return false;
    row_cache_close(cache);
    return true;
}

/* Another machine may have made one of this name, whose last bits differ. */
static bool has_same_file(const void *context)
{
    const RowCache *cache = context;
    RowCache copy = *cache;
    const bool same = open_whole(&copy) && copy.digest == cache->digest;
    row_cache_close(&copy);
    return same;
}

bool row_cache_finish(RowCache *cache, Error *error)
{
    if (cache->unfinished && !commit(cache, error))
        return false;
    world_broadcast(cache->world, &cache->digest, sizeof cache->digest);
    if (cache->spec.everywhere && !cache_spread(cache->world, cache->path, has_same_file, cache, error))
        return false;
    return cache->descriptor >= 0 || !(cache->spec.everywhere || world_is_root(cache->world)) || open_whole(cache) ||
           error_system(error, "%s does not read back as it was written; run the command again", cache->path);
}

bool row_cache_read(const void **out, Arena *arena, const RowCache *cache, int64_t row, Error *error)
{
    char *record = ARENA_NEW(arena, char, offset_of(cache, 1));
    uint64_t sum = 0;
    *out = record;
    return read_record(record, &sum, cache, row) ||
           error_input(error, "row %" PRId64 " of %s is damaged; remove that file, and the same command makes it again",
                       row, cache->path);
}

void row_cache_close(RowCache *cache)
{
    if (cache->path && cache->descriptor >= 0)
        close(cache->descriptor);
    cache->descriptor = -1;
    cache->unfinished = NULL;
}
