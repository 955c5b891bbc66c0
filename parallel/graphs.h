/* The graphs of a request, taken through every pass that comes before unrolling. Up to there all ranks along a pipeline
 * have the same, so the planner, which builds many of their plans, makes each graph once. */
#pragma once

#include "parallel/plan.h"

typedef LIST(SamplerPhase) Phases;

typedef struct {
    const Model *model;
    int64_t work, rows, recompute;
    Phases phases;
} StoredGraphs;

typedef struct {
    Arena arena;
    const PlanRequest *request;
    Mesh mesh;             /* of any of those ranks */
    Parameters parameters; /* which say how each is placed */
    Stages stages;
    const State *state; /* as if one stage held them all */
    LIST(StoredGraphs) made;
} GraphStore;

/* For the pipeline that `rank` is in. The store must not be moved. */
void graphs_open(GraphStore *out, const PlanRequest *request, int rank);
void graphs_close(GraphStore *store);

/* One micro-batch, forward and backward. `model` is one of the request's shapes. */
const Graph *graphs_for_training(GraphStore *store, const Model *model, int64_t rows, int64_t recompute);
Phases graphs_for_sampling(GraphStore *store, int64_t sampling, int64_t rows);
Phases graphs_for_evaluation(GraphStore *store, const Model *model, int64_t rows);

/* As plan_build, for any rank of the store's pipeline. A `sketch` leaves out micro-batches that only repeat others, and
 * all shapes but the largest: it cannot be run, but is quick to make, and needs nearly the same memory. */
Plan *plan_from_graphs(const Backend *backend, GraphStore *graphs, PlanChoice choice, int rank, bool sketch);
