/* The cache of a set's latents: when it is made, what it holds, and what training draws from it. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/networks.h"
#include "tests/support/plan_json.h"
#include "tests/support/runs.h"

#include <math.h>
#include <string.h>

enum { LATENT = 4 * (NETWORK_HEIGHT / 2) * (NETWORK_WIDTH / 2), ROW_BYTES = 2 * LATENT * 4 + 8 };

#define PACK(scratch, out, ...) FTRAIN_OK(scratch, "data", "latent.yaml", "--out", out, __VA_ARGS__)

static bool encodes(Outcome outcome)
{
    return strstr(outcome.err, "encoding picture");
}

static const char *caches(Scratch *scratch)
{
    return SHELL_OK(scratch, "cksum cache/latents-* | cut -d' ' -f1 | sort");
}

static void pictures_are_encoded_once_for_every_command_and_both_sets(void **state)
{
    Scratch *scratch = *state;
    assert_false(encodes(FTRAIN_OK(scratch, "data", "latent.yaml", "--out", "sheet.png")));
    const Outcome first = FTRAIN_OK(scratch, "data", "latent.yaml");
    assert_true(encodes(first));
    assert_contains(first.out, "cache: cache/latents-");
    const char *before = fingerprint(scratch, "cache");
    assert_false(encodes(FTRAIN_OK(scratch, "train", "latent.yaml", "data.val_fraction=0.4", "validate.every=4")));
    assert_false(encodes(FTRAIN_OK(scratch, "eval", "run")));
    assert_string_equal(fingerprint(scratch, "cache"), before);
}

static void whatever_changes_the_latents_makes_the_cache_stale(void **state)
{
    static const char *const changes[] = {
        "cp photos/00.png photos/01.png",
        "rm photos/02.png",
        "sed -i 's/0.18215/0.5/' sd_vae/config.json",
        ("printf '\\1\\1' | dd conv=notrunc bs=1 seek=120000 of=" VAE_WEIGHTS("sd_vae")),
        "sed -i 's/fp32/bf16/' latent.yaml",
        "sed -i 's/\\[16, 32\\]/16/' latent.yaml",
    };
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "data", "latent.yaml");
    for (int i = 0; i < COUNT_OF(changes); i++) {
        SHELL_OK(scratch, changes[i]);
        if (!encodes(FTRAIN_OK(scratch, "data", "latent.yaml")))
            fail_msg("nothing was encoded after: %s", changes[i]);
    }
}

static void encoding_carries_on_from_its_last_whole_row(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml", "run.dir=whole");
    const char *wanted = caches(scratch);
    remove_path(scratch, "cache");
    for (int rows = 1; rows <= 2; rows++) {
        if (rows == 2)
            scratch_text(scratch, "run/STOP", "");
        assert_failed(FTRAIN(scratch, "train", "latent.yaml", rows == 1 ? "run.time_limit=0.000001s" : NULL), 75,
                      "encoding pictures");
        assert_string_equal(SHELL_OK(scratch, "wc -c <cache/$(ls cache | grep unfinished)"),
                            text_format(&scratch->arena, "%d\n", rows * ROW_BYTES));
        SHELL_OK(scratch, "printf 'half a row' >>cache/$(ls cache | grep unfinished)");
    }
    FTRAIN_OK(scratch, "train", "latent.yaml");
    assert_string_equal(caches(scratch), wanted);
    assert_as_if_unbroken(scratch);
}

static void a_damaged_cache_is_made_again(void **state)
{
    static const char *const harms[] = {"truncate -s -1 cache/latents-*", ": >$(ls cache/latents-*)",
                                        "printf xx | dd conv=notrunc bs=1 seek=5000 of=$(ls cache/latents-*)"};
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "data", "latent.yaml");
    const char *wanted = caches(scratch);
    for (int i = 0; i < COUNT_OF(harms); i++) {
        SHELL_OK(scratch, harms[i]);
        assert_failed(FTRAIN(scratch, "data", "latent.yaml"), 0, "is damaged, so the pictures are encoded again");
        assert_string_equal(caches(scratch), wanted);
    }
}

static void a_disk_without_room_is_found_before_encoding(void **state)
{
    Scratch *scratch = *state;
    const char *const *program = ARGUMENTS(PRELOADED(scratch, "disk.so"), "DISK_FREE=9000", command_binary(scratch));
    const Outcome outcome = command_wait(scratch, process_start(scratch, program, ARGUMENTS("data", "latent.yaml")));
    assert_failed(outcome, 1, "data.cache", "needs 12.0 KiB more");
    assert_false(encodes(outcome));
}

static void ranks_share_the_work_and_give_the_bits_of_one(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml", "data.flip=true", "run.dir=one");
    /* Each has a folder of its own, as machines do that share no disk. */
#define RANK_CACHING_IN(folder)                                                                                        \
    "-n", "1", "env", text_format(&scratch->arena, "XDG_CACHE_HOME=%s", scratch_path(scratch, folder)),                \
        command_binary(scratch), "train", "latent.yaml", "data={flip: true, cache: auto}"
    const pid_t launch = mpirun_start_any(scratch, ARGUMENTS(RANK_CACHING_IN("a"), ":", RANK_CACHING_IN("b")));
    assert_failed(command_wait(scratch, launch), 0, "encoding picture");
    assert_same_files(scratch, "a/ftrain", "cache");
    assert_same_files(scratch, "b/ftrain", "cache");
    assert_agree(compare_checkpoints(scratch, "run", "one"));
}

static void every_kind_of_data_gives_the_same_latents(void **state)
{
    Scratch *scratch = *state;
    write_recorded_pictures(scratch, "photos", 0, NETWORK_PICTURES);
    SHELL_OK(scratch, "tar cf photos.tar photos");
    PACK(scratch, "wanted.safetensors", "data.path=photos");
    static const char *const sets[] = {"data.path=photos.tar",
                                       "data={kind: tensors, path: pictures.safetensors, size: [16, 32]}"};
    for (int i = 0; i < COUNT_OF(sets); i++) {
        assert_true(
            encodes(PACK(scratch, "got.safetensors", sets[i], text_format(&scratch->arena, "data.cache=c%d", i))));
        assert_agree(compare_tensors(scratch, "got.safetensors", "wanted.safetensors", 0));
    }
}

/* ---- What training sees ---- */

static void each_shape_of_a_file_is_encoded_at_its_own_size(void **state)
{
    Scratch *scratch = *state;
    const uint8_t *pixels = picture_at(scratch, "photos/00.png").pixels;
    const StoredTensor tensors[] = {{"images", DTYPE_U8, SHAPE(2, 3, 8, 8), pixels},
                                    {"1/images", DTYPE_U8, SHAPE(3, 3, 4, 12), pixels}};
    scratch_tensors(scratch, "shapes.safetensors", tensors, COUNT_OF(tensors));
    const char *data = "data={kind: tensors, path: shapes.safetensors, cache: cache}";
    assert_failed(
        FTRAIN(scratch, "train", "latent.yaml", data, "align={encoder: dinov2, layer: 1}", "optim={kind: sgd}"), 0,
        "encoding picture 2/2", "encoding picture 3/3");
    assert_contains(FTRAIN_OK(scratch, "data", "latent.yaml", data).out, "[4, 2, 6]");
}

static void a_packed_file_trains_as_its_pictures_do(void **state)
{
    Scratch *scratch = *state;
    PACK(scratch, "packed.safetensors", "data.path=photos");
    FTRAIN_OK(scratch, "train", "latent.yaml", "run.dir=whole");
#define PACKED "data={kind: tensors, path: packed.safetensors, size: null}"
    assert_false(encodes(FTRAIN_OK(scratch, "train", "latent.yaml", PACKED)));
    assert_agree(compare_checkpoints(scratch, "run", "whole"));
    FTRAIN_OK(scratch, "sample", "run", "--count", "1", "--out", "a.png");
    assert_int_equal(picture_at(scratch, "a.png").width, NETWORK_WIDTH);
    assert_failed(FTRAIN(scratch, "train", "latent.yaml", PACKED, "run.dir=b", "data.flip=true"), 2, "data.flip=false");
    assert_failed(FTRAIN(scratch, "train", "latent.yaml", PACKED, "run.dir=b", "data.vae=flux_vae"), 2,
                  "name the VAE that made them");
    assert_failed(FTRAIN(scratch, "sample", "run", "data.vae=null", "--image", "photos/00.png"), 2, "draws latents",
                  "data.vae");
}

/* With nothing learnt, a step's loss depends on its latents alone. */
static Series losses_with(Scratch *scratch, const char *run, const char *data)
{
    FTRAIN_OK(scratch, "train", "latent.yaml", "optim.lr=0", "train={batch: 1, steps: 16}", "checkpoint.every=0",
              text_format(&scratch->arena, "run.dir=%s", run), text_format(&scratch->arena, "data={%s}", data));
    return read_metric(scratch, run, "loss");
}

/* Writes NAME/a.png: so many columns of the first picture, which go up or down from `first`. */
static Series losses_of_columns(Scratch *scratch, const char *name, int first, int direction, int width)
{
    const Picture whole = picture_at(scratch, "photos/00.png");
    uint8_t pixels[3 * NETWORK_HEIGHT * NETWORK_WIDTH];
    for (int i = 0; i < 3 * NETWORK_HEIGHT * width; i++)
        pixels[i] = whole.pixels[i / width * NETWORK_WIDTH + first + direction * (i % width)];
    Error error;
    assert_ok(folder_create(scratch_path(scratch, name), &error), error);
    assert_ok(picture_write((Picture){3, NETWORK_HEIGHT, width, pixels},
                            scratch_path(scratch, path_join(&scratch->arena, name, "a.png")), &error),
              error);
    return losses_with(scratch, text_format(&scratch->arena, "run_%s", name),
                       text_format(&scratch->arena, "path: %s, size: [16, %d]", name, width));
}

/* Each step must be that of one of the views, and each view must have its turn. */
static void assert_draws_among(Series got, const Series *views, int count)
{
    unsigned seen = 0;
    for (int64_t step = 0; step < got.count; step++) {
        int view = 0;
        while (view < count && got.items[step] != views[view].items[step])
            view++;
        assert_in_range(view, 0, count - 1);
        seen |= 1U << view;
    }
    assert_int_equal(seen, (1U << count) - 1);
}

static void a_flip_is_of_the_picture_and_not_of_its_latents(void **state)
{
    const Series views[] = {losses_of_columns(*state, "plain", 0, 1, NETWORK_WIDTH),
                            losses_of_columns(*state, "mirrored", NETWORK_WIDTH - 1, -1, NETWORK_WIDTH)};
    assert_draws_among(losses_with(*state, "run", "path: plain, flip: true"), views, COUNT_OF(views));
}

static void a_random_crop_is_the_centre_or_an_end(void **state)
{
    losses_of_columns(*state, "whole", 0, 1, NETWORK_WIDTH);
    const Series views[] = {losses_of_columns(*state, "centre", 8, 1, 16), losses_of_columns(*state, "left", 0, 1, 16),
                            losses_of_columns(*state, "right", 16, 1, 16)};
    assert_draws_among(losses_with(*state, "cut", "path: whole, size: 16"), views, 1);
    assert_draws_among(losses_with(*state, "run", "path: whole, size: 16, crop: random"), views, COUNT_OF(views));
}

static void the_plan_counts_the_encoders_work_and_its_cache(void **state)
{
    Scratch *scratch = *state;
    json_t *plan = PLAN(scratch, "latent.yaml", "data.flip=true"),
           *wider = PLAN(scratch, "latent.yaml", "data.size=32");
    assert_false(scratch_has(scratch, "cache"));
    FTRAIN_OK(scratch, "data", "latent.yaml", "data.flip=true");
    assert_int_equal(whole_at(plan, "encoding.pictures"), 6);
    assert_string_equal(SHELL_OK(scratch, "cat cache/latents-* | wc -c"),
                        text_format(&scratch->arena, "%d\n", (int)whole_at(plan, "encoding.cache_bytes")));
    /* Twice the pixels in half as many pictures: the same convolutions, and twice the attention. */
    const double positions = LATENT / 4.0, attention = 6 * 4 * positions * positions * 20;
    assert_float_equal(real_at(wider, "encoding.flops") - real_at(plan, "encoding.flops"), attention, 1);
    /* The first level alone has four convolutions of 3 x 3, between 12 channels. */
    assert_true(real_at(plan, "encoding.flops") > attention + 6 * 2 * 2 * 9 * 12 * 12 * 4 * positions);
    json_decref(plan);
    json_decref(wider);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NETWORKS_TEST(pictures_are_encoded_once_for_every_command_and_both_sets),
        NETWORKS_TEST(whatever_changes_the_latents_makes_the_cache_stale),
        NETWORKS_TEST(encoding_carries_on_from_its_last_whole_row),
        NETWORKS_TEST(a_damaged_cache_is_made_again),
        NETWORKS_TEST(a_disk_without_room_is_found_before_encoding),
        NETWORKS_TEST(ranks_share_the_work_and_give_the_bits_of_one),
        NETWORKS_TEST(every_kind_of_data_gives_the_same_latents),
        NETWORKS_TEST(each_shape_of_a_file_is_encoded_at_its_own_size),
        NETWORKS_TEST(a_packed_file_trains_as_its_pictures_do),
        NETWORKS_TEST(a_flip_is_of_the_picture_and_not_of_its_latents),
        NETWORKS_TEST(a_random_crop_is_the_centre_or_an_end),
        NETWORKS_TEST(the_plan_counts_the_encoders_work_and_its_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
