/* Plans and runs c [m, n] = a [m, k] * b [k, n]. Each thread owns a box of the work. It hands that whole to our own
 * multiplier, where the kernels have one, and otherwise to oneDNN, a panel of b at a time. oneDNN is fastest on dense
 * matrices of one type, so any other tile passes through the thread's scratch. */
#include "core/cpu/gemm.h"

#include "core/base/integer.h"

#include <assert.h>

enum {
    THREADED_WORK = 1 << 20,      /* multiplications that are worth a thread */
    WHOLE_B_BYTES = 10 << 20,     /* the largest b that is packed in one piece */
    PANEL_BYTES = 4 << 20,        /* otherwise, the largest panel of it */
    PANEL_COLUMNS = 1024,         /* and its greatest width */
    RESULT_TILE_FLOATS = 1 << 17, /* half of a second-level cache */
    DEPTH_BYTES = 8 << 10,        /* the longest stretch of a weight gradient's sum that is taken at once */
    PACKING_ROWS = 64,            /* with fewer rows of a, packing b does not pay */
    GRAIN = 64,                   /* oneDNN's blocks are at most this wide */
};

typedef struct {
    Range rows, columns, depth;
} Box;

/* The regions of a part's scratch. */
enum { STAGED_A, STAGED_B, PACKED_B, RESULT_TILE, OWN_SCRATCH, PARTIAL_RESULT, REGION_COUNT };

/* All that follows from the shapes. */
typedef struct {
    int64_t m, n, k;
    TensorSpec a, b, c;
    bool a_transposed, b_transposed, has_bias, accumulate;
    DType compute;                               /* what oneDNN is given */
    int row_parts, column_parts, depth_parts;    /* with depth_parts > 1, each part has a whole c of its own */
    int64_t tile_rows, tile_columns, tile_depth; /* at most */
    bool packs;
    const Multiplier *own;            /* NULL if oneDNN multiplies */
    int64_t offset[REGION_COUNT + 1]; /* in floats */
} Tiling;

typedef struct {
    Box box;
    Primitive *matmul;
    bool new_panel; /* b must be readied first */
    bool adds;      /* to what c holds */
    bool direct;    /* oneDNN writes c itself */
} Tile;

typedef LIST(Tile) TileList;

struct Gemm {
    Tiling tiling;
    const KernelSet *kernels;
    TileList *tiles; /* by part */
};

/* ---- Planning ---- */

static Tiling problem_of(const GemmMachine *machine, const KernelSpec *spec)
{
    Tiling t = {.a = spec->in[0], .b = spec->in[1], .c = spec->out[0], .accumulate = spec->accumulate & 1};
    t.a_transposed = spec->op == OP_LINEAR_WEIGHT_GRADIENT;
    t.b_transposed = spec->op == OP_LINEAR;
    t.has_bias = spec->in[2].dtype != DTYPE_NONE;
    t.m = shape_rows(t.c.shape);
    t.n = shape_width(t.c.shape);
    t.k = t.a_transposed ? shape_rows(t.a.shape) : shape_width(t.a.shape);
    t.compute = t.a.dtype == DTYPE_BF16 && machine->native_bf16 ? DTYPE_BF16 : DTYPE_F32;
    t.own = machine->kernels->multiplier;
    return t;
}

static void choose_parts(Tiling *t, int threads)
{
    const int parts = (int)fmax(1, fmin(threads, (double)t->m * (double)t->n * (double)t->k / THREADED_WORK));
    t->row_parts = t->column_parts = t->depth_parts = 1;
    /* A small weight's gradient is a long sum, and threads that share out its terms have nothing in common to read. */
    if (t->a_transposed && t->m * t->n * parts * 4 <= t->k * (t->m + t->n)) {
        t->depth_parts = parts;
        return;
    }
    double least = INFINITY;
    for (int column_parts = 1; column_parts <= int_min(parts, divide_up(t->n, GRAIN)); column_parts++) {
        const int row_parts = (int)int_min(parts / column_parts, t->m);
        const double rows = (double)divide_up(t->m, row_parts);
        const double columns = (double)int_min(t->n, divide_up(divide_up(t->n, GRAIN), column_parts) * GRAIN);
        /* In multiplications per unit of depth: the product, packing b, reading a, and copying c if it is cut. */
        const double cost =
            rows * columns + 32 * columns + 8 * rows + (column_parts > 1 ? 48 * rows * columns / (double)t->k : 0);
        if (cost < least) {
            least = cost;
            t->row_parts = row_parts;
            t->column_parts = column_parts;
        }
    }
}

static int part_count(const Tiling *t)
{
    return t->row_parts * t->column_parts * t->depth_parts;
}

static Box box_of(const Tiling *t, int part)
{
    return (Box){range_part(t->m, 1, part / t->column_parts % t->row_parts, t->row_parts),
                 range_part(t->n, GRAIN, part % t->column_parts, t->column_parts),
                 range_part(t->k, 1, part % t->depth_parts, t->depth_parts)};
}

/* Whether oneDNN can read a tile that is `width` wide, as the matrix is stored, where it lies. */
static bool usable(const Tiling *t, const TensorSpec *matrix, int64_t width)
{
    return matrix->dtype == t->compute && matrix->stride == width;
}

static bool writable(const Tiling *t, int64_t columns)
{
    return !t->has_bias && columns == t->n && t->c.stride == t->n &&
           (t->c.dtype == DTYPE_F32 || t->c.dtype == t->compute);
}

static void choose_tiles(Tiling *t, int64_t bytes_of[REGION_COUNT])
{
    const int64_t bytes = dtype_bytes(t->compute), rows = divide_up(t->m, t->row_parts);
    const int64_t columns = int_min(t->n, divide_up(divide_up(t->n, GRAIN), t->column_parts) * GRAIN);
    const int64_t depth = divide_up(t->k, t->depth_parts);
    t->tile_depth = t->a_transposed ? even_piece(depth, DEPTH_BYTES / bytes, GRAIN) : depth;

    const bool direct = writable(t, columns) && (!t->accumulate || t->depth_parts > 1) && t->tile_depth == depth &&
                        depth * columns * bytes <= WHOLE_B_BYTES;
    const int64_t widest = int_min(PANEL_COLUMNS, round_up(PANEL_BYTES / (t->tile_depth * bytes) + 1, GRAIN));
    t->tile_columns = direct ? columns : even_piece(columns, widest, GRAIN);
    assert(t->tile_columns > 0);

    const bool a_usable = usable(t, &t->a, t->a_transposed ? rows : t->k);
    const int64_t tallest =
        round_up(RESULT_TILE_FLOATS / int_min(PANEL_COLUMNS, int_max(t->tile_columns, t->tile_depth / 4)), GRAIN);
    t->tile_rows = direct && a_usable ? rows : even_piece(rows, tallest, GRAIN / 2);
    t->packs = rows >= PACKING_ROWS;

    const int64_t panel = round_up(t->tile_depth, GRAIN) * round_up(t->tile_columns, GRAIN) * bytes;
    const bool b_usable = usable(t, &t->b, t->b_transposed ? t->k : t->tile_columns);
    bytes_of[STAGED_A] =
        a_usable && (!t->a_transposed || t->tile_rows == t->m) ? 0 : t->tile_rows * t->tile_depth * bytes;
    bytes_of[STAGED_B] = b_usable ? 0 : panel;
    bytes_of[PACKED_B] = t->packs ? panel : 0;
    bytes_of[RESULT_TILE] = direct ? 0 : t->tile_rows * t->tile_columns * 4;
}

static Tiling tiling_of(const GemmMachine *machine, const KernelSpec *spec)
{
    Tiling t = problem_of(machine, spec);
    choose_parts(&t, machine->threads);
    int64_t bytes_of[REGION_COUNT] = {[PARTIAL_RESULT] = t.depth_parts > 1 ? t.m * t.n * 4 : 0};
    if (t.own)
        bytes_of[OWN_SCRATCH] = 4 * t.own->scratch(&(Multiplication){
                                        .c.dtype = t.c.dtype, .m = divide_up(t.m, t.row_parts), .n = t.n, .k = t.k});
    else
        choose_tiles(&t, bytes_of);
    for (int region = 0; region < REGION_COUNT; region++)
        t.offset[region + 1] = t.offset[region] + round_up(bytes_of[region], BUFFER_ALIGNMENT) / 4;
    return t;
}

int gemm_parts(const GemmMachine *machine, const KernelSpec *spec)
{
    const Tiling t = tiling_of(machine, spec);
    return part_count(&t);
}

int64_t gemm_scratch(const GemmMachine *machine, const KernelSpec *spec)
{
    return tiling_of(machine, spec).offset[REGION_COUNT];
}

static bool add_panel(TileList *tiles, Arena *arena, const Tiling *t, Worker *worker, Box panel, bool adds,
                      Error *error)
{
    for (int64_t row = panel.rows.begin; row < panel.rows.end; row += t->tile_rows) {
        Tile tile = {.box = {range_piece(row, t->tile_rows, panel.rows.end), panel.columns, panel.depth}, .adds = adds};
        tile.direct = !adds && writable(t, range_length(panel.columns));
        const MatmulShape shape = {.m = range_length(tile.box.rows),
                                   .n = range_length(panel.columns),
                                   .k = range_length(panel.depth),
                                   .operands = t->compute,
                                   .result = tile.direct ? t->c.dtype : DTYPE_F32,
                                   .a_transposed = t->a_transposed,
                                   .b_transposed = t->b_transposed,
                                   .packed_bytes = 4 * (t->offset[PACKED_B + 1] - t->offset[PACKED_B])};
        if (!worker_matmul(&tile.matmul, worker, shape, error))
            return false;
        tile.new_panel =
            row == panel.rows.begin || !primitives_share_b(tiles->items[tiles->count - 1].matmul, tile.matmul);
        LIST_PUSH(arena, *tiles, tile);
    }
    return true;
}

bool gemm_prepare(Gemm **out, Arena *arena, const GemmMachine *machine, const KernelSpec *spec, Error *error)
{
    Gemm *gemm = *out = ARENA_NEW(arena, Gemm, 1);
    gemm->tiling = tiling_of(machine, spec);
    gemm->kernels = machine->kernels;
    const Tiling *t = &gemm->tiling;
    gemm->tiles = ARENA_NEW(arena, TileList, part_count(t));
    for (int part = 0; !t->own && part < part_count(t); part++) {
        const Box box = box_of(t, part);
        for (int64_t column = box.columns.begin; column < box.columns.end; column += t->tile_columns) {
            for (int64_t depth = box.depth.begin; depth < box.depth.end; depth += t->tile_depth) {
                const Box panel = {box.rows, range_piece(column, t->tile_columns, box.columns.end),
                                   range_piece(depth, t->tile_depth, box.depth.end)};
                const bool adds = depth > box.depth.begin || (t->accumulate && t->depth_parts == 1);
                if (!add_panel(&gemm->tiles[part], arena, t, machine->workers[part], panel, adds, error))
                    return false;
            }
        }
    }
    return true;
}

/* ---- Running ---- */

/* Returns the tile as a dense matrix of the type that oneDNN is given. `rows` and `columns` are as it is stored. */
static const void *stage(const Gemm *gemm, const TensorSpec *tensor, void *data, Range rows, Range columns,
                         float *scratch)
{
    const Block from = block_at((Block){data, tensor->dtype, tensor->stride}, rows.begin, columns.begin);
    if (usable(&gemm->tiling, tensor, range_length(columns)))
        return from.data;
    gemm->kernels->move(&(Move){.to = {scratch, gemm->tiling.compute, range_length(columns)},
                                .from = from,
                                .rows = range_length(rows),
                                .width = range_length(columns)});
    return scratch;
}

static Block result_of(const Tiling *t, const Task *task)
{
    return (Block){task->operands->out[0], t->c.dtype, t->c.stride};
}

static Block partial_of(const Tiling *t, float *scratch)
{
    return (Block){scratch + t->offset[PARTIAL_RESULT], DTYPE_F32, t->n};
}

static void run_own(const Tiling *t, const Task *task, Block c)
{
    const Multiplication whole = {.a = {task->operands->in[0], t->a.dtype, t->a.stride},
                                  .b = {task->operands->in[1], t->b.dtype, t->b.stride},
                                  .c = c,
                                  .a_transposed = t->a_transposed,
                                  .b_transposed = t->b_transposed,
                                  .accumulate = t->accumulate && t->depth_parts == 1,
                                  .bias = task->operands->in[2]};
    const Box box = box_of(t, task->part);
    const Multiplication part = multiplication_part(&whole, box.rows, box.columns, box.depth);
    t->own->run(&part, task->scratch + t->offset[OWN_SCRATCH]);
}

static void run_tiles(const Gemm *gemm, const Task *task, Block c)
{
    const Tiling *t = &gemm->tiling;
    const TileList *tiles = &gemm->tiles[task->part];
    const float *bias = task->operands->in[2];
    float *result = task->scratch + t->offset[RESULT_TILE];
    const void *b = NULL;
    for (const Tile *tile = tiles->items; tile < tiles->items + tiles->count; tile++) {
        const Box box = tile->box;
        if (tile->new_panel) {
            b = stage(gemm, &t->b, task->operands->in[1], t->b_transposed ? box.columns : box.depth,
                      t->b_transposed ? box.depth : box.columns, task->scratch + t->offset[STAGED_B]);
            b = primitive_ready_b(tile->matmul, b, task->scratch + t->offset[PACKED_B]);
        }
        const void *a = stage(gemm, &t->a, task->operands->in[0], t->a_transposed ? box.depth : box.rows,
                              t->a_transposed ? box.rows : box.depth, task->scratch + t->offset[STAGED_A]);
        const Block target = block_at(c, box.rows.begin, box.columns.begin);
        primitive_run(tile->matmul, tile->direct ? target.data : result, a, b);
        if (!tile->direct)
            gemm->kernels->move(&(Move){.to = target,
                                        .from = {result, DTYPE_F32, range_length(box.columns)},
                                        .rows = range_length(box.rows),
                                        .width = range_length(box.columns),
                                        .bias = bias ? bias + box.columns.begin : NULL,
                                        .accumulate = tile->adds});
    }
}

void gemm_run(const Gemm *gemm, const Task *task)
{
    const Tiling *t = &gemm->tiling;
    const Block c = t->depth_parts > 1 ? partial_of(t, task->scratch) : result_of(t, task);
    if (t->own)
        run_own(t, task, c);
    else
        run_tiles(gemm, task, c);
}

void gemm_finish(const Gemm *gemm, const Task *task)
{
    const Tiling *t = &gemm->tiling;
    for (int part = 0; t->depth_parts > 1 && part < t->depth_parts; part++)
        gemm->kernels->move(&(Move){.to = result_of(t, task),
                                    .from = partial_of(t, task->scratch + part * task->scratch_floats),
                                    .rows = t->m,
                                    .width = t->n,
                                    .accumulate = t->accumulate || part > 0});
}
