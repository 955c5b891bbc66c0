/* Decodes image files in rounds. In each, every rank's threads take a stretch of the files, in the order in which they
 * are stored, and the first rank puts each result in its place. So they do not depend on the ranks or the threads. */
#include "data/image_files.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "data/picture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A longer round would waste less time at its end, but show progress less often. */
enum { PICTURES_PER_THREAD = 32, MOST_ROUND_BYTES = 64 << 20, MOST_THREADS = 256 };

typedef struct {
    Fault fault;      /* 0 if all is well */
    char reason[252]; /* of the fault, or else of a doubt */
} Verdict;

/* One of the set's files, and for the first rank what became of it. */
typedef struct {
    int64_t file;
    bool is_kept;
    uint64_t checksum;
    const char *line;
} Job;

/* One rank's part of a round. */
typedef struct {
    const ImageFiles *pictures;
    PictureOptions options;
    Shape shape;
    double slide;
    Job *jobs;
    Range files; /* of the jobs */
    Verdict *verdicts;
    uint8_t *pixels;
    _Atomic int64_t next;
    pthread_mutex_t turn; /* an archive is read in order, so a thread keeps this from taking a file until it has it */
} Stretch;

static void decode_one(const Stretch *stretch, int64_t slot, const StoredFile *file, Error *error)
{
    const Shape shape = stretch->shape;
    Arena arena = {0};
    Picture picture;
    const char *doubt = NULL;
    Verdict *verdict = memset(&stretch->verdicts[slot], 0, sizeof *verdict);
    if (file && picture_decode_with(&picture, &doubt, &arena, file->contents, stretch->options, error))
        memcpy(stretch->pixels + slot * shape_count(shape),
               picture_crop(&arena, picture, shape.dim[1], shape.dim[2], stretch->slide).pixels,
               (size_t)shape_count(shape));
    else
        verdict->fault = error->fault;
    snprintf(verdict->reason, sizeof verdict->reason, "%.*s", (int)sizeof verdict->reason - 1,
             verdict->fault ? error->message
             : doubt        ? doubt
                            : "");
    arena_free(&arena);
}

static void *work(void *argument)
{
    Stretch *stretch = argument;
    FileStore *store = stretch->pictures->store;
    for (const bool in_turn = file_store_is_archived(store);;) {
        if (in_turn)
            pthread_mutex_lock(&stretch->turn);
        const int64_t slot = stretch->next++, job = stretch->files.begin + slot;
        StoredFile file = {0};
        Error error = {0};
        const bool read =
            job < stretch->files.end &&
            file_store_read(&file, store, stretch->pictures->files.items[stretch->jobs[job].file], &error);
        if (in_turn)
            pthread_mutex_unlock(&stretch->turn);
        if (job >= stretch->files.end)
            return NULL;
        decode_one(stretch, slot, read ? &file : NULL, &error);
        file_store_release(&file);
    }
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

static bool collect(Arena *arena, const Stretch *stretch, const NewFile *spool, Error *error)
{
    const int64_t size = shape_count(stretch->shape), count = range_length(stretch->files);
    Job *jobs = stretch->jobs + stretch->files.begin;
    for (int64_t slot = 0, first = 0; slot < count; slot++) {
        const Verdict *verdict = &stretch->verdicts[slot];
        Job *job = &jobs[slot];
        if (verdict->fault == FAULT_SYSTEM)
            return error_system(error, "%s", verdict->reason);
        job->is_kept = !verdict->fault;
        job->checksum = row_checksum(stretch->pixels + slot * size, size);
        if (*verdict->reason)
            job->line = text_format(arena, "%s: %s", stretch->pictures->files.items[job->file], verdict->reason);
        /* Neighbours in the set are written together. */
        if (slot + 1 < count && job[1].file == job->file + 1)
            continue;
        if (!file_write_at(spool, jobs[first].file * size, stretch->pixels + first * size, (slot + 1 - first) * size,
                           error))
            return false;
        first = slot + 1;
    }
    return true;
}

static int compare_files(const void *a, const void *b)
{
    const int64_t order = ((const Job *)a)->file - ((const Job *)b)->file;
    return (order > 0) - (order < 0);
}

/* In the first rank's order, since another machine's copy of an archive may have been packed in another. */
static Job *list_jobs(Arena *arena, const ImageFiles *pictures, World *world)
{
    Job *jobs = ARENA_NEW(arena, Job, pictures->files.count);
    const int64_t *order = file_store_order(arena, pictures->store, pictures->files);
    for (int64_t i = 0; i < pictures->files.count; i++)
        jobs[i] = (Job){.file = order[i]};
    world_broadcast(world, jobs, pictures->files.count * (int64_t)sizeof *jobs);
    return jobs;
}

static Decoded sum_up(Arena *arena, Job *jobs, int64_t count)
{
    Decoded decoded = {0};
    qsort(jobs, (size_t)count, sizeof *jobs, compare_files);
    for (const Job *job = jobs; job < jobs + count; job++) {
        if (job->line)
            LIST_PUSH(arena, *(job->is_kept ? &decoded.doubted : &decoded.skipped), job->line);
        if (job->is_kept) {
            LIST_PUSH(arena, decoded.checksums, job->checksum);
            LIST_PUSH(arena, decoded.kept, job->file);
        }
    }
    return decoded;
}

bool image_files_decode(Decoded *out, Arena *arena, const ImageFiles *pictures, Cut cut, const NewFile *spool,
                        const DataOptions *options, Error *error)
{
    const Shape shape = cut.shape;
    const Decoding *decoding = &options->decoding;
    World *world = decoding->world;
    const RankInfo info = world_rank_info(world);
    const int64_t cores = int_min(host_cores(), divide_up(host_unbound_cores(), info.local_size));
    const int64_t threads = world_min(world, int_min(cores, MOST_THREADS)), total = pictures->files.count;
    const int64_t most =
        int_max(threads, int_min(threads * PICTURES_PER_THREAD, MOST_ROUND_BYTES / shape_count(shape)));
    Stretch stretch = {pictures,
                       {options->white_level, options->first_rules},
                       shape,
                       cut.slide,
                       list_jobs(arena, pictures, world),
                       .turn = PTHREAD_MUTEX_INITIALIZER,
                       .verdicts = ARENA_NEW(arena, Verdict, most),
                       .pixels = ARENA_NEW(arena, uint8_t, most * shape_count(shape))};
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
            if (info.rank == 0 && !collect(arena, &stretch, spool, error))
                return false;
        }
        done += round;
    }
    if (decoding->progress)
        decoding->progress(decoding->context, total, total);
    *out = sum_up(arena, stretch.jobs, total);
    return true;
}
