/* Runs a phase's sampler over any number of items, as many at once as there are data-parallel ranks. */
#include "cmd/flux/runner.h"

#include "core/io/weights.h"

#include <string.h>

bool runner_open(Engine *out, const Phase *phase, Hardware hardware, World *world, Error *error)
{
    return (engine_open(out, hardware, world, error) && engine_plan(out, phase_request(phase), error) &&
            engine_allocate(out, error) && weights_load(out->runtime, &phase->weights, error)) ||
           error_context(error, "FLUX's %s", phase->model.kind->name);
}

bool runner_close(Engine *engine, bool done, Error *error)
{
    done = done && engine_disconnect(engine, error);
    engine_close(engine);
    return done;
}

/* The columns are those of this rank's ports. A stage of a pipeline may lack some. */
static Schema schema_of(const Executable *executable, const Work *work, Feed *feeds)
{
    Schema schema = {0};
    for (const Feed *feed = work->feeds; feed < work->feeds + COUNT_OF(work->feeds); feed++) {
        const NamedTensor *port = feed->name ? named_find(&executable->ports, feed->name) : NULL;
        if (!port)
            continue;
        feeds[schema.column_count] = *feed;
        schema.columns[schema.column_count++] =
            (Column){.name = feed->name, .dtype = port->dtype, .shape = shape_tail(port->shape)};
    }
    return schema;
}

static void fill_batch(const Batch *batch, const Feed *feeds, int64_t first_item)
{
    for (int column = 0; column < batch->schema->column_count; column++) {
        const int64_t bytes = column_bytes(&batch->schema->columns[column]);
        const Feed *feed = &feeds[column];
        for (int64_t i = 0; i < batch->count; i++)
            memcpy((char *)batch->columns[column] + i * bytes,
                   (const char *)feed->rows + (first_item + i + feed->skipped) / int_max(1, feed->repeats) * bytes,
                   (size_t)bytes);
    }
}

typedef struct {
    const Work *work;
    const Batch *batch;
} Watch;

/* The first pass and the last are not steps. */
static void show_step(void *context, int64_t done, int64_t total)
{
    const Watch *watch = context;
    const int64_t before = (watch->batch->first - watch->work->origin) * (total - 2);
    if (done < total)
        progress_show(watch->work->progress, (double)(before + (done - 1) * watch->batch->count), "");
}

static bool run_batches(char *results, int64_t bytes, Arena *scratch, Engine *engine, const Work *work, Error *error)
{
    const BatchExecutable *executable = &engine->plan->samplers[work->sampler];
    Feed feeds[COUNT_OF(work->feeds)] = {0};
    const Schema schema = schema_of(executable->executable, work, feeds);
    Batch batch = batch_new(scratch, &schema, int_min(executable->batch, work->count));
    const SampleObserver observer = {.progress = show_step, .context = &(Watch){work, &batch}, .waits = true};
    for (int64_t done = 0; done < work->count; done += executable->batch) {
        batch.first = work->first + done;
        batch.count = int_min(executable->batch, work->count - done);
        fill_batch(&batch, feeds, done);
        const void *samples = NULL;
        if (!engine_sample(engine, work->sampler, &batch, work->progress ? &observer : NULL, &samples, error))
            return false;
        if (results && samples)
            memcpy(results + done * bytes, samples, (size_t)(batch.count * bytes));
        for (int64_t i = done; work->everywhere && i < done + batch.count; i++)
            world_broadcast(engine->world, results + i * bytes, bytes);
    }
    return true;
}

bool runner_run(void **out, Arena *arena, Engine *engine, const Work *work, Error *error)
{
    const NamedTensor *port = named_find(&engine->plan->samplers[work->sampler].executable->ports, PORT_SAMPLES);
    const int64_t bytes = shape_count(port->shape) * dtype_bytes(port->dtype);
    *out = work->everywhere || world_is_root(engine->world) ? arena_alloc(arena, (size_t)work->count, (size_t)bytes)
                                                            : NULL;
    Arena scratch = {0};
    const bool ran = run_batches(*out, bytes, &scratch, engine, work, error);
    arena_free(&scratch);
    return ran;
}
