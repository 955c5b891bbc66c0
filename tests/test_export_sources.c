/* An export in place of its run, for the commands that take one. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/networks.h"
#include "tests/support/runs.h"

#include <string.h>

static void it_draws_what_its_run_did_with_any_condition_and_in_any_layout(void **state)
{
    Scratch *scratch = *state;
    static const char *const conditions[] = {"labels", "cond", NULL};
    for (int i = 0; i < COUNT_OF(conditions); i++) {
        tiny_setup(scratch, conditions[i]);
        FTRAIN_OK(scratch, "train", "tiny.yaml", "optim.ema=0.9", "preview.every=0", "sample={cfg: 1, seed: 5}");
        FTRAIN_OK(scratch, "sample", "run", "--out", "wanted.safetensors");
        FTRAIN_OK(scratch, "export", "run", "model.safetensors");
        SHELL_OK(scratch, "rm -r run data.safetensors");
        assert_null(
            strstr(FTRAIN_OK(scratch, "sample", "model.safetensors", "--out", "got.safetensors").err, "warning"));
        assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 1e-5));
    }
    assert_failed(MPIRUN(scratch, 2, "sample", "model.safetensors", "parallel.tp=2", "--out", "got.safetensors"), 0,
                  "");
    assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 1e-4));
    assert_string_equal(FTRAIN_OK(scratch, "sample", "model.safetensors").out, "samples.png\n");
    assert_failed(FTRAIN(scratch, "sample", "model.safetensors", "--no-ema"), 2, "only the averaged weights");
    assert_failed(FTRAIN(scratch, "export", "model.safetensors", "again.safetensors"), 2, "is an export already");
    assert_failed(FTRAIN(scratch, "sample", "wanted.safetensors"), 2, "has only tensors; export it again");
    assert_failed(FTRAIN(scratch, "sample", "modle.safetensors"), 2, "does not exist", "model.safetensors");
}

static void it_keeps_class_names_and_is_decoded_scored_and_evaluated(void **state)
{
    Scratch *scratch = *state;
    networks_setup(scratch);
    write_recorded_pictures(scratch, "pets/cat", 0, 4);
    write_recorded_pictures(scratch, "pets/zebra", 4, 4);
    FTRAIN_OK(scratch, "train", "latent.yaml", "data={path: pets, val_path: pets}",
              "align={encoder: dinov2, layer: 1}");
    FTRAIN_OK(scratch, "sample", "run", "--class", "zebra", "--count", "2", "--out", "wanted.png");
    const char *score = FTRAIN_OK(scratch, "score", "run").out;
    FTRAIN_OK(scratch, "export", "run", "model.safetensors");
    remove_path(scratch, "run");
    FTRAIN_OK(scratch, "sample", "model.safetensors", "--class", "zebra", "--count", "2", "--out", "got.png",
              "run.threads=1");
    assert_true(same_bytes(scratch, "got.png", "wanted.png"));
    assert_contains(png_text(scratch, "got.png", "settings"), "\"class\": [\"zebra\", \"zebra\"]");
    assert_string_equal(FTRAIN_OK(scratch, "score", "model.safetensors", "data.cache=cache", "run.threads=1").out,
                        score);
    assert_contains(FTRAIN_OK(scratch, "eval", "model.safetensors", "data.cache=cache").out,
                    "\"step\": 4, \"val_samples\": 8");
    assert_failed(FTRAIN(scratch, "sample", "model.safetensors", "data.vae=flux_vae"), 2, "flux_vae");
}

static void a_lora_finds_its_base_and_a_merged_one_needs_none(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=base", "preview.every=0");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "train.init=base", "lora={rank: 2, alpha: 6}", "preview.every=0");
    FTRAIN_OK(scratch, "sample", "run", "--out", "wanted.safetensors");
    FTRAIN_OK(scratch, "export", "run", "lora.safetensors");
    FTRAIN_OK(scratch, "export", "run", "merged.safetensors", "--merge");
    FTRAIN_OK(scratch, "sample", "lora.safetensors", "--out", "got.safetensors");
    assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 1e-4));
    remove_path(scratch, "base");
    assert_failed(FTRAIN(scratch, "sample", "lora.safetensors"), 2, "this LoRA's base", "train.init");
    FTRAIN_OK(scratch, "sample", "merged.safetensors", "--out", "got.safetensors");
    assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 1e-4));
}

static void those_of_flux_take_the_rest_from_its_folder(void **state)
{
    Scratch *scratch = *state;
    flux_training_setup(scratch);
    FTRAIN_OK(scratch, "train", "recorded.yaml");
    FTRAIN_OK(scratch, "sample", "run", AS_RECORDED, "--out", "wanted.safetensors");
    FTRAIN_OK(scratch, "export", "run", "lora.safetensors");
    FTRAIN_OK(scratch, "export", "run", "merged.safetensors", "--merge");
    SHELL_OK(scratch, "rm -r run && cp -r flux moved && rm -r flux/text_encoder");
    static const char *const files[] = {"lora.safetensors", "merged.safetensors"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        FTRAIN_OK(scratch, "sample", files[i], "--model", "moved", AS_RECORDED, "--out", "got.safetensors");
        assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 1e-4));
    }
    FTRAIN_OK(scratch, "train", "recorded.yaml", "model={path: moved, transformer: merged.safetensors}",
              "train.steps=1");
    FTRAIN_OK(scratch, "export", "run", "again.safetensors", "--merge");
    remove_path(scratch, "merged.safetensors");
    FTRAIN_OK(scratch, "sample", "again.safetensors", AS_RECORDED, "--out", "got.safetensors");
}

static void a_strangers_config_cannot_choose_what_is_replaced(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "preview.every=0");
    FTRAIN_OK(scratch, "export", "run", "model.safetensors");
    SHELL_OK(scratch, "sed -i 's/out: null\\\\n  force: false/out: m.png\\\\n  force: true/' model.safetensors &&"
                      "grep -q 'out: m.png' model.safetensors && echo mine >m.png");
    assert_string_equal(FTRAIN_OK(scratch, "sample", "model.safetensors").out, "samples.png\n");
    assert_failed(FTRAIN(scratch, "sample", "model.safetensors", "--out", "m.png"), 2, "--force");
    SHELL_OK(scratch, "sed -i 's/samples_seen/samples_gone/' model.safetensors");
    assert_failed(FTRAIN(scratch, "sample", "model.safetensors"), 2, "model.safetensors: ", "missing or impossible");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_draws_what_its_run_did_with_any_condition_and_in_any_layout),
        SCRATCH_TEST(it_keeps_class_names_and_is_decoded_scored_and_evaluated),
        SCRATCH_TEST(a_lora_finds_its_base_and_a_merged_one_needs_none),
        SCRATCH_TEST(those_of_flux_take_the_rest_from_its_folder),
        SCRATCH_TEST(a_strangers_config_cannot_choose_what_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
