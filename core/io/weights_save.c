/* Streams parameters from the state into files, directly or by way of a snapshot. */
#include "core/io/weights.h"

#include "core/base/integer.h"
#include "core/io/mover.h"
#include "core/io/safetensors.h"

#include <pthread.h>
#include <stdatomic.h>

/* Where a file's tensor comes from. */
typedef struct {
    int parameter; /* -1 for the count of updates */
    Role role;
} Origin;

typedef struct {
    const char *name, *path;
    LIST(StoredTensor) tensors;
    LIST(Origin) origins;
    SafetensorsWriter writer;
    uint64_t sum; /* of what this rank has written */
} SavedFile;

/* Bytes on their way into a file. */
typedef struct {
    SavedFile *file;
    int64_t offset, size;
    const void *bytes;
} Piece;

enum { MOST_FILES = 3 };

struct WeightsSave {
    Mover mover;
    Team *team;
    SavedFile files[MOST_FILES];
    int file_count;
    bool snapshot;
    LIST(Piece) pieces; /* of the snapshot */
    pthread_t thread;
    bool has_thread;
    atomic_bool writing, cancelled;
    bool failed; /* this and the files are the thread's until it is joined */
    Error failure;
};

static bool write_piece(Piece piece, Error *error)
{
    piece.file->sum += checksum_part(piece.offset, piece.bytes, piece.size);
    return file_write_at(&piece.file->writer.file, piece.offset, piece.bytes, piece.size, error);
}

static bool add_piece(WeightsSave *save, Piece piece, Error *error)
{
    if (!save->snapshot)
        return write_piece(piece, error);
    LIST_PUSH(&save->mover.arena, save->pieces, piece);
    return true;
}

/* Bytes of the state, in memory that lasts until they are written. NULL on failure. */
static const char *fetch(WeightsSave *save, int64_t offset, int64_t size, Error *error)
{
    char *bytes = save->snapshot ? ARENA_NEW(&save->mover.arena, char, size) : (char *)save->mover.floats;
    return runtime_read(save->mover.runtime, offset, bytes, size, error) ? bytes : NULL;
}

static bool add_tensor(WeightsSave *save, SavedFile *file, int64_t index, Error *error)
{
    const State *state = save->mover.state;
    const Origin origin = file->origins.items[index];
    if (origin.parameter < 0) {
        if (!team_leads(save->team))
            return true;
        const Piece updates = {file, safetensors_offset(&file->writer, index, 0), sizeof(int64_t),
                               fetch(save, state->updates_offset, sizeof(int64_t), error)};
        return updates.bytes && add_piece(save, updates, error);
    }
    const Bucket *bucket = mover_bucket(&save->mover, origin.parameter);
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

/* A frozen parameter is its own average. */
static bool is_saved(const State *state, int parameter, Role role)
{
    return role == ROLE_EMA ? state->optimizer->ema != 0 : state_keeps(state, parameter, role);
}

static void list_file(WeightsSave *save, const char *folder, const char *name, unsigned roles)
{
    Mover *mover = &save->mover;
    const State *state = mover->state;
    SavedFile *file = &save->files[save->file_count++];
    *file = (SavedFile){.name = name, .path = path_join(&mover->arena, folder, name)};
    for (int i = 0; i < state->parameters->count; i++) {
        for (Role role = 0; role < ROLE_COUNT; role++) {
            if (!(roles & ROLE_BIT(role)) || !is_saved(state, i, role))
                continue;
            LIST_PUSH(&mover->arena, file->tensors,
                      (StoredTensor){mover_name(mover, i, role), DTYPE_F32, state->parameters->items[i].shape, NULL});
            LIST_PUSH(&mover->arena, file->origins, (Origin){i, state_keeps(state, i, role) ? role : ROLE_WEIGHT});
        }
    }
    if (roles & ROLE_BIT(ROLE_FIRST)) {
        LIST_PUSH(&mover->arena, file->tensors, (StoredTensor){.name = UPDATES_TENSOR, .dtype = DTYPE_I64});
        LIST_PUSH(&mover->arena, file->origins, (Origin){.parameter = -1});
    }
}

/* The first rank makes the files, and the others then join in. */
static bool open_files(WeightsSave *save, Error *error)
{
    const bool leads = team_leads(save->team);
    if (!leads)
        team_barrier(save->team);
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++) {
        const Contents contents = {.tensors = file->tensors.items, .count = file->tensors.count};
        if (!(leads ? safetensors_create : safetensors_join)(&file->writer, file->path, contents, error))
            return false;
        file->sum = leads ? checksum_part(0, file->writer.header, file->writer.body) : 0;
    }
    if (leads)
        team_barrier(save->team);
    return true;
}

static void *write_snapshot(void *context)
{
    WeightsSave *save = context;
    for (int64_t i = 0; i < save->pieces.count && !save->failed && !save->cancelled; i++)
        save->failed = !write_piece(save->pieces.items[i], &save->failure);
    for (int i = 0; i < save->file_count && !save->failed && !save->cancelled; i++)
        save->failed = !file_sync(&save->files[i].writer.file, &save->failure);
    save->writing = false;
    return NULL;
}

bool weights_save_begin(WeightsSave **out, Runtime *runtime, Team *team, const char *folder, bool snapshot,
                        Error *error)
{
    Mover mover = mover_open(runtime);
    WeightsSave *save = *out = ARENA_NEW(&mover.arena, WeightsSave, 1);
    *save = (WeightsSave){.mover = mover, .team = team, .snapshot = snapshot};
    list_file(save, folder, WEIGHTS_FILE, ROLE_BIT(ROLE_WEIGHT));
    list_file(save, folder, OPTIMIZER_FILE, ROLE_BIT(ROLE_FIRST) | ROLE_BIT(ROLE_SECOND));
    if (mover.state->optimizer->ema != 0)
        list_file(save, folder, EMA_FILE, ROLE_BIT(ROLE_EMA));
    if (!open_files(save, error))
        return false;
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++)
        for (int64_t i = 0; i < file->tensors.count; i++)
            if (!add_tensor(save, file, i, error))
                return false;
    save->writing = snapshot;
    save->has_thread = snapshot && pthread_create(&save->thread, NULL, write_snapshot, save) == 0;
    if (snapshot && !save->has_thread)
        write_snapshot(save);
    return true;
}

bool weights_save_is_writing(const WeightsSave *save)
{
    return save->writing;
}

static void join_thread(WeightsSave *save)
{
    if (save->has_thread)
        pthread_join(save->thread, NULL);
    save->has_thread = false;
}

bool weights_save_finish(WeightsSave *save, Checksums *sums, Arena *arena, Error *error)
{
    join_thread(save);
    if (save->failed) {
        *error = save->failure;
        return false;
    }
    /* The first rank gives a file its name once the others have synced their shares. */
    const bool leads = team_leads(save->team);
    for (SavedFile *file = save->files; file < save->files + save->file_count; file++) {
        if (!(leads ? file_sync(&file->writer.file, error) : safetensors_commit(&file->writer, error)))
            return false;
        LIST_PUSH(arena, *sums, (Checksum){file->name, team_sum(save->team, file->sum)});
        if (leads && !safetensors_commit(&file->writer, error))
            return false;
    }
    return true;
}

void weights_save_close(WeightsSave *save)
{
    if (!save)
        return;
    save->cancelled = true;
    join_thread(save);
    for (int i = 0; i < save->file_count; i++)
        safetensors_discard(&save->files[i].writer);
    Arena arena = save->mover.arena;
    arena_free(&arena);
}

int64_t weights_saved_bytes(const State *state)
{
    static const Role roles[] = {ROLE_WEIGHT, ROLE_FIRST, ROLE_SECOND, ROLE_EMA};
    int64_t elements = 0;
    for (int i = 0; i < state->parameters->count; i++)
        for (int r = 0; r < COUNT_OF(roles); r++)
            elements += is_saved(state, i, roles[r]) ? shape_count(state->parameters->items[i].shape) : 0;
    return elements * (int64_t)sizeof(float);
}
