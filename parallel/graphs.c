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

/* One sample's graph is enough to tell how the parameters are placed, and where to cut. */
void graphs_open(GraphStore *out, const PlanRequest *request, int rank)
{
    const Parallel parallel = request_parallel(request);
    *out = (GraphStore){.request = request, .mesh = request_mesh(request, rank)};
    out->parameters = parameters_copy(&out->arena, &request->model->parameters);
    Graph *probe = model_probe(request->model, &out->arena);
    out->stages = balance_stages(probe, (int)(parallel.pp * parallel.virtual_stages));
    split(out, probe);
}

void graphs_close(GraphStore *store)
{
    arena_free(&store->arena);
}

static void run_passes(GraphStore *store, Graph *graph, bool backward, int64_t recompute)
{
    split(store, graph);
    cut_stages(graph, &store->stages, mesh_group(&store->mesh, AXIS_PIPELINE), !backward);
    fuse_forward(graph);
    if (backward) {
        const Training *training = store->request->training;
        add_gradients(graph, graph_output(graph, PORT_LOSS), 1.0 / (double)training->batch, training->rules);
        recompute_blocks(graph, 1, 1 + (int)recompute);
        fuse_backward(graph);
    }
    chunk_heads(graph);
}

static Phases phases_of(GraphStore *store, const Model *model, int64_t work, int64_t rows)
{
    const PlanRequest *request = store->request;
    if (work >= 0) {
        const Sampler sampler =
            model_sampler(model, &store->arena, request->precision, rows, &request->samplings[work].options);
        return (Phases){sampler.phases.items, sampler.phases.count, sampler.phases.capacity};
    }
    const uint64_t seed = work == WORK_TRAINING ? request->training->seed : request->evaluation->seed;
    Phases phases = {0};
    LIST_PUSH(&store->arena, phases,
              (SamplerPhase){model_objective(model, &store->arena, request->precision, rows, seed), 1});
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
