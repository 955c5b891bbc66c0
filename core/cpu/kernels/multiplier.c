/* Large matrix products in fp32, on one thread. Each level of the loops keeps one thing in one level of memory:
 *
 *     registers      a tile of c, TILE_HEIGHT by TILE_WIDTH
 *     first cache    the strip of a that the tile reads, TILE_HEIGHT by DEPTH
 *     second cache   a block of b, DEPTH by BLOCK_WIDTH, which passes every strip in turn
 *     third cache    all the strips, MOST_ROWS by DEPTH, which every block reads again
 *
 * Both operands are copied into the order in which the tile reads them. That copy also widens bf16, gathers strided
 * rows and transposes, so none of those costs a pass of its own. */
#include "core/cpu/kernels/dots.h"
#include "core/cpu/kernels/prefetch.h"
#include "core/cpu/kernels/transpose.h"

enum {
    TILE_HEIGHT = 6,
    TILE_WIDTH = 2 * LANES,
    DEPTH = 256,
    BLOCK_WIDTH = 192,
    BLOCK_FLOATS = DEPTH * BLOCK_WIDTH,
    MOST_ROWS = 2304,
    MOST_SUMS = 1 << 21, /* floats of c that are kept in scratch until they can be rounded */
    /* Both paddings stagger the cache's banks and sets. A strip's also takes what its last vector spills. */
    STRIP_STRIDE = DEPTH + 8,
    STRIP_FLOATS = TILE_HEIGHT * STRIP_STRIDE + 16,
    ROWS_AT_ONCE = 8,
    FEW_ROWS = 32, /* with no more rows of a, copying b does not pay */
};

ALWAYS_INLINE Matrix matrix_at(Block block, int64_t row, int64_t column)
{
    return (Matrix){{block_at(block, row, column).data, block.dtype == DTYPE_BF16}, block.stride};
}

/* ---- Copying the operands ---- */

/* A strip of a plain a keeps its rows. */
static void pack_strip(float *strip, Matrix a, int64_t rows, int64_t depth)
{
    for (int64_t r = 0; r < rows; r++)
        copy_row(floats(strip + r * STRIP_STRIDE), row_of(a, r), depth);
}

/* Strips of a transposed a keep its order too: TILE_HEIGHT numbers for each step of depth. Reading a few whole rows
 * at a time suits the prefetcher, and fills whole lines of each strip. */
static void pack_turned_strips(float *strips, Matrix a, int64_t rows, int64_t depth)
{
    for (int64_t first = 0; first < depth; first += ROWS_AT_ONCE) {
        const Matrix some = {row_of(a, first), a.stride};
        const int64_t count = int_min(ROWS_AT_ONCE, depth - first);
        float *to = strips + first * TILE_HEIGHT;
        int64_t r = 0;
        for (; (int)LANES >= TILE_HEIGHT && count == ROWS_AT_ONCE && r + LANES <= rows;
             r += TILE_HEIGHT, to += STRIP_FLOATS)
            UNROLLED_FOR (int k = 0; k < ROWS_AT_ONCE; k++)
                *(UnalignedReal *)(to + k * TILE_HEIGHT) = load(some.first, (Span){k * a.stride + r, LANES});
        for (; r < rows; r += TILE_HEIGHT, to += STRIP_FLOATS)
            for (int64_t k = 0; k < count; k++)
                copy_row(floats(to + k * TILE_HEIGHT), row_from(row_of(some, k), r), int_min(TILE_HEIGHT, rows - r));
    }
}

/* A block of b is a panel [depth, TILE_WIDTH] for each tile, padded with zeros. */
ALWAYS_INLINE Real *panel_at(float *block, int64_t depth, int64_t k, int64_t column)
{
    return (Real *)(block + column / TILE_WIDTH * TILE_WIDTH * depth + k * TILE_WIDTH + column % TILE_WIDTH);
}

static void pack_block(float *block, Matrix b, int64_t depth, int64_t width)
{
    for (int64_t k = 0; k < depth; k++) {
        const Row row = row_of(b, k);
        int64_t column = 0;
        for (Real *to = panel_at(block, depth, k, 0); column + TILE_WIDTH <= width;
             column += TILE_WIDTH, to += 2 * depth) {
            to[0] = load(row, (Span){column, LANES});
            to[1] = load(row, (Span){column + LANES, LANES});
        }
        for (; column < round_up(width, TILE_WIDTH); column += LANES)
            *panel_at(block, depth, k, column) = column < width ? load(row, (Span){column, width - column}) : splat(0);
    }
}

static void pack_turned_block(float *block, Matrix b, int64_t depth, int64_t width)
{
    for (int64_t column = 0; column < round_up(width, TILE_WIDTH); column += LANES) {
        EACH_VECTOR (span, depth) {
            Real square[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                square[i] = column + i < width ? load(row_of(b, column + i), span) : splat(0);
            transpose_square(square);
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                if (i < span.left)
                    *panel_at(block, depth, span.at + i, column) = square[i];
        }
    }
}

/* ---- A strip times a block ---- */

/* to = strip * block + before + bias, where the last two may be absent. */
typedef struct {
    const float *strip, *block, *bias;
    Matrix to, before;
    int64_t rows, depth, width;
    Fetch next_a, next_b;
} Pass;

/* For a tile at an edge of c, or one that is rounded. */
static void store_tile(const Pass *pass, int64_t column, Real sums[TILE_HEIGHT][2])
{
    for (int64_t r = 0; r < pass->rows; r++) {
        const Row to = row_from(row_of(pass->to, r), column), before = row_from(row_of(pass->before, r), column);
        EACH_VECTOR (span, int_min(TILE_WIDTH, pass->width - column))
            store(to, span, sums[r][span.at / LANES] + load_any(before, span));
    }
}

/* `height` and `turned` are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tile(const Pass *pass, int64_t column, int height, bool turned)
{
    Real sums[TILE_HEIGHT][2], spilled[TILE_HEIGHT][2];
    const int64_t left = pass->width - column;
    const Real low = load_any(floats(pass->bias), (Span){column, left});
    const Real high = left > LANES ? load_any(floats(pass->bias), (Span){column + LANES, left - LANES}) : splat(0);
    UNROLLED_FOR (int r = 0; r < height; r++) {
        sums[r][0] = low;
        sums[r][1] = high;
        __builtin_prefetch(row_from(row_of(pass->to, r), column + TILE_WIDTH - 1).data);
    }
    const float *a = pass->strip;
    const Real *b = (const Real *)(pass->block + column * pass->depth);
#pragma GCC unroll 4
    for (int64_t k = pass->depth; k > 0; k--, a += turned ? TILE_HEIGHT : 1, b += 2) {
        UNROLLED_FOR (int r = 0; r < height; r++) {
            const float factor = a[turned ? r : r * STRIP_STRIDE];
            sums[r][0] += factor * b[0];
            sums[r][1] += factor * b[1];
        }
    }
    if (left < TILE_WIDTH || pass->rows < height || pass->to.first.bf16) {
        UNROLLED_FOR (int i = 0; i < 2 * height; i++)
            spilled[i / 2][i % 2] = sums[i / 2][i % 2];
        store_tile(pass, column, spilled);
        return;
    }
    const Matrix to = as_floats(pass->to), before = as_floats(pass->before);
    UNROLLED_FOR (int i = 0; i < 2 * height; i++) {
        const Span span = {column + (i % 2 ? LANES : 0), LANES};
        store(row_of(to, i / 2), span, sums[i / 2][i % 2] + load_any(row_of(before, i / 2), span));
    }
}

ALWAYS_INLINE void multiply_tiles(Pass *pass, int height, bool turned)
{
    for (int64_t column = 0; column < pass->width; column += TILE_WIDTH) {
        fetch_some(&pass->next_a);
        fetch_some(&pass->next_b);
        multiply_tile(pass, column, height, turned);
    }
}

ALWAYS_INLINE void multiply_strip(Pass *pass, bool turned)
{
    if (pass->rows > 4)
        multiply_tiles(pass, TILE_HEIGHT, turned);
    else if (pass->rows > 2)
        multiply_tiles(pass, 4, turned);
    else
        multiply_tiles(pass, 2, turned);
}

static __attribute__((noinline)) void multiply_plain_strip(Pass *pass)
{
    multiply_strip(pass, false);
}

static __attribute__((noinline)) void multiply_turned_strip(Pass *pass)
{
    multiply_strip(pass, true);
}

/* ---- The outer loops ---- */

/* A bf16 result is rounded once, so its sums wait in scratch from one stretch of depth to the next. */
static bool keeps_sums(const Multiplication *p)
{
    return p->c.dtype == DTYPE_BF16 && p->k > DEPTH;
}

static int64_t strips_floats(const Multiplication *p)
{
    return divide_up(int_min(p->m, MOST_ROWS), TILE_HEIGHT) * STRIP_FLOATS;
}

static int64_t multiplier_scratch(const Multiplication *p)
{
    return BLOCK_FLOATS + strips_floats(p) + (keeps_sums(p) ? int_min(MOST_SUMS, p->m * p->n) : 0);
}

static Block b_at(const Multiplication *p, int64_t k, int64_t column)
{
    return p->b_transposed ? block_at(p->b, column, k) : block_at(p->b, k, column);
}

static Fetch fetch_block(const Multiplication *p, Range depth, Range columns, int64_t tiles)
{
    if (range_length(depth) <= 0)
        return (Fetch){0};
    return fetch_of(b_at(p, depth.begin, columns.begin), range_length(p->b_transposed ? columns : depth),
                    range_length(p->b_transposed ? depth : columns), tiles);
}

/* One stretch of depth, of a product that has at most MOST_ROWS. */
static void multiply_stretch(const Multiplication *p, Range depth, float *scratch)
{
    float *block = scratch, *strips = block + BLOCK_FLOATS;
    const Block sums = keeps_sums(p) ? (Block){strips + strips_floats(p), DTYPE_F32, p->n} : p->c;
    const int64_t width = even_piece(p->n, BLOCK_WIDTH, TILE_WIDTH), strip_count = divide_up(p->m, TILE_HEIGHT);
    const Range deeper = range_piece(depth.end, range_length(depth), p->k);
    Pass pass = {.block = block, .depth = range_length(depth)};
    if (p->a_transposed) {
        pack_turned_strips(strips, matrix_at(p->a, depth.begin, 0), p->m, pass.depth);
        pass.next_a = fetch_of(block_at(p->a, deeper.begin, 0), range_length(deeper), p->m,
                               strip_count * divide_up(p->n, TILE_WIDTH));
    }
    for (int64_t column = 0; column < p->n; column += width) {
        pass.width = int_min(width, p->n - column);
        const int64_t tiles = divide_up(pass.width, TILE_WIDTH), further = column + width < p->n ? column + width : 0;
        pass.bias = p->bias && depth.begin == 0 ? p->bias + column : NULL;
        pass.next_b = fetch_block(p, further ? depth : deeper, range_piece(further, width, p->n), strip_count * tiles);
        (p->b_transposed ? pack_turned_block : pack_block)(block, matrix_at(b_at(p, depth.begin, column), 0, 0),
                                                           pass.depth, pass.width);
        for (int64_t row = 0; row < p->m; row += TILE_HEIGHT) {
            float *strip = strips + (p->a_transposed || width < p->n ? row / TILE_HEIGHT * STRIP_FLOATS : 0);
            pass.strip = strip;
            pass.rows = int_min(TILE_HEIGHT, p->m - row);
            pass.to = matrix_at(depth.end == p->k ? p->c : sums, row, column);
            pass.before = depth.begin > 0 ? matrix_at(sums, row, column)
                          : p->accumulate ? matrix_at(p->c, row, column)
                                          : (Matrix){0};
            if (!p->a_transposed && column == 0) {
                pack_strip(strip, matrix_at(p->a, row, depth.begin), pass.rows, pass.depth);
                pass.next_a = fetch_of(block_at(p->a, row + pass.rows, depth.begin),
                                       int_min(TILE_HEIGHT, p->m - row - pass.rows), pass.depth, tiles);
            } else if (!p->a_transposed && row + TILE_HEIGHT < p->m) {
                pass.next_a =
                    fetch_of((Block){strip + STRIP_FLOATS, DTYPE_F32, STRIP_STRIDE}, TILE_HEIGHT, pass.depth, tiles);
            }
            (p->a_transposed ? multiply_turned_strip : multiply_plain_strip)(&pass);
        }
    }
}

static void run_multiplier(const Multiplication *whole, float *scratch)
{
    if (whole->m <= FEW_ROWS && whole->b_transposed && !whole->a_transposed && !whole->accumulate) {
        FOR_ISA(multiply_by_dots)(whole);
        return;
    }
    const int64_t rows = even_piece(whole->m, MOST_ROWS, TILE_HEIGHT), depth = even_piece(whole->k, DEPTH, 16);
    const int64_t columns =
        keeps_sums(whole) ? even_piece(whole->n, MOST_SUMS / rows / BLOCK_WIDTH * BLOCK_WIDTH, BLOCK_WIDTH) : whole->n;
    for (int64_t row = 0; row < whole->m; row += rows) {
        for (int64_t column = 0; column < whole->n; column += columns) {
            const Multiplication part = multiplication_part(
                whole, range_piece(row, rows, whole->m), range_piece(column, columns, whole->n), (Range){0, whole->k});
            for (int64_t k = 0; k < whole->k; k += depth)
                multiply_stretch(&part, range_piece(k, depth, whole->k), scratch);
        }
    }
}

const Multiplier FOR_ISA(multiplier) = {.run = run_multiplier, .scratch = multiplier_scratch};
