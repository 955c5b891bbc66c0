/* Configs as people type them: numbers in their own style, variables in paths, and settings that contradict. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <string.h>

static void settings_that_contradict_are_warned_of_by_train_and_by_plan(void **state)
{
    static const char *const cases[][2] = {
        {"schedule={warmup: 4, warmdown: 3}", "take more than the run's 6 steps, so the learning rate jumps down"},
        {"schedule.warmup=7", "still rising at the end"},
        {"schedule.warmdown=7", "starts below optim.lr"},
        {"schedule.shape=cosine", "schedule.shape has no effect, since schedule.warmdown is 0"},
        {"schedule.start_factor=0.1", "schedule.start_factor has no effect"},
        {"schedule={warmdown: 2, end_factor: 10}", "not a percentage"},
        {"optim.groups=[{match: '*.bias', freeze: true, lr: 1}]",
         "is frozen, so its learning rate and decay have no effect"},
        {"optim.weight_decay=50", "takes away the whole of every weight"},
        {"train.init_skip=a", "train.init is not set"},
        {"train.micro_batch=8", "more than train.batch=4"},
        {"data={val_path: data.safetensors, val_fraction: 0.2}", "never used"},
        {"data.exclude=a", "no effect on data.kind=tensors"},
        {"train.steps=2.000", "train.steps is '2.000', which is read as 2"},
        {"align.layer=2", "align.layer has no effect, since align.encoder"},
        {"optim={kind: sgd, betas: [0.5, 0.5]}", "optim.betas has no effect"},
        {"optim.momentum=0.9", "optim.momentum has no effect"},
        {"data.count=5", "data.count has no effect"},
        {"data={kind: synthetic, shape: [1, 4, 4], path: a}", "data.path has no effect"},
        {"model={kind: dit, dim: 16, layers: 1, heads: 2, text_tokens: 8}", "model.text_tokens has no effect"},
        {"parallel.sequence=true", "parallel.tp is 1"},
        {"parallel.pipeline=gpipe", "parallel.pp is 1"},
        {"parallel={offload: true, data: zero1}", "parallel.data has no effect"},
        {"preview={every: 0, count: 3}", "preview.count has no effect"},
        {"run={tf32: true, device: cpu}", "run.tf32 has no effect"},
    };
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_failed(FTRAIN(scratch, "plan", "tiny.yaml", cases[i][0]), 0, cases[i][1]);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", cases[0][0]), 0, cases[0][1]);
    assert_null(
        strstr(FTRAIN_OK(scratch, "plan", "tiny.yaml", "schedule={warmup: 3, warmdown: 3}", "train.steps=6.0").err,
               "warning"));
}

static void a_number_in_another_style_is_refused_with_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {"optim.lr=0,001", "a point before decimals"},
        {"train.steps=1,500", "between thousands"},
        {"train.steps=1.500", "between thousands"},
        {"train.steps=10 000", "between thousands"},
        {"train={steps: 1,500}", "a comma ends a value here"},
        {"data.val_fraction=10%", "0.1 for 10%"},
        {"train.batch=${BATCH}", "variables and references are not filled in"},
    };
    tiny_setup(*state, "labels");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_failed(FTRAIN(*state, "train", "tiny.yaml", cases[i][0]), 2, cases[i][1]);
}

static void a_variable_in_a_path_is_filled_in_unless_a_folder_has_that_name(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    SHELL_OK(scratch, "PLACE='a$PLACE' N=1 $ftrain train tiny.yaml 'run.dir=${PLACE}/run_$N'");
    assert_true(scratch_has(scratch, "a$PLACE/run_1/metrics.jsonl"));
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.dir=${NO_SUCH}/run"), 0,
                  "the environment has no variable NO_SUCH");
    assert_contains(SHELL_OK(scratch, "NO_SUCH=b $ftrain train tiny.yaml 'run.dir=${NO_SUCH}/run' 2>&1"),
                    "already finished");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(settings_that_contradict_are_warned_of_by_train_and_by_plan),
        SCRATCH_TEST(a_number_in_another_style_is_refused_with_the_cause),
        SCRATCH_TEST(a_variable_in_a_path_is_filled_in_unless_a_folder_has_that_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
