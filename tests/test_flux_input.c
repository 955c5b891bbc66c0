/* How FLUX's folder is found, what is said of a bad one or of bad flags, and the plan for the published sizes. */
#include "core/base/integer.h"
#include "tests/support/flux.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define SMALL "run.device=cpu", "run.threads=1", "--size", "16", "--steps", "1"
#define DRAW(scratch, ...) FTRAIN(scratch, "sample", "flux", SMALL, __VA_ARGS__)
/* Before any phase has run, and with nothing written. */
#define assert_stopped(scratch, ...)                                                                                   \
    assert_untouched(scratch, assert_failed(DRAW(scratch, "--prompt", "a fox"), 2, __VA_ARGS__))

#define VAE_FILE "flux/vae/diffusion_pytorch_model.safetensors"

static void assert_untouched(Scratch *scratch, Outcome outcome)
{
    assert_null(strstr(outcome.err, " parameters, "));
    assert_false(path_is_file(scratch_path(scratch, "flux.png")));
}

static void remove_file(Scratch *scratch, const char *name)
{
    Error error;
    assert_ok(path_remove(scratch_path(scratch, name), &error), error);
}

static void the_folder_is_model_or_else_the_environments(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    const char *config = repository_path(scratch, "configs/flux_dev_tp4.yaml");
    unsetenv("FLUX_MODEL");
    assert_failed(FTRAIN(scratch, "sample", config, SMALL, "parallel.tp=1"), 2, "--model FOLDER", "FLUX_MODEL");
    setenv("FLUX_MODEL", "nowhere", 1);
    assert_failed(FTRAIN(scratch, "sample", config, SMALL, "parallel.tp=1"), 2, "there is no folder nowhere");
    FTRAIN_OK(scratch, "sample", config, SMALL, "parallel.tp=1", "--model", "flux");
    setenv("FLUX_MODEL", "flux", 1);
    scratch_text(scratch, "prompts.txt", "a fox\n");
    assert_contains(FTRAIN_OK(scratch, "sample", config, SMALL, "parallel.tp=1", "--prompts", "prompts.txt").err,
                    "flux: cpu, bf16");
    assert_failed(FTRAIN(scratch, "sample", config, SMALL), 2, "parallel.tp");
    assert_failed(FTRAIN(scratch, "train", config), 2, "names no data to train on");
    unsetenv("FLUX_MODEL");
}

static void variants_and_the_hubs_cache_draw_the_same(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    FTRAIN_OK(scratch, "sample", "flux", SMALL, "--prompt", "a fox", "--out", "plain.png");
    SHELL_OK(scratch,
             "cd flux; mv vae/diffusion_pytorch_model.safetensors vae/diffusion_pytorch_model.fp16.safetensors;"
             "mv transformer/*.index.json transformer/diffusion_pytorch_model.safetensors.index.bf16.json; cd ..;"
             "mkdir -p hub/models--a--FLUX/snapshots/0ld hub/models--a--FLUX/refs; echo {} >flux/model_index.json;"
             "mv flux hub/models--a--FLUX/snapshots/abc; printf abc >hub/models--a--FLUX/refs/main");
    FTRAIN_OK(scratch, "sample", "hub/models--a--FLUX", SMALL, "--prompt", "a fox", "--out", "cached.png");
    assert_int_equal(levels_apart(scratch, "cached.png", "plain.png"), 0);
    FTRAIN_OK(scratch, "plan", "hub/models--a--FLUX/snapshots/");
    assert_failed(FTRAIN(scratch, "sample", "hub"), 2, "name one, such as hub/models--a--FLUX/snapshots/abc");
}

static void a_strangers_file_is_not_replaced_by_the_results(void **state)
{
    copy_flux(*state);
    scratch_text(*state, "fox_results.json", "{\"score\": 3}");
    assert_failed(DRAW(*state, "--prompt", "a fox", "--out", "fox.png"), 2, "fox_results.json exists", "--force");
    assert_false(path_exists(scratch_path(*state, "fox.png")));
    assert_failed(DRAW(*state, "--prompt", "a fox", "--out", "fox.png", "--force"), 0, "");
    assert_failed(DRAW(*state, "--prompt", "a fox", "--out", "fox.png", "--size", "32"), 0, "");
}

static void a_missing_file_is_named(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    remove_file(scratch, VAE_FILE);
    assert_stopped(scratch, VAE_FILE, "No such file");
    remove_file(scratch, TRANSFORMER_SHARD(2));
    assert_stopped(scratch, "the shard " TRANSFORMER_SHARD(2) " is missing");
    remove_file(scratch, "flux/tokenizer_2/spiece.model");
    assert_stopped(scratch, "spiece.model");
    remove_file(scratch, "flux/vae/config.json");
    assert_stopped(scratch, "flux/vae/config.json is missing");
}

static void a_git_lfs_pointer_is_recognised(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    scratch_text(scratch, TRANSFORMER_SHARD(1),
                 "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 9983040304\n");
    assert_stopped(scratch, TRANSFORMER_SHARD(1), "Git LFS");
}

static void weights_that_do_not_fit_their_config_are_refused(void **state)
{
    static const struct {
        const char *part, *changes, *said;
    } cases[] = {
        {"text_encoder_2", "{\"d_ff\": 64}", "wi_0.weight' has the shape [32, 16], but the model's has [64, 16]"},
        {"text_encoder_2", "{\"d_model\": 32}", "joint_attention_dim is 16, but text_encoder_2 gives 32"},
        {"text_encoder", "{\"hidden_act\": \"relu\"}", "'hidden_act' must be \"quick_gelu\""},
        {"transformer", "{\"num_single_layers\": 3}", "'single_transformer_blocks.2.norm.linear.weight' is not there"},
        {"transformer", "{\"num_single_layers\": 1}", "is not part of the model"},
        {"transformer", "{\"guidance_embeds\": false}", "guidance_embedder"},
        {"transformer", "{\"in_channels\": 384, \"out_channels\": 64}", "not supported"},
        {"vae", "{\"layers_per_block\": \"two\"}", "'layers_per_block' must be a whole number"},
    };
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        copy_flux(scratch);
        edit_json(scratch, text_format(&scratch->arena, "flux/%s/config.json", cases[i].part), cases[i].changes);
        assert_stopped(scratch, cases[i].said);
    }
}

static void a_model_that_is_quantised_otherwise_than_to_fp8_is_refused(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    const uint8_t packed[4] = {0};
    scratch_tensors(scratch, VAE_FILE, &(StoredTensor){"decoder.conv_in.weight", DTYPE_U8, SHAPE(4, 1), packed}, 1);
    assert_stopped(scratch, VAE_FILE, "quantised");

    static const char fp8[] =
        "\x3c\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F8_E8M0\",\"shape\":[1],\"data_offsets\":[0,1]}}  ";
    scratch_bytes(scratch, TRANSFORMER_SHARD(1), fp8, sizeof fp8);
    assert_stopped(scratch, TRANSFORMER_SHARD(1), "F8_E8M0", "quantised");

    edit_json(scratch, "flux/transformer/config.json", "{\"quantization_config\": {\"load_in_4bit\": true}}");
    assert_stopped(scratch, "transformer/config.json is of a quantised model");
}

static void bad_flags_are_refused_with_a_remedy(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    assert_failed(DRAW(scratch, "--prompt", "a", "--size", "1000"), 2, "not a multiple of 16", "1008x1008");
    assert_failed(DRAW(scratch, "--prompt", "a", "--size", "32×20"), 2, "not a multiple of 16", "32x16");
    static const char *const sizes[] = {"0", "big", "32x", "32xx32", "32x32x32", "-16", "99984"};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_failed(DRAW(scratch, "--prompt", "a", "--size", sizes[i]), 2, "is not a size");
    assert_failed(DRAW(scratch, "--prompt", "a", "--cfg", "3"), 2, "--cfg", "--guidance");
    assert_failed(DRAW(scratch, "--prompt", "a", "--inputs", "flux/drawn/noise.safetensors"), 2, "rows of [16, 2, 2]");
    assert_failed(DRAW(scratch, "--seed", "1"), 2, "--prompt TEXT or --prompts FILE");
    assert_failed(DRAW(scratch, "--prompts", "none.txt"), 2, "--prompts", "none.txt");
    assert_failed(DRAW(scratch, "--prompts", scratch_text(scratch, "blank.txt", "\n \n")), 2, "has no prompts");
    assert_failed(DRAW(scratch, "--prompts", scratch_bytes(scratch, "wide.txt", "a\0b\0", 4)), 2, "UTF-16");
}

static void a_truncated_prompt_gets_a_warning(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    const char *prompt = "";
    for (int i = 0; i < 80; i++)
        prompt = text_format(&scratch->arena, "%s a", prompt);
    const Outcome fits = FTRAIN_OK(scratch, "sample", "flux", SMALL, "--prompt", prompt);
    assert_contains(fits.err, "prompt 1 is truncated for CLIP, which takes 77 tokens and leaves out the last 5");
    assert_null(strstr(fits.err, "for T5"));
    assert_contains(FTRAIN_OK(scratch, "sample", "flux", SMALL, "--prompt", prompt, "sample.text_length=8").err,
                    "truncated for T5, which takes 8 tokens");
}

/* ---- The published sizes ---- */

static void dev_on_four_ranks_needs_under_half_the_originals_memory(void **state)
{
    Scratch *scratch = *state;
    copy_dev_configs(scratch);
    const char *config = repository_path(scratch, "configs/flux_dev_tp4.yaml");
    static const char *const devices[] = {"run.device=auto", "run.device=cuda"};
    for (int device = 0; device < COUNT_OF(devices); device++) {
        json_t *plan = json_loads(
            FTRAIN_OK(scratch, "plan", config, "--ranks", "4", "--model", "dev", "--json", devices[device]).out, 0,
            NULL);
        assert_int_equal(json_integer_value(json_object_get(plan, "parameters")), 11901408320);
        /* 4.43 GB of it is weights. */
        assert_in_range(json_integer_value(json_object_get(json_object_get(plan, "memory"), "total")), 4400000000,
                        5500000000);
        const json_t *phases = json_object_get(plan, "phases");
        assert_int_equal(json_array_size(phases), 5);
        for (size_t i = 0; i < json_array_size(phases); i++)
            assert_in_range(json_integer_value(json_object_get(json_array_get(phases, i), "device_bytes")), 200000000,
                            8000000000 - 1);
        json_decref(plan);
    }
}

static void one_small_gpu_is_told_to_offload(void **state)
{
    Scratch *scratch = *state;
    copy_dev_configs(scratch);
    assert_contains(FTRAIN_OK(scratch, "plan", "dev", "run.device=cuda", "--memory", "8GiB").out,
                    "; parallel.offload=true would fit");
    assert_contains(
        FTRAIN_OK(scratch, "plan", "dev", "run.device=cuda", "--memory", "8GiB", "parallel.offload=true", "--json").out,
        "\"fits\": true");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_folder_is_model_or_else_the_environments),
        SCRATCH_TEST(variants_and_the_hubs_cache_draw_the_same),
        SCRATCH_TEST(a_strangers_file_is_not_replaced_by_the_results),
        SCRATCH_TEST(a_missing_file_is_named),
        SCRATCH_TEST(a_git_lfs_pointer_is_recognised),
        SCRATCH_TEST(weights_that_do_not_fit_their_config_are_refused),
        SCRATCH_TEST(a_model_that_is_quantised_otherwise_than_to_fp8_is_refused),
        SCRATCH_TEST(bad_flags_are_refused_with_a_remedy),
        SCRATCH_TEST(a_truncated_prompt_gets_a_warning),
        SCRATCH_TEST(dev_on_four_ranks_needs_under_half_the_originals_memory),
        SCRATCH_TEST(one_small_gpu_is_told_to_offload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
