/* What `ftrain train` does in one launch: metrics, rates, groups, starting weights, previews and saving. */
#include "core/base/integer.h"
#include "data/picture.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

#define TRAIN(scratch, ...) FTRAIN_OK(scratch, "train", "tiny.yaml", __VA_ARGS__)
#define QKV "transformer.blocks.0.attn.qkv.weight"

static Floats weight(Scratch *scratch, const char *run, const char *name)
{
    return read_floats(scratch, path_join(&scratch->arena, run, "checkpoints/latest/model.safetensors"), name);
}

/* How far a parameter lies apart in two runs. */
static double apart(Scratch *scratch, const char *a, const char *b, const char *name)
{
    const Floats first = weight(scratch, a, name);
    return farthest(first.values, weight(scratch, b, name).values, shape_count(first.shape));
}

static void each_step_has_a_line_of_metrics(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    const Outcome outcome = TRAIN(scratch, "train.micro_batch=2");
    assert_string_equal(outcome.out, "run/checkpoints/step_000006\n");
    assert_failed(outcome, 0, "cpu", "fp32, 1 thread", "micro-batch 2", "step 6/6");
    assert_null(strchr(outcome.err, '\r'));
    assert_string_equal(listing(scratch, "run"), "checkpoints, config.yaml, metrics.jsonl, previews, report.html");
    assert_contains(text_of(scratch, "run/config.yaml"), "device: auto\n");
    assert_int_equal(read_metric(scratch, "run", "step").count, 6);
    for (int i = 0; i < 6; i++) {
        assert_int_equal(read_metric(scratch, "run", "step").items[i], i + 1);
        assert_int_equal(read_metric(scratch, "run", "samples_seen").items[i], 4 * (i + 1));
        assert_float_equal(read_metric(scratch, "run", "epoch").items[i], 0.4 * (i + 1), 1e-6);
        static const char *const positive[] = {"loss", "grad_norm", "step_ms", "samples_per_s"};
        for (int key = 0; key < COUNT_OF(positive); key++)
            assert_true(read_metric(scratch, "run", positive[key]).items[i] > 0);
    }
}

static void epochs_round_up_to_whole_steps(void **state)
{
    tiny_setup(*state, NULL);
    assert_string_equal(TRAIN(*state, "train.epochs=3").out, "run/checkpoints/step_000008\n");
    /* 32 samples are seen, and 18 more make five epochs. */
    assert_string_equal(TRAIN(*state, "--resume", "train.epochs=5", "train.batch=9").out,
                        "run/checkpoints/step_000010\n");
}

static void the_rate_warms_up_and_down(void **state)
{
    static const struct {
        const char *shape;
        double rates[8];
    } cases[] = {{"linear", {0.02, 0.06, 0.1, 0.1, 0.1, 0.0875, 0.075, 0.0625}},
                 {"cosine", {0.02, 0.06, 0.1, 0.1, 0.1, 0.0926777, 0.075, 0.0573223}}};
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        TRAIN(scratch, "schedule={warmup: 2, start_factor: 0.2, warmdown: 4, end_factor: 0.5}", "train.steps=8",
              "optim.lr=0.1", text_format(&scratch->arena, "schedule.shape=%s", cases[i].shape));
        for (int step = 0; step < 8; step++)
            assert_float_equal(read_metric(scratch, "run", "lr").items[step], cases[i].rates[step], 1e-6);
        remove_path(scratch, "run");
    }
}

/* A step of plain SGD moves a parameter in proportion to its rate. */
static void a_parameter_takes_its_first_matching_group(void **state)
{
    static const struct {
        const char *name;
        double share;
    } expected[] = {{"input_layer.bias", 3},
                    {"input_layer.weight", 0},
                    {"transformer.output_layer.bias", 2},
                    {QKV, 0.125 * 64 / 16},
                    {"class_embed.weight", 1}};
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    TRAIN(scratch, "run.dir=start");
    TRAIN(scratch, "run.dir=plain", "train={init: start, steps: 1}", "optim={kind: sgd, lr: 10}");
    const char *groups = "optim.groups=[{match: input_layer.bias, lr: 30}, {match: '*.bias', lr_scale: 2},"
                         "{match: 'input_layer.*', freeze: true}, {match: '*.qkv.*', lr_scale: 0.125, base_dim: 64}]";
    TRAIN(scratch, "run.dir=grouped", "train={init: start, steps: 1}", "optim={kind: sgd, lr: 10}", groups);
    for (int i = 0; i < COUNT_OF(expected); i++) {
        const double plain = apart(scratch, "start", "plain", expected[i].name);
        assert_true(plain > 0);
        assert_float_equal(apart(scratch, "start", "grouped", expected[i].name) / plain, expected[i].share, 1e-3);
    }
    assert_true(apart(scratch, "start", "grouped", "input_layer.weight") == 0);
}

static void only_adamw_decays_by_default(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN(*state, "train.steps=1", "run.dir=adamw");
    TRAIN(*state, "train.steps=1", "run.dir=sgd", "optim.kind=sgd");
    assert_contains(text_of(*state, "adamw/config.yaml"), "weight_decay: 0.01\n");
    assert_contains(text_of(*state, "sgd/config.yaml"), "weight_decay: 0.0\n");
}

static void a_group_that_takes_nothing_is_a_warning(void **state)
{
    tiny_setup(*state, NULL);
    assert_failed(TRAIN(*state, "optim.groups=[{match: '*.qvk.*'}, {match: '*'}, {match: '*.bias'}]"), 0,
                  "optim.groups[0]: '*.qvk.*' matches no parameter; the nearest names are " QKV,
                  "optim.groups[2]: earlier groups take");
}

static void init_takes_a_file_a_checkpoint_or_a_run(void **state)
{
    static const char *const sources[] = {"train.init=start", "train.init=start/checkpoints/step_000006",
                                          "train.init=start/checkpoints/latest/model.safetensors"};
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    TRAIN(scratch, "run.dir=start");
    for (int i = 0; i < COUNT_OF(sources); i++) {
        TRAIN(scratch, sources[i], "optim.lr=0", "train.steps=1");
        assert_true(same_bytes(scratch, "start/checkpoints/latest/model.safetensors",
                               "run/checkpoints/latest/model.safetensors"));
        remove_path(scratch, "run");
    }
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.init=start", "model.layers=2"), 2, "train.init",
                  "blocks.1");
    assert_false(scratch_has(scratch, "run"));
}

static void init_skip_starts_parameters_fresh(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    TRAIN(scratch, "run.dir=start");
    /* Other conditions need a class embedding of another shape. */
    tiny_setup(scratch, "cond");
    TRAIN(scratch, "run.dir=fresh", "optim.lr=0", "train.steps=1");
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.init=start"), 2, "class_embed.weight");
    assert_failed(TRAIN(scratch, "train={init: start, init_skip: ['class_embed.*', head]}", "optim.lr=0"), 0,
                  "'head' matches no parameter");
    assert_true(apart(scratch, "run", "fresh", "class_embed.weight") == 0);
    assert_true(apart(scratch, "run", "start", QKV) == 0);
    assert_true(apart(scratch, "run", "fresh", QKV) > 0);
}

static void old_checkpoints_go_but_for_milestones_and_finishes(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    TRAIN(scratch, "checkpoint={every: 2, keep: 2, keep_every: 4}", "train.steps=7");
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000004, step_000006, step_000007");
    TRAIN(scratch, "checkpoint={every: 2, keep: 1, keep_every: 0}", "train.steps=12", "--resume");
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000007, step_000012");
    assert_same_files(scratch, "run/checkpoints/latest", "run/checkpoints/step_000012");
}

static void saving_can_go_by_the_clock(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    TRAIN(scratch, "run.dir=often", "checkpoint={every: 0.000000001s, keep: all}", "train.steps=4");
    assert_string_equal(listing(scratch, "often/checkpoints"),
                        "latest, step_000001, step_000002, step_000003, step_000004");
    TRAIN(scratch, "run.dir=seldom", "checkpoint.every=4d");
    assert_string_equal(listing(scratch, "seldom/checkpoints"), "latest, step_000006");
}

static void previews_show_each_sampler_and_leave_the_run_alone(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    TRAIN(scratch, "run={dir: shown, precision: bf16}", "optim.ema=0.9", "preview={every: 2, count: 2}",
          "train.steps=5");
    TRAIN(scratch, "run={dir: blind, precision: bf16}", "optim.ema=0.9", "preview.every=0", "train.steps=5");
    assert_string_equal(listing(scratch, "shown/previews"),
                        "latest.png, step_000002.png, step_000004.png, step_000005.png");
    assert_true(same_bytes(scratch, "shown/previews/latest.png", "shown/previews/step_000005.png"));
    assert_false(same_bytes(scratch, "shown/previews/latest.png", "shown/previews/step_000002.png"));
    assert_string_equal(png_text(scratch, "shown/previews/latest.png", "rows"),
                        "euler, 30 steps, cfg 1\neuler, 30 steps, cfg 3\nreal");
    assert_string_equal(png_text(scratch, "shown/previews/latest.png", "columns"), "0\n2");
    assert_true(same_bytes(scratch, "shown/checkpoints/latest/model.safetensors",
                           "blind/checkpoints/latest/model.safetensors"));
}

static void a_run_too_short_for_previews_is_not_refused_for_them(void **state)
{
    tiny_setup(*state, "labels");
    assert_failed(FTRAIN(*state, "train", "tiny.yaml", "model.cond_dropout=0", "preview.samplers=[{cfg: 2}]"), 0,
                  "the last step has no preview: preview.samplers[0]");
    assert_false(scratch_has(*state, "run/previews"));
}

static void default_previews_need_no_null_condition(void **state)
{
    tiny_setup(*state, "labels");
    TRAIN(*state, "model.cond_dropout=0", "optim.lr=0", "preview={every: 3, count: 2}");
    assert_string_equal(png_text(*state, "run/previews/latest.png", "rows"), "euler, 30 steps, cfg 1\nreal");
    assert_true(same_bytes(*state, "run/previews/step_000003.png", "run/previews/step_000006.png"));
    FTRAIN_OK(*state, "train", "run/config.yaml", "--resume", "train.steps=9");
    assert_true(scratch_has(*state, "run/previews/step_000009.png"));
}

static void a_step_that_is_not_finite_is_skipped_and_many_end_the_run(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    float images[3 * TINY_PIXELS] = {0};
    images[TINY_PIXELS] = 3e38F;
    scratch_tensors(scratch, "data.safetensors",
                    &(StoredTensor){"images", DTYPE_F32, SHAPE(3, 3, TINY_SIDE, TINY_SIDE), images}, 1);
    assert_failed(TRAIN(scratch, "train={batch: 1, steps: 36}", "data.shuffle=false"), 0, "step 2 was skipped");
    const Series losses = read_metric(scratch, "run", "loss");
    assert_int_equal(losses.count, 36);
    for (int step = 0; step < 36; step++)
        assert_int_equal(isnan(losses.items[step]) != 0, step % 3 == 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.dir=lost", "train.steps=36"), 1, "10 steps in a row");
    assert_string_equal(listing(scratch, "lost/checkpoints"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_step_has_a_line_of_metrics),
        SCRATCH_TEST(epochs_round_up_to_whole_steps),
        SCRATCH_TEST(the_rate_warms_up_and_down),
        SCRATCH_TEST(a_parameter_takes_its_first_matching_group),
        SCRATCH_TEST(only_adamw_decays_by_default),
        SCRATCH_TEST(a_group_that_takes_nothing_is_a_warning),
        SCRATCH_TEST(init_takes_a_file_a_checkpoint_or_a_run),
        SCRATCH_TEST(init_skip_starts_parameters_fresh),
        SCRATCH_TEST(old_checkpoints_go_but_for_milestones_and_finishes),
        SCRATCH_TEST(saving_can_go_by_the_clock),
        SCRATCH_TEST(previews_show_each_sampler_and_leave_the_run_alone),
        SCRATCH_TEST(a_run_too_short_for_previews_is_not_refused_for_them),
        SCRATCH_TEST(default_previews_need_no_null_condition),
        SCRATCH_TEST(a_step_that_is_not_finite_is_skipped_and_many_end_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
