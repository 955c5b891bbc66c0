/* Decodes image files in rounds. In each, every rank's threads take a stretch of the files, and the first rank collects
 * the results in order, so they do not depend on the ranks or the threads. */
#include "data/image_files.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "data/picture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* A longer round would waste less time at its end, but show progress less often. */
enum { PICTURES_PER_THREAD = 32, MOST_ROUND_BYTES = 64 << 20, MOST_THREADS = 256 };

typedef struct {
    Fault fault; /* 0 if all is well */
    char reason[252];
} Verdict;

/* One rank's part of a round. */
typedef struct {
    const ImageFiles *pictures;
    Shape shape;
    Range files;
    Verdict *verdicts;
    uint8_t *pixels;
    _Atomic int64_t next;
} Stretch;

static void decode_one(const Stretch *stretch, int64_t slot)
{
    const Shape shape = stretch->shape;
    Arena arena = {0};
    StoredFile file;
    Picture picture;
    Error error;
    Verdict *verdict = memset(&stretch->verdicts[slot], 0, sizeof *verdict);
    if (file_store_read(&file, stretch->pictures->store, stretch->pictures->files.items[stretch->files.begin + slot],
                        &error) &&
        picture_decode(&picture, &arena, file.contents, &error)) {
        memcpy(stretch->pixels + slot * shape_count(shape),
               picture_fit(&arena, picture, shape.dim[1], shape.dim[2]).pixels, (size_t)shape_count(shape));
    } else {
        verdict->fault = error.fault;
        snprintf(verdict->reason, sizeof verdict->reason, "%.*s", (int)sizeof verdict->reason - 1, error.message);
    }
    file_store_release(&file);
    arena_free(&arena);
}

static void *work(void *argument)
{
    Stretch *stretch = argument;
    for (int64_t slot; (slot = stretch->next++) < stretch->files.end - stretch->files.begin;)
        decode_one(stretch, slot);
    return NULL;
}

/* This thread works too, so one that cannot be started only costs time. */
static void decode_stretch(Stretch *stretch, int64_t threads)
{
    pthread_t helpers[MOST_THREADS];
    int started = 0;
    stretch->next = 0;
    while (started < threads - 1 && pthread_create(&helpers[started], NULL, work, stretch) == 0)
        started++;
    work(stretch);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}

/* To the first rank, from the given one. */
static void hand_over(const Stretch *stretch, World *world, int from)
{
    const int64_t count = stretch->files.end - stretch->files.begin;
    const int64_t verdict_bytes = count * (int64_t)sizeof(Verdict), pixel_bytes = count * shape_count(stretch->shape);
    if (world_is_root(world)) {
        world_receive(world, from, stretch->verdicts, verdict_bytes);
        world_receive(world, from, stretch->pixels, pixel_bytes);
    } else {
        world_send(world, 0, stretch->verdicts, verdict_bytes);
        world_send(world, 0, stretch->pixels, pixel_bytes);
    }
    world_wait(world);
}

static bool collect(Decoded *out, Arena *arena, const Stretch *stretch, const NewFile *spool, Error *error)
{
    const int64_t size = shape_count(stretch->shape), first = out->kept.count;
    for (int64_t file = stretch->files.begin, slot = 0; file < stretch->files.end; file++, slot++) {
        const Verdict *verdict = &stretch->verdicts[slot];
        if (verdict->fault == FAULT_SYSTEM)
            return error_system(error, "%s", verdict->reason);
        if (verdict->fault) {
            LIST_PUSH(arena, out->skipped,
                      text_format(arena, "%s: %s", stretch->pictures->files.items[file], verdict->reason));
            continue;
        }
        memmove(stretch->pixels + (out->kept.count - first) * size, stretch->pixels + slot * size, (size_t)size);
        LIST_PUSH(arena, out->checksums, row_checksum(stretch->pixels + (out->kept.count - first) * size, size));
        LIST_PUSH(arena, out->kept, file);
    }
    return file_write_at(spool, first * size, stretch->pixels, (out->kept.count - first) * size, error);
}

bool image_files_decode(Decoded *out, Arena *arena, const ImageFiles *pictures, Shape shape, const NewFile *spool,
                        const Decoding *decoding, Error *error)
{
    World *world = decoding->world;
    const RankInfo info = world_rank_info(world);
    const int64_t cores = int_min(host_cores(), divide_up(host_unbound_cores(), info.local_size));
    const int64_t threads = world_min(world, int_min(cores, MOST_THREADS)), total = pictures->files.count;
    const int64_t most =
        int_max(threads, int_min(threads * PICTURES_PER_THREAD, MOST_ROUND_BYTES / shape_count(shape)));
    Stretch stretch = {pictures, shape, .verdicts = ARENA_NEW(arena, Verdict, most),
                       .pixels = ARENA_NEW(arena, uint8_t, most * shape_count(shape))};
    *out = (Decoded){0};
    for (int64_t done = 0; done < total;) {
        if (decoding->progress)
            decoding->progress(decoding->context, done, total);
        const int64_t round = int_min(most * info.size, total - done);
        for (int rank = info.rank; rank < (info.rank ? info.rank + 1 : info.size); rank++) {
            const Range part = range_part(round, 1, rank, info.size);
            stretch.files = (Range){done + part.begin, done + part.end};
            if (rank == info.rank)
                decode_stretch(&stretch, threads);
            if (rank != 0)
                hand_over(&stretch, world, rank);
            if (info.rank == 0 && !collect(out, arena, &stretch, spool, error))
                return false;
        }
        done += round;
    }
    if (decoding->progress)
        decoding->progress(decoding->context, total, total);
    return true;
}
