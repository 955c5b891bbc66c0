/* Streams parameters from the state into files, directly or by way of a snapshot. */
#include "core/io/weights.h"

#include "core/base/integer.h"
#include "core/io/safetensors.h"
#include "core/io/staging.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

/* Where a file's tensor comes from. */
typedef struct {
    int parameter; /* -1 for the count of updates */
    Role role;
} TensorOrigin;

typedef struct {
    const char *name, *path;
    LIST(StoredTensor) tensors;
    LIST(TensorOrigin) origins;
    SafetensorsWriter writer;
    uint64_t written, read; /* the checksums of this rank's share, and of the part that it has read back */
} SavedFile;

/* Bytes on their way into a file. */
typedef struct {
    SavedFile *file;
    int64_t offset, size;
    const void *bytes;
} Piece;

enum { MOST_FILES = 3 };

struct WeightsSave {
    Staging staging;
    World *world;
    SavedFile files[MOST_FILES];
    int file_count;
    FilePart to_read;
    bool snapshot, reading;
    LIST(Piece) pieces; /* of the snapshot */
    pthread_t thread;
    bool has_thread;
    atomic_bool busy, cancelled;
    bool failed; /* this and the files are the thread's until it is joined */
    Error failure;
};

static bool write_piece(Piece piece, Error *error)
{
    piece.file->written += checksum_part(piece.offset, piece.bytes, piece.size);
    return file_write_at(&piece.file->writer.file, piece.offset, piece.bytes, piece.size, error);
}

static bool add_piece(WeightsSave *save, Piece piece, Error *error)
{
    if (!save->snapshot)
        return write_piece(piece, error);
    LIST_PUSH(&save->staging.arena, save->pieces, piece);
    return true;
}

/* Bytes of the state, in memory that lasts until they are written. NULL on failure. */
static const char *fetch(WeightsSave *save, int64_t offset, int64_t size, Error *error)
{
    char *bytes = save->snapshot ? ARENA_NEW(&save->staging.arena, char, size) : (char *)save->staging.floats;
    return runtime_read(save->staging.runtime, offset, bytes, size, error) ? bytes : NULL;
}

static bool add_tensor(WeightsSave *save, SavedFile *file, int64_t index, Error *error)
{
    const State *state = save->staging.state;
    const TensorOrigin origin = file->origins.items[index];
    if (origin.parameter < 0) {
        if (!world_is_root(save->world))
            return true;
        const Piece updates = {file, safetensors_offset(&file->writer, index, 0), sizeof(int64_t),
                               fetch(save, state->updates_offset, sizeof(int64_t), error)};
        return updates.bytes && add_piece(save, updates, error);
    }
    const Bucket *bucket = staging_bucket(&save->staging, origin.parameter);
    if (!bucket)
        return true;
    const int64_t offset = state_offset(state, origin.parameter, origin.role), size = sizeof(float);
    Arena arena = {0};
    Range elements = bucket->duty;
    bool added = true;
    for (Chunk chunk; added && (chunk = next_chunk(&arena, state, origin.parameter, &elements)).count > 0;) {
        const char *bytes = fetch(save, offset + chunk.local * size, chunk.count * size, error);
        added = bytes != NULL;
        for (const Run *run = chunk.runs.items; added && run < chunk.runs.items + chunk.runs.count; run++)
            added = add_piece(save,
                              (Piece){file, safetensors_offset(&file->writer, index, run->first), run->count * size,
                                      bytes + (run->local - chunk.local) * size},
                              error);
    }
    arena_free(&arena);
    return added;
}

/* A parameter that a group freezes is its own average. A frozen component's are in its own file. */
static bool is_saved(const State *state, int parameter, Role role)
{
    if (parameter_is_frozen(&state->parameters->items[parameter]))
        return false;
    return role == ROLE_EMA ? state->optimizer->ema != 0 : state_keeps(state, parameter, role);
}

static void list_file(WeightsSave *save, const char *folder, const char *name, unsigned roles)
{
    Staging *staging = &save->staging;
    const State *state = staging->state;
    SavedFile *file = &save->files[save->file_count++];
    *file = (SavedFile){.name = name, .path = path_join(&staging->arena, folder, name)};
    for (int i = 0; i < state->parameters->count; i++) {
        for (Role role = 0; role < ROLE_COUNT; role++) {
            if (!(roles & ROLE_BIT(role)) || !is_saved(state, i, role))
                continue;
            LIST_PUSH(
                &staging->arena, file->tensors,
                (StoredTensor){staging_name(staging, i, role), DTYPE_F32, state->parameters->items[i].shape, NULL});
            LIST_PUSH(&staging->arena, file->origins,
                      (TensorOrigin){i, state_keeps(state, i, role) ? role : ROLE_MASTER});
        }
    }
    if (roles & ROLE_BIT(ROLE_FIRST)) {
        LIST_PUSH(&staging->arena, file->tensors, (StoredTensor){.name = UPDATES_TENSOR, .dtype = DTYPE_I64});
        LIST_PUSH(&staging->arena, file->origins, (TensorOrigin){.parameter = -1});
    }
}

/* Ranks that reach the files through one mount of one machine share one cache, which is as good as what is stored. */
static bool share_a_cache(World *world, const char *folder)
{
    const RankInfo info = world_rank_info(world);
    struct stat status;
    return world_agrees(world, stat(folder, &status) == 0 ? (int64_t)status.st_dev : info.rank) &&
           info.local_size == info.size;
}

static bool allocate_files(WeightsSave *save, const char *folder, Error *error)
{
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++) {
        const Contents contents = {.tensors = file->tensors.items, .count = file->tensors.count};
        if (!safetensors_lay_out(&file->writer, file->path, contents, error) ||
            (world_is_root(save->world) && !file_allocate(file->path, file->writer.size, error)))
            return false;
    }
    world_barrier(save->world);
    path_refresh(folder);
    const RankInfo info = world_rank_info(save->world);
    save->to_read = (FilePart){info.rank, info.size, .uncached = !share_a_cache(save->world, folder)};
    return true;
}

/* Writes it, or takes its snapshot. */
static bool add_share(WeightsSave *save, Error *error)
{
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++) {
        if (!file_join(&file->writer.file, file->path, error) ||
            (world_is_root(save->world) &&
             !add_piece(save, (Piece){file, 0, file->writer.body, file->writer.header}, error)))
            return false;
        for (int64_t i = 0; i < file->tensors.count; i++)
            if (!add_tensor(save, file, i, error))
                return false;
    }
    return true;
}

/* ---- What a thread may do. It leaves a failure in the save. ---- */

static void *read_part(void *context)
{
    WeightsSave *save = context;
    for (SavedFile *file = save->files; file < save->files + save->file_count && !save->failed && !save->cancelled;
         file++)
        save->failed = !checksum_read(&file->read, file->path, file->writer.size, save->to_read, &save->failure);
    save->busy = false;
    return NULL;
}

static void *write_share(void *context)
{
    WeightsSave *save = context;
    for (int64_t i = 0; i < save->pieces.count && !save->failed && !save->cancelled; i++)
        save->failed = !write_piece(save->pieces.items[i], &save->failure);
    for (int i = 0; i < save->file_count && !save->failed && !save->cancelled; i++)
        save->failed = !file_commit(&save->files[i].writer.file, &save->failure);
    if (save->reading)
        return read_part(save);
    save->busy = false;
    return NULL;
}

static void start_work(WeightsSave *save, void *(*work)(void *))
{
    save->busy = true;
    save->has_thread = save->snapshot && pthread_create(&save->thread, NULL, work, save) == 0;
    if (!save->has_thread)
        work(save);
}

static bool await_work(WeightsSave *save, Error *error)
{
    if (save->has_thread)
        pthread_join(save->thread, NULL);
    save->has_thread = false;
    if (save->failed)
        *error = save->failure;
    return !save->failed;
}

/* ---- The stages ---- */

bool weights_save_begin(WeightsSave **out, Runtime *runtime, World *world, const char *folder, SaveMethod method,
                        Error *error)
{
    const RankInfo info = world_rank_info(world);
    Staging staging = staging_open(runtime);
    WeightsSave *save = *out = ARENA_NEW(&staging.arena, WeightsSave, 1);
    /* A rank that is alone has nobody to wait for between writing and reading. */
    *save = (WeightsSave){
        .staging = staging, .world = world, .snapshot = method == SAVE_SNAPSHOT, .reading = info.size == 1};
    list_file(save, folder, WEIGHTS_FILE, ROLE_BIT(ROLE_MASTER));
    list_file(save, folder, OPTIMIZER_FILE, ROLE_BIT(ROLE_FIRST) | ROLE_BIT(ROLE_SECOND));
    if (staging.state->optimizer->ema != 0)
        list_file(save, folder, EMA_FILE, ROLE_BIT(ROLE_EMA));
    if (!allocate_files(save, folder, error))
        return false;
    for (int turn = 0; method == SAVE_IN_TURNS && turn < info.rank; turn++)
        world_barrier(world);
    if (!add_share(save, error))
        return false;
    start_work(save, write_share);
    for (int turn = info.rank; method == SAVE_IN_TURNS && turn < info.size; turn++)
        world_barrier(world);
    return true;
}

bool weights_save_read_back(WeightsSave *save, Error *error)
{
    if (save->reading)
        return true;
    if (!await_work(save, error))
        return false;
    world_barrier(save->world);
    save->reading = true;
    start_work(save, read_part);
    return true;
}

bool weights_save_is_busy(const WeightsSave *save)
{
    return save->busy;
}

bool weights_save_finish(WeightsSave *save, bool *whole, Checksums *sums, Arena *arena, Error *error)
{
    if (!weights_save_read_back(save, error) || !await_work(save, error))
        return false;
    *whole = true;
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++) {
        const uint64_t written = world_sum(save->world, file->written);
        *whole &= world_sum(save->world, file->read) == written;
        LIST_PUSH(arena, *sums, (Checksum){file->name, written});
    }
    return true;
}

void weights_save_close(WeightsSave *save)
{
    if (!save)
        return;
    save->cancelled = true;
    Error too_late;
    await_work(save, &too_late);
    for (int i = 0; i < save->file_count; i++)
        safetensors_discard(&save->files[i].writer);
    Arena arena = save->staging.arena;
    arena_free(&arena);
}

int64_t weights_saved_bytes(const State *state)
{
    static const Role roles[] = {ROLE_MASTER, ROLE_FIRST, ROLE_SECOND, ROLE_EMA};
    int64_t elements = 0;
    for (int i = 0; i < state->parameters->count; i++)
        for (int r = 0; r < COUNT_OF(roles); r++)
            elements += is_saved(state, i, roles[r]) ? shape_count(state->parameters->items[i].shape) : 0;
    return elements * (int64_t)sizeof(float);
}
