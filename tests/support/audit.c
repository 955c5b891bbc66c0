/* Counts around the engine's own functions, which the linker's --wrap gives these names. */
#include "tests/support/audit.h"

#include "parallel/engine/engine.h"
#include "parallel/forecast.h"

#include <stdio.h>

bool real_allocate(Engine *engine, Error *error) __asm__("__real_engine_allocate");
void real_queue(Engine *engine, const Batch *batch, double rate) __asm__("__real_engine_queue_step");
bool real_finish(Engine *engine, StepResult *out, Error *error) __asm__("__real_engine_finish_step");

bool audited_allocate(Engine *engine, Error *error) __asm__("__wrap_engine_allocate");
void audited_queue(Engine *engine, const Batch *batch, double rate) __asm__("__wrap_engine_queue_step");
bool audited_finish(Engine *engine, StepResult *out, Error *error) __asm__("__wrap_engine_finish_step");

/* Of the one engine that a process has open. `sent` leaves out validation and previews. */
static struct {
    bool (*allocate)(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error);
    void (*release)(Backend *backend, MemoryKind kind, void *memory, int64_t bytes);
    int64_t allocated[2], sent, planned;
    bool recorded;
} counts;

static Label record_name(int rank)
{
    Label name;
    snprintf(name.text, sizeof name.text, ".audit.%d", rank);
    return name;
}

static bool counting_allocate(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error)
{
    counts.allocated[kind] += bytes;
    return counts.allocate(backend, kind, bytes, out, error);
}

/* A GPU borrows some memory to check its network and its attention. */
static void counting_release(Backend *backend, MemoryKind kind, void *memory, int64_t bytes)
{
    counts.allocated[kind] -= bytes;
    counts.release(backend, kind, memory, bytes);
}

static void record(const Engine *engine)
{
    const RankInfo info = world_rank_info(engine->world);
    const Audit audit = {layout_text(&engine->plan->parallel, info.size), counts.allocated[MEMORY_DEVICE],
                         counts.allocated[MEMORY_HOST] + engine->plan->memory.snapshot,
                         engine->finished ? counts.sent / engine->finished : 0};
    FILE *file = fopen(record_name(info.rank).text, "ae");
    assert_true(file && fwrite(&audit, sizeof audit, 1, file) == 1 && fclose(file) == 0);
    counts.recorded = true;
}

bool audited_allocate(Engine *engine, Error *error)
{
    counts = (__typeof__(counts)){.allocate = engine->backend->allocate, .release = engine->backend->release};
    engine->backend->release = counting_release;
    engine->backend->allocate = counting_allocate;
    const bool allocated = real_allocate(engine, error);
    engine->backend->allocate = counts.allocate;
    engine->backend->release = counts.release;
    if (allocated) {
        assert_int_equal(counts.allocated[MEMORY_DEVICE], engine->plan->memory.total);
        assert_int_equal(counts.allocated[MEMORY_HOST], engine->plan->memory.host - engine->plan->memory.snapshot);
        if (!engine->plan->training)
            record(engine);
    }
    return allocated;
}

void audited_queue(Engine *engine, const Batch *batch, double rate)
{
    counts.sent -= engine->backend->bytes_sent;
    real_queue(engine, batch, rate);
    counts.sent += engine->backend->bytes_sent;
}

bool audited_finish(Engine *engine, StepResult *out, Error *error)
{
    counts.sent -= engine->backend->bytes_sent;
    const bool finished = real_finish(engine, out, error);
    counts.sent += engine->backend->bytes_sent;
    if (finished)
        counts.planned += plan_tally_shape(engine->plan, out->shape).traffic_bytes;
    if (finished && engine->finished == engine->queued) {
        assert_int_equal(counts.sent, counts.planned);
        if (!counts.recorded)
            record(engine);
    }
    return finished;
}

Audits audit_read(Scratch *scratch, int rank)
{
    int64_t size = 0;
    Audit *items = (Audit *)scratch_read(scratch, scratch_path(scratch, record_name(rank).text), &size);
    return (Audits){.items = items, .count = size / (int64_t)sizeof(Audit)};
}
