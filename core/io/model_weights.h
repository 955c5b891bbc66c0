/* Where each of a model's weights comes from: a run's own file, or its component's. */
#pragma once

#include "core/io/checkpoint.h"
#include "core/io/weight_files.h"

typedef LIST(WeightSource) WeightSources;

/* Those that have any parameter marked in `needed`. `run` has all that are not frozen, as a checkpoint or train.init
 * does; those that it skips, or all if it has no path, come from their components, or from a LoRA's file. */
WeightSources model_weights(Arena *arena, const Model *model, const bool *needed, WeightSource run);

/* That of one component's own weights. */
WeightSource component_weights(const Component *component, uint64_t seed);
/* For model.c: sets the storage of the matrices whose components follow their files. A file that cannot be used changes
 * nothing, and is refused by whatever needs it. */
void model_follow_files(Model *model);

/* Lists the frozen components but for guides, and reads the files of those among the sources for their checksums. These
 * depend on the tensors and the `settings` alone, and not on how they are shared among files. All ranks call it
 * together, and share the reading. */
bool frozen_identify(FrozenList *out, Arena *arena, const Model *model, const WeightSources *sources, World *world,
                     Error *error);
/* That of one component, which must be among the sources. */
bool component_checksum(uint64_t *out, const Model *model, const Component *component, const WeightSources *sources,
                        World *world, Error *error);
/* NULL unless the list has its checksum. */
const FrozenWeights *frozen_as_read(const FrozenList *list, const char *component);
/* Adds those that the list lacks, and the checksums of those that have been read. */
void frozen_merge(FrozenList *list, Arena *arena, const FrozenList *more);
/* Refuses weights that differ from those with which the checkpoint in `folder` was trained. */
bool frozen_check(const FrozenList *now, const FrozenList *then, const char *folder, Error *error);
