/* A few rows times a transposed b, as in decoding. Each number of b is used so seldom that it is read where it lies,
 * for dot products along the rows of both. */
#include "core/cpu/kernels/dots.h"

enum { DOT_ROWS = 4, DOT_COLUMNS = 2, ROWS_AHEAD = 4 };

ALWAYS_INLINE void add_products(Real sums[DOT_ROWS][DOT_COLUMNS], const Row *a, const Row *b, int rows, Span span)
{
    const Real left = load(b[0], span), right = load(b[1], span);
    UNROLLED_FOR (int r = 0; r < rows; r++) {
        Real of_a = load(a[r], span);
        KEEP_IN_REGISTER(of_a);
        sums[r][0] += of_a * left;
        sums[r][1] += of_a * right;
    }
}

/* `rows` and `bf16` are constants wherever this is inlined. Past an edge, the last row or column is done again. */
ALWAYS_INLINE void dot_tile(const Multiplication *p, int64_t row, int64_t column, int rows, bool bf16)
{
    const Matrix of_a = {{p->a.data, bf16}, p->a.stride}, of_b = {{p->b.data, bf16}, p->b.stride};
    Row a[DOT_ROWS], b[DOT_COLUMNS];
    Real sums[DOT_ROWS][DOT_COLUMNS] = {0};
    UNROLLED_FOR (int r = 0; r < rows; r++)
        a[r] = row_of(of_a, int_min(row + r, p->m - 1));
    UNROLLED_FOR (int c = 0; c < DOT_COLUMNS; c++)
        b[c] = row_of(of_b, int_min(column + c, p->n - 1));
    /* The tiles of a column take turns to ask for a row of b that is soon needed. */
    const Row soon = row_of(of_b, int_min(column + ROWS_AHEAD + row / DOT_ROWS % DOT_COLUMNS, p->n - 1));
    const int64_t whole = p->k / LANES * LANES;
    if (__builtin_expect(whole < p->k, 0))
        add_products(sums, a, b, rows, (Span){whole, p->k - whole});
    for (int64_t at = 0; at < whole; at += LANES) {
        __builtin_prefetch(soon.data + at * (bf16 ? 2 : 4));
        add_products(sums, a, b, rows, (Span){at, LANES});
    }
    const Matrix c = {{p->c.data, p->c.dtype == DTYPE_BF16}, p->c.stride};
    UNROLLED_FOR (int r = 0; r < rows; r += 2) {
        const Real dots = lane_sums(sums[r][0], sums[r][1], sums[r + 1][0], sums[r + 1][1]);
        UNROLLED_FOR (int i = 0; i < 4; i++)
            if (row + r + i / 2 < p->m && column + i % 2 < p->n)
                set_element(row_of(c, row + r + i / 2), column + i % 2,
                            dots[i] + (p->bias ? p->bias[column + i % 2] : 0));
    }
}

ALWAYS_INLINE void dot_all(const Multiplication *p, bool bf16)
{
    for (int64_t column = 0; column < p->n; column += DOT_COLUMNS) {
        for (int64_t row = 0; row < p->m; row += DOT_ROWS) {
            if (p->m - row > 2)
                dot_tile(p, row, column, DOT_ROWS, bf16);
            else
                dot_tile(p, row, column, 2, bf16);
        }
    }
}

void FOR_ISA(multiply_by_dots)(const Multiplication *product)
{
    if (product->a.dtype == DTYPE_BF16)
        dot_all(product, true);
    else
        dot_all(product, false);
}
