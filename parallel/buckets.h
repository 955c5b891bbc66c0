/* What the passes over a whole step share: buckets as values, moving them, and finding where they are used. */
#pragma once

#include "core/graph/state.h"

/* Some elements of a role, where the state keeps them. Absent if it does not keep that role. */
Value bucket_value(Graph *graph, const State *state, int bucket, Role role, Range elements);
/* The elements of a value from `start` on, in any shape. Writing this writes them. */
Value value_within(Value whole, int64_t start, Shape shape);
/* The same, where it stands for a parameter or its gradient, whose name and shape it takes. */
Value parameter_within(Value whole, const State *state, ValueInfo parameter);

/* Each of these puts its result in `to` or, if that is absent, in a new value, and returns it. In a group of one, a
 * collective with no `to` is x itself. */
Value transfer(Value to, Value x);
Value collective(OpKind op, Value to, Value x, Group group);

/* Nodes [first, last] of a graph, in which the matrices of one block are used, and those of no other. */
typedef struct {
    int block;
    int64_t first, last;
} Visit;

typedef LIST(Visit) Visits;

/* The bucket of a value that has `source`, SOURCE_PARAMETER or SOURCE_GRADIENT; otherwise -1. */
int bucket_of(const State *state, Value value, Source source);
/* The visits that read weights, or that add to gradients. */
Visits find_visits(const Graph *graph, const State *state, Source source);
