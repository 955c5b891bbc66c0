/* No command passes over a setting, or resets one, without saying so. */
#include "tests/support/flux.h"
#include "tests/support/tiny.h"

#include <string.h>

#define assert_warns(outcome, ...) assert_failed(outcome, 0, __VA_ARGS__)

static void assert_silent(Outcome outcome)
{
    if (outcome.status != 0 || strstr(outcome.err, "warning"))
        fail_msg("%s", outcome.err);
}

static void each_command_names_the_overrides_that_it_does_not_read(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    assert_silent(FTRAIN(scratch, "train", "tiny.yaml", "data.val_fraction=0.2", "preview.count=1"));
    assert_warns(FTRAIN(scratch, "sample", "run", "run.seed=3"),
                 "run.seed has no effect on 'ftrain sample'; did you mean sample.seed?");
    assert_warns(FTRAIN(scratch, "sample", "run", "optim.lr=1", "run.dir=b"), "run.dir and optim.lr have no effect");
    assert_warns(FTRAIN(scratch, "eval", "run", "sample.cfg=2"), "sample.cfg has no effect on 'ftrain eval'");
    assert_warns(FTRAIN(scratch, "export", "run", "a.safetensors", "parallel.data=fsdp"),
                 "parallel.data has no effect");
    assert_warns(FTRAIN(scratch, "data", "tiny.yaml", "train.batch=2"), "train.batch has no effect on 'ftrain data'");
    assert_warns(FTRAIN(scratch, "compare", "run", "optim.lr=1"), "optim.lr has no effect on 'ftrain compare'");
    assert_warns(FTRAIN(scratch, "doctor", "--quick", "--op", "add", "run.precision=bf16"),
                 "run.precision has no effect");
    assert_failed(FTRAIN(scratch, "sample", "run", "data.size=8"), 2, "data.size is what the model was trained at",
                  "--size");
    assert_warns(FTRAIN(scratch, "sample", "run", "train.init=none"), "train.init has no effect");
    assert_warns(FTRAIN(scratch, "sample", "run", "parallel.sequence=true"), "parallel.tp is 1");
    /* What is said to have no effect has none. */
    assert_warns(FTRAIN(scratch, "export", "run", "b.safetensors", "data.val_fraction=0.5"), "has no effect");
    assert_true(same_bytes(scratch, "a.safetensors", "b.safetensors"));
    assert_silent(FTRAIN(scratch, "sample", "run", "data.size=[4, 4]"));
    /* A script may repeat the overrides of training. */
    assert_silent(FTRAIN(scratch, "sample", "tiny.yaml", "data.val_fraction=0.2", "preview.count=1", "run.dir=run"));
    copy_flux(scratch);
    assert_warns(FTRAIN(scratch, "sample", "flux", "--prompt", "a", "--size", "16", "--steps", "1", "train.steps=2"),
                 "did you mean sample.steps?");
    assert_warns(FTRAIN(scratch, "plan", "flux", "model.guidance=2"),
                 "model.guidance has no effect on 'ftrain plan'; did you mean sample.guidance?");
}

static void edits_to_a_trained_config_that_are_not_used_are_listed(void **state)
{
    tiny_setup(*state, "labels");
    FTRAIN_OK(*state, "train", "tiny.yaml", "preview.every=0");
    edit_text(*state, "tiny.yaml", "lr: 0.02", "lr: 0.5");
    assert_silent(FTRAIN(*state, "sample", "tiny.yaml"));
    edit_text(*state, "tiny.yaml", "precision: fp32", "precision: bf16");
    assert_warns(FTRAIN(*state, "sample", "tiny.yaml"), "run.precision: fp32, not bf16");
}

static void a_new_kind_names_what_it_resets_and_a_rival_what_it_clears(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    assert_warns(FTRAIN(scratch, "plan", "tiny.yaml", "model.kind=mini_dit", "model.heads=2"), "model.kind=mini_dit",
                 "resets dim from 16 to 128 and layers from 1 to 4\n");
    assert_silent(FTRAIN(scratch, "plan", "tiny.yaml", "model={kind: mini_dit, dim: 16, layers: 1, heads: 2}"));
    scratch_text(scratch, "held.yaml", "base: tiny.yaml\ndata: {val_fraction: 0.5, crop: center}\n");
    scratch_text(scratch, "made.yaml", "base: held.yaml\ndata: {kind: synthetic, shape: [1, 4, 4]}\n");
    assert_warns(FTRAIN(scratch, "plan", "made.yaml"), "made.yaml:2: data.kind=synthetic",
                 "resets val_fraction from 0.5 to 0.0\n");
    assert_silent(FTRAIN(scratch, "plan", "tiny.yaml", "train.epochs=1"));
    assert_warns(FTRAIN(scratch, "plan", "tiny.yaml", "train.steps=3", "train.epochs=1"), "train.steps has no effect");
}

static void a_launch_says_what_it_has_no_use_for(void **state)
{
    tiny_setup(*state, "labels");
    assert_warns(FTRAIN(*state, "plan", "tiny.yaml", "--ranks", "2", "parallel.replicas=2"), "ddp shards nothing");
    assert_warns(
        FTRAIN(*state, "train", "tiny.yaml", "--resume", "data.val_path=./data.safetensors", "validate.every=6"),
        "run has no checkpoint to resume", "data.val_path is the training set");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_command_names_the_overrides_that_it_does_not_read),
        SCRATCH_TEST(edits_to_a_trained_config_that_are_not_used_are_listed),
        SCRATCH_TEST(a_new_kind_names_what_it_resets_and_a_rival_what_it_clears),
        SCRATCH_TEST(a_launch_says_what_it_has_no_use_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
