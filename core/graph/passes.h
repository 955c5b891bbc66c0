/* The passes that every layout uses, in the order in which they run. */
#pragma once

#include "core/graph/program.h"

/* ---- On a graph ---- */

/* Whether a node between the two changes an input, such as a variable. No work may be moved past one that does. */
bool changes_between(const Node *after, const Node *before);

/* Has linears of one input share a product, wherever their parameters lie side by side in `state`, which must hold all
 * of them. A parameter's value may from then on cover those that follow it, and so may its gradient's. */
void join_linears(Graph *graph, const State *state);

/* Merges neighbouring forward ops into one, wherever a kernel can do both. Each merged op has its own gradient. */
void fuse_forward(Graph *graph);

/* In a graph that will have no gradient: merges more, into ops that have none. */
void fuse_inference(Graph *graph);

/* Appends the nodes that add the gradient of `scale` times the sum of `loss` to every parameter that is not frozen.
 * `rules` has one for each parameter. */
void add_gradients(Graph *graph, Value loss, double scale, const UpdateRule *rules);

/* For each block in [begin, end): instead of keeping its activations for the backward pass, computes them again just
 * before they are needed, from what entered the block. */
void recompute_blocks(Graph *graph, int begin, int end);

/* Merges neighbouring gradient ops. */
void fuse_backward(Graph *graph);

/* Turns each HEAD_LOSS into products and cross-entropies over chunks of its rows. No graph is lowered without it. */
void chunk_heads(Graph *graph);

/* ---- From graphs to a program ---- */

/* Adds the graph to an executable as its next program, and runs the two passes below on that. The executable's ports
 * hold `rows` samples. The first node to give a parameter a gradient overwrites the old one, and later ones add to it.
 */
Program *lower(Executable *executable, State *state, const Graph *graph, int64_t rows);

/* ---- On a program ---- */

/* Gives every temporary its offset, so that those whose lives do not overlap share memory. */
void plan_memory(Program *program, Arena *arena);

/* Makes each instruction wait for the instructions of other streams that touch its bytes, reused memory included.
 * No other pass places a wait. */
void place_events(Program *program, Arena *arena);
