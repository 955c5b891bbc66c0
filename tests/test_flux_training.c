/* Training FLUX, with a LoRA and in full: against diffusers and PEFT, in each layout, and planned at its real sizes. */
#include "core/base/integer.h"
#include "tests/support/flux.h"
#include "tests/support/plan_json.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <stdlib.h>
#include <string.h>

#define IN_FULL "lora={rank: 0, alpha: auto, targets: auto, init: null}"
#define SMALL "--size", "32", "--steps", "2", "--count", "1", "--seed", "1", "--prompt", "a fox"

static int setup(void **state)
{
    const int status = scratch_setup(state);
    flux_training_setup(*state);
    return status;
}

#define FLUX_TEST(function) cmocka_unit_test_setup_teardown(function, setup, scratch_teardown)

static void a_lora_trains_and_is_exported_as_under_peft(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "recorded.yaml");
    check_recorded_training(scratch, "run", "lora", 1e-4);
    FTRAIN_OK(scratch, "export", "run", "out.safetensors");
    assert_agree(compare_tensors(scratch, "out.safetensors", TRAINED_LORA, 1e-4));
}

static void all_weights_train_as_in_diffusers(void **state)
{
    FTRAIN_OK(*state, "train", "recorded.yaml", IN_FULL);
    check_recorded_training(*state, "run", "full", 1e-4);
}

static void every_layout_trains_and_previews_as_one_rank_does(void **state)
{
    static const struct {
        int ranks;
        const char *keys;
    } layouts[] = {{1, "parallel.offload=true|train={micro_batch: 1, recompute: block}"},
                   {4, "parallel={data: fsdp}"},
                   {4, "parallel={tp: 2, sequence: true, data: zero1}"},
                   {4, "parallel={tp: 2, pp: 2}|train.micro_batch=2"}};
    static const char *const kinds[] = {"lora.targets=['*']|model.storage=fp8", IN_FULL};
    enum { LAST = COUNT_OF(layouts) - 1 };
    Scratch *scratch = *state;
    Script script = {0};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        script_add(scratch, &script, 1, "train|photos.yaml|%s|run.dir=one%d", kinds[k], k);
        /* The last carries on from one rank's second step. */
        script_add(scratch, &script, 1, "train|photos.yaml|%s|run.dir=many%d_%d|train.steps=2", kinds[k], k, LAST);
        for (int i = 0; i <= LAST; i++)
            script_add(scratch, &script, layouts[i].ranks, "train|photos.yaml|%s|%s|run.dir=many%d_%d|%s", kinds[k],
                       layouts[i].keys, k, i, i == LAST ? "--resume" : "");
    }
    script_run(scratch, &script);
    for (int k = 0; k < COUNT_OF(kinds); k++)
        for (int i = 0; i <= LAST; i++)
            assert_agree(compare_runs(scratch, text_format(&scratch->arena, "many%d_%d", k, i),
                                      text_format(&scratch->arena, "one%d", k)));
}

static void a_resumed_run_ends_with_the_same_bytes_and_encodes_nothing_again(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "photos.yaml", "run.dir=whole");
    const char *cached = fingerprint(scratch, "cache");
    FTRAIN_OK(scratch, "train", "photos.yaml", "train.steps=2");
    assert_null(strstr(FTRAIN_OK(scratch, "train", "photos.yaml", "--resume").err, "encoding"));
    assert_as_if_unbroken(scratch);
    assert_string_equal(fingerprint(scratch, "cache"), cached);
}

static void a_run_carries_on_with_other_buckets(void **state)
{
    Scratch *scratch = *state;
    SHELL_OK(scratch, "mkdir square && mv photos/[036].* square");
    FTRAIN_OK(scratch, "train", "photos.yaml", "train.steps=2");
    SHELL_OK(scratch, "mv square/* photos");
    assert_failed(FTRAIN(scratch, "train", "photos.yaml", "train.steps=2"), 2, "has 9 rows, but had 6", "--resume");
    FTRAIN_OK(scratch, "train", "photos.yaml", "--resume");
    FTRAIN_OK(scratch, "train", "photos.yaml", "--from", "run", "run.dir=larger", "data.size=64", "train.steps=5");
    assert_int_equal(read_metric(scratch, "larger", "step").items[0], 5);
    FTRAIN_OK(scratch, "data", "photos.yaml", "--out", "sheet.png");
    assert_true(scratch_has(scratch, "sheet_32x32.png") && scratch_has(scratch, "sheet_64x16.png"));
}

static void a_dropped_caption_is_the_empty_one(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "photos.yaml", "model.cond_dropout=1", "preview.every=0");
    FTRAIN_OK(scratch, "train", "photos.yaml", "model.cond_dropout=0", "preview.every=0", "run.dir=captioned");
    SHELL_OK(scratch, "rm photos/*.txt");
    FTRAIN_OK(scratch, "train", "photos.yaml", "model.cond_dropout=0", "preview.every=0", "run.dir=empty",
              "data.caption=' '");
    assert_agree(compare_metrics(scratch, "run", "empty"));
    assert_non_null(compare_metrics(scratch, "run", "captioned"));
}

static void a_run_its_lora_and_its_merged_weights_draw_the_same(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "photos.yaml", "optim.lr=0.1");
    FTRAIN_OK(scratch, "sample", "run", SMALL, "--out", "run.safetensors");
    FTRAIN_OK(scratch, "export", "run", "lora.safetensors");
    FTRAIN_OK(scratch, "export", "run", "merged.safetensors", "--merge");
    static const char *const ways[] = {"--lora=lora.safetensors", "model.transformer=merged.safetensors"};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        FTRAIN_OK(scratch, "sample", "flux", SMALL, "run={device: cpu, precision: fp32, threads: 1}",
                  "sample.text_length=15", ways[i], "--out", "other.safetensors");
        assert_agree(compare_tensors(scratch, "other.safetensors", "run.safetensors", 1e-4));
    }
}

static void another_base_is_refused_but_a_moved_one_is_not(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "photos.yaml", "train.steps=1");
    FTRAIN_OK(scratch, "export", "run", "merged.safetensors", "--merge");
    const char *before = fingerprint(scratch, "run/checkpoints");
    SHELL_OK(scratch, "cp -R flux moved && rm flux/transformer/diff* && "
                      "cp merged.safetensors " TRANSFORMER_FILE(".safetensors"));
    assert_failed(FTRAIN(scratch, "train", "photos.yaml", "--resume"), 2,
                  "does not hold the weights of the transformer");
    assert_failed(FTRAIN(scratch, "sample", "run", SMALL), 2, "does not hold the weights of the transformer");
    assert_failed(FTRAIN(scratch, "export", "run", "again.safetensors", "--merge"), 2, "does not hold the weights");
    assert_string_equal(fingerprint(scratch, "run/checkpoints"), before);
    FTRAIN_OK(scratch, "train", "photos.yaml", "--resume", "model.path=moved");
}

static void mistakes_are_told_before_training_starts(void **state)
{
    static const char *const refusals[][2] = {
        {"lora.targets=[to_q]", "'to_q' matches no linear layer"},
        {"lora.init=flux/drawn/dev.safetensors", "it is no LoRA"},
        {"lora.init=" TRAINED_LORA, "adapts context_embedder, which lora.targets leaves out"},
        {"lora={targets: ['*'], init: " TRAINED_LORA "}", "lora.rank"},
        {"lora={rank: 0, init: " TRAINED_LORA "}", "lora.rank=0 trains none"},
        {"data={size: 40, aspect_buckets: false}", "multiples of 16 pixels; use [48, 48]"},
        {"data.vae=flux/vae", "data.vae"},
    };
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(FTRAIN(scratch, "train", "photos.yaml", refusals[i][0]), 2, refusals[i][1]);
    assert_failed(FTRAIN(scratch, "train", "photos.yaml", IN_FULL, "model.storage=fp8"), 2, "is for frozen weights");
    remove_path(scratch, "photos/4.txt");
    assert_failed(FTRAIN(scratch, "train", "photos.yaml"), 2, "no caption for 1 of its 9 pictures: 4.png");
    assert_false(scratch_has(scratch, "run/metrics.jsonl"));
    assert_contains(FTRAIN_OK(scratch, "train", "photos.yaml", "data.caption=a fox", "train.steps=1").err,
                    "fewer pictures than");
}

static void the_plan_gives_the_disk_that_the_run_takes(void **state)
{
    Scratch *scratch = *state;
    json_t *plan = PLAN(scratch, "photos.yaml", "preview.every=0");
    FTRAIN_OK(scratch, "train", "photos.yaml", "preview.every=0");
    static const char *const folders[][2] = {{"cache", "disk.cache_bytes"},
                                             {"run/checkpoints/step_000004", "disk.checkpoint_bytes"}};
    for (int i = 0; i < COUNT_OF(folders); i++) {
        const char *count = text_format(&scratch->arena, "find %s -type f -exec cat {} + | wc -c", folders[i][0]);
        const int64_t taken = strtoll(SHELL_OK(scratch, count), NULL, 10);
        /* Headers and small files are not counted. */
        assert_in_range(taken - whole_at(plan, folders[i][1]), 0, i == 0 ? 1024 : 32768);
    }
    json_decref(plan);
}

/* With one bucket and no search, which would take a while. `gib` is what the allowance leaves of 24, 12 and 80. */
static void dev_fits_the_cards_that_people_have(void **state)
{
    static const struct {
        const char *config, *keys;
        int64_t trained;
        double gib;
    } cases[] = {{"configs/flux_lora.yaml", "parallel.offload=false", 65372160, 21.75},
                 {"configs/flux_lora.yaml", "parallel.offload=true", 65372160, 10.125},
                 {"configs/flux_full.yaml", "--ranks=4", 11901408320, 73.5}};
    Scratch *scratch = *state;
    copy_dev_configs(scratch);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *plan =
            PLAN(scratch, repository_path(scratch, cases[i].config), cases[i].keys,
                 " model.path=dev run.device=cuda data.path=none data.aspect_buckets=false train.recompute=block");
        assert_true(real_at(plan, "memory.total") <= cases[i].gib * (1 << 30));
        assert_int_equal(whole_at(plan, "trained_parameters"), cases[i].trained);
        json_decref(plan);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        FLUX_TEST(a_lora_trains_and_is_exported_as_under_peft),
        FLUX_TEST(all_weights_train_as_in_diffusers),
        FLUX_TEST(every_layout_trains_and_previews_as_one_rank_does),
        FLUX_TEST(a_resumed_run_ends_with_the_same_bytes_and_encodes_nothing_again),
        FLUX_TEST(a_run_carries_on_with_other_buckets),
        FLUX_TEST(a_dropped_caption_is_the_empty_one),
        FLUX_TEST(a_run_its_lora_and_its_merged_weights_draw_the_same),
        FLUX_TEST(another_base_is_refused_but_a_moved_one_is_not),
        FLUX_TEST(mistakes_are_told_before_training_starts),
        FLUX_TEST(the_plan_gives_the_disk_that_the_run_takes),
        SCRATCH_TEST(dev_fits_the_cards_that_people_have),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
