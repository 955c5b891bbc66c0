/* What loading and saving weights share: going through a rank's part of a parameter a chunk at a time. */
#pragma once

#include "core/graph/runtime.h"

#define MOMENTUM_NAME "momentum_buffer" /* what PyTorch calls that of SGD, and of Muon */

enum { CHUNK = 1 << 18 }; /* elements */

#define ROLE_BIT(role) (1U << (role))
#define UPDATES_TENSOR "updates"

/* With room for a chunk in each type. Freeing the arena closes it. */
typedef struct {
    Arena arena;
    Runtime *runtime;
    const State *state;
    float *floats;
    uint16_t *halves; /* or fp8 */
} Staging;

Staging staging_open(Runtime *runtime);
/* NULL for a parameter that this rank does not hold. */
const Bucket *staging_bucket(const Staging *staging, int parameter);
/* A tensor's name in its file: the moments have the names that PyTorch's optimizers give them. */
const char *staging_name(Staging *staging, int parameter, Role role);

/* Up to CHUNK elements that lie side by side in the state, and the runs of the whole parameter that they are. */
typedef struct {
    int64_t local, count;
    Part runs;
} Chunk;

/* Takes the next chunk of a parameter off some elements of its bucket. It is empty when none is left.
 * The arena is emptied first, and holds its runs. */
Chunk next_chunk(Arena *arena, const State *state, int parameter, Range *elements);
