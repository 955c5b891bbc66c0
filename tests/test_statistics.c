/* A score's statistics, on points whose answers are known. */
#include "cmd/score/statistics.h"
#include "core/base/integer.h"
#include "tests/support/scratch.h"

#include <math.h>
#include <stdlib.h>

static Cloud *cloud_of(Scratch *scratch, const float *points, int64_t count, int64_t width)
{
    Cloud *cloud = cloud_new(&scratch->arena, count, width, 0);
    cloud_add(cloud, points, count);
    return cloud;
}

static Scores compare(Cloud *made, Cloud *real)
{
    Scores scores;
    Error error;
    assert_ok(clouds_compare(&scores, made, real, &error), error);
    return scores;
}

/* Sixteenths below 16, so that they can be moved and scaled with no rounding. */
static float *draw_points(Scratch *scratch, int64_t values, unsigned short seed)
{
    unsigned short random[3] = {seed, 2, 3};
    float *points = ARENA_NEW(&scratch->arena, float, values);
    for (int64_t i = 0; i < values; i++)
        points[i] = (float)(nrand48(random) % 256) / 16;
    return points;
}

static void assert_near(double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance))
        fail_msg("%.12g should be %.12g", got, wanted);
}

/* Points that are twice as far from their mean, and moved, have fd = |move|^2 + tr C. */
static void check_stretched(Scratch *scratch, int64_t count, int64_t width, float offset)
{
    float *real = draw_points(scratch, count * width, 1), *made = ARENA_NEW(&scratch->arena, float, (count * width));
    double wanted = 0;
    for (int64_t j = 0; j < width; j++) {
        double sum = 0, squares = 0;
        for (int64_t at = j; at < count * width; at += width) {
            sum += real[at];
            squares += (double)real[at] * real[at];
            made[at] = 2 * real[at] + offset;
            real[at] += offset;
        }
        wanted += pow(sum / (double)count, 2) + (squares - sum * sum / (double)count) / (double)(count - 1);
    }
    const Scores scores = compare(cloud_of(scratch, made, count, width), cloud_of(scratch, real, count, width));
    assert_near(scores.fd, wanted, 1e-6 * wanted);
}

static void fd_is_right_with_many_points_with_few_and_far_from_the_origin(void **state)
{
    check_stretched(*state, 700, 9, 0);
    check_stretched(*state, 7, 40, 0);
    check_stretched(*state, 300, 9, 500000);
}

static double kernel_mean(const float *a, int64_t a_count, const float *b, int64_t b_count)
{
    double sum = 0;
    for (int64_t i = 0; i < a_count; i++)
        for (int64_t j = 0; j < b_count; j++)
            sum += a == b && i == j ? 0 : pow((a[2 * i] * b[2 * j] + a[2 * i + 1] * b[2 * j + 1]) / 2.0 + 1, 3);
    return sum / (double)(a_count * (b_count - (a == b)));
}

static void kd_takes_each_pair_once_across_blocks(void **state)
{
    enum { MADE = 300, REAL = 530 };
    const float *made = draw_points(*state, 2 * (int64_t)MADE, 1), *real = draw_points(*state, 2 * (int64_t)REAL, 2);
    assert_near(compare(cloud_of(*state, made, MADE, 2), cloud_of(*state, real, REAL, 2)).kd,
                kernel_mean(made, MADE, made, MADE) + kernel_mean(real, REAL, real, REAL) -
                    2 * kernel_mean(made, MADE, real, REAL),
                1e-6);
}

/* The real balls span (-5, 5), (-3, 5), (-1, 5), (0, 6), (1, 7), (1, 9) and (1, 11). */
static void a_point_on_a_balls_edge_is_outside(void **state)
{
    static const float real[] = {0, 1, 2, 3, 4, 5, 6}, made[] = {5, 7, 9, 11, 11, 11};
    const Scores scores = compare(cloud_of(*state, made, 6, 1), cloud_of(*state, real, 7, 1));
    assert_near(scores.precision, 3.0 / 6, 0);
    assert_near(scores.density, (4.0 + 2 + 1) / (5 * 6), 0);
    assert_near(scores.coverage, 4.0 / 7, 0);
    /* The first sample's ball spans (-1, 11). */
    assert_near(scores.recall, 1, 0);
}

static void a_set_against_itself_is_perfect_and_copies_of_one_point_recall_nothing(void **state)
{
    enum { COUNT = 40, WIDTH = 64 };
    const float *points = draw_points(*state, (int64_t)COUNT * WIDTH, 1);
    Cloud *real = cloud_of(*state, points, COUNT, WIDTH), *copies = cloud_new(&((Scratch *)*state)->arena, 8, WIDTH, 0);
    const Scores same = compare(cloud_of(*state, points, COUNT, WIDTH), real);
    assert_near(same.fd, 0, 1e-3);
    assert_true(same.precision == 1 && same.recall == 1 && same.density == 1 && same.coverage == 1);
    for (int i = 0; i < 8; i++)
        cloud_add(copies, i == 3 ? (float[WIDTH]){NAN} : points, 1);
    const Scores collapsed = compare(copies, real);
    assert_true(collapsed.samples == 7 && collapsed.precision == 1 && collapsed.recall == 0 && collapsed.fd > 1000);
}

static void a_subset_has_one_member_of_each_stretch(void **state)
{
    (void)state;
    int64_t moved = 0;
    for (int64_t i = 0; i < MOST_COMPARED; i++) {
        assert_in_range(draw_evenly(0, i, MOST_COMPARED, 5 * (int64_t)MOST_COMPARED), 5 * i, 5 * i + 4);
        assert_int_equal(draw_evenly(7, i, MOST_COMPARED, MOST_COMPARED), i);
        moved += draw_evenly(0, i, MOST_COMPARED, 50000) != draw_evenly(1, i, MOST_COMPARED, 50000);
    }
    assert_in_range(moved, 7800, 8200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(fd_is_right_with_many_points_with_few_and_far_from_the_origin),
        SCRATCH_TEST(kd_takes_each_pair_once_across_blocks),
        SCRATCH_TEST(a_point_on_a_balls_edge_is_outside),
        SCRATCH_TEST(a_set_against_itself_is_perfect_and_copies_of_one_point_recall_nothing),
        cmocka_unit_test(a_subset_has_one_member_of_each_stretch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
