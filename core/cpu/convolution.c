/* A tile is some filters over a box of pixels. Its input is copied into scratch, which pads it and widens bf16, and its
 * result gains the bias and is rounded on the way out. Tiles with the same filters come together, so that those are
 * packed once. In between is oneDNN's convolution; or in fp32, where there are channels enough, its matrix products
 * within Winograd's transforms. */
#include "core/cpu/convolution.h"

#include <string.h>

enum {
    THREADED_WORK = 1 << 20, /* multiplications that are worth a thread */
    TILE_FILTERS = 128,
    TILE_WIDTH = 64,
    TILE_BYTES = 512 << 10, /* of its input, roughly */
    GRAIN = 64,             /* oneDNN's blocks of channels are at most this wide */
    WINOGRAD_CHANNELS = 16, /* with fewer, in or out, the transforms cost more than they save */
    WINOGRAD_PATCHES = 64,  /* in a tile */
};

/* The regions of a part's scratch. */
enum { PIXELS, WIDE_FILTERS, PACKED_FILTERS, PIXEL_PLANES, PRODUCT_PLANES, RESULT, REGION_COUNT };

/* All that follows from the shapes. */
typedef struct {
    ConvolutionShape whole, tile; /* the second at most */
    int64_t down, across, count;  /* tiles */
    int parts;
    bool winograd;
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

/* Those that are worked out for a range of them, which Winograd's patches may overhang. */
static int64_t extent_made(const Tiling *t, Range range)
{
    return round_up(range_length(range), t->winograd ? WINOGRAD_STEP : 1);
}

/* The line between planes keeps them out of each other's sets in the cache. */
static int64_t plane_floats(int64_t rows, int64_t width)
{
    return round_up(rows * width, 16) + 16;
}

static void lay_out_scratch(Tiling *t, DType filters)
{
    ConvolutionShape *tile = &t->tile;
    const int64_t bytes = dtype_bytes(tile->operands), planes = t->winograd ? 4 * WINOGRAD_PLANES : 0;
    const int64_t patches = tile->height * tile->width / WINOGRAD_STEP / WINOGRAD_STEP;
    tile->packed_bytes = t->winograd ? planes * plane_floats(tile->out, tile->in)
                                     : round_up(tile->out, GRAIN) * round_up(tile->in, GRAIN) * 9 * bytes;
    const int64_t bytes_of[REGION_COUNT] = {
        [PIXELS] = extent_read(t, tile->height) * extent_read(t, tile->width) * tile->in * bytes,
        [WIDE_FILTERS] = filters == tile->operands ? 0 : tile->out * tile->in * 9 * bytes,
        [PACKED_FILTERS] = tile->packed_bytes,
        [PIXEL_PLANES] = planes * plane_floats(patches, tile->in),
        [PRODUCT_PLANES] = planes * plane_floats(patches, tile->out),
        [RESULT] = tile->height * tile->width * tile->out * 4};
    for (int region = 0; region < REGION_COUNT; region++)
        t->offset[region + 1] = t->offset[region] + round_up(bytes_of[region], BUFFER_ALIGNMENT) / 4;
}

static Tiling tiling_of(const GemmMachine *machine, const KernelSpec *spec)
{
    const int64_t *result = spec->out[0].shape.dim, in = shape_width(spec->in[0].shape);
    const DType compute = spec->in[0].dtype == DTYPE_BF16 && machine->native_bf16 ? DTYPE_BF16 : DTYPE_F32;
    const int64_t bytes = dtype_bytes(compute), stride = spec->attributes.convolution.halves ? 2 : 1;
    Tiling t = {.whole = {result[0], result[1], in, result[2], stride, .operands = compute}};
    const int threads = (int)fmax(1, fmin(machine->threads, op_descriptor(spec->op)->flops(spec) / 2 / THREADED_WORK));

    t.winograd = compute == DTYPE_F32 && stride == 1 && int_min(in, t.whole.out) >= WINOGRAD_CHANNELS;

    const int64_t step = t.winograd ? WINOGRAD_STEP : 1;
    ConvolutionShape *tile = &t.tile;
    *tile = t.whole;
    tile->out = even_piece(t.whole.out, TILE_FILTERS, 16);
    tile->width = even_piece(round_up(t.whole.width, step), TILE_WIDTH, step);
    t.across = divide_up(t.whole.width, tile->width);
    const int64_t per_band = t.across * divide_up(t.whole.out, tile->out);
    const int64_t cached =
        t.winograd ? WINOGRAD_PATCHES / (tile->width / step) * step
                   : int_max(4, TILE_BYTES / (extent_read(&t, tile->width) * stride * int_max(in, tile->out) * bytes));
    const int64_t bands = round_up(divide_up(t.whole.height, cached), divide_up(threads, per_band));
    tile->height = round_up(divide_up(t.whole.height, bands), step);
    t.down = divide_up(t.whole.height, tile->height);
    t.count = t.down * per_band;
    t.parts = (int)int_min(threads, t.count);
    lay_out_scratch(&t, spec->in[1].dtype);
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
    shape.height = extent_made(t, tile->rows);
    shape.width = extent_made(t, tile->columns);
    shape.out = range_length(tile->filters);
    const MatmulShape plane = {shape.height * shape.width / WINOGRAD_STEP / WINOGRAD_STEP,
                               shape.out,
                               shape.in,
                               DTYPE_F32,
                               DTYPE_F32,
                               .b_transposed = true};
    return t->winograd ? worker_matmul(&tile->primitive, worker, plane, error)
                       : worker_convolution(&tile->primitive, worker, shape, error);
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

static Planes planes_at(const Tiling *t, const Task *task, int region, int64_t rows, int64_t width)
{
    return (Planes){task->scratch + t->offset[region], width, plane_floats(rows, width)};
}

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
    if (!t->winograd)
        return primitive_ready_b(tile->primitive, filters.data, task->scratch + t->offset[PACKED_FILTERS]);
    const Planes planes = planes_at(t, task, PACKED_FILTERS, range_length(tile->filters), t->whole.in);
    convolution->kernels->winograd->filters(planes, filters.data, range_length(tile->filters));
    return planes.data;
}

static void stage_pixels(const CpuConvolution *convolution, const Tile *tile, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const int64_t *image = task->spec->in[0].shape.dim, in = t->whole.in, border = t->whole.stride == 1;
    const int64_t top = tile->rows.begin * t->whole.stride - border,
                  left = tile->columns.begin * t->whole.stride - border;
    const int64_t height = extent_read(t, extent_made(t, tile->rows)),
                  width = extent_read(t, extent_made(t, tile->columns));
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

static void multiply_planes(const CpuConvolution *convolution, const Tile *tile, const Task *task)
{
    const Tiling *t = &convolution->tiling;
    const int64_t down = extent_made(t, tile->rows) / WINOGRAD_STEP,
                  across = extent_made(t, tile->columns) / WINOGRAD_STEP;
    const Planes filters = planes_at(t, task, PACKED_FILTERS, range_length(tile->filters), t->whole.in);
    const Planes pixels = planes_at(t, task, PIXEL_PLANES, down * across, t->whole.in);
    const Planes products = planes_at(t, task, PRODUCT_PLANES, down * across, range_length(tile->filters));
    convolution->kernels->winograd->pixels(pixels, task->scratch + t->offset[PIXELS], down, across);
    for (int64_t i = 0; i < WINOGRAD_PLANES; i++)
        primitive_run(tile->primitive, products.data + i * products.stride, pixels.data + i * pixels.stride,
                      filters.data + i * filters.stride);
    convolution->kernels->winograd->products(task->scratch + t->offset[RESULT], products, down, across);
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
                    .from = block_at(from, (row - tile->rows.begin) * extent_made(t, tile->columns), 0),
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
        if (t->winograd)
            multiply_planes(convolution, tile, task);
        else
            primitive_run(tile->primitive, task->scratch + t->offset[RESULT], task->scratch + t->offset[PIXELS],
                          filters);
        store_result(convolution, tile, task);
    }
}
