/* Fills batches from feeds, and collects their results. */
#include "parallel/engine/rows.h"

#include <assert.h>
#include <string.h>

typedef struct {
    const RowWork *work;
    Schema schema;
    const Feed *feeds[SCHEMA_MAX_COLUMNS]; /* by column; NULL for a condition */
    Batch given;
} Rows;

int64_t rows_result_bytes(const Engine *engine, int64_t sampler)
{
    const BatchExecutable *each = &engine->plan->samplers[sampler];
    const NamedTensor *port = named_find(&each->executable->ports, PORT_SAMPLES);
    return shape_count(port->shape) * dtype_bytes(port->dtype) / each->rows;
}

/* The columns are those of this rank's ports. A stage of a pipeline may lack some. */
static void add_fed_columns(Rows *rows, const Executable *executable)
{
    Schema *schema = &rows->schema;
    for (int64_t i = 0; i < rows->work->feeds.count; i++) {
        const Feed *feed = &rows->work->feeds.items[i];
        const NamedTensor *port = named_find(&executable->ports, feed->name);
        if (!port)
            continue;
        assert(schema->column_count < SCHEMA_MAX_COLUMNS);
        rows->feeds[schema->column_count] = feed;
        schema->columns[schema->column_count++] =
            (Column){.name = feed->name, .dtype = port->dtype, .shape = shape_tail(port->shape)};
    }
}

static bool fill_batch(const Rows *rows, Error *error)
{
    const Batch *given = &rows->given;
    const int64_t before = given->first - rows->work->numbers.begin;
    for (int column = 0; column < rows->schema.column_count; column++) {
        const int64_t bytes = column_bytes(&rows->schema.columns[column]);
        const Feed *feed = rows->feeds[column];
        for (int64_t i = 0; feed && i < given->count; i++)
            memcpy((char *)given->columns[column] + i * bytes,
                   (const char *)feed->rows + (before + i + feed->skipped) / feed->repeats * bytes, (size_t)bytes);
    }
    const RowHooks *hooks = &rows->work->hooks;
    return !hooks->fill || hooks->fill(hooks->context, given, error);
}

static void show_progress(void *context, int64_t done, int64_t total)
{
    const Rows *rows = context;
    rows->work->hooks.progress(rows->work->hooks.context, &rows->given, done, total);
}

static bool show_frame(void *context, int64_t index, const void *samples, Error *error)
{
    const Rows *rows = context;
    return rows->work->hooks.frame(rows->work->hooks.context, &rows->given, index, samples, error);
}

static bool run_batch(Engine *engine, Rows *rows, Error *error)
{
    const RowWork *work = rows->work;
    const RowHooks *hooks = &work->hooks;
    const Batch *given = &rows->given;
    const SampleObserver observer = {hooks->progress ? show_progress : NULL, hooks->frame ? show_frame : NULL, rows,
                                     .waits = hooks->waits};
    const void *results = NULL;
    if (!fill_batch(rows, error) || !engine_sample(engine, work->sampler, given, &observer, &results, error))
        return false;
    const int64_t bytes = rows_result_bytes(engine, work->sampler);
    char *kept = work->results ? (char *)work->results + (given->first - work->numbers.begin) * bytes : NULL;
    if (kept && results)
        memcpy(kept, results, (size_t)(given->count * bytes));
    for (int64_t i = 0; kept && work->everywhere && i < given->count; i++)
        world_broadcast(engine->world, kept + i * bytes, bytes);
    return !results || !hooks->take || hooks->take(hooks->context, given, results, error);
}

bool rows_run(Engine *engine, const RowWork *work, Error *error)
{
    const BatchExecutable *each = &engine->plan->samplers[work->sampler];
    Rows rows = {work, .schema = work->hooks.conditions ? *work->hooks.conditions : (Schema){0}};
    add_fed_columns(&rows, each->executable);
    Arena arena = {0};
    Batch *given = &rows.given;
    *given = batch_new(&arena, &rows.schema, int_min(each->batch, range_length(work->numbers)));
    bool ran = true;
    for (given->first = work->numbers.begin; ran && given->first < work->numbers.end; given->first += each->batch) {
        given->count = int_min(each->batch, work->numbers.end - given->first);
        ran = run_batch(engine, &rows, error);
    }
    arena_free(&arena);
    return ran;
}
