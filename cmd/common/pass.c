/* Goes through the rows in rounds, each with a stretch for every data-parallel rank. */
#include "cmd/common/pass.h"

#include "parallel/engine/rows.h"

#include <string.h>

typedef struct {
    Batch own;
    bool *skipped;
    float *results, *gathered;
    int64_t each, bytes; /* rows for a rank, and the size of a result */
} Round;

static bool run_round(const RowPass *pass, Round *round, Range rows, Error *error)
{
    Engine *engine = pass->engine;
    Batch *own = &round->own;
    own->first = int_min(rows.end, rows.begin + engine_data_group(engine).index * round->each);
    own->count = int_min(round->each, rows.end - own->first);
    memset(round->skipped, 0, (size_t)round->each * sizeof *round->skipped);
    if (!pass->fill(pass->context, own, round->skipped, error))
        return false;
    if (pass->interruption && pass->interruption->stopped)
        return true;
    if (!engine_sample_own(engine, pass->sampler, own, int_min(round->each, range_length(rows)), NULL, round->results,
                           error))
        return false;
    for (int64_t i = 0; i < own->count; i++)
        if (round->skipped[i])
            round->results[i * round->bytes / (int64_t)sizeof(float)] = NAN;
    engine_gather(engine, round->results, round->each * round->bytes, round->gathered);
    if (world_is_root(engine->world) && !pass->take(pass->context, rows, round->gathered, error))
        return false;
    progress_show(pass->progress, (double)(pass->done_before + rows.end), "");
    return true;
}

bool row_pass_run(const RowPass *pass, Range rows, Error *error)
{
    Engine *engine = pass->engine;
    Interruption *interruption = pass->interruption;
    const int ranks = engine_data_group(engine).size;
    Arena arena = {0};
    Round round = {.each = int_max(pass->at_once, engine->plan->samplers[pass->sampler].rows),
                   .bytes = rows_result_bytes(engine, pass->sampler)};
    round.own = batch_new(&arena, &pass->inputs, round.each);
    round.skipped = ARENA_NEW(&arena, bool, round.each);
    round.results = arena_alloc(&arena, (size_t)round.each, (size_t)round.bytes);
    round.gathered =
        arena_alloc(&arena, (size_t)(world_is_root(engine->world) ? ranks * round.each : 0), (size_t)round.bytes);
    bool good = true;
    for (int64_t first = rows.begin; good && first < rows.end && !(interruption && interruption->stopped);
         first += ranks * round.each)
        good = run_round(pass, &round, range_piece(first, ranks * round.each, rows.end), error) &&
               (!interruption || interruption->ask(interruption->context, &interruption->stopped, error));
    arena_free(&arena);
    return good;
}

bool each_slot(int64_t count, int64_t threads, bool (*work)(const void *context, int64_t slot, Error *error),
               const void *context, Error *error)
{
    int64_t failed = count;
#pragma omp parallel for schedule(dynamic) num_threads(count > 1 ? (int)threads : 1)
    for (int64_t slot = 0; slot < count; slot++) {
        Error own;
        if (work(context, slot, &own))
            continue;
#pragma omp critical
        if (slot < failed) {
            failed = slot;
            *error = own;
        }
    }
    return failed == count;
}
