/* Fills an executable's ports, runs its programs, and brings the ranks' results together. */
#include "parallel/engine/engine.h"

#include "core/cuda/self_check.h"
#include "core/io/weights.h"
#include "parallel/search.h"

#include <assert.h>
#include <string.h>

bool engine_open(Engine *out, Hardware wanted, World *world, Error *error)
{
    *out = (Engine){.world = world, .hardware = wanted};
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

static bool decide(Verdict *verdict, Engine *engine, const PlanRequest *request)
{
    verdict->parallel = request_parallel(request);
    if (!plan_check_weights_fit(engine->backend, request, &verdict->error))
        return false;
    if (!verdict->parallel.automatic || !request->training)
        return plan_choose(&verdict->choice, engine->backend, request, &verdict->error);
    const char *named = verdict->parallel.hardware;
    Machine machine;
    Candidate best;
    if (!machine_load(&machine, &engine->arena, named ? named : machine_guess(engine->backend), &verdict->error))
        return error_context(&verdict->error, "parallel.hardware");
    machine.per_machine = world_rank_info(engine->world).local_size;
    if (!layouts_best(&best, &engine->arena, engine->backend, request, &machine, &verdict->error))
        return false;
    verdict->parallel = best.parallel;
    verdict->choice = best.forecast.choice;
    return true;
}

bool engine_plan(Engine *engine, PlanRequest request, Error *error)
{
    assert(!engine->runtime);
    plan_free(engine->plan);
    engine->plan = NULL;
    engine->model = request.model;
    request.precision = precision_dtype(engine->hardware.precision);
    request.ranks = world_rank_info(engine->world).size;
    Verdict verdict = {0};
    arenas_hoard(true);
    verdict.fits = world_is_root(engine->world) && decide(&verdict, engine, &request);
    arenas_hoard(false);
    verdict.parallel.hardware = NULL;
    world_broadcast(engine->world, &verdict, sizeof verdict);
    if (!verdict.fits) {
        *error = verdict.error;
        return false;
    }
    request.parallel = &verdict.parallel;
    engine->plan = plan_build(engine->backend, &request, verdict.choice, world_rank_info(engine->world).rank);
    return true;
}

Group engine_data_group(const Engine *engine)
{
    return mesh_group(&engine->plan->state->mesh, AXIS_DATA);
}

static int64_t port_bytes(const Executable *executable, const char *name)
{
    const NamedTensor *port = named_find(&executable->ports, name);
    return shape_count(port->shape) * dtype_bytes(port->dtype);
}

bool engine_allocate(Engine *engine, Error *error)
{
    const Plan *plan = engine->plan;
    int64_t largest = 0;
    for (int64_t i = 0; i < plan->executables.count && world_is_root(engine->world); i++)
        if (named_find(&plan->executables.items[i]->ports, PORT_SAMPLES))
            largest = int_max(largest, port_bytes(plan->executables.items[i], PORT_SAMPLES));
    engine->gathered = ARENA_NEW(&engine->arena, char, largest *engine_data_group(engine).size);
    const Communicator communicator = {plan->state->mesh, engine->world, world_all_gather, world_poll};
    return (world_rank_info(engine->world).size == 1 ||
            engine->backend->connect(engine->backend, &communicator, error)) &&
           runtime_open(&engine->runtime, engine->backend, plan->state, &plan->executables, error) &&
           (engine->hardware.device != DEVICE_CUDA || self_check_attention(engine->backend, &plan->executables, error));
}

WeightSources engine_sources(Arena *arena, const PlanRequest *request, WeightSource run)
{
    bool *needed = ARENA_NEW(arena, bool, request->model->parameters.count);
    for (int64_t i = 0; i < request->model->parameters.count; i++)
        needed[i] = plan_needs(request, i);
    return model_weights(arena, request->model, needed, run);
}

bool engine_load(Engine *engine, const WeightSources *sources, Error *error)
{
    for (int64_t i = 0; i < sources->count; i++)
        if (!weights_load(engine->runtime, &sources->items[i], error))
            return false;
    return true;
}

bool engine_disconnect(Engine *engine, Error *error)
{
    return !engine->runtime || engine->backend->disconnect(engine->backend, error);
}

void engine_close(Engine *engine)
{
    runtime_close(engine->runtime);
    plan_free(engine->plan);
    hardware_close(engine->backend);
    arena_free(&engine->arena);
    *engine = (Engine){0};
}

/* Copies some rows of the batch's columns into the ports of the same names. The rest are padding, and hold zeros. */
static void fill_ports(const Engine *engine, const Executable *executable, const Batch *batch, Range rows)
{
    for (int i = 0; i < batch->schema->column_count; i++) {
        const Column *column = &batch->schema->columns[i];
        char *port = runtime_port(engine->runtime, executable, column->name);
        if (!port)
            continue;
        const int64_t given = (rows.end - rows.begin) * column_bytes(column),
                      all = port_bytes(executable, column->name);
        assert(named_find(&executable->ports, column->name)->dtype == column->dtype && given <= all);
        memcpy(port, (const char *)batch->columns[i] + rows.begin * column_bytes(column), (size_t)given);
        memset(port + given, 0, (size_t)(all - given));
    }
    int64_t *sample_ids = runtime_port(engine->runtime, executable, PORT_SAMPLE_IDS);
    for (int64_t row = rows.begin; sample_ids && row < rows.end; row++)
        sample_ids[row - rows.begin] = batch->first + row;
}

/* Of the ranks that run the same samples, the one whose results count. The last stage is sure to have them. */
static int reporting_rank(const Engine *engine, int data_index)
{
    const Mesh *mesh = &engine->plan->state->mesh;
    const Group pipeline = mesh_group(mesh, AXIS_PIPELINE);
    return (pipeline.size - 1) * pipeline.stride + data_index * mesh->size[AXIS_TENSOR];
}

/* In the order of the ranks, so that all get the same bits. */
static double sum_over_data(const Engine *engine, double own)
{
    world_all_gather(engine->world, &own, sizeof own, engine->sums);
    double sum = 0;
    for (int i = 0; i < engine_data_group(engine).size; i++)
        sum += engine->sums[reporting_rank(engine, i)];
    return sum;
}

static double port_sum(const Engine *engine, const Executable *executable, const char *name, int64_t count)
{
    const float *numbers = runtime_port(engine->runtime, executable, name);
    double sum = 0;
    for (int64_t i = 0; numbers && i < count; i++)
        sum += numbers[i];
    return sum_over_data(engine, sum);
}

static void add_terms(LossTerms *terms, const Engine *engine, const Executable *executable, bool training, int64_t rows,
                      double scale)
{
    terms->count = engine->model->losses[training].count;
    terms->names = engine->model->losses[training].items;
    for (int64_t i = 0; i < terms->count; i++)
        terms->values[i] += scale * port_sum(engine, executable, terms->names[i], rows);
}

/* ---- Training ---- */

bool engine_has_room(const Engine *engine)
{
    return engine->queued - engine->finished < (engine->plan->training->executable->runs_ahead ? 2 : 1);
}

void engine_queue_step(Engine *engine, const Batch *batch, double rate)
{
    const Executable *executable = engine->plan->training[batch->shape].executable;
    engine->queued_shapes[engine->queued % 2] = batch->shape;
    assert(engine_has_room(engine) && batch->count == engine->plan->training->rows);
    runtime_choose_ports(engine->runtime, executable, (int)(engine->queued++ % 2));
    fill_ports(engine, executable, batch, (Range){0, batch->count});
    *(float *)runtime_port(engine->runtime, executable, PORT_RATE) = (float)rate;
    runtime_launch(engine->runtime, executable, 0);
}

bool engine_finish_step(Engine *engine, StepResult *out, Error *error)
{
    const int64_t shape = engine->queued_shapes[engine->finished % 2];
    const BatchExecutable *training = &engine->plan->training[shape];
    runtime_choose_ports(engine->runtime, training->executable, (int)(engine->finished++ % 2));
    if (!runtime_await(engine->runtime, training->executable, error))
        return false;
    const float *control = runtime_port(engine->runtime, training->executable, PORT_CONTROL);
    *out = (StepResult){port_sum(engine, training->executable, PORT_LOSS, training->rows) / (double)training->batch,
                        control[CONTROL_NORM], control[CONTROL_SKIP] != 0, .shape = shape};
    add_terms(&out->terms, engine, training->executable, true, training->rows, 1 / (double)training->batch);
    return true;
}

/* ---- Evaluating and sampling ---- */

/* Where the plan has them share one, puts the EMA or the weights into the rounded copy. */
static void round_from(const Engine *engine, Role role)
{
    if (engine->plan->rounding)
        runtime_launch(engine->runtime, engine->plan->rounding, role == ROLE_EMA ? 0 : 1);
}

bool engine_evaluate(Engine *engine, const Batch *batch, EvalTotals *totals, Error *error)
{
    const Executable *executable = engine->plan->evaluation[batch->shape].executable;
    fill_ports(engine, executable, batch, (Range){0, batch->count});
    round_from(engine, ROLE_EMA);
    runtime_launch(engine->runtime, executable, 0);
    round_from(engine, ROLE_MASTER);
    if (!runtime_finish(engine->runtime, error))
        return false;
    totals->count += (int64_t)sum_over_data(engine, (double)batch->count);
    totals->loss += port_sum(engine, executable, PORT_LOSS, batch->count);
    add_terms(&totals->terms, engine, executable, false, batch->count, 1);
    totals->classifies = named_find(&executable->ports, PORT_CORRECT);
    totals->correct += port_sum(engine, executable, PORT_CORRECT, batch->count);
    return true;
}

void engine_gather(const Engine *engine, const void *own, int64_t bytes, void *all)
{
    const Group data = engine_data_group(engine);
    const bool leads = world_is_root(engine->world);
    if (leads)
        memcpy(all, own, (size_t)bytes);
    else if (data.first == 0)
        world_send(engine->world, 0, own, bytes);
    for (int i = 1; leads && i < data.size; i++)
        world_receive(engine->world, group_rank(&data, i), (char *)all + i * bytes, bytes);
    world_wait(engine->world);
}

/* Every data-parallel rank's rows of a port, on the first rank. Every stage of a pipeline has a sampler's. */
static const void *gather_port(const Engine *engine, const Executable *executable, const char *name)
{
    engine_gather(engine, runtime_port(engine->runtime, executable, name), port_bytes(executable, name),
                  engine->gathered);
    return world_is_root(engine->world) ? engine->gathered : NULL;
}

static bool show_frame(const Engine *engine, const Executable *executable, const SampleObserver *observer,
                       int64_t index, Error *error)
{
    if (!runtime_finish(engine->runtime, error))
        return false;
    const void *frame = gather_port(engine, executable, PORT_FRAME);
    return !frame || !observer->frame || observer->frame(observer->context, index, frame, error);
}

static bool is_stopped(const SampleObserver *observer)
{
    return observer->interruption && observer->interruption->stopped;
}

static bool runs_network(const Program *program)
{
    for (int64_t i = 0; i < program->kernels.count; i++)
        if (op_descriptor(program->kernels.items[i].op)->flops)
            return true;
    return false;
}

static bool run_sampler(const Engine *engine, const Executable *executable, const SampleObserver *observer,
                        Error *error)
{
    Interruption *interruption = observer->interruption;
    const NamedTensor *frame = named_find(&executable->ports, PORT_FRAME);
    int64_t total = 0, done = 0, frames = 0;
    for (int64_t i = 0; i < executable->programs.count; i++)
        total += runs_network(executable->programs.items[i]) ? executable->programs.items[i]->repeats : 0;
    for (int64_t i = 0; i < executable->programs.count; i++) {
        const bool counts = observer->progress && runs_network(executable->programs.items[i]);
        const bool has_frame = frame && program_writes_port(executable->programs.items[i], frame);
        for (int64_t repeat = 0; !is_stopped(observer) && repeat < executable->programs.items[i]->repeats; repeat++) {
            runtime_launch(engine->runtime, executable, i);
            if (has_frame && !show_frame(engine, executable, observer, frames++, error))
                return false;
            if ((observer->waits || interruption) && !runtime_finish(engine->runtime, error))
                return false;
            if (interruption && !interruption->ask(interruption->context, &interruption->stopped, error))
                return false;
            if (counts)
                observer->progress(observer->context, ++done, total);
        }
    }
    return true;
}

/* Over some rows of `given`, which may be none. */
static bool run_rows(Engine *engine, const BatchExecutable *each, const Batch *given, Range rows,
                     const SampleObserver *observer, Error *error)
{
    fill_ports(engine, each->executable, given, rows);
    if (!each->all_frozen)
        round_from(engine, ROLE_EMA);
    /* A rank with no samples has only to take part in gathering the weights. */
    const bool idle = range_length(rows) == 0 && engine->plan->state->mesh.size[AXIS_SHARD] == 1 &&
                      !named_find(&each->executable->ports, PORT_FRAME) && !observer->interruption;
    if (!idle && !run_sampler(engine, each->executable, observer, error))
        return false;
    if (!each->all_frozen)
        round_from(engine, ROLE_MASTER);
    return runtime_finish(engine->runtime, error);
}

static Range rows_from(int64_t first, int64_t most, const Batch *batch)
{
    return (Range){int_min(first, batch->count), int_min(first + most, batch->count)};
}

bool engine_sample(Engine *engine, int64_t sampler, const Batch *given, const SampleObserver *observer,
                   const void **samples, Error *error)
{
    static const SampleObserver nobody = {0};
    observer = observer ? observer : &nobody;
    const BatchExecutable *each = &engine->plan->samplers[sampler];
    const Range own = rows_from(engine_data_group(engine).index * each->rows, each->rows, given);
    if (!run_rows(engine, each, given, own, observer, error))
        return false;
    *samples = is_stopped(observer) ? NULL : gather_port(engine, each->executable, PORT_SAMPLES);
    return true;
}

bool engine_sample_own(Engine *engine, int64_t sampler, const Batch *own, int64_t most, Interruption *interruption,
                       void *results, Error *error)
{
    const SampleObserver observer = {.interruption = interruption};
    const BatchExecutable *each = &engine->plan->samplers[sampler];
    const int64_t bytes = port_bytes(each->executable, PORT_SAMPLES) / each->rows;
    for (int64_t first = 0; first < most && !is_stopped(&observer); first += each->rows) {
        const Range rows = rows_from(first, each->rows, own);
        if (!run_rows(engine, each, own, rows, &observer, error))
            return false;
        memcpy((char *)results + rows.begin * bytes, runtime_port(engine->runtime, each->executable, PORT_SAMPLES),
               (size_t)(range_length(rows) * bytes));
    }
    return true;
}
