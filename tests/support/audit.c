/* Counts around the session's own functions, which the linker's --wrap gives these names. */
#include "tests/support/audit.h"

#include "cmd/common/session.h"
#include "parallel/forecast.h"

#include <stdio.h>

bool real_allocate(Session *session, Error *error) __asm__("__real_session_allocate");
void real_queue(Session *session, const Batch *batch, double rate) __asm__("__real_session_queue_step");
bool real_finish(Session *session, StepResult *out, Error *error) __asm__("__real_session_finish_step");

bool audited_allocate(Session *session, Error *error) __asm__("__wrap_session_allocate");
void audited_queue(Session *session, const Batch *batch, double rate) __asm__("__wrap_session_queue_step");
bool audited_finish(Session *session, StepResult *out, Error *error) __asm__("__wrap_session_finish_step");

/* Of the one session that a process has open. `sent` leaves out validation and previews. */
static struct {
    bool (*allocate)(Backend *backend, Place place, int64_t bytes, void **out, Error *error);
    void (*release)(Backend *backend, Place place, void *memory, int64_t bytes);
    int64_t allocated[2], sent;
    bool recorded;
} counts;

static Label record_name(int rank)
{
    Label name;
    snprintf(name.text, sizeof name.text, ".audit.%d", rank);
    return name;
}

static bool counting_allocate(Backend *backend, Place place, int64_t bytes, void **out, Error *error)
{
    counts.allocated[place] += bytes;
    return counts.allocate(backend, place, bytes, out, error);
}

/* A GPU borrows some memory to check its network and its attention. */
static void counting_release(Backend *backend, Place place, void *memory, int64_t bytes)
{
    counts.allocated[place] -= bytes;
    counts.release(backend, place, memory, bytes);
}

static void record(const Session *session)
{
    const RankInfo info = world_rank_info(session->world);
    const Audit audit = {layout_text(&session->plan->parallel, info.size), counts.allocated[PLACE_DEVICE],
                         counts.allocated[PLACE_HOST] + session->plan->memory.snapshot,
                         session->finished ? counts.sent / session->finished : 0};
    FILE *file = fopen(record_name(info.rank).text, "ae");
    assert_true(file && fwrite(&audit, sizeof audit, 1, file) == 1 && fclose(file) == 0);
    counts.recorded = true;
}

bool audited_allocate(Session *session, Error *error)
{
    counts = (__typeof__(counts)){.allocate = session->backend->allocate, .release = session->backend->release};
    session->backend->release = counting_release;
    session->backend->allocate = counting_allocate;
    const bool allocated = real_allocate(session, error);
    session->backend->allocate = counts.allocate;
    session->backend->release = counts.release;
    if (allocated) {
        assert_int_equal(counts.allocated[PLACE_DEVICE], session->plan->memory.total);
        assert_int_equal(counts.allocated[PLACE_HOST], session->plan->memory.host - session->plan->memory.snapshot);
        if (!session->plan->training.job)
            record(session);
    }
    return allocated;
}

void audited_queue(Session *session, const Batch *batch, double rate)
{
    counts.sent -= session->backend->bytes_sent;
    real_queue(session, batch, rate);
    counts.sent += session->backend->bytes_sent;
}

bool audited_finish(Session *session, StepResult *out, Error *error)
{
    counts.sent -= session->backend->bytes_sent;
    const bool finished = real_finish(session, out, error);
    counts.sent += session->backend->bytes_sent;
    if (finished && session->finished == session->queued) {
        assert_int_equal(counts.sent, session->finished * plan_tally(session->plan).traffic_bytes);
        if (!counts.recorded)
            record(session);
    }
    return finished;
}

Audits audit_read(Scratch *scratch, int rank)
{
    int64_t size = 0;
    Audit *items = (Audit *)scratch_read(scratch, scratch_path(scratch, record_name(rank).text), &size);
    return (Audits){.items = items, .count = size / (int64_t)sizeof(Audit)};
}
