/* Where each of a model's weights comes from: a run's own file, or its component's. */
#pragma once

#include "core/io/checkpoint.h"
#include "core/io/weight_files.h"

typedef LIST(WeightSource) WeightSources;

/* Those that have any parameter marked in `needed`. `run` has all that are not frozen, as a checkpoint or train.init
 * does; those that it skips, or all if it has no path, come from their components. */
WeightSources model_weights(Arena *arena, const Model *model, const bool *needed, WeightSource run);

/* Lists the frozen components but for guides, and reads the files of those among the sources for their checksums. These
 * depend on the tensors and the `settings` alone, and not on how they are shared among files. All ranks call it
 * together, and share the reading. */
bool frozen_identify(FrozenList *out, Arena *arena, const Model *model, const WeightSources *sources, World *world,
                     Error *error);
/* That of one component, which must be among the sources. */
bool component_checksum(uint64_t *out, const Model *model, const Component *component, const WeightSources *sources,
                        World *world, Error *error);
/* Refuses weights that differ from those with which the checkpoint in `folder` was trained. */
bool frozen_check(const FrozenList *now, const FrozenList *then, const char *folder, Error *error);
