/* A checkpoint of format 2 must keep its meaning. tests/format_2/ holds step 4 of a run of 8 of the model in
 * tests/models/distilled_dit.c, with a frozen teacher and two shapes; the numbers here are those of that run, unbroken.
 * Never record either again. */
#include "core/base/integer.h"
#include "tests/support/distilled.h"

#include <math.h>

#define SAVED "run/checkpoints/step_000004"

static const double later_losses[] = {1.5050653, 1.28045984, 1.42454996, 1.30297492};

static Outcome resume(Scratch *scratch, uint64_t teacher)
{
    distilled_setup(scratch);
    write_teacher(scratch, "teacher.safetensors", teacher);
    copy_folder_in(scratch, "tests/format_2/step_000004", SAVED);
    return FTRAIN(scratch, "train", path_join(&scratch->arena, SAVED, "config.yaml"), "run.dir=run");
}

static void it_resumes_to_the_end_of_the_unbroken_run(void **state)
{
    assert_failed(resume(*state, 1), 0, "resuming from step 4");
    const Series losses = read_metric(*state, "run", "loss");
    assert_int_equal(losses.count, COUNT_OF(later_losses));
    for (int i = 0; i < COUNT_OF(later_losses); i++)
        assert_true(fabs(losses.items[i] - later_losses[i]) < 1e-5 * later_losses[i]);
}

static void it_still_knows_its_teacher(void **state)
{
    assert_failed(resume(*state, 2), 2, "does not hold the weights of the teacher");
}

int main(void)
{
    use_test_models();
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_resumes_to_the_end_of_the_unbroken_run),
        SCRATCH_TEST(it_still_knows_its_teacher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
