/* The dit with a T5: it learns from captions and draws from prompts, alike in every layout. */
#include "core/base/integer.h"
#include "tests/support/flux.h"
#include "tests/support/photos.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

static int setup(void **state)
{
    const int status = scratch_setup(state);
    Scratch *scratch = *state;
    copy_t5(scratch);
    add_picture(scratch, "photos/night/a.png", 30);
    add_picture(scratch, "photos/snow/a.png", 220);
    scratch_text(
        scratch, "a.yaml",
        "run: {dir: run, device: cpu, precision: fp32, threads: 1}\n"
        "model: {kind: dit, dim: 16, layers: 2, heads: 2, patch: 2, t5: t5, text_tokens: 9, cond_dropout: 0.2}\n"
        "data: {kind: images, path: photos, size: 4, caption: 'the {class}', cache: cache}\n"
        "optim: {lr: 0.01, eps: 1.0e-4}\n"
        "train: {batch: 8, steps: 4}\n"
        "preview: {every: 0, count: 2, samplers: [{steps: 2, cfg: 2}]}\n");
    return status;
}

#define TEXT_TEST(function) cmocka_unit_test_setup_teardown(function, setup, scratch_teardown)

static double mean_shade(Floats samples, int64_t first, int64_t count)
{
    const int64_t size = shape_count(shape_tail(samples.shape));
    double sum = 0;
    for (int64_t i = first * size; i < (first + count) * size; i++)
        sum += samples.values[i];
    return sum / (double)(count * size);
}

static void it_draws_what_the_prompt_asks_for(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "a.yaml", "train.steps=400");
    scratch_text(scratch, "prompts.txt", "the night\nthe snow\n");
    FTRAIN_OK(scratch, "sample", "run", "--prompts", "prompts.txt", "--count", "8", "--cfg", "1", "--out",
              "a.safetensors");
    const Floats samples = read_floats(scratch, "a.safetensors", "samples");
    assert_float_equal(mean_shade(samples, 0, 8), 30, 20);
    assert_float_equal(mean_shade(samples, 8, 8), 220, 20);
    FTRAIN_OK(scratch, "sample", "run", "--prompt", "the snow", "--size", "6x2", "--out", "a.safetensors");
    assert_true(shape_equal(shape_tail(read_floats(scratch, "a.safetensors", "samples").shape), SHAPE(3, 2, 6)));
    /* With no weight on the prompt, guidance leaves the empty one. */
    FTRAIN_OK(scratch, "sample", "run", "--prompt", "the snow", "--count", "2", "--cfg", "0", "--out", "a.safetensors");
    FTRAIN_OK(scratch, "sample", "run", "--prompt", "", "--count", "2", "--cfg", "1", "--out", "b.safetensors");
    assert_agree(compare_tensors(scratch, "a.safetensors", "b.safetensors", 1e-4));
}

#define RECIPES "train|a.yaml|model={layers: 5, rope: true, token_drop: 0.5, value_residual: true}|preview.every=4"

static void every_layout_trains_and_previews_as_one_rank_does(void **state)
{
    static const char *const layouts[] = {"parallel={tp: 2, sequence: true, data: fsdp}",
                                          "parallel={pp: 2, offload: true}|train={micro_batch: 2, recompute: block}"};
    Scratch *scratch = *state;
    Script script = {0};
    script_add(scratch, &script, 1, RECIPES);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, 4, RECIPES "|%s|run.dir=many%d|data.cache=cache%d", layouts[i], i, i);
    script_run(scratch, &script);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        assert_agree(compare_runs(scratch, text_format(&scratch->arena, "many%d", i), "run"));
}

static void a_changed_caption_or_t5_is_noticed(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "a.yaml");
    scratch_text(scratch, "photos/snow/a.txt", "a field of snow, as far as the eye can see");
    const Outcome changed = FTRAIN_OK(scratch, "train", "a.yaml", "run.dir=other");
    assert_contains(changed.err, "1 caption is truncated for T5, which takes 9 tokens");
    assert_non_null(compare_metrics(scratch, "other", "run"));
    SHELL_OK(scratch, "printf abc | dd of=t5/model.safetensors bs=1 seek=29000 conv=notrunc 2>&1");
    assert_failed(FTRAIN(scratch, "sample", "run", "--prompt", "the snow"), 2, "does not hold the weights of the t5");
}

static void settings_for_another_condition_are_not_passed_over(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "a.yaml");
    assert_failed(FTRAIN(scratch, "sample", "run", "--prompt", "a", "--class", "0"), 2, "--class");
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "run.dir=b", "model.classes=2"), 2,
                  "reads captions, and no labels");
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "run.dir=b", "model.t5=null", "preview={every: 4, prompts: [a]}"),
                  0, "preview.prompts has no effect", "data.caption has no effect");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        TEXT_TEST(it_draws_what_the_prompt_asks_for),
        TEXT_TEST(every_layout_trains_and_previews_as_one_rank_does),
        TEXT_TEST(a_changed_caption_or_t5_is_noticed),
        TEXT_TEST(settings_for_another_condition_are_not_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
