/* Runs the passes over a model's graphs, in their order. */
#include "parallel/graphs.h"

#include "core/graph/passes.h"

/* Samplers are numbered from 0. */
enum { WORK_TRAINING = -1, WORK_EVALUATION = -2 };

static void split(GraphStore *store, Graph *graph)
{
    split_tensors(graph, &store->parameters, mesh_group(&store->mesh, AXIS_TENSOR),
                  request_parallel(store->request).sequence);
}

static void split_sampler(GraphStore *store, const Segment *segment, SampleOptions options)
{
    const Sampler sampler = segment_sampler(store->request->model, segment, &store->arena, DTYPE_F32, 1, &options);
    for (int64_t i = 0; i < sampler.phases.count; i++)
        split(store, sampler.phases.items[i].graph);
}

/* Those that the objective does not read. For the rest it has the say, since only it has a gradient. */
static void place_for_sampler(GraphStore *store)
{
    const Model *model = store->request->model;
    const Parameters before = parameters_copy(&store->arena, &store->parameters);
    const Segment *own = request_segment(store->request);
    split_sampler(store, own, model_probe_options(model));
    for (int64_t i = 0; i < store->request->sampling_count; i++)
        if (sampling_segment(store->request, i) != own)
            split_sampler(store, sampling_segment(store->request, i), model_probe_options(model));
    for (int64_t i = 0; i < model->guides.count; i++)
        split_sampler(store, own, guide_probe_options(model, i));
    for (int64_t i = 0; i < before.count; i++)
        if (model->objective_reads[i])
            store->parameters.items[i] = before.items[i];
}

/* One sample's graph is enough to tell how the parameters are placed, and where to cut. */
void graphs_open(GraphStore *out, const PlanRequest *request, int rank)
{
    const Parallel parallel = request_parallel(request);
    *out = (GraphStore){.request = request, .mesh = request_mesh(request, rank)};
    out->parameters = parameters_copy(&out->arena, &request->model->parameters);
    const Model *model = request->model;
    Graph *probe = model_probe(model, &out->arena);
    out->stages = balance_stages(probe, model, (int)(parallel.pp * parallel.virtual_stages));
    if (model->kind->objective)
        split(out, probe);
    if (parallel.tp > 1 && request->sampling_count > 0)
        place_for_sampler(out);
    const Training *training = request->training;
    out->state = state_new(&out->arena, &out->parameters, request->precision, training ? &training->optimizer : NULL,
                           training ? training->rules : NULL, &(StateSharding){.mesh = out->mesh});
}

void graphs_close(GraphStore *store)
{
    arena_free(&store->arena);
}

static void run_passes(GraphStore *store, Graph *graph, bool backward, int64_t recompute)
{
    split(store, graph);
    cut_stages(graph, &store->stages, mesh_group(&store->mesh, AXIS_PIPELINE), !backward);
    join_linears(graph, store->state);
    fuse_forward(graph);
    if (backward) {
        const Training *training = store->request->training;
        add_gradients(graph, graph_output(graph, PORT_LOSS), 1.0 / (double)training->batch, training->rules);
        recompute_blocks(graph, (int)store->stages.layers.begin, (int)(store->stages.layers.begin + recompute));
        fuse_backward(graph);
    } else {
        fuse_inference(graph);
    }
    chunk_heads(graph);
}

static Phases phases_of(GraphStore *store, const Model *model, int64_t work, int64_t rows)
{
    const PlanRequest *request = store->request;
    if (work >= 0) {
        const Sampler sampler = segment_sampler(model, sampling_segment(request, work), &store->arena,
                                                request->precision, rows, &request->samplings[work].options);
        return (Phases){sampler.phases.items, sampler.phases.count, sampler.phases.capacity};
    }
    Graph *graph = work == WORK_TRAINING
                       ? model_objective(model, &store->arena, request->precision, rows, request->training->seed)
                       : model_evaluation(model, &store->arena, request->precision, rows, request->evaluation->seed);
    Phases phases = {0};
    LIST_PUSH(&store->arena, phases, (SamplerPhase){graph, 1});
    return phases;
}

static Phases find_or_make(GraphStore *store, const Model *model, int64_t work, int64_t rows, int64_t recompute)
{
    for (const StoredGraphs *made = store->made.items; made && made < store->made.items + store->made.count; made++)
        if (made->model == model && made->work == work && made->rows == rows && made->recompute == recompute)
            return made->phases;
    const Phases phases = phases_of(store, model, work, rows);
    for (int64_t i = 0; i < phases.count; i++)
        run_passes(store, phases.items[i].graph, work == WORK_TRAINING, recompute);
    LIST_PUSH(&store->arena, store->made, (StoredGraphs){model, work, rows, recompute, phases});
    return phases;
}

const Graph *graphs_for_training(GraphStore *store, const Model *model, int64_t rows, int64_t recompute)
{
    return find_or_make(store, model, WORK_TRAINING, rows, recompute).items[0].graph;
}

Phases graphs_for_sampling(GraphStore *store, int64_t sampling, int64_t rows)
{
    return find_or_make(store, store->request->model, sampling, rows, 0);
}

Phases graphs_for_evaluation(GraphStore *store, const Model *model, int64_t rows)
{
    return find_or_make(store, model, WORK_EVALUATION, rows, 0);
}
