/* State: what outlives a program. Parameters and all that is kept for them lie in flat buckets, and constants follow.
 * This module only decides which rank keeps what, and where, as offsets. It allocates nothing on a device. */
#pragma once

#include "core/base/integer.h"
#include "core/graph/backend.h"
#include "core/graph/graph.h"

/* The offset of something that is not kept. */
enum { NOT_KEPT = -1 };

/* Offsets from here on lie in host memory. */
#define HOST_STATE ((int64_t)1 << 60)

static inline MemoryKind state_memory(int64_t offset)
{
    return offset >= HOST_STATE / 2 ? MEMORY_HOST : MEMORY_DEVICE;
}

/* What the ranks of AXIS_SHARD share out. Each adds to the one before. */
typedef enum {
    SHARD_NOTHING,   /* DDP */
    SHARD_OPTIMIZER, /* ZeRO-1: moments, the EMA, and master weights that kernels do not read */
    SHARD_GRADIENTS, /* ZeRO-2 */
    SHARD_WEIGHTS,   /* FSDP */
} Sharding;

typedef struct {
    Mesh mesh;
    Sharding level;
    bool offload;      /* the shards lie in host memory */
    const bool *holds; /* by parameter: whether this rank's programs need it; NULL if they need all */
} StateSharding;

/* Parameters that are updated by one launch. Each block's matrices have a bucket, and all else shares one that is never
 * rounded, sharded or offloaded. Those that are frozen, placed otherwise or updated by another optimizer have buckets
 * of their own. */
typedef struct {
    int block; /* -1 for a shared one */
    bool matrix, frozen;
    OptimizerKind optimizer;
    DType sole_copy; /* the type in which frozen weights from a file are kept, once; otherwise DTYPE_NONE */
    ParameterPlacement placement;
    int64_t size; /* elements, padding included */
    Range own;    /* the elements that this rank updates */
    Range duty;   /* those of them that it answers for, in norms and in files, among the ranks that update the same */
    unsigned sharded; /* a bit for each role of which only `own` is kept */
    bool offloaded;
    int64_t offset[ROLE_COUNT]; /* of the first element kept */
} Bucket;

/* Where a parameter, or this rank's part of a split one, lies. */
typedef struct {
    int bucket;           /* -1 if it belongs to another rank's stage, or no program reads it */
    int64_t start, count; /* elements */
    bool frozen;
    OptimizerKind optimizer;
} Slot;

typedef struct {
    const void *data;
    int64_t bytes, offset;
} Constant;

typedef struct {
    Arena *arena;
    const Parameters *parameters;
    const Optimizer *optimizer; /* NULL if nothing is trained */
    DType precision;
    Mesh mesh;
    LIST(Bucket) buckets;
    Slot *slots; /* by parameter */
    LIST(Constant) constants;
    int64_t updates_offset, scales_offset;
    int64_t role_bytes[ROLE_COUNT]; /* on the device */
    int64_t bytes, host_bytes;
} State;

/* `optimizer` and `rules` (one for each parameter) are NULL for a state that is only sampled from, and `sharding` for
 * one that is whole, on one device. */
State *state_new(Arena *arena, const Parameters *parameters, DType precision, const Optimizer *optimizer,
                 const UpdateRule *rules, const StateSharding *sharding);
/* Returns the constant's offset. Equal constants are kept once. */
int64_t state_add_constant(State *state, MemoryKind kind, const void *data, int64_t bytes);

/* Whether the ranks that hold a parameter keep this role of it. */
bool state_keeps(const State *state, int parameter, Role role);
/* The offset of a parameter's role, or NOT_KEPT. If that is sharded, it is where the first element would be. */
int64_t state_offset(const State *state, int parameter, Role role);

/* Marks each parameter that a gradient's value covers, and returns whether they had been marked before. */
bool state_mark_gradient(const State *state, const ValueInfo *gradient, bool *marks);

/* That of the F32 scale of a parameter that is held in fp8. Every rank that holds a part of it has the same. */
int64_t state_scale_offset(const State *state, int parameter);

DType bucket_dtype(const Bucket *bucket, Role role);
/* As state_offset, for any element of a bucket. */
int64_t bucket_offset(const Bucket *bucket, Role role, int64_t element);
/* The elements kept of a role. */
Range bucket_kept(const Bucket *bucket, Role role);
/* The elements that the rank whose mesh this is updates. */
Range bucket_own(const Bucket *bucket, const Mesh *mesh);
/* Whether all of a role is on the device, for kernels to use where it lies. */
bool bucket_is_resident(const Bucket *bucket, Role role);

/* Elements [first, first + count) of a whole parameter, which lie from element `local` on at its offset. */
typedef struct {
    int64_t first, count, local;
} Run;

typedef LIST(Run) Part;

/* What lies of a parameter within some `elements` of its bucket. Initialising, loading and saving all go by it. */
Part state_part(const State *state, int parameter, Range elements, Arena *arena);
