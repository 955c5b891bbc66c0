/* Finds the cache's folder, and passes its files to machines that do not share it. */
#include "data/cache.h"

#include "core/base/integer.h"

#include <stdlib.h>

enum { COPY_BYTES = 4 << 20 };

bool cache_folder(const char **out, Arena *arena, const DataOptions *options, Error *error)
{
    const char *named = options->cache, *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    *out = named && *named && !text_equal(named, "auto") ? named
           : shared && *shared == '/'                    ? path_join(arena, shared, "ftrain")
           : home && *home                               ? path_join(arena, home, ".cache/ftrain")
                                                         : NULL;
    return *out || error_input(error, "HOME is not set; set data.cache to a folder for the decoded pictures");
}

static bool send_file(World *world, const char *path, int to, Error *error)
{
    Mapping file;
    if (!file_map(&file, path, error))
        return false;
    world_send(world, to, &file.size, sizeof file.size);
    for (int64_t at = 0; at < file.size; at += COPY_BYTES) {
        world_send(world, to, file.bytes + at, int_min(file.size - at, COPY_BYTES));
        world_wait(world);
        file_forget(&file);
    }
    file_unmap(&file);
    return true;
}

static bool receive_file(World *world, const char *path, Error *error)
{
    int64_t size = 0;
    world_receive(world, 0, &size, sizeof size);
    world_wait(world);
    Arena arena = {0};
    uint8_t *buffer = ARENA_NEW(&arena, uint8_t, COPY_BYTES);
    NewFile file = {0};
    bool written = folder_create(path_parent(&arena, path), error) && file_create(&file, &arena, path, error);
    for (int64_t at = 0; written && at < size; at += COPY_BYTES) {
        world_receive(world, 0, buffer, int_min(size - at, COPY_BYTES));
        world_wait(world);
        written = file_write_at(&file, at, buffer, int_min(size - at, COPY_BYTES), error);
    }
    written = written && file_commit(&file, error);
    file_discard(&file);
    arena_free(&arena);
    return written;
}

/* One rank at a time gets a copy, and then the others look again: it serves all that share its folder. */
bool cache_spread(World *world, const char *path, bool (*is_whole)(const void *context), const void *context,
                  Error *error)
{
    const RankInfo info = world_rank_info(world);
    for (bool served = info.rank == 0;;) {
        world_barrier(world);
        served = served || is_whole(context);
        const int next = (int)world_min(world, served ? info.size : info.rank);
        if (next == info.size)
            return true;
        if ((info.rank == 0 && !send_file(world, path, next, error)) ||
            (info.rank == next && !receive_file(world, path, error)))
            return false;
        served = served || info.rank == next;
    }
}
