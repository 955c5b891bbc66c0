/* The passes that spread a model over a mesh, in the order in which they run. They only rewrite graphs: collectives are
 * ops like any other, and core/graph/passes.h does the rest.
 *
 *     a micro-batch:  split_tensors > cut_stages > join_linears > fuse > gradients > recompute > fuse > chunk_heads
 *     a step:         unroll > reduce_gradients > fetch_weights > add_update > lower
 */
#pragma once

#include "parallel/schedule.h"

/* ---- On the forward graph of one micro-batch ---- */

/* Rewrites the graph as one rank's share of it, following the split marks on its linears, and sets the `placement` of
 * each of `parameters`. With `sequence`, what lies between the split products is split by rows. */
void split_tensors(Graph *graph, Parameters *parameters, Group group, bool sequence);

/* Which stage runs each block. One more entry, past the last block, is EVERY_STAGE. */
typedef struct {
    int count, blocks;
    int *of_block;
    Range layers; /* the blocks that are the main component's */
} Stages;

enum { EVERY_STAGE = -1 };

/* Cuts between blocks so that the stages' multiplications are as even as can be. Each has a layer of the main
 * component. The components before that one are on the first stage, and those after it on the last. */
Stages balance_stages(const Graph *graph, const Model *model, int count);
/* How many layers are on one of so many ranks. */
int stages_layers(const Stages *stages, int rank, int ranks);
/* Marks every value that crosses a cut, at each cut that it crosses. What depends on no parameter does not cross: it is
 * computed again where it is needed. With `share_result`, what follows the last parameter runs on all ranks of `group`,
 * so that all of them have the outputs and the variables. */
void cut_stages(Graph *graph, const Stages *stages, Group group, bool share_result);

/* ---- On a whole step ---- */

typedef struct {
    const Graph *graph;
    int64_t first_row; /* in the ports */
} MicroBatch;

/* One graph of this rank's turns in the schedule, with the transfers between them. Outputs go to their ports. The
 * graphs may be those of any rank along this one's pipeline. */
Graph *unroll(Arena *arena, const MicroBatch *micro_batches, const Schedule *schedule, const Stages *stages,
              const Mesh *mesh);

/* Sums each bucket's gradient over the ranks, as soon as it is made. Returns this rank's terms of the squared norm. */
Value reduce_gradients(Graph *graph, const State *state);
/* Where weights are sharded or offloaded, has each block's brought to the device while the block before it runs.
 * With `ema`, fp32 weights are read from the EMA, if the state keeps one. */
void fetch_weights(Graph *graph, const State *state, bool ema);

#define PORT_RATE "rate"       /* in: F32 [1], what the schedule multiplies every rate by */
#define PORT_CONTROL "control" /* out: a control tensor */

/* The optimizer's step: the gradient's norm, then an update of each bucket. `rules` has one for each parameter. */
void add_update(Graph *graph, const State *state, const UpdateRule *rules, Value squares);
/* For add_update. Replaces the gradient of each of Muon's matrices with the nearest orthogonal matrix, roughly, at the
 * size of an AdamW step. */
void orthogonalise_gradients(Graph *graph, const State *state);
/* Rounds `role` into the bf16 copies, in every bucket that has both. */
void add_rounding(Graph *graph, const State *state, Role role);
