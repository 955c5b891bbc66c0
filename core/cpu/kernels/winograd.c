/* Winograd's F(4 x 4, 3 x 3), after Lavin and Gray. Along an axis, pixels and filters are polynomials that are taken to
 * six points: 0, two pairs of opposite signs, and infinity. The usual pairs are 1 and 2; these lose fewer bits. Vectors
 * run along the channels. */
#include "core/cpu/kernels/kernel.h"

enum { POINTS = WINOGRAD_STEP + 2 };

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)

/* ---- Along one axis. Each works in place, on every `step`th vector. ---- */

ALWAYS_INLINE void spread_pixels(Real *x, int64_t step)
{
    const Real d0 = x[0], d1 = x[step], d2 = x[2 * step], d3 = x[3 * step], d4 = x[4 * step], d5 = x[5 * step];
    const Real near_even = d4 - FAR_2 * d2, near_odd = d3 - FAR_2 * d1;
    const Real far_even = d4 - NEAR_2 * d2, far_odd = d3 - NEAR_2 * d1;
    x[0] = NEAR_2 * FAR_2 * d0 - (NEAR_2 + FAR_2) * d2 + d4;
    x[step] = near_even + NEAR * near_odd;
    x[2 * step] = near_even - NEAR * near_odd;
    x[3 * step] = far_even + FAR * far_odd;
    x[4 * step] = far_even - FAR * far_odd;
    x[5 * step] = NEAR_2 * FAR_2 * d1 - (NEAR_2 + FAR_2) * d3 + d5;
}

/* The divisors of Lagrange's interpolation go here, where they are paid for least often. */
ALWAYS_INLINE void spread_taps(Real *x, int64_t step)
{
    const float near_share = 0.5F / (NEAR_2 * (NEAR_2 - FAR_2)), far_share = 0.5F / (FAR_2 * (FAR_2 - NEAR_2));
    const Real g0 = x[0], g1 = x[step], g2 = x[2 * step];
    const Real near_even = (g0 + NEAR_2 * g2) * near_share, far_even = (g0 + FAR_2 * g2) * far_share;
    x[0] = g0 * (1 / (NEAR_2 * FAR_2));
    x[step] = near_even + NEAR * near_share * g1;
    x[2 * step] = near_even - NEAR * near_share * g1;
    x[3 * step] = far_even + FAR * far_share * g1;
    x[4 * step] = far_even - FAR * far_share * g1;
    x[5 * step] = g2;
}

ALWAYS_INLINE void gather_products(Real *x, int64_t step)
{
    const Real near_even = x[step] + x[2 * step], near_odd = x[step] - x[2 * step];
    const Real far_even = x[3 * step] + x[4 * step], far_odd = x[3 * step] - x[4 * step];
    x[0] = x[0] + near_even + far_even;
    x[step] = NEAR * near_odd + FAR * far_odd;
    x[2 * step] = NEAR_2 * near_even + FAR_2 * far_even;
    x[3 * step] = NEAR * NEAR_2 * near_odd + FAR * FAR_2 * far_odd + x[5 * step];
}

/* ---- Along both ---- */

ALWAYS_INLINE void store_planes(Planes to, int64_t row, Span span, const Real *square)
{
    UNROLLED_FOR (int i = 0; i < POINTS; i++)
        UNROLLED_FOR (int j = 0; j < POINTS; j++)
            store(floats(to.data + (i * POINTS + j) * to.stride + row * to.width), span, square[i * POINTS + j]);
}

static void transform_filters(Planes to, const float *filters, int64_t count)
{
    for (int64_t filter = 0; filter < count; filter++) {
        EACH_VECTOR (span, to.width) {
            const float *taps = filters + (filter * to.width + span.at) * 9;
            Real square[WINOGRAD_PLANES];
            for (int64_t tap = 0; tap < 9; tap++) {
                Real across = {0};
                UNROLLED_FOR (int64_t lane = 0; lane < LANES; lane++)
                    across[lane] = lane < span.left ? taps[lane * 9 + tap] : 0;
                square[tap / 3 * POINTS + tap % 3] = across;
            }
            UNROLLED_FOR (int j = 0; j < 3; j++)
                spread_taps(square + j, POINTS);
            UNROLLED_FOR (int i = 0; i < WINOGRAD_PLANES; i += POINTS)
                spread_taps(square + i, 1);
            store_planes(to, filter, span, square);
        }
    }
}

static void transform_pixels(Planes to, const float *pixels, int64_t down, int64_t across)
{
    const int64_t line = (across * WINOGRAD_STEP + 2) * to.width;
    for (int64_t patch = 0; patch < down * across; patch++) {
        const float *corner = pixels + (patch / across * line + patch % across * to.width) * WINOGRAD_STEP;
        EACH_VECTOR (span, to.width) {
            Real square[WINOGRAD_PLANES];
            UNROLLED_FOR (int j = 0; j < POINTS; j++) {
                UNROLLED_FOR (int i = 0; i < POINTS; i++)
                    square[i * POINTS + j] = load(floats(corner + i * line + j * to.width), span);
                spread_pixels(square + j, POINTS);
            }
            UNROLLED_FOR (int i = 0; i < WINOGRAD_PLANES; i += POINTS)
                spread_pixels(square + i, 1);
            store_planes(to, patch, span, square);
        }
    }
}

static void transform_products(float *result, Planes from, int64_t down, int64_t across)
{
    const int64_t line = across * WINOGRAD_STEP * from.width;
    for (int64_t patch = 0; patch < down * across; patch++) {
        float *corner = result + (patch / across * line + patch % across * from.width) * WINOGRAD_STEP;
        EACH_VECTOR (span, from.width) {
            Real square[WINOGRAD_PLANES];
            UNROLLED_FOR (int j = 0; j < POINTS; j++) {
                UNROLLED_FOR (int i = 0; i < POINTS; i++)
                    square[i * POINTS + j] =
                        load(floats(from.data + (i * POINTS + j) * from.stride + patch * from.width), span);
                gather_products(square + j, POINTS);
            }
            UNROLLED_FOR (int64_t i = 0; i < WINOGRAD_STEP; i++) {
                gather_products(square + i * POINTS, 1);
                UNROLLED_FOR (int j = 0; j < WINOGRAD_STEP; j++)
                    store(floats(corner + i * line + j * from.width), span, square[i * POINTS + j]);
            }
        }
    }
}

const Winograd FOR_ISA(winograd) = {transform_filters, transform_pixels, transform_products};
