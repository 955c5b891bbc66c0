/* From a request's graphs to one rank's state and programs. */
#include "parallel/plan.h"

#include "core/graph/passes.h"
#include "parallel/graphs.h"

typedef struct {
    Plan *plan;
    GraphStore *graphs;
    const PlanRequest *request;
    Parallel parallel;
    Mesh mesh;
    Arena scratch; /* for the graphs of whole steps, which are not needed once they are lowered */
} Builder;

static Executable *add_executable(const Builder *builder)
{
    Plan *plan = builder->plan;
    Executable *executable = ARENA_NEW(&plan->arena, Executable, 1);
    executable->named = builder->request->named;
    LIST_PUSH(&plan->arena, plan->executables, executable);
    return executable;
}

static int data_ranks(const Builder *builder)
{
    return mesh_group(&builder->mesh, AXIS_DATA).size;
}

bool plan_needs(const PlanRequest *request, int64_t parameter)
{
    const Model *model = request->model;
    if (model->main->alone && model->segments.count <= 1)
        return true;
    for (int64_t i = 0; i < request->sampling_count; i++)
        if (sampling_segment(request, i)->reads[parameter])
            return true;
    return (request->training && !parameter_is_frozen(&model->parameters.items[parameter])) ||
           ((request->training || request->evaluation) && model->objective_reads[parameter]);
}

static void add_state(Builder *builder)
{
    Plan *plan = builder->plan;
    Parameters *parameters = ARENA_NEW(&plan->arena, Parameters, 1);
    *parameters = parameters_copy(&plan->arena, &builder->graphs->parameters);
    plan->stages = builder->graphs->stages;
    plan->stages.of_block =
        arena_copy(&plan->arena, plan->stages.of_block, (size_t)(plan->stages.blocks + 1) * sizeof(int));

    const Group pipeline = mesh_group(&builder->mesh, AXIS_PIPELINE);
    bool *holds = ARENA_NEW(&builder->scratch, bool, parameters->count);
    for (int64_t i = 0; i < parameters->count; i++)
        holds[i] = plan_needs(builder->request, i) &&
                   plan->stages.of_block[parameters->items[i].block] % pipeline.size == pipeline.index;
    const Training *training = builder->request->training;
    plan->state = state_new(&plan->arena, parameters, builder->request->precision,
                            training ? &training->optimizer : NULL, training ? training->rules : NULL,
                            &(StateSharding){builder->mesh, builder->parallel.data, builder->parallel.offload, holds});
}

static Graph *unroll_step(Builder *builder, const MicroBatch *micro_batches, int64_t count, bool backward)
{
    const Schedule schedule = schedule_make(&builder->scratch, &builder->parallel, (int)count, backward);
    return unroll(&builder->scratch, micro_batches, &schedule, &builder->plan->stages, &builder->mesh);
}

/* ---- Training ---- */

/* The batch is cut into micro-batches of at most two sizes, one apart. A sketch has enough of them to fill the pipeline
 * twice over, the last included. */
static BatchExecutable add_step(Builder *builder, const Model *model, int64_t most_rows, bool sketch)
{
    Plan *plan = builder->plan;
    const int64_t batch = builder->request->training->batch / data_ranks(builder), count = divide_up(batch, most_rows);
    const bool repeats = builder->parallel.pp == 1 || builder->parallel.pipeline == PIPELINE_1F1B;
    const int64_t kept = sketch && repeats ? int_min(count, 3 * builder->parallel.pp) : count;
    plan->micro_batch = divide_up(batch, count);
    MicroBatch *micro_batches = ARENA_NEW(&builder->scratch, MicroBatch, kept);
    for (int64_t i = 0, first = 0; i < kept; i++) {
        const int64_t rows = batch / count + ((i == kept - 1 ? count - 1 : i) < batch % count);
        micro_batches[i] = (MicroBatch){graphs_for_training(builder->graphs, model, rows, plan->recompute), first};
        first += rows;
    }
    Graph *step = unroll_step(builder, micro_batches, kept, true);
    const Value squares = reduce_gradients(step, plan->state);
    fetch_weights(step, plan->state, false);
    add_update(step, plan->state, builder->request->training->rules, squares);
    const BatchExecutable added = {add_executable(builder), batch, .batch = builder->request->training->batch};
    lower(added.executable, plan->state, step, batch);
    arena_free(&builder->scratch);
    return added;
}

static const Model *model_of_shape(const Builder *builder, const ModelShapes *shapes, int64_t shape)
{
    return shapes->count ? &shapes->items[shape] : builder->request->model;
}

/* A sketch has only the shape with the most tokens. */
static ModelShapes shapes_planned(ModelShapes shapes, bool sketch)
{
    int64_t largest = 0;
    for (int64_t i = 1; i < shapes.count; i++)
        largest = shapes.items[i].rows > shapes.items[largest].rows ? i : largest;
    return sketch && shapes.count > 1 ? (ModelShapes){shapes.items + largest, 1, 1} : shapes;
}

static void add_training(Builder *builder, const Backend *backend, int64_t most_rows, bool sketch)
{
    Plan *plan = builder->plan;
    const ModelShapes shapes = shapes_planned(builder->request->training->shapes, sketch);
    plan->training_shapes = int_max(1, shapes.count);
    plan->training = ARENA_NEW(&plan->arena, BatchExecutable, plan->training_shapes);
    for (int64_t i = 0; i < plan->training_shapes; i++) {
        plan->training[i] = add_step(builder, model_of_shape(builder, &shapes, i), most_rows, sketch);
        plan->training[i].executable->runs_ahead = backend->asynchronous;
    }
}

/* ---- Executables without a gradient ---- */

static BatchExecutable add_batch_executable(Builder *builder, int64_t count, int64_t most_rows)
{
    const int64_t rows = int_min(divide_up(count, data_ranks(builder)), most_rows);
    return (BatchExecutable){add_executable(builder), rows, .batch = rows * data_ranks(builder)};
}

static void add_phases(Builder *builder, BatchExecutable executable, Phases phases)
{
    for (int64_t i = 0; i < phases.count; i++) {
        Graph *step = unroll_step(builder, &(MicroBatch){phases.items[i].graph, 0}, 1, false);
        fetch_weights(step, builder->plan->state, true);
        lower(executable.executable, builder->plan->state, step, executable.rows)->repeats = phases.items[i].repeats;
    }
}

static bool reads_only_frozen(const Model *model, const Segment *segment)
{
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (segment->reads[i] && !parameter_is_frozen(&model->parameters.items[i]))
            return false;
    return true;
}

static BatchExecutable add_sampler(Builder *builder, int64_t index, int64_t auto_rows)
{
    const Sampling *sampling = &builder->request->samplings[index];
    BatchExecutable executable =
        add_batch_executable(builder, sampling->count, sampling->batch == OPTION_AUTO ? auto_rows : sampling->batch);
    executable.all_frozen = reads_only_frozen(builder->request->model, sampling_segment(builder->request, index));
    add_phases(builder, executable, graphs_for_sampling(builder->graphs, index, executable.rows));
    return executable;
}

static void add_evaluation(Builder *builder, const Evaluation *evaluation, int64_t most_rows)
{
    Plan *plan = builder->plan;
    plan->evaluation_shapes = int_max(1, evaluation->shapes.count);
    plan->evaluation = ARENA_NEW(&plan->arena, BatchExecutable, plan->evaluation_shapes);
    for (int64_t i = 0; i < plan->evaluation_shapes; i++) {
        const BatchExecutable added = plan->evaluation[i] = add_batch_executable(builder, evaluation->count, most_rows);
        add_phases(builder, added,
                   graphs_for_evaluation(builder->graphs, model_of_shape(builder, &evaluation->shapes, i), added.rows));
    }
}

static Executable *add_roundings(Builder *builder)
{
    State *state = builder->plan->state;
    if (!state->optimizer || state->optimizer->ema == 0 || state->precision != DTYPE_BF16)
        return NULL;
    Executable *executable = add_executable(builder);
    for (int program = 0; program < 2; program++) {
        Graph *graph = graph_new(&builder->scratch, DTYPE_BF16, NULL);
        add_rounding(graph, state, program == 0 ? ROLE_EMA : ROLE_MASTER);
        lower(executable, state, graph, 0);
    }
    return executable;
}

static PlanMemory measure(const Backend *backend, const Plan *plan)
{
    const ArenaOffsets offsets = runtime_offsets(backend, plan->state, &plan->executables);
    const int64_t *roles = plan->state->role_bytes;
    PlanMemory memory = {.weights = roles[ROLE_MASTER] + roles[ROLE_LOW_PRECISION],
                         .gradients = roles[ROLE_GRADIENT],
                         .optimizer = roles[ROLE_FIRST] + roles[ROLE_SECOND] + roles[ROLE_EMA],
                         .activations = offsets.workspace_offset[0] - offsets.executables_offset,
                         .total = offsets.device_bytes,
                         .host = offsets.host_bytes};
    memory.buffers = memory.total - memory.weights - memory.gradients - memory.optimizer - memory.activations;
    return memory;
}

/* A snapshot is a luxury, so it is taken only if half of the host's memory is left even with it. */
static int64_t snapshot_bytes(const Backend *backend, const Plan *plan)
{
    const State *state = plan->state;
    int64_t bytes = 0;
    for (int64_t i = 0; i < state->buckets.count; i++) {
        const Bucket *bucket = &state->buckets.items[i];
        const int copies = 1 + (bucket->offset[ROLE_FIRST] != NOT_KEPT) + (bucket->offset[ROLE_SECOND] != NOT_KEPT) +
                           (state->optimizer->ema != 0);
        bytes += bucket->sole_copy ? 0 : copies * (bucket->duty.end - bucket->duty.begin) * dtype_bytes(DTYPE_F32);
    }
    const int64_t used = plan->memory.host + (backend->host == backend ? plan->memory.total : 0);
    return backend->host && used + bytes <= backend->host->memory_bytes / 2 ? bytes : 0;
}

Plan *plan_from_graphs(const Backend *backend, GraphStore *graphs, PlanChoice choice, int rank, bool sketch)
{
    const PlanRequest *request = graphs->request;
    Arena arena = {0};
    Plan *plan = ARENA_NEW(&arena, Plan, 1);
    *plan = (Plan){.arena = arena, .parallel = request_parallel(request), .recompute = choice.recompute};
    Builder builder = {.plan = plan,
                       .graphs = graphs,
                       .request = request,
                       .parallel = request_parallel(request),
                       .mesh = request_mesh(request, rank)};
    add_state(&builder);
    if (request->training)
        add_training(&builder, backend, choice.micro_batch, sketch);
    plan->samplers = ARENA_NEW(&plan->arena, BatchExecutable, request->sampling_count);
    for (int64_t i = 0; i < request->sampling_count; i++)
        plan->samplers[i] = add_sampler(&builder, i, choice.sample_batch);
    if (request->evaluation)
        add_evaluation(&builder, request->evaluation, request->training ? plan->micro_batch : choice.sample_batch);
    plan->rounding = add_roundings(&builder);
    plan->memory = measure(backend, plan);
    if (request->training && request->training->overlaps_saves)
        plan->memory.snapshot = snapshot_bytes(backend, plan);
    plan->memory.host += plan->memory.snapshot;
    arena_free(&builder.scratch);
    return plan;
}

Plan *plan_build(const Backend *backend, const PlanRequest *request, PlanChoice choice, int rank)
{
    GraphStore graphs;
    graphs_open(&graphs, request, rank);
    Plan *plan = plan_from_graphs(backend, &graphs, choice, rank, false);
    graphs_close(&graphs);
    return plan;
}

void plan_free(Plan *plan)
{
    if (plan)
        arena_free(&plan->arena);
}
