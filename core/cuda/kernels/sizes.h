/* How our kernels divide their work, wherever that decides the size of their workspace. It follows from the shapes
 * alone, never from the device, so a sum is taken in the same order on every GPU. This is plain C. */
#pragma once

#include "core/base/integer.h"
#include "core/ops/op.h"

enum {
    PACK = 8, /* the elements that a thread handles at once: 16 bytes of BF16 */
    WARP = 32,
    BLOCK = 256,      /* threads, unless a kernel has reason for another number */
    WIDE_BLOCK = 512, /* the most that leaves 128 registers for each */
};

/* ---- Teams: the threads that share one reduction. A team is a power of two up to a warp, or else whole warps. ---- */

static inline int64_t power_of_two_from(int64_t least, int64_t limit)
{
    int64_t power = 1;
    while (power < least && power < limit)
        power *= 2;
    return power;
}

/* A thread for each pack if `limit` allows, and otherwise for every second, or third, and so on. */
static inline int64_t team_size(int64_t packs, int64_t limit)
{
    return packs <= WARP ? power_of_two_from(packs, WARP) : round_up(divide_up(packs, divide_up(packs, limit)), WARP);
}

/* The threads of a block, which are whole teams and whole warps, where the grid has that many teams. */
static inline int64_t block_of_teams(int64_t team, int64_t teams)
{
    return int_min(team * int_max(1, BLOCK / team), round_up(team * teams, WARP));
}

/* ---- Sums ---- */

/* The blocks that add a tensor up into one number. Each leaves a partial sum. */
static inline int64_t total_blocks(const TensorSpec *x)
{
    return int_min(4096, divide_up(shape_count(x->shape), BLOCK * PACK));
}

enum { COLUMN_SUM_ROWS = 256 }; /* that go into one row of partial sums */

static inline int64_t column_sum_parts(const KernelSpec *spec)
{
    return divide_up(shape_rows(spec->in[0].shape), COLUMN_SUM_ROWS);
}

/* ---- Norms and ROPE ---- */

/* A team takes one group of columns, in every `parts`th row. So each thread keeps to its columns, and can hold their
 * parameters and sums in registers. A GPU divides 32 bits several times as fast as 64. */
typedef struct {
    unsigned rows, parts, rounds; /* a team sees `rounds` rows */
    unsigned group, groups;       /* elements in a group, and groups in a row */
    unsigned half, half_packs;    /* elements and packs in half a head; 0 unless pairs lie that far apart */
    unsigned team, steps;         /* a thread has `steps` packs of its group */
    unsigned threads, blocks;
} RowPlan;

static inline bool norm_has_sums(const KernelSpec *spec)
{
    bool any = false;
    for (int slot = NORM_DALPHA; slot <= NORM_DBIAS; slot++)
        any |= spec->out[slot].dtype != DTYPE_NONE;
    return any;
}

static inline RowPlan row_plan(const KernelSpec *spec)
{
    const Norm *norm = &spec->attributes.norm;
    const bool rope = spec->op == OP_ROPE, reduces = !rope && norm->kind != NORM_CLAMP;
    const int64_t rows = shape_rows(spec->in[0].shape), width = shape_width(spec->in[0].shape);
    const Rope how = rope ? spec->attributes.rope : norm->rope;
    const bool has_angles = rope || spec->in[NORM_ANGLES].dtype != DTYPE_NONE, turns = has_angles && !how.adjacent;
    const int64_t half = how.head_width / 2;
    const int64_t group = has_angles && how.adjacent ? how.head_width : reduces && norm->group ? norm->group : width;
    const int64_t packs = turns ? group / half * divide_up(half, PACK) : divide_up(group, PACK);
    const int64_t team = reduces ? team_size(packs, WIDE_BLOCK) : packs, across = width / group * team;
    /* Enough threads to fill any GPU several times over; fewer if each leaves partial sums, which must be read back. */
    const int64_t parts = norm_has_sums(spec) ? int_min(divide_up(rows, 8), divide_up(1 << 18, across))
                                              : int_min(rows, divide_up(1 << 20, across));
    RowPlan plan;
    plan.rows = rows;
    plan.rounds = divide_up(rows, parts);
    plan.parts = divide_up(rows, plan.rounds);
    plan.group = group;
    plan.groups = width / group;
    plan.half = turns ? half : 0;
    plan.half_packs = divide_up(plan.half, PACK);
    plan.team = team;
    plan.steps = divide_up(packs, team);
    plan.threads =
        reduces ? block_of_teams(team, (int64_t)plan.parts * plan.groups) : block_of_teams(1, plan.parts * across);
    plan.blocks = divide_up(plan.parts * across, plan.threads);
    return plan;
}

/* Where the partial sums for an output of NORM_GRADIENT begin, in floats. Each part leaves a row for each sum that is
 * wanted, except that each block leaves one number for `dalpha`. */
static inline int64_t norm_partials_offset(const KernelSpec *spec, int slot)
{
    const RowPlan plan = row_plan(spec);
    int64_t offset = 0;
    for (int before = NORM_DALPHA; before < slot; before++)
        if (spec->out[before].dtype != DTYPE_NONE)
            offset +=
                round_up(before == NORM_DALPHA ? plan.blocks : (int64_t)plan.parts * plan.groups * plan.group, PACK);
    return offset;
}

/* ---- EMBEDDING_GRADIENT ---- */

enum { EMBEDDING_RUN = 128 }; /* rows with one id that are added up ahead of the rest */

/* Offsets in bytes. */
typedef struct {
    int64_t keys[2]; /* 64 bits for each id, twice, to be sorted from one into the other */
    int64_t runs;    /* a row of floats for each EMBEDDING_RUN ids */
    int64_t starts;  /* 32 bits for each row of the table, and one more */
    int64_t end;
} EmbeddingSpace;

static inline EmbeddingSpace embedding_space(const KernelSpec *spec)
{
    const Shape table = spec->out[0].shape;
    const int64_t ids = shape_count(spec->in[1].shape), keys = round_up(ids * 8, 16);
    const int64_t starts = 2 * keys + ids / EMBEDDING_RUN * shape_width(table) * 4;
    const EmbeddingSpace space = {{0, keys}, 2 * keys, starts, starts + (shape_rows(table) + 1) * 4};
    return space;
}

/* ---- CACHED_ATTENTION ---- */

/* The keys that one block takes. The batch has no say, so a sample is the same in a batch of any size. */
enum { SPLIT_KEYS = 128 };

/* Offsets in floats. Each split of each head has a score for each key, its top and total, and a row of sums. */
typedef struct {
    int64_t splits; /* of a head */
    int64_t totals, sums, end;
} DecodeSpace;

static inline DecodeSpace decode_space(Shape cache)
{
    const int64_t splits = divide_up(cache.dim[2], SPLIT_KEYS), all = cache.dim[0] * cache.dim[1] * splits;
    const int64_t sums = round_up(all * (SPLIT_KEYS + 2), PACK);
    const DecodeSpace space = {splits, all * SPLIT_KEYS, sums, sums + all * cache.dim[3]};
    return space;
}

/* For any op that `gpu_kernel` has. */
static inline int64_t kernel_workspace_bytes(const KernelSpec *spec)
{
    const int64_t real = sizeof(float);
    switch (spec->op) {
    case OP_EMBEDDING_GRADIENT: return embedding_space(spec).end;
    case OP_MIX_GRADIENT: return 2 * total_blocks(&spec->in[0]) * real;
    case OP_SQUARE_SUM: return total_blocks(&spec->in[0]) * real;
    case OP_COLUMN_SUM: return column_sum_parts(spec) * shape_width(spec->in[0].shape) * real;
    /* Each part's sums and squares, and then their totals. */
    case OP_GROUP_NORM: return (column_sum_parts(spec) + 1) * 2 * shape_width(spec->in[0].shape) * real;
    case OP_NORM_GRADIENT: return norm_partials_offset(spec, NORM_DBIAS + 1) * real;
    case OP_CACHED_ATTENTION: return decode_space(spec->in[4].shape).end * real;
    default: return 0;
    }
}
