/* Runs that blow up say so, and keep the last checkpoint from before. */
#include "cmd/train/health.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <string.h>

#define TINY "train", "tiny.yaml", "checkpoint={every: 1, keep: 1}", "--resume"

/* Leaves the checkpoint of step 1, which is not that of a finished run, and a copy of it in "good". */
static Scratch *after_one_step(void **state)
{
    tiny_setup(*state, NULL);
    assert_failed(FTRAIN(*state, TINY, "run.time_limit=0.000001s"), 75, "step 1");
    SHELL_OK(*state, "cp -r run/checkpoints/step_000001 good");
    return *state;
}

static void a_run_that_ends_on_skipped_steps_fails_every_time(void **state)
{
    Scratch *scratch = after_one_step(state);
    for (int launch = 0; launch < 2; launch++)
        assert_failed(FTRAIN(scratch, TINY, "optim.lr=1e30"), 1, "not finite for 4 steps in a row, up to step 6",
                      "--from run/checkpoints/step_000001");
    assert_same_files(scratch, "run/checkpoints/step_000001", "good");
    FTRAIN_OK(scratch, TINY, "run.dir=again", "--from", "run/checkpoints/step_000001");
}

static void short_launches_do_not_hide_it(void **state)
{
    Scratch *scratch = after_one_step(state);
    assert_failed(
        FTRAIN(scratch, TINY, "optim.lr=1e30", "train.steps=99", "checkpoint.keep=2", "run.time_limit=0.000001s"), 75,
        "step 2");
    for (int skips = 1; skips <= 10; skips++)
        assert_failed(FTRAIN(scratch, TINY, "train.steps=99", "run.time_limit=0.000001s"), skips < 10 ? 75 : 1, "");
    assert_same_files(scratch, "run/checkpoints/step_000001", "good");
}

static void the_first_step_with_new_settings_does_not_vouch_for_itself(void **state)
{
    Scratch *scratch = after_one_step(state);
    assert_failed(FTRAIN(scratch, TINY, "optim.lr=1e30", "run.time_limit=0.000001s"), 75, "step 2");
    assert_failed(FTRAIN(scratch, TINY), 1, "--from run/checkpoints/step_000001");
    assert_same_files(scratch, "run/checkpoints/step_000001", "good");
}

static void an_explosion_is_warned_of_on_any_ranks(void **state)
{
    Scratch *scratch = after_one_step(state);
    assert_failed(MPIRUN(scratch, 2, TINY, "optim.lr=50", "train.steps=20"), 0, "the loss has exploded: at step 3",
                  "exploded: at step 20", "--from run/checkpoints/step_000001");
    assert_same_files(scratch, "run/checkpoints/step_000001", "good");
}

static void a_healthy_run_keeps_no_more_than_it_is_told_to(void **state)
{
    Scratch *scratch = after_one_step(state);
    assert_null(strstr(FTRAIN_OK(scratch, TINY).err, "warning"));
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000006");
}

static void add_losses(Health *health, int64_t *step, int count, double loss)
{
    for (int i = 0; i < count; i++)
        health_add(health, ++*step, &(StepResult){.loss = loss});
}

static void a_run_is_healthy_again_only_near_its_best(void **state)
{
    (void)state;
    Health health = {0};
    int64_t step = 0;
    add_losses(&health, &step, 1, 11);
    add_losses(&health, &step, 99, 3);
    add_losses(&health, &step, 1, 1e4);
    assert_true(health_has_exploded(&health));
    add_losses(&health, &step, 200, 11);
    assert_false(health_has_exploded(&health));
    assert_int_equal(health.healthy_step, 100);
    add_losses(&health, &step, 200, 1e-6);
    add_losses(&health, &step, 1, 2); /* one wrong answer from a classifier that is nearly always right */
    assert_int_equal(health.healthy_step, step);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_run_that_ends_on_skipped_steps_fails_every_time),
        SCRATCH_TEST(short_launches_do_not_hide_it),
        SCRATCH_TEST(the_first_step_with_new_settings_does_not_vouch_for_itself),
        SCRATCH_TEST(an_explosion_is_warned_of_on_any_ranks),
        SCRATCH_TEST(a_healthy_run_keeps_no_more_than_it_is_told_to),
        cmocka_unit_test(a_run_is_healthy_again_only_near_its_best),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
