/* A tile is some filters over a box of pixels. Its input is copied into scratch, which pads it and widens bf16, and its
 * result gains the bias and is rounded on the way out. Tiles with the same filters come together, so that those are
 * packed once. */
#include "core/cpu/convolution.h"

#include <string.h>

enum {
    THREADED_WORK = 1 << 20, /* multiplications that are worth a thread */
    TILE_FILTERS = 128,
    TILE_WIDTH = 64,
    TILE_BYTES = 512 << 10, /* of its input, roughly */
    GRAIN = 64,             /* oneDNN's blocks of channels are at most this wide */
};

/* The regions of a part's scratch. */
enum { PIXELS, WIDE_FILTERS, PACKED_FILTERS, RESULT, REGION_COUNT };

/* All that follows from the shapes. */
typedef struct {
    ConvolutionShape whole, tile; /* the second at most */
    int64_t down, across, count;  /* tiles */
    int parts;
    int64_t offset[REGION_COUNT + 1]; /* in floats */
} Tiling;

typedef struct {
    Range rows, columns, filters; /* of the result */
    Primitive *primitive;
    bool packs; /* its filters are not ready from the tile before */
} Tile;

struct CpuConvolution {
    Tiling tiling;
    const KernelSet *kernels;
    Tile *tiles;
};

/* How many of the input's rows, or columns, make so many of the result's. */
static int64_t extent_read(const Tiling *t, int64_t count)
{
    return (count - 1) * t->whole.stride + 3;
}

static Tiling tiling_of(const GemmMachine *machine, const KernelSpec *spec)
{
    const int64_t *result = spec->out[0].shape.dim, in = shape_width(spec->in[0].shape);
    const DType compute = spec->in[0].dtype == DTYPE_BF16 && machine->native_bf16 ? DTYPE_BF16 : DTYPE_F32;
    const int64_t bytes = dtype_bytes(compute), stride = spec->attributes.convolution.halves ? 2 : 1;
    Tiling t = {.whole = {result[0], result[1], in, result[2], stride, compute}};
    const int threads = (int)fmax(1, fmin(machine->threads, op_descriptor(spec->op)->flops(spec) / 2 / THREADED_WORK));

    ConvolutionShape *tile = &t.tile;
    *tile = t.whole;
    tile->out = even_piece(t.whole.out, TILE_FILTERS, 16);
    tile->width = even_piece(t.whole.width, TILE_WIDTH, 1);
    t.across = divide_up(t.whole.width, tile->width);
    const int64_t per_band = t.across * divide_up(t.whole.out, tile->out);
    const int64_t cached =
        int_max(4, TILE_BYTES / (extent_read(&t, tile->width) * stride * int_max(in, tile->out) * bytes));
    tile->height = divide_up(t.whole.height, round_up(divide_up(t.whole.height, cached), divide_up(threads, per_band)));
    tile->packed_bytes = round_up(tile->out, GRAIN) * round_up(in, GRAIN) * 9 * bytes;
    t.down = divide_up(t.whole.height, tile->height);
    t.count = t.down * per_band;
    t.parts = (int)int_min(threads, t.count);

    const int64_t bytes_of[REGION_COUNT] = {
        [PIXELS] = extent_read(&t, tile->height) * extent_read(&t, tile->width) * in * bytes,
        [WIDE_FILTERS] = spec->in[1].dtype == compute ? 0 : tile->out * in * 9 * bytes,
        [PACKED_FILTERS] = tile->packed_bytes,
        [RESULT] = tile->height * tile->width * tile->out * 4};
    for (int region = 0; region < REGION_COUNT; region++)
        t.offset[region + 1] = t.offset[region] + round_up(bytes_of[region], BUFFER_ALIGNMENT) / 4;
    return t;
}

int convolution_parts(const GemmMachine *machine, const KernelSpec *spec)
{
    return tiling_of(machine, spec).parts;
}

int64_t convolution_scratch(const GemmMachine *machine, const KernelSpec *spec)
{
    return tiling_of(machine, spec).offset[REGION_COUNT];
}

static bool prepare_tile(Tile *tile, const Tiling *t, int64_t number, Worker *worker, Error *error)
{
    const int64_t boxes = t->down * t->across, box = number % boxes;
    *tile = (Tile){.rows = range_piece(box / t->across * t->tile.height, t->tile.height, t->whole.height),
                   .columns = range_piece(box % t->across * t->tile.width, t->tile.width, t->whole.width),
                   .filters = range_piece(number / boxes * t->tile.out, t->tile.out, t->whole.out)};
    ConvolutionShape shape = t->tile;
    shape.height = range_length(tile->rows);
    shape.width = range_length(tile->columns);
    shape.out = range_length(tile->filters);
    return worker_convolution(&tile->primitive, worker, shape, error);
}

bool convolution_prepare(CpuConvolution **out, Arena *arena, const GemmMachine *machine, const KernelSpec *spec,
                         Error *error)
{
    CpuConvolution *convolution = *out = ARENA_NEW(arena, CpuConvolution, 1);
    const Tiling t = tiling_of(machine, spec);
    *convolution = (CpuConvolution){t, machine->kernels, ARENA_NEW(arena, Tile, t.count)};
    for (int part = 0; part < t.parts; part++) {
        const Range own = range_part(t.count, 1, part, t.parts);
        for (int64_t number = own.begin; number < own.end; number++) {
            Tile *tile = &convolution->tiles[number];
            if (!prepare_tile(tile, &t, number, machine->workers[part], error))
                return false;
            tile->packs = number == own.begin || tile->filters.begin != tile[-1].filters.begin ||
                          !primitives_share_b(tile[-1].primitive, tile->primitive);
        }
    }
    return true;
}

/* ---- Running ---- */

static const void *ready_filters(const CpuConvolution *convolution, const Tile *tile, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const int64_t depth = 9 * t->whole.in;
    Block filters = block_at((Block){task->operands->in[1], task->spec->in[1].dtype, depth}, tile->filters.begin, 0);
    if (filters.dtype != t->whole.operands) {
        const Block wide = {task->scratch + t->offset[WIDE_FILTERS], t->whole.operands, depth};
        convolution->kernels->move(&(Move){wide, filters, range_length(tile->filters), .width = depth});
        filters = wide;
    }
    return primitive_ready_b(tile->primitive, filters.data, task->scratch + t->offset[PACKED_FILTERS]);
}

static void stage_pixels(const CpuConvolution *convolution, const Tile *tile, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const int64_t *image = task->spec->in[0].shape.dim, in = t->whole.in, border = t->whole.stride == 1;
    const int64_t top = tile->rows.begin * t->whole.stride - border,
                  left = tile->columns.begin * t->whole.stride - border;
    const int64_t height = extent_read(t, range_length(tile->rows)),
                  width = extent_read(t, range_length(tile->columns));
    const Range rows = {int_max(top, 0), int_min(top + height, image[0])};
    const Range columns = {int_max(left, 0), int_min(left + width, image[1])};
    const Block from = {task->operands->in[0], task->spec->in[0].dtype, image[1] * in};
    const Block to = {task->scratch + t->offset[PIXELS], t->whole.operands, width * in};
    if (range_length(rows) < height || range_length(columns) < width)
        memset(to.data, 0, (size_t)(height * width * in * dtype_bytes(to.dtype)));
    convolution->kernels->move(&(Move){.to = block_at(to, rows.begin - top, (columns.begin - left) * in),
                                       .from = block_at(from, rows.begin, columns.begin * in),
                                       .rows = range_length(rows),
                                       .width = range_length(columns) * in});
}

static void store_result(const CpuConvolution *convolution, const Tile *tile, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const int64_t width = range_length(tile->columns), filters = range_length(tile->filters);
    const Block from = {task->scratch + t->offset[RESULT], DTYPE_F32, filters};
    const Block to = {task->operands->out[0], task->spec->out[0].dtype, t->whole.out};
    for (int64_t row = tile->rows.begin; row < tile->rows.end; row++)
        convolution->kernels->move(
            &(Move){.to = block_at(to, row * t->whole.width + tile->columns.begin, tile->filters.begin),
                    .from = block_at(from, (row - tile->rows.begin) * width, 0),
                    .rows = width,
                    .width = filters,
                    .bias = (const float *)task->operands->in[2] + tile->filters.begin});
}

void convolution_run(const CpuConvolution *convolution, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const Range own = range_part(t->count, 1, task->part, t->parts);
    const void *filters = NULL;
    for (const Tile *tile = convolution->tiles + own.begin; tile < convolution->tiles + own.end; tile++) {
        filters = tile->packs ? ready_filters(convolution, tile, task) : filters;
        stage_pixels(convolution, tile, task);
        primitive_run(tile->primitive, task->scratch + t->offset[RESULT], task->scratch + t->offset[PIXELS], filters);
        store_result(convolution, tile, task);
    }
}
