/* Moments, pairs of points, and the Frechet distance. Matrices are row-major, which BLAS and LAPACK see transposed. */
#include "cmd/score/statistics.h"

#include "core/base/integer.h"
#include "core/base/philox.h"

#include <assert.h>

/* Fortran's interface is the one that every BLAS and LAPACK has. The lengths of the letters come last. */
// NOLINTBEGIN(readability-identifier-naming)
void dgemm_(const char *turn_a, const char *turn_b, const int *m, const int *n, const int *k, const double *alpha,
            const double *a, const int *a_stride, const double *b, const int *b_stride, const double *beta, double *c,
            const int *c_stride, size_t, size_t);
void dsyrk_(const char *half, const char *turn, const int *n, const int *k, const double *alpha, const double *a,
            const int *a_stride, const double *beta, double *c, const int *c_stride, size_t, size_t);
void dsyevd_(const char *job, const char *half, const int *n, double *a, const int *a_stride, double *values,
             double *work, const int *work_size, int *whole_work, const int *whole_work_size, int *info, size_t,
             size_t);
// NOLINTEND(readability-identifier-naming)

enum { BLOCK = 256 }; /* points that are multiplied at once */

struct Cloud {
    Arena *arena;
    int64_t offered, seen, size, width;
    uint64_t seed;

    /* Points are measured from the first, so that a large mean does not swamp a small variance. */
    double *origin, *mean; /* the second is a sum until the cloud is settled */
    double *covariance;    /* likewise */
    double *pending;       /* points that it still lacks */
    int64_t pending_count;

    double *points; /* those that are compared */
    int64_t count, drawn;

    bool settled;
    double *squares, *radii; /* each such point's squared length, and its ball's squared radius */
    double kernel_mean;      /* over their distinct pairs */
    double *root;            /* with root^T root as the covariance; NULL until it is needed */
};

int64_t draw_evenly(uint64_t seed, int64_t index, int64_t count, int64_t total)
{
    const Range stretch = range_part(total, 1, index, count);
    assert(range_length(stretch) > 0);
    return stretch.begin + philox_draw(seed, PURPOSE_SUBSET, (uint64_t)index, 0).word[0] % range_length(stretch);
}

/* out [a_rows, b_rows] is the dot product of each row of a with each of b. */
static void dot_rows(double *out, const double *a, int64_t a_rows, const double *b, int64_t b_rows, int64_t width)
{
    const int m = (int)b_rows, n = (int)a_rows, k = (int)width;
    dgemm_("T", "N", &m, &n, &k, &(double){1}, b, &k, a, &k, &(double){0}, out, &m, 1, 1);
}

/* ---- Taking points in ---- */

Cloud *cloud_new(Arena *arena, int64_t offered, int64_t width, uint64_t seed)
{
    Cloud *cloud = ARENA_NEW(arena, Cloud, 1);
    *cloud = (Cloud){.arena = arena,
                     .offered = offered,
                     .width = width,
                     .seed = seed,
                     .origin = ARENA_NEW(arena, double, width),
                     .mean = ARENA_NEW(arena, double, width),
                     .covariance = ARENA_NEW(arena, double, (width * width)),
                     .pending = ARENA_NEW(arena, double, (BLOCK * width)),
                     .points = ARENA_NEW(arena, double, (int_min(offered, MOST_COMPARED) * width))};
    return cloud;
}

static void take_pending(Cloud *cloud)
{
    const int n = (int)cloud->width, k = (int)cloud->pending_count;
    dsyrk_("U", "N", &n, &k, &(double){1}, cloud->pending, &n, &(double){1}, cloud->covariance, &n, 1, 1);
    cloud->pending_count = 0;
}

static void add_point(Cloud *cloud, const float *point, bool is_compared)
{
    double *away = cloud->pending + cloud->pending_count++ * cloud->width;
    for (int64_t i = 0; i < cloud->width; i++) {
        cloud->origin[i] = cloud->size == 0 ? point[i] : cloud->origin[i];
        away[i] = point[i] - cloud->origin[i];
        cloud->mean[i] += away[i];
        if (is_compared)
            cloud->points[cloud->count * cloud->width + i] = point[i];
    }
    cloud->size++;
    cloud->count += is_compared;
    if (cloud->pending_count == BLOCK)
        take_pending(cloud);
}

void cloud_add(Cloud *cloud, const float *points, int64_t count)
{
    const int64_t wanted = int_min(cloud->offered, MOST_COMPARED);
    for (const float *point = points; point < points + count * cloud->width; point += cloud->width, cloud->seen++) {
        const bool is_drawn =
            cloud->drawn < wanted && cloud->seen == draw_evenly(cloud->seed, cloud->drawn, wanted, cloud->offered);
        cloud->drawn += is_drawn;
        if (!isnan(*point))
            add_point(cloud, point, is_drawn);
    }
}

int64_t cloud_size(const Cloud *cloud)
{
    return cloud->size;
}

/* ---- Pairs of points ---- */

typedef struct {
    int64_t i, j;
    double kernel, distance; /* the second is squared */
    double rounding;         /* more than that can be off by */
} Pair;

/* Every point of `a` with every point of `b`; or if they are one cloud, each distinct pair once. */
static void each_pair(const Cloud *a, const Cloud *b, void (*visit)(void *context, Pair pair), void *context)
{
    Arena arena = {0};
    double *dots = ARENA_NEW(&arena, double, (BLOCK * BLOCK));
    const int64_t width = a->width;
    for (int64_t row = 0; row < a->count; row += BLOCK) {
        for (int64_t column = a == b ? row : 0; column < b->count; column += BLOCK) {
            const int64_t rows = int_min(BLOCK, a->count - row), columns = int_min(BLOCK, b->count - column);
            dot_rows(dots, a->points + row * width, rows, b->points + column * width, columns, width);
            for (int64_t at = 0; at < rows * columns; at++) {
                const int64_t i = row + at / columns, j = column + at % columns;
                const double squares = a->squares[i] + b->squares[j], base = dots[at] / (double)width + 1;
                if (a != b || i < j)
                    visit(context, (Pair){i, j, base * base * base, squares - 2 * dots[at], 1e-12 * squares});
            }
        }
    }
    arena_free(&arena);
}

typedef struct {
    double (*nearest)[NEIGHBOURS]; /* for each point, in rising order */
    double kernel_sum;
} Within;

static void offer_neighbour(double nearest[NEIGHBOURS], double distance)
{
    for (int place = NEIGHBOURS - 1; place >= 0 && distance < nearest[place]; place--) {
        if (place + 1 < NEIGHBOURS)
            nearest[place + 1] = nearest[place];
        nearest[place] = distance;
    }
}

static void visit_within(void *context, Pair pair)
{
    Within *within = context;
    within->kernel_sum += pair.kernel;
    offer_neighbour(within->nearest[pair.i], pair.distance);
    offer_neighbour(within->nearest[pair.j], pair.distance);
}

static void settle_pairs(Cloud *cloud)
{
    Within within = {.nearest = arena_alloc(cloud->arena, (size_t)cloud->count, sizeof *within.nearest)};
    cloud->squares = ARENA_NEW(cloud->arena, double, cloud->count);
    cloud->radii = ARENA_NEW(cloud->arena, double, cloud->count);
    for (int64_t i = 0; i < cloud->count; i++) {
        const double *point = cloud->points + i * cloud->width;
        dot_rows(&cloud->squares[i], point, 1, point, 1, cloud->width);
        for (int place = 0; place < NEIGHBOURS; place++)
            within.nearest[i][place] = INFINITY;
    }
    each_pair(cloud, cloud, visit_within, &within);
    for (int64_t i = 0; i < cloud->count; i++)
        cloud->radii[i] = within.nearest[i][NEIGHBOURS - 1];
    cloud->kernel_mean = 2 * within.kernel_sum / (double)(cloud->count * (cloud->count - 1));
}

static void settle(Cloud *cloud)
{
    if (cloud->settled)
        return;
    cloud->settled = true;
    take_pending(cloud);
    const int64_t width = cloud->width;
    const double size = (double)cloud->size, *sums = cloud->mean;
    for (int64_t i = 0; i < width; i++)
        for (int64_t j = 0; j <= i; j++)
            cloud->covariance[j * width + i] = cloud->covariance[i * width + j] =
                (cloud->covariance[i * width + j] - sums[i] * sums[j] / size) / (size - 1);
    for (int64_t i = 0; i < width; i++)
        cloud->mean[i] = cloud->origin[i] + sums[i] / size;
    settle_pairs(cloud);
}

typedef struct {
    const Cloud *made, *real;
    bool *is_realistic;             /* by sample: it is inside some real ball */
    bool *is_recalled, *is_covered; /* by real point: it is inside some sample's ball; its own holds a sample */
    double kernel_sum, insides;
} Between;

/* A point on a ball's very edge, as a copy of a training picture can be, is outside. */
static void visit_between(void *context, Pair pair)
{
    Between *between = context;
    const bool in_real = pair.distance + pair.rounding < between->real->radii[pair.j];
    between->kernel_sum += pair.kernel;
    between->insides += in_real;
    between->is_realistic[pair.i] |= in_real;
    between->is_covered[pair.j] |= in_real;
    between->is_recalled[pair.j] |= pair.distance + pair.rounding < between->made->radii[pair.i];
}

static double share_true(const bool *flags, int64_t count)
{
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += flags[i];
    return (double)sum / (double)count;
}

static void compare_pairs(Scores *scores, Arena *arena, const Cloud *made, const Cloud *real)
{
    Between between = {made, real, ARENA_NEW(arena, bool, made->count), ARENA_NEW(arena, bool, real->count),
                       .is_covered = ARENA_NEW(arena, bool, real->count)};
    each_pair(made, real, visit_between, &between);
    scores->kd = made->kernel_mean + real->kernel_mean - 2 * between.kernel_sum / (double)(made->count * real->count);
    scores->precision = share_true(between.is_realistic, made->count);
    scores->recall = share_true(between.is_recalled, real->count);
    scores->density = between.insides / (double)(NEIGHBOURS * made->count);
    scores->coverage = share_true(between.is_covered, real->count);
}

/* ---- The Frechet distance ---- */

/* Gives the roots of a symmetric matrix's eigenvalues, with 0 for a negative one. The matrix is spoiled, or else its
 * rows become the eigenvectors. */
static bool eigenvalue_roots(double **out, Arena *arena, double *matrix, int64_t width, bool vectors, Error *error)
{
    const int n = (int)width, size = 1 + 6 * n + 2 * n * n, whole_size = 3 + 5 * n;
    int info = 0;
    double *values = *out = ARENA_NEW(arena, double, n);
    dsyevd_(vectors ? "V" : "N", "U", &n, matrix, &n, values, ARENA_NEW(arena, double, size), &size,
            ARENA_NEW(arena, int, whole_size), &whole_size, &info, 1, 1);
    for (int i = 0; i < n; i++)
        values[i] = sqrt(fmax(values[i], 0));
    return info == 0 || error_system(error, "LAPACK found no eigenvalues for the features' covariance (%d)", info);
}

static bool find_root(Cloud *cloud, Arena *arena, Error *error)
{
    const int64_t width = cloud->width;
    double *roots = NULL;
    cloud->root = arena_copy(cloud->arena, cloud->covariance, (size_t)(width * width) * sizeof(double));
    if (!eigenvalue_roots(&roots, arena, cloud->root, width, true, error))
        return false;
    for (int64_t i = 0; i < width * width; i++)
        cloud->root[i] *= roots[i / width];
    return true;
}

/* With C = R^T R, the symmetric R D R^T has the eigenvalues of C D. */
static bool frechet_distance(double *out, Arena *arena, const Cloud *made, Cloud *real, Error *error)
{
    const int64_t width = made->width;
    if (!real->root && !find_root(real, arena, error))
        return false;
    double *half = ARENA_NEW(arena, double, (width * width)), *whole = ARENA_NEW(arena, double, (width * width)),
           *roots = NULL;
    dot_rows(half, real->root, width, made->covariance, width, width);
    dot_rows(whole, half, width, real->root, width, width);
    if (!eigenvalue_roots(&roots, arena, whole, width, false, error))
        return false;
    double sum = 0;
    for (int64_t i = 0; i < width; i++)
        sum += pow(made->mean[i] - real->mean[i], 2) + made->covariance[i * width + i] +
               real->covariance[i * width + i] - 2 * roots[i];
    *out = fmax(sum, 0);
    return true;
}

bool clouds_compare(Scores *out, Cloud *made, Cloud *real, Error *error)
{
    *out = (Scores){.samples = made->size, .reference_samples = real->size};
    settle(made);
    settle(real);
    Arena arena = {0};
    compare_pairs(out, &arena, made, real);
    const bool found = frechet_distance(&out->fd, &arena, made, real, error);
    arena_free(&arena);
    return found;
}
