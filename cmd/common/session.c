/* Fills a job's ports, runs its programs, and brings the ranks' results together. */
#include "cmd/common/session.h"

#include "core/cuda/self_check.h"
#include "parallel/search.h"

#include <assert.h>
#include <string.h>

bool session_open(Session *out, Hardware wanted, World *world, Error *error)
{
    *out = (Session){.world = world, .hardware = wanted};
    out->sums = ARENA_NEW(&out->arena, double, world_rank_info(world).size);
    return hardware_open(&out->backend, &out->hardware, world, error);
}

/* One rank decides, so that nothing that differs between machines can make them disagree. */
typedef struct {
    bool fits;
    Parallel parallel;
    PlanChoice choice;
    Error error;
} Verdict;

static bool decide(Verdict *verdict, Session *session, const PlanRequest *request)
{
    verdict->parallel = request_parallel(request);
    if (!plan_check_weights_fit(session->backend, request, &verdict->error))
        return false;
    if (!verdict->parallel.open || !request->training)
        return plan_choose(&verdict->choice, session->backend, request, &verdict->error);
    const char *named = verdict->parallel.hardware;
    Machine machine;
    Candidate best;
    if (!machine_load(&machine, &session->arena, named ? named : machine_guess(session->backend), &verdict->error))
        return error_context(&verdict->error, "parallel.hardware");
    machine.per_machine = world_rank_info(session->world).local_size;
    if (!layouts_best(&best, &session->arena, session->backend, request, &machine, &verdict->error))
        return false;
    verdict->parallel = best.parallel;
    verdict->choice = best.forecast.choice;
    return true;
}

bool session_plan(Session *session, PlanRequest request, Error *error)
{
    assert(!session->runtime);
    plan_free(session->plan);
    session->plan = NULL;
    session->model = request.model;
    request.precision = precision_dtype(session->hardware.precision);
    request.ranks = world_rank_info(session->world).size;
    Verdict verdict = {0};
    arenas_hoard(true);
    verdict.fits = world_is_root(session->world) && decide(&verdict, session, &request);
    arenas_hoard(false);
    verdict.parallel.hardware = NULL;
    world_broadcast(session->world, &verdict, sizeof verdict);
    if (!verdict.fits) {
        *error = verdict.error;
        return false;
    }
    request.parallel = &verdict.parallel;
    session->plan = plan_build(session->backend, &request, verdict.choice, world_rank_info(session->world).rank);
    return true;
}

Group session_data_group(const Session *session)
{
    return mesh_group(&session->plan->state->mesh, AXIS_DATA);
}

static int64_t port_bytes(const Job *job, const char *name)
{
    const NamedTensor *port = named_find(&job->ports, name);
    return shape_count(port->shape) * dtype_bytes(port->dtype);
}

bool session_allocate(Session *session, Error *error)
{
    const Plan *plan = session->plan;
    int64_t largest = 0;
    for (int64_t i = 0; i < plan->jobs.count && world_is_root(session->world); i++)
        if (named_find(&plan->jobs.items[i]->ports, PORT_SAMPLES))
            largest = int_max(largest, port_bytes(plan->jobs.items[i], PORT_SAMPLES));
    session->gathered = ARENA_NEW(&session->arena, char, largest *session_data_group(session).size);
    const Communicator communicator = {plan->state->mesh, session->world, world_all_gather, world_poll};
    return (world_rank_info(session->world).size == 1 ||
            session->backend->connect(session->backend, &communicator, error)) &&
           runtime_open(&session->runtime, session->backend, plan->state, &plan->jobs, error) &&
           (session->hardware.device != DEVICE_CUDA || self_check_attention(session->backend, &plan->jobs, error));
}

bool session_disconnect(Session *session, Error *error)
{
    return !session->runtime || session->backend->disconnect(session->backend, error);
}

void session_close(Session *session)
{
    runtime_close(session->runtime);
    plan_free(session->plan);
    hardware_close(session->backend);
    arena_free(&session->arena);
    *session = (Session){0};
}

/* Copies some rows of the batch's columns into the ports of the same names. The rest are padding, and hold zeros. */
static void fill_ports(const Session *session, const Job *job, const Batch *batch, Range rows)
{
    for (int i = 0; i < batch->schema->column_count; i++) {
        const Column *column = &batch->schema->columns[i];
        char *port = runtime_port(session->runtime, job, column->name);
        if (!port)
            continue;
        const int64_t given = (rows.end - rows.begin) * column_bytes(column), all = port_bytes(job, column->name);
        assert(named_find(&job->ports, column->name)->dtype == column->dtype && given <= all);
        memcpy(port, (const char *)batch->columns[i] + rows.begin * column_bytes(column), (size_t)given);
        memset(port + given, 0, (size_t)(all - given));
    }
    int64_t *places = runtime_port(session->runtime, job, PORT_PLACES);
    for (int64_t row = rows.begin; places && row < rows.end; row++)
        places[row - rows.begin] = batch->first + row;
}

/* Of the ranks that run the same samples, the one whose results count. The last stage is sure to have them. */
static int reporting_rank(const Session *session, int data_index)
{
    const Mesh *mesh = &session->plan->state->mesh;
    const Group pipeline = mesh_group(mesh, AXIS_PIPELINE);
    return (pipeline.size - 1) * pipeline.stride + data_index * mesh->size[AXIS_TENSOR];
}

/* In the order of the ranks, so that all get the same bits. */
static double sum_over_data(const Session *session, double own)
{
    world_all_gather(session->world, &own, sizeof own, session->sums);
    double sum = 0;
    for (int i = 0; i < session_data_group(session).size; i++)
        sum += session->sums[reporting_rank(session, i)];
    return sum;
}

static double port_sum(const Session *session, const Job *job, const char *name, int64_t count)
{
    const float *numbers = runtime_port(session->runtime, job, name);
    double sum = 0;
    for (int64_t i = 0; numbers && i < count; i++)
        sum += numbers[i];
    return sum_over_data(session, sum);
}

/* ---- Training ---- */

bool session_has_room(const Session *session)
{
    return session->queued - session->finished < (session->plan->training.job->runs_ahead ? 2 : 1);
}

void session_queue_step(Session *session, const Batch *batch, double rate)
{
    const Job *job = session->plan->training.job;
    assert(session_has_room(session) && batch->count == session->plan->training.rows);
    runtime_choose_ports(session->runtime, job, (int)(session->queued++ % 2));
    fill_ports(session, job, batch, (Range){0, batch->count});
    *(float *)runtime_port(session->runtime, job, PORT_RATE) = (float)rate;
    runtime_launch(session->runtime, job, 0);
}

bool session_finish_step(Session *session, StepResult *out, Error *error)
{
    const BatchJob *training = &session->plan->training;
    runtime_choose_ports(session->runtime, training->job, (int)(session->finished++ % 2));
    if (!runtime_await(session->runtime, training->job, error))
        return false;
    const float *control = runtime_port(session->runtime, training->job, PORT_CONTROL);
    *out = (StepResult){port_sum(session, training->job, PORT_LOSS, training->rows) / (double)training->batch,
                        control[CONTROL_NORM], control[CONTROL_SKIP] != 0};
    return true;
}

/* ---- Evaluating and sampling ---- */

/* Where the plan has them share one, puts the EMA or the weights into the rounded copy. */
static void round_from(const Session *session, Role role)
{
    if (session->plan->rounding)
        runtime_launch(session->runtime, session->plan->rounding, role == ROLE_EMA ? 0 : 1);
}

bool session_evaluate(Session *session, const Batch *batch, Score *score, Error *error)
{
    const Job *job = session->plan->evaluation.job;
    fill_ports(session, job, batch, (Range){0, batch->count});
    round_from(session, ROLE_EMA);
    runtime_launch(session->runtime, job, 0);
    round_from(session, ROLE_WEIGHT);
    if (!runtime_finish(session->runtime, error))
        return false;
    score->count += (int64_t)sum_over_data(session, (double)batch->count);
    score->loss += port_sum(session, job, PORT_LOSS, batch->count);
    score->classifies = named_find(&job->ports, PORT_CORRECT);
    score->correct += port_sum(session, job, PORT_CORRECT, batch->count);
    return true;
}

/* Every data-parallel rank's rows of a port, on the first rank. Every stage of a pipeline has a sampler's. */
static const void *gather_port(const Session *session, const Job *job, const char *name)
{
    const Group data = session_data_group(session);
    const int64_t bytes = port_bytes(job, name);
    const void *own = runtime_port(session->runtime, job, name);
    const bool leads = world_is_root(session->world);
    if (leads)
        memcpy(session->gathered, own, (size_t)bytes);
    else if (data.first == 0)
        world_send(session->world, 0, own, bytes);
    for (int i = 1; leads && i < data.size; i++)
        world_receive(session->world, group_rank(&data, i), (char *)session->gathered + i * bytes, bytes);
    world_wait(session->world);
    return leads ? session->gathered : NULL;
}

static bool show_frame(const Session *session, const Job *job, const SampleObserver *observer, int64_t index,
                       Error *error)
{
    if (!runtime_finish(session->runtime, error))
        return false;
    const void *frame = gather_port(session, job, PORT_FRAME);
    return !frame || !observer->frame || observer->frame(observer->context, index, frame, error);
}

static bool is_stopped(const SampleObserver *observer)
{
    return observer->interruption && observer->interruption->stopped;
}

static bool run_sampler(const Session *session, const Job *job, const SampleObserver *observer, Error *error)
{
    Interruption *interruption = observer->interruption;
    const NamedTensor *frame = named_find(&job->ports, PORT_FRAME);
    int64_t total = 0, done = 0, frames = 0;
    for (int64_t i = 0; i < job->programs.count; i++)
        total += job->programs.items[i]->repeats;
    for (int64_t i = 0; i < job->programs.count; i++) {
        const bool has_frame = frame && program_writes_port(job->programs.items[i], frame);
        for (int64_t repeat = 0; !is_stopped(observer) && repeat < job->programs.items[i]->repeats; repeat++) {
            runtime_launch(session->runtime, job, i);
            if (has_frame && !show_frame(session, job, observer, frames++, error))
                return false;
            if ((observer->waits || interruption) && !runtime_finish(session->runtime, error))
                return false;
            if (interruption && !interruption->ask(interruption->context, &interruption->stopped, error))
                return false;
            if (observer->progress)
                observer->progress(observer->context, ++done, total);
        }
    }
    return true;
}

bool session_sample(Session *session, int64_t sampler, const Batch *given, const SampleObserver *observer,
                    const void **samples, Error *error)
{
    static const SampleObserver nobody = {0};
    observer = observer ? observer : &nobody;
    const BatchJob *job = &session->plan->samplers[sampler];
    const int64_t first = session_data_group(session).index * job->rows;
    fill_ports(session, job->job, given,
               (Range){int_min(first, given->count), int_min(first + job->rows, given->count)});
    round_from(session, ROLE_EMA);
    /* A rank with no samples has only to take part in gathering the weights. */
    const bool idle = first >= given->count && session->plan->state->mesh.size[AXIS_SHARD] == 1 &&
                      !named_find(&job->job->ports, PORT_FRAME) && !observer->interruption;
    if (!idle && !run_sampler(session, job->job, observer, error))
        return false;
    round_from(session, ROLE_WEIGHT);
    if (!runtime_finish(session->runtime, error))
        return false;
    *samples = is_stopped(observer) ? NULL : gather_port(session, job->job, PORT_SAMPLES);
    return true;
}
