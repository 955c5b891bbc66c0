/* `ftrain sample`: its sources, conditions and three forms of output. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Samples are in the data's levels, 0 to 255. Another batch size may sum in another order; other noise moves them by
 * tens of levels. */
#define ROUNDING 1e-2
#define PLAINLY 0.5

#define SAMPLES(scratch, ...)                                                                                          \
    (FTRAIN_OK(scratch, "sample", "--out", "out.safetensors", __VA_ARGS__),                                            \
     read_floats(scratch, "out.safetensors", "samples"))

static Scratch *trained(void **state, const char *condition)
{
    tiny_setup(*state, condition);
    FTRAIN_OK(*state, "train", "tiny.yaml", "optim.ema=0.9", "train.steps=12");
    remove_path(*state, "data.safetensors");
    return *state;
}

static const float *row(Floats samples, int64_t index)
{
    return samples.values + index * TINY_PIXELS;
}

static double rows_apart(Floats a, int64_t a_first, Floats b, int64_t b_first, int64_t count)
{
    return farthest(row(a, a_first), row(b, b_first), count * TINY_PIXELS);
}

static void a_sample_depends_only_on_the_seed_and_its_number(void **state)
{
    static const char *const conditions[] = {"labels", "cond", NULL};
    for (int i = 0; i < COUNT_OF(conditions); i++) {
        Scratch *scratch = trained(state, conditions[i]);
        const Floats all = SAMPLES(scratch, "run", "--count", "7");
        assert_true(shape_equal(all.shape, SHAPE(7, 3, TINY_SIDE, TINY_SIDE)));
        assert_true(rows_apart(all, 0, SAMPLES(scratch, "run", "--count=7", "--batch=3"), 0, 7) < ROUNDING);
        assert_true(rows_apart(all, 4, SAMPLES(scratch, "run", "--count", "2", "--first", "4"), 0, 2) < ROUNDING);
        assert_true(rows_apart(all, 0, SAMPLES(scratch, "run", "--seed", "1"), 0, 1) > PLAINLY);
        assert_true(rows_apart(all, 0, all, 3, 1) > PLAINLY);
        remove_path(scratch, "run");
    }
}

static void a_run_its_config_and_its_checkpoint_alone_give_the_same(void **state)
{
    Scratch *scratch = trained(state, "cond");
    const Floats expected = SAMPLES(scratch, "run");
    assert_true(rows_apart(expected, 0, SAMPLES(scratch, "tiny.yaml"), 0, 6) == 0);
    edit_text(scratch, "tiny.yaml", "count: 6", "count: 2");
    assert_int_equal(SAMPLES(scratch, "tiny.yaml").shape.dim[0], 2);
    assert_int_equal(SAMPLES(scratch, "tiny.yaml", "--count", "3", "sample.count=4").shape.dim[0], 4);
    assert_int_equal(rename(scratch_path(scratch, "run/checkpoints/step_000012"), scratch_path(scratch, "moved")), 0);
    remove_path(scratch, "run");
    assert_true(rows_apart(expected, 0, SAMPLES(scratch, "moved"), 0, 6) == 0);
    assert_string_equal(FTRAIN_OK(scratch, "sample", "moved").out, "samples.png\n");
    assert_string_equal(FTRAIN_OK(scratch, "sample", "moved").out, "samples_2.png\n");
}

static void the_ema_is_used_unless_declined(void **state)
{
    Scratch *scratch = trained(state, NULL);
    const Floats averaged = SAMPLES(scratch, "run"), plain = SAMPLES(scratch, "run", "--no-ema");
    assert_true(rows_apart(averaged, 0, plain, 0, 6) > PLAINLY);
    remove_path(scratch, "run/checkpoints/latest/ema.safetensors");
    assert_true(rows_apart(SAMPLES(scratch, "run"), 0, plain, 0, 6) == 0);
}

static void the_precision_is_the_runs_unless_overridden(void **state)
{
    Scratch *scratch = trained(state, NULL);
    edit_text(scratch, "run/checkpoints/latest/config.yaml", "precision: fp32", "precision: auto");
    edit_text(scratch, "run/checkpoints/latest/config.yaml", "device: auto", "device: cuda");
    assert_failed(FTRAIN(scratch, "sample", "run"), 0, "cpu, fp32");
    assert_failed(FTRAIN(scratch, "sample", "run", "run.precision=\"bf16\""), 0, "cpu, bf16");
}

static void pictures_are_the_clipped_tensors(void **state)
{
    Scratch *scratch = trained(state, "labels");
    const Floats samples = SAMPLES(scratch, "run");
    assert_string_equal(FTRAIN_OK(scratch, "sample", "run", "--out", "new/folder/").out, "new/folder/\n");
    bool any_clipped = false;
    for (int i = 0; i < 6; i++) {
        const Picture picture = picture_at(scratch, text_format(&scratch->arena, "new/folder/00000%d.png", i));
        for (int pixel = 0; pixel < TINY_PIXELS; pixel++) {
            const float level = row(samples, i)[pixel];
            assert_float_equal(picture.pixels[pixel], fminf(fmaxf(level, 0), 255), 0.501);
            any_clipped |= level < -1 || level > 256;
        }
    }
    assert_true(any_clipped);
    FTRAIN_OK(scratch, "sample", "run", "--out", "one.png", "--count", "1", "--first", "2");
    assert_true(same_bytes(scratch, "one.png", "new/folder/000002.png"));
}

static void a_grid_has_a_column_for_each_class(void **state)
{
    Scratch *scratch = trained(state, "labels");
    FTRAIN_OK(scratch, "sample", "run", "--count", "3", "--out", "row.png");
    FTRAIN_OK(scratch, "sample", "run", "--count", "15", "--out", "deep/rows.JPG");
    const Picture one = picture_at(scratch, "row.png"), five = picture_at(scratch, "deep/rows.JPG");
    assert_true(one.height < one.width / 2 && five.width == one.width && five.height > five.width);
}

static void a_folder_can_grow_but_only_force_replaces_its_pictures(void **state)
{
    Scratch *scratch = trained(state, "labels");
    FTRAIN_OK(scratch, "sample", "run", "--out", "out/", "--count", "2");
    FTRAIN_OK(scratch, "sample", "run", "--out", "out/", "--count", "2", "--first", "2");
    const char *labels = "file,label" SETTINGS_HEADER "000000.png,0" TINY_SETTINGS "000001.png,1" TINY_SETTINGS
                         "000002.png,2" TINY_SETTINGS "000003.png,0" TINY_SETTINGS;
    assert_failed(FTRAIN(scratch, "sample", "run", "--out", "out/", "--first", "3"), 2, "out/000003.png", "--force");
    assert_string_equal(text_of(scratch, "out/labels.csv"), labels);
    assert_string_equal(listing(scratch, "out"), "000000.png, 000001.png, 000002.png, 000003.png, labels.csv");
    FTRAIN_OK(scratch, "sample", "run", "--out", "out/", "--first", "2", "--count", "2", "--class", "1", "--force");
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file,label" SETTINGS_HEADER "000000.png,0" TINY_SETTINGS "000001.png,1" TINY_SETTINGS
                        "000002.png,1" TINY_SETTINGS "000003.png,1" TINY_SETTINGS);
    scratch_text(scratch, "other/labels.csv", "someone's own\n");
    assert_failed(FTRAIN(scratch, "sample", "run", "--out", "other/"), 2, "other/labels.csv", "--force");
}

static void classes_go_by_number_or_name(void **state)
{
    Scratch *scratch = trained(state, "labels");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"class_names\": null",
              "\"class_names\": [\"cat\", \"sea \\\"dog\\\"\", \"bird\"]");
    FTRAIN_OK(scratch, "sample", "run", "--class", "Bird, 1", "--count", "3", "--out", "out/");
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file,label,name" SETTINGS_HEADER "000000.png,2,bird" TINY_SETTINGS
                        "000001.png,1,\"sea \"\"dog\"\"\"" TINY_SETTINGS "000002.png,2,bird" TINY_SETTINGS);
    const Floats cycling = SAMPLES(scratch, "run"), birds = SAMPLES(scratch, "run", "--class", "bird");
    assert_true(rows_apart(cycling, 2, birds, 2, 1) == 0 && rows_apart(cycling, 0, birds, 0, 1) > 0);
    assert_failed(FTRAIN(scratch, "sample", "run", "--class", "brid"), 2, "did you mean 'bird'?");
}

/* Bit r of the result is set if a sample has the attributes of training row r. */
static unsigned rows_used(Scratch *scratch, const char *attributes)
{
    FTRAIN_OK(scratch, "sample", "run", "--count", "100", "--steps", "1", "--out", "out/", "--force", attributes);
    unsigned used = 0;
    for (const char *next = text_of(scratch, "out/labels.csv"); (next = strstr(next, ".png,")); next++) {
        int bits = 0;
        for (int i = 0; i < TINY_ATTRIBUTES; i++)
            bits |= (next[5 + 2 * i] - '0') << i;
        used |= 1U << bits;
    }
    return used;
}

static void attributes_change_real_rows(void **state)
{
    Scratch *scratch = trained(state, "cond");
    assert_int_equal(rows_used(scratch, "sample.attrs=[]"), (1U << TINY_ROWS) - 1);
    assert_int_equal(rows_used(scratch, "--attrs=0,-1"), 1U << 1 | 1U << 5 | 1U << 9);

    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"attribute_names\": null",
              "\"attribute_names\": [\"Smiling\", \"Male\", \"Wavy_Hair\", \"Young\"]");
    assert_int_equal(rows_used(scratch, "--attrs=smiling,-Male"), 1U << 1 | 1U << 5 | 1U << 9);
    FTRAIN_OK(scratch, "sample", "run", "--attrs", "-wavy hair");
    assert_failed(FTRAIN(scratch, "sample", "run", "--attrs", "-wavey hair"), 2, "did you mean 'Wavy_Hair'?");
}

static void inputs_replace_the_drawn_noise_and_classes(void **state)
{
    Scratch *scratch = trained(state, "labels");
    const Floats drawn = SAMPLES(scratch, "run", "--count", "3", "--batch", "2", "--trajectory");
    const Floats path = read_floats(scratch, "out.safetensors", "trajectory");
    assert_true(shape_equal(path.shape, SHAPE(4, 3, 3, TINY_SIDE, TINY_SIDE)));
    assert_true(rows_apart(path, 9, drawn, 0, 3) == 0);
    assert_true(rows_apart(path, 6, SAMPLES(scratch, "run", "--skip-last", "1"), 0, 3) < ROUNDING);

    /* The starting noise of samples 1 and 2, with their classes. */
    float noise[2 * TINY_PIXELS];
    for (int i = 0; i < COUNT_OF(noise); i++)
        noise[i] = row(path, 1)[i] / 127.5F - 1;
    const StoredTensor inputs[] = {{"noise", DTYPE_F32, SHAPE(2, 3, TINY_SIDE, TINY_SIDE), noise},
                                   {"labels", DTYPE_I64, SHAPE(2), (const int64_t[]){1, 2}}};
    scratch_tensors(scratch, "both.safetensors", inputs, 2);
    const Floats given = SAMPLES(scratch, "run", "--inputs", "both.safetensors", "--batch", "1", "--seed", "9");
    assert_true(given.shape.dim[0] == 2 && rows_apart(given, 0, drawn, 1, 2) < ROUNDING);
    scratch_tensors(scratch, "noise.safetensors", inputs, 1);
    assert_true(rows_apart(SAMPLES(scratch, "run", "--inputs", "noise.safetensors", "--class", "1,2"), 0, given, 0, 2) <
                ROUNDING);
    scratch_tensors(scratch, "labels.safetensors", inputs + 1, 1);
    assert_true(rows_apart(SAMPLES(scratch, "run", "--inputs", "labels.safetensors", "--first", "1"), 0, given, 0, 2) <
                ROUNDING);
}

static void what_the_model_cannot_do_is_refused(void **state)
{
    static const struct {
        const char *first, *second, *complaint;
    } cases[] = {
        {"--count", "0", "--count: sample.count must be a whole number from 1"},
        {"--cuont", "2", "did you mean --count?"},
        {"--top-k", "5", "flow_dit cannot use --top-k"},
        {"--class", "3", "from 0 to 2"},
        {"--attrs", "Smiling", "cannot use --attrs"},
        {"--cfg", "2", "cond_dropout"},
        {"--skip-last", "4", "skip"},
        {"--trajectory", "--out=a.png", "end --out in .safetensors"},
        {"--out", "a.gif", "must end in .png or .jpg"},
        {"--out", "run", "write run/"},
        {"--out", "run/checkpoints/latest/model.safetensors", "--force"},
        {"--count", "1e9", "a grid holds at most"},
        {"model.dim=32", "--no-ema", "model.dim: 16 -> 32"},
        {"--inputs", "none.safetensors", "none.safetensors"},
        {"--inputs", "images.safetensors", "supplies nothing"},
        {"--inputs", "cond.safetensors", "has 'cond', but this model takes labels"},
        {"--inputs", "wide.safetensors", "[3, 1, 2], but this model takes [3, 4, 4]"},
        {"--inputs", "high.safetensors", "has the label 3"},
        {"--inputs=data.safetensors", "--count=2", "has 10 rows"},
        {"--inputs=data.safetensors", "--class=1", "both give the classes"},
    };
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "model.cond_dropout=0");
    tiny_data(scratch, "images.safetensors", NULL, 2, TINY_SIDE);
    tiny_data(scratch, "cond.safetensors", "cond", 2, TINY_SIDE);
    scratch_tensors(scratch, "wide.safetensors", &(StoredTensor){"noise", DTYPE_F32, SHAPE(1, 3, 1, 2), (float[6]){0}},
                    1);
    scratch_tensors(scratch, "high.safetensors", &(StoredTensor){"labels", DTYPE_I32, SHAPE(1), (int32_t[]){3}}, 1);
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_failed(FTRAIN(scratch, "sample", "run", cases[i].first, cases[i].second), 2, cases[i].complaint);
    assert_string_equal(listing(scratch, "run"), "checkpoints, config.yaml, metrics.jsonl, previews, report.html");
}

static void a_picture_records_how_it_was_drawn(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "cond");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "preview.every=0");
    FTRAIN_OK(scratch, "sample", "run", "--seed", "987", "--first", "5", "--count", "1", "--solver", "heun", "--cfg",
              "2.25", "--cfg-interval", "0.25,0.75", "--attrs", "0,-1,2,-3", "--out", "out/");
    assert_string_equal(
        png_text(scratch, "out/000005.png", "settings"),
        "{\"seed\": 987, \"cfg\": 2.25, \"width\": 4, \"height\": 4, \"precision\": \"fp32\", \"solver\": \"heun\", "
        "\"steps\": 3, \"cfg_interval\": [0.25, 0.75], \"checkpoint_step\": 6, \"ema\": false, \"first\": 5, "
        "\"count\": 1, \"attrs\": [\"0, 2\"]}");
    assert_contains(text_of(scratch, "out/labels.csv"), "\n000005.png,1,0,1,0,987,heun,3,2.25,,,,\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_sample_depends_only_on_the_seed_and_its_number),
        SCRATCH_TEST(a_run_its_config_and_its_checkpoint_alone_give_the_same),
        SCRATCH_TEST(the_ema_is_used_unless_declined),
        SCRATCH_TEST(the_precision_is_the_runs_unless_overridden),
        SCRATCH_TEST(pictures_are_the_clipped_tensors),
        SCRATCH_TEST(a_grid_has_a_column_for_each_class),
        SCRATCH_TEST(a_folder_can_grow_but_only_force_replaces_its_pictures),
        SCRATCH_TEST(classes_go_by_number_or_name),
        SCRATCH_TEST(attributes_change_real_rows),
        SCRATCH_TEST(inputs_replace_the_drawn_noise_and_classes),
        SCRATCH_TEST(what_the_model_cannot_do_is_refused),
        SCRATCH_TEST(a_picture_records_how_it_was_drawn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
