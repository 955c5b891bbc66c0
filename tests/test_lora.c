/* A LoRA for each of ftrain's own models, none of which knows of one. */
#include "core/base/integer.h"
#include "tests/support/plan_json.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <string.h>

#define LORA "lora={rank: 3, alpha: 6}"

static void train_base(Scratch *scratch)
{
    write_small_configs(scratch);
    FTRAIN_OK(scratch, "train", "dit.yaml", "run.dir=base", "preview.every=0");
}

static void each_model_trains_one_alike_in_any_layout(void **state)
{
    static const char *const kinds[] = {"flow_dit", "image_gpt", "latent_dit", "dit", "mlp"};
    static const char *const layouts[] = {"parallel={tp: 2, sequence: true, data: fsdp}",
                                          "parallel={pp: 2, offload: true}|train={micro_batch: 3, recompute: block}"};
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    write_small_configs(scratch);
    Script script = {0};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        const char *train = text_format(arena, "train|%s.yaml|run.dir=base%d", kinds[k], k);
        const char *adapt = text_format(arena, "%s|train.init=base%d|" LORA, train, k);
        script_add(scratch, &script, 1, "%s", train);
        script_add(scratch, &script, 1, "%s|run.dir=one%d", adapt, k);
        for (int i = 0; i < COUNT_OF(layouts); i++)
            script_add(scratch, &script, 4, "%s|%s|run.dir=many%d_%d", adapt, layouts[i], k, i);
    }
    script_run(scratch, &script);
    for (int k = 0; k < COUNT_OF(kinds); k++)
        for (int i = 0; i < COUNT_OF(layouts); i++)
            assert_agree(compare_runs(scratch, text_format(arena, "many%d_%d", k, i), text_format(arena, "one%d", k)));
}

static void it_starts_as_its_base_and_saves_only_the_adapters(void **state)
{
    Scratch *scratch = *state;
    train_base(scratch);
    FTRAIN_OK(scratch, "train", "dit.yaml", "train.init=base", "run.dir=whole");
    FTRAIN_OK(scratch, "train", "dit.yaml", "train.init=base", "run.dir=run", LORA);
    const double first = read_metric(scratch, "whole", "loss").items[0];
    assert_float_equal(read_metric(scratch, "run", "loss").items[0], first, 1e-6 * first);

    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, scratch_path(scratch, "run/checkpoints/latest/model.safetensors"), &error),
              error);
    /* An A and a B for the four linears of attention and the MLP, in five blocks, and for fusion_proj. */
    assert_int_equal(file.contents.count, 2 * (4 * 5 + 1));
    assert_true(shape_equal(safetensors_find(&file, "blocks.4.attn.qkv.lora_B.weight")->shape, SHAPE(48, 3)));
    safetensors_close(&file);
    assert_contains(text_of(scratch, "run/checkpoints/latest/checkpoint.json"), "base/checkpoints/step_000004");
}

static void the_run_its_export_and_its_merge_draw_the_same(void **state)
{
    Scratch *scratch = *state;
    train_base(scratch);
    FTRAIN_OK(scratch, "train", "dit.yaml", "train.init=base", "run.dir=run", LORA, "lora.targets=['*']");
    FTRAIN_OK(scratch, "export", "run", "lora.safetensors");
    FTRAIN_OK(scratch, "export", "run", "merged.safetensors", "--merge");
    FTRAIN_OK(scratch, "train", "dit.yaml", "train={init: merged.safetensors, steps: 1}", "optim.lr=0",
              "run.dir=merged");
    FTRAIN_OK(scratch, "sample", "run", "--count", "2", "--out", "run.safetensors");
    FTRAIN_OK(scratch, "sample", "merged", "--count", "2", "--out", "a.safetensors");
    assert_agree(compare_tensors(scratch, "a.safetensors", "run.safetensors", 1e-4));
    FTRAIN_OK(scratch, "sample", "base", "--no-ema", "--count", "2", "--lora", "lora.safetensors", "--out",
              "a.safetensors");
    assert_agree(compare_tensors(scratch, "a.safetensors", "run.safetensors", 1e-4));
    FTRAIN_OK(scratch, "sample", "base", "--no-ema", "--count", "2", "--out", "a.safetensors");
    assert_non_null(compare_tensors(scratch, "a.safetensors", "run.safetensors", 1e-3));
}

static void it_keeps_to_its_base_when_that_run_goes_on(void **state)
{
    Scratch *scratch = *state;
    train_base(scratch);
    FTRAIN_OK(scratch, "train", "dit.yaml", "train.init=base", LORA, "run.dir=whole");
    FTRAIN_OK(scratch, "train", "dit.yaml", "train={init: base, steps: 2}", LORA, "run.dir=run");
    FTRAIN_OK(scratch, "train", "base/config.yaml", "train.steps=5", "--resume");
    FTRAIN_OK(scratch, "train", "dit.yaml", "train.init=base", LORA, "run.dir=run", "--resume");
    assert_as_if_unbroken(scratch);
    SHELL_OK(scratch, "mv base/checkpoints/step_000004 moved");
    assert_failed(FTRAIN(scratch, "sample", "run"), 2, "this LoRA's base, base/checkpoints/step_000004", "train.init");
    assert_failed(FTRAIN(scratch, "sample", "run", "train.init=base/checkpoints/latest"), 2,
                  "does not hold the weights");
    FTRAIN_OK(scratch, "sample", "run", "--count", "1", "train.init=moved");
}

static void what_cannot_work_is_refused(void **state)
{
    static const char *const refusals[][2] = {
        {"train.init=null", "name that in train.init"}, {"lora.targets=[qkv]", "'qkv' matches no linear layer"},
        {"lora.targets=[]", "lora.targets is empty"},   {"train.init_skip=['y_*']", "a LoRA freezes them all"},
        {"lora.init=base", "is no LoRA file"},
    };
    Scratch *scratch = *state;
    train_base(scratch);
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(FTRAIN(scratch, "train", "dit.yaml", "train.init=base", LORA, refusals[i][0]), 2, refusals[i][1]);
    assert_failed(FTRAIN(scratch, "export", "base", "a.safetensors", "--merge"), 2, "has no LoRA to merge");
    FTRAIN_OK(scratch, "train", "dit.yaml", "train={init: base, steps: 1}", LORA, "run.dir=run");
    assert_failed(FTRAIN(scratch, "train", "run/config.yaml", "lora.rank=4", "--resume"), 2, "lora.rank");
    assert_failed(FTRAIN(scratch, "train", "dit.yaml", "train.init=run"), 2, "holds a LoRA", "export --merge");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_model_trains_one_alike_in_any_layout),
        SCRATCH_TEST(it_starts_as_its_base_and_saves_only_the_adapters),
        SCRATCH_TEST(the_run_its_export_and_its_merge_draw_the_same),
        SCRATCH_TEST(it_keeps_to_its_base_when_that_run_goes_on),
        SCRATCH_TEST(what_cannot_work_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
