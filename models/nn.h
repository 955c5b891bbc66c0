/* All that a new model needs: layers.h, every op, components, columns of its own, and these. layers.h takes no more,
 * since a model that includes only that may have given any name to a function of its own. */
#pragma once

#include "core/base/column.h"
#include "core/graph/segment.h"
#include "core/ops/functional.h"
#include "models/layers.h"

/* Goes to the first block of a component, and returns the root of its names. A graph begins in the main one, which
 * must be entered again after one that runs before it. A component may be entered twice, but not in a pipeline. */
Scope enter(Graph *graph, const Component *component);

/* Adds `weight` times `each`, F32 [B], to each sample's loss, and logs its mean as NAME_loss. Terms of one name add up.
 * A weight of 0 only logs it. In a sampler it does nothing. */
void add_loss(Graph *graph, const char *name, double weight, Value each);

/* The same table for each sample: [tokens, ...] to [batch, tokens, the rest]. */
Value for_each_sample(Value table, int64_t batch);

/* These two have a `weight` that starts as ones, and the first a `bias`. `how.kind` is not read. With `how.group`, all
 * groups share one weight, as wide as each. */
Value layer_norm(Scope scope, Value x, Norm how);
Value rms_norm(Scope scope, Value x, Norm how);
