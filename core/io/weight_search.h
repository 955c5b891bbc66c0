/* Finds the key or prefix under which a file holds a model's weights, among whatever else it holds. */
#pragma once

#include "core/io/weight_files.h"

#define PREFIX_ENDS "._/:"

typedef struct {
    const char *prefix; /* with one of those at its end, or "" */
    int64_t score;      /* a point for each of the model's names under it, and another if the shape is right */
    bool fits;          /* all are there, in their shapes */
} Holder;

typedef LIST(Holder) Holders;

/* Every prefix with any of the names under it, best first. */
Holders weight_holders(Arena *arena, const WeightEntry *stored, int64_t count, const Parameters *parameters,
                       const WeightSource *source);

/* Without the source's prefix or the parts that PyTorch's wrappers add at any level, and as its component renames it.
 */
const char *weight_plain_name(Arena *arena, const WeightSource *source, const char *name);
/* Whether any of them does. */
bool globs_match(const char *const *globs, int64_t count, const char *name);
bool weight_is_skipped(const WeightSource *source, const char *name);
/* The shape that the tensor must have to be this parameter. */
Shape weight_wanted_shape(const WeightSource *source, const StoredTensor *tensor, const Parameter *wanted);
