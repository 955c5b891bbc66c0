/* The CPU backend's threads. */
#include "core/cpu/pool.h"
#include "tests/support/test.h"

#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 5 };

typedef struct {
    atomic_int *runs; /* by part */
    int slow;         /* a part that outlasts the others' patience, or -1 */
} Round;

static void count_run(const void *context, int part)
{
    const Round *round = context;
    if (part == round->slow)
        usleep(2000);
    round->runs[part]++;
}

/* Slow parts put both the caller and the helpers to sleep now and then. */
static void every_part_is_done_once_before_a_run_returns(void **state)
{
    (void)state;
    Pool *pool = NULL;
    Error error;
    assert_ok(pool_open(&pool, THREADS, &error), error);
    for (int i = 0; i < 3000; i++) {
        atomic_int runs[THREADS] = {0};
        const int parts = 1 + i % THREADS;
        pool_run(pool, parts, count_run, &(Round){runs, i % 67 == 0 ? i / 67 % THREADS : -1});
        for (int part = 0; part < THREADS; part++)
            assert_int_equal(runs[part], part < parts);
    }
    pool_close(pool);
}

/* Each part waits for all the others to begin, so no thread can have two. */
static void meet(const void *context, int part)
{
    (void)part;
    atomic_int *arrived = ((const Round *)context)->runs;
    for (++*arrived; *arrived < THREADS;)
        usleep(100);
}

static void helpers_that_have_fallen_asleep_are_woken(void **state)
{
    (void)state;
    Pool *pool = NULL;
    Error error;
    assert_ok(pool_open(&pool, THREADS, &error), error);
    for (int i = 0; i < 3; i++) {
        atomic_int arrived = 0;
        usleep(5000);
        pool_run(pool, THREADS, meet, &(Round){&arrived, -1});
        assert_int_equal(arrived, THREADS);
    }
    pool_close(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_part_is_done_once_before_a_run_returns),
        cmocka_unit_test(helpers_that_have_fallen_asleep_are_woken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
