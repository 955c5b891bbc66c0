/* The VAE against diffusers, the forms that its files come in, and pictures that go through it. */
#include "core/base/integer.h"
#include "data/npy_file.h"
#include "tests/support/networks.h"
#include "tests/support/runs.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PACK(scratch, out, ...) FTRAIN_OK(scratch, "data", "latent.yaml", "--out", out, __VA_ARGS__)

static void stable_diffusions_kind_matches_diffusers(void **state)
{
    check_vae(*state, "sd_vae", "run.device=cpu", false);
}

static void fluxs_kind_matches_diffusers(void **state)
{
    check_vae(*state, "flux_vae", "run.device=cpu", false);
}

static void bf16_stays_close(void **state)
{
    check_vae(*state, "sd_vae", "run.device=cpu", true);
}

static void the_portable_kernels_match_too(void **state)
{
    setenv("DNNL_MAX_CPU_ISA", "SSE41", 1);
    check_vae(*state, "sd_vae", "run.device=cpu", false);
    unsetenv("DNNL_MAX_CPU_ISA");
}

/* ---- Its files ---- */

/* Random tensors with the recorded VAE's names, but wide enough for the 32 groups that a single file is taken to have.
 */
static Contents wider_tensors(Scratch *scratch)
{
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, scratch_path(scratch, VAE_WEIGHTS("sd_vae")), &error), error);
    StoredTensor *tensors = ARENA_NEW(&scratch->arena, StoredTensor, file.contents.count);
    unsigned short seed[3] = {1, 2, 3};
    for (int64_t i = 0; i < file.contents.count; i++) {
        Shape shape = file.contents.tensors[i].shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dim[axis] = shape.dim[axis] == 12 ? 32 : shape.dim[axis] == 20 ? 64 : shape.dim[axis];
        float *values = ARENA_NEW(&scratch->arena, float, shape_count(shape));
        for (int64_t at = 0; at < shape_count(shape); at++)
            values[at] = (float)(3 * (erand48(seed) - 0.5) / sqrt((double)shape_count(shape_tail(shape))));
        tensors[i] =
            (StoredTensor){text_copy(&scratch->arena, file.contents.tensors[i].name), DTYPE_F32, shape, values};
    }
    const Contents contents = {tensors, .count = file.contents.count};
    safetensors_close(&file);
    return contents;
}

static void write_single_file(Scratch *scratch, const char *name, Contents wide, const char *prefix)
{
    json_t *names = json_load_file(recorded_network_path(scratch, "single_file_names.json"), 0, NULL);
    StoredTensor *tensors = arena_copy(&scratch->arena, wide.tensors, (size_t)wide.count * sizeof *tensors);
    for (StoredTensor *tensor = tensors; tensor < tensors + wide.count; tensor++) {
        tensor->name =
            text_format(&scratch->arena, "%s%s", prefix, json_string_value(json_object_get(names, tensor->name)));
        if (tensor->shape.rank == 2)
            tensor->shape = SHAPE(tensor->shape.dim[0], tensor->shape.dim[1], 1, 1);
    }
    scratch_tensors(scratch, name, tensors, wide.count);
    json_decref(names);
}

static void a_single_file_gives_what_its_folder_does(void **state)
{
    Scratch *scratch = *state;
    const Contents wide = wider_tensors(scratch);
    scratch_tensors(scratch, VAE_WEIGHTS("sd_vae"), wide.tensors, wide.count);
    edit_json(scratch, "sd_vae/config.json", "{\"block_out_channels\": [32, 64], \"norm_num_groups\": 32}");
    scratch_tensors(scratch, "renamed.safetensors", wide.tensors, wide.count);
    write_single_file(scratch, "ae.safetensors", wide, "");
    static const char *const names[] = {"sd_vae", "ae.safetensors", "renamed.safetensors"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *run = text_format(&scratch->arena, "run%d", i);
        const Outcome trained = FTRAIN_OK(
            scratch, "train", "latent.yaml", text_format(&scratch->arena, "data.vae=%s", names[i]),
            text_format(&scratch->arena, "run.dir=%s", run), text_format(&scratch->arena, "data.cache=c%d", i),
            "preview={every: 4, count: 2, samplers: [{steps: 1}]}");
        assert_contains(trained.err, i > 0 ? "is taken for Stable Diffusion 1's VAE, with the scale 0.18215" : "");
        assert_agree(compare_runs(scratch, run, "run0"));
    }
}

static void older_names_for_attention_are_read(void **state)
{
    static const char *const changes[][2] = {
        {"to_q", "query"}, {"to_k", "key"}, {"to_v", "value"}, {"to_out.0", "proj_attn"}};
    Scratch *scratch = *state;
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, recorded_network_path(scratch, VAE_WEIGHTS("sd_vae")), &error), error);
    const int64_t count = file.contents.count;
    StoredTensor *tensors = arena_copy(&scratch->arena, file.contents.tensors, (size_t)count * sizeof *tensors);
    for (int64_t i = 0; i < count * COUNT_OF(changes); i++) {
        const char *name = tensors[i % count].name, *const *change = changes[i / count],
                   *found = strstr(name, change[0]);
        if (found)
            tensors[i % count].name = text_format(&scratch->arena, "%.*s%s%s", (int)(found - name), name, change[1],
                                                  found + strlen(change[0]));
    }
    scratch_tensors(scratch, VAE_WEIGHTS("sd_vae"), tensors, count);
    safetensors_close(&file);
    check_vae(scratch, "sd_vae", "run.device=cpu", false);
}

static void a_hubs_name_is_found_in_its_cache(void **state)
{
    Scratch *scratch = *state;
    PACK(scratch, "wanted.safetensors", "data.vae=sd_vae");
    SHELL_OK(scratch, "for name in alone pipeline; do folder=home/hub/models--maker--$name; mkdir -p $folder/refs "
                      "$folder/snapshots/old $folder/snapshots/abc; printf abc >$folder/refs/main; done; "
                      "cp sd_vae/* home/hub/models--maker--alone/snapshots/abc; "
                      "cp -R sd_vae home/hub/models--maker--pipeline/snapshots/abc/vae");
    static const char *const ways[][3] = {{"HF_HOME", "home", "maker/alone"},
                                          {"HF_HOME", "home", "maker/pipeline/"},
                                          {"HF_HOME", "elsewhere", "sd_vae/config.json"},
                                          {"HF_HUB_CACHE", "home/hub", "maker/alone"},
                                          {"HF_HOME", "elsewhere", "home/hub/models--maker--alone"},
                                          {"HF_HOME", "elsewhere", VAE_WEIGHTS("sd_vae")}};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        setenv(ways[i][0], scratch_path(scratch, ways[i][1]), 1);
        PACK(scratch, "got.safetensors", text_format(&scratch->arena, "data.vae=%s", ways[i][2]));
        assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 0));
        unsetenv(ways[i][0]);
    }
}

static void a_missing_or_wrong_network_is_refused_before_any_work(void **state)
{
    Scratch *scratch = *state;
    static const char *const refusals[][3] = {
        {"data.vae=stabilityai/sd-vae-ft-mse", "data.vae",
         "hf download stabilityai/sd-vae-ft-mse config.json diffusion_pytorch_model.safetensors"},
        {"data.vae=maker/FLUX.1-dev", "data.vae", "hf download maker/FLUX.1-dev --include 'vae/*'"},
        {"align.encoder=facebook/dinov2-base", "align.encoder",
         "hf download facebook/dinov2-base config.json model.safetensors"},
        {"score={every: 2, encoder: facebook/dinov2-large}", "score.encoder", "hf download facebook/dinov2-large"},
        {"data.vae=dinov2", "data.vae", "the VAE of FLUX or Stable Diffusion"},
        {"data.vae=shallow", "data.vae", "encoder.down_blocks.0.resnets.1"},
        {"align.encoder=deep", "align.encoder", "encoder.layer.2"},
        {"data.size=15", "data.size", "takes multiples of 2 pixels; use [16, 16]"},
        {"data.size=null", "data.vae", "needs data.size"},
        {"data.vae=dinov2/model.safetensors", "holds no encoder of a VAE", "embeddings.cls_token"},
        {"data.vae=photos", "photos has no config.json", "data.vae"},
        {"data.vae=nowhere", "nowhere", "OWNER/NAME"},
        {"align.encoder=sd_vae", "align.encoder", "DINOv2, such as"},
        {"align.encoder=" VAE_WEIGHTS("flux_vae"), "does not hold DINOv2", "decoder.conv_in"},
    };
    SHELL_OK(scratch, "cp -R sd_vae shallow && cp -R dinov2 deep");
    edit_json(scratch, "shallow/config.json", "{\"layers_per_block\": 2}");
    edit_json(scratch, "deep/config.json", "{\"num_hidden_layers\": 3}");
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(FTRAIN(scratch, "train", "latent.yaml", refusals[i][0]), 2, refusals[i][1], refusals[i][2]);
    assert_false(scratch_has(scratch, "cache") || scratch_has(scratch, "run"));
}

static void data_that_a_vae_cannot_take_is_refused(void **state)
{
    Scratch *scratch = *state;
    static const char *const refusals[][2] = {
        {"data={kind: tensors, path: pictures.safetensors, size: 15}", "takes multiples of 2 pixels; use [16, 16]"},
        {"data={kind: tensors, path: pictures.safetensors, size: null}", "data.vae needs data.size"},
        {"model={kind: flow_dit}", "data.vae is for a model that draws latents"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(FTRAIN(scratch, "train", "latent.yaml", refusals[i][0]), 2, refusals[i][1]);
}

static void a_run_refuses_another_vae_but_follows_its_own_when_moved(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml");
    FTRAIN_OK(scratch, "sample", "run", "--count", "1", "--out", "wanted.png");
    SHELL_OK(
        scratch,
        "mv sd_vae moved && cp -R moved other && printf '\\1\\1' | dd conv=notrunc bs=1 seek=60000 of=" VAE_WEIGHTS(
            "other"));
    FTRAIN_OK(scratch, "sample", "run", "--out", "latents.safetensors");
    assert_failed(FTRAIN(scratch, "sample", "run", "--out", "a.png"), 2, "data.vae", "sd_vae");
    assert_failed(FTRAIN(scratch, "sample", "run", "data.vae=other", "--out", "a.png"), 2, VAE_WEIGHTS("other"));
    assert_failed(FTRAIN(scratch, "train", "latent.yaml", "data.vae=other", "train.steps=6", "--resume"), 2,
                  VAE_WEIGHTS("other"));
    FTRAIN_OK(scratch, "sample", "run", "data.vae=moved", "--count", "1", "--out", "a.png");
    assert_int_equal(levels_apart(scratch, "a.png", "wanted.png"), 0);
    FTRAIN_OK(scratch, "train", "latent.yaml", "data.vae=moved", "train.steps=6", "--resume");
    edit_json(scratch, "moved/config.json", "{\"scaling_factor\": 0.13025}");
    assert_failed(FTRAIN(scratch, "sample", "run", "--out", "a.png"), 2, "its config differs");
}

/* ---- Pictures, in and out ---- */

static void previews_and_samples_are_pictures_and_tensors_are_latents(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml", "preview={every: 4, count: 1, samplers: [{steps: 2}]}");
    FTRAIN_OK(scratch, "sample", "run", "--count", "3", "--out", "drawn/");
    FTRAIN_OK(scratch, "sample", "run", "--count", "3", "--out", "drawn.npz");
    FTRAIN_OK(scratch, "sample", "run", "--count", "3", "--out", "drawn.safetensors");
    const Picture preview = picture_at(scratch, "run/previews/latest.png");
    assert_int_equal(preview.pixels[NETWORK_WIDTH + 2 * GRID_BORDER - 1], preview.pixels[0]); /* the border ends here */
    assert_int_not_equal(preview.pixels[NETWORK_WIDTH + 2 * GRID_BORDER], preview.pixels[0]);
    assert_true(shape_equal(read_floats(scratch, "drawn.safetensors", "samples").shape, SHAPE(3, 4, 8, 16)));

    NpyArrays arrays = {0};
    Error error;
    assert_ok(npy_list(&arrays, &scratch->arena, scratch_path(scratch, "drawn.npz"), &error), error);
    NpyArray *array = &arrays.items[0];
    assert_ok(npy_load(array, &scratch->arena, &error), error);
    assert_string_equal(array->tensor.name, "arr_0");
    assert_true(array->tensor.dtype == DTYPE_U8 &&
                shape_equal(array->tensor.shape, SHAPE(3, NETWORK_HEIGHT, NETWORK_WIDTH, 3)));
    const Picture last = picture_at(scratch, "drawn/000002.png");
    const int64_t area = last.height * last.width;
    for (int64_t i = 0; i < 3 * area; i++)
        assert_int_equal(((const uint8_t *)array->tensor.data)[6 * area + i], last.pixels[i % 3 * area + i / 3]);
}

static void many_samples_are_decoded_in_rounds(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml", "data.size=4");
    const Outcome outcome = FTRAIN_OK(scratch, "sample", "run", "--count", "1026", "--out", "all/");
    assert_contains(outcome.err, "decoding sample 1026/1026");
    assert_contains(strstr(outcome.err, "\nvae "), "\ndit ");
    FTRAIN_OK(scratch, "sample", "run", "--first", "1025", "--count", "1", "--out", "last.png");
    assert_in_range(levels_apart(scratch, "all/001025.png", "last.png"), 0, 1);
}

/* The first 13 columns are to be drawn afresh, which ends within a cell of latents. */
static void check_mask(Scratch *scratch, const char *const *sample)
{
    enum { FRESH = 13, AREA = NETWORK_HEIGHT * NETWORK_WIDTH };
    uint8_t mask[AREA];
    for (int i = 0; i < AREA; i++)
        mask[i] = i % NETWORK_WIDTH < FRESH ? 255 : 0;
    Error error;
    assert_ok(
        picture_write((Picture){1, NETWORK_HEIGHT, NETWORK_WIDTH, mask}, scratch_path(scratch, "mask.png"), &error),
        error);
    const char *const *flags = ARGUMENTS("--image", "photos/00.png", "--mask", "mask.png", "--out", "masked.png");
    assert_int_equal(command_wait(scratch, process_start(scratch, sample, flags)).status, 0);
    const Picture got = picture_at(scratch, "masked.png"), given = picture_at(scratch, "photos/00.png");
    int changed = 0;
    for (int i = 0; i < 3 * AREA; i++) {
        assert_true(mask[i % AREA] || got.pixels[i] == given.pixels[i]);
        changed += got.pixels[i] != given.pixels[i];
    }
    assert_true(changed > 0.9 * 3 * FRESH * NETWORK_HEIGHT);
}

static void a_mask_keeps_its_black_pixels_exactly(void **state)
{
    FTRAIN_OK(*state, "train", "latent.yaml");
    check_mask(*state, ARGUMENTS(command_binary(*state), "sample", "run", "--count", "1"));
}

static void flux_starts_from_a_picture(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    copy_in(scratch, "tests/recorded/networks/" VAE_WEIGHTS("flux_vae"), VAE_WEIGHTS("flux/vae"));
#define FLUX_SAMPLE "sample", "flux", "run.precision=fp32", "run.threads=1", "--prompt", "a", "--size", "32x16"
    FTRAIN_OK(scratch, FLUX_SAMPLE, ROUND_TRIP("photos/00.png"), "--out", "a.png");
    assert_in_range(levels_apart(scratch, "a.png", "flux_vae/decoded.png"), 0, 1);
    check_mask(scratch, ARGUMENTS(command_binary(scratch), FLUX_SAMPLE, "--steps", "2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NETWORKS_TEST(stable_diffusions_kind_matches_diffusers),
        NETWORKS_TEST(fluxs_kind_matches_diffusers),
        NETWORKS_TEST(bf16_stays_close),
        NETWORKS_TEST(the_portable_kernels_match_too),
        NETWORKS_TEST(a_single_file_gives_what_its_folder_does),
        NETWORKS_TEST(older_names_for_attention_are_read),
        NETWORKS_TEST(a_hubs_name_is_found_in_its_cache),
        NETWORKS_TEST(a_missing_or_wrong_network_is_refused_before_any_work),
        NETWORKS_TEST(data_that_a_vae_cannot_take_is_refused),
        NETWORKS_TEST(a_run_refuses_another_vae_but_follows_its_own_when_moved),
        NETWORKS_TEST(previews_and_samples_are_pictures_and_tensors_are_latents),
        NETWORKS_TEST(many_samples_are_decoded_in_rounds),
        NETWORKS_TEST(a_mask_keeps_its_black_pixels_exactly),
        NETWORKS_TEST(flux_starts_from_a_picture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
