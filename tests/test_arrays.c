/* `tensors` sets as NumPy saves them, and those whose axes, scale or values are not what a model takes. */
#include "core/base/integer.h"
#include "tests/support/data.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Written by NumPy itself, in scripts/record_files.py. */
#define RECORDED "tests/fuzz/seeds/npy/"

static const char *write_npy(Scratch *scratch, const char *name, const char *descr, const char *shape,
                             const void *elements, int64_t size)
{
    enum { HEADER = 128 };
    char *bytes = ARENA_NEW(&scratch->arena, char, HEADER + size + 1);
    snprintf(bytes, HEADER + 1, "\x93NUMPY\1%cv%c%-117s\n", 0, 0,
             text_format(&scratch->arena, "{'descr': '%s', 'fortran_order': False, 'shape': %s, }", descr, shape));
    memcpy(bytes + HEADER, elements, (size_t)size);
    return scratch_bytes(scratch, name, bytes, HEADER + size);
}

/* The recorded rows from `first` on. The set is closed. */
static void assert_counts_up(Scratch *scratch, Dataset *dataset, int first, bool has_labels)
{
    assert_int_equal(dataset_rows(dataset), 2 - first);
    const uint8_t *images = read_column(scratch, dataset, "images", DTYPE_U8, SHAPE(3, 2, 2));
    for (int i = 12 * first; i < 24; i++)
        assert_int_equal(images[i - 12 * first], i);
    assert_int_equal(dataset_schema(dataset)->column_count, 1 + has_labels);
    if (has_labels)
        assert_int_equal(((const int32_t *)read_column(scratch, dataset, "labels", DTYPE_I32, (Shape){0}))[1 - first],
                         1);
    dataset_close(dataset);
}

static void every_form_gives_the_arrays_that_numpy_saved(void **state)
{
    for (const char *const *path = ARGUMENTS(RECORDED "plain.npy", RECORDED "column_major.npy", RECORDED "named.npz",
                                             RECORDED "unnamed.npz", RECORDED "keras.npz");
         *path; path++)
        assert_counts_up(*state, open_data(data_at("tensors", *path)), 0, text_ends_with(*path, "z"));
    const DataOptions keras = data_at("tensors", RECORDED "keras.npz");
    Dataset *held = NULL;
    Error error;
    assert_ok(dataset_open(&held, &keras, DATA_VALIDATION, &error), error);
    assert_counts_up(*state, held, 1, true);
}

static void a_folder_has_a_file_for_each_column(void **state)
{
    Scratch *scratch = *state;
    copy_in(scratch, RECORDED "plain.npy", "set/train_images.npy");
    write_npy(scratch, "set/pet_labels.npy", "|u1", "(2L,)", (uint8_t[]){0, 1}, 2);
    write_npy(scratch, "set/class_names.npy", "<U2", "(2,)", U"ox\u00E9", 4 * sizeof(uint32_t));
    Dataset *dataset = open_data(data_at("tensors", scratch_path(scratch, "set")));
    assert_string_equal(dataset_schema(dataset)->class_names[0], "ox");
    assert_string_equal(dataset_schema(dataset)->class_names[1], "\u00E9");
    assert_counts_up(scratch, dataset, 0, true);
    tiny_setup(scratch, NULL);
    assert_failed(FTRAIN(scratch, "data", "tiny.yaml", "data.path=set/train_images.npy"), 0,
                  "for the labels in pet_labels.npy too");
}

static void what_is_no_array_of_numbers_is_named(void **state)
{
    static const char *const cases[][3] = {
        {"|O", "(1, 2, 2)", "holds text, objects or the like (|O)"},
        {"|u1", "(2, 2, 2)", "truncated"},
        {"|u1", "(1, 1, 2)", "longer than its array"},
        {"|u1", "(-1, 2, 2)", "header is damaged"},
        {"|u1", "(4,)", "name its columns"},
    };
    Error error;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = write_npy(*state, "set.npy", cases[i][0], cases[i][1], "1234", 4);
        assert_refused(data_opens(data_at("tensors", path), &error), error, path, cases[i][2]);
    }
    assert_refused(data_opens(data_at("tensors", "tests/recorded/torch/plain.pth"), &error), error, "torch.save");
}

static void a_large_array_is_read_in_place_and_a_nan_in_it_is_named(void **state)
{
    enum { ROWS = 33, SIDE = 512, AREA = SIDE * SIDE, BAD = 13 };
    Scratch *scratch = *state;
    float *values = ARENA_NEW(&scratch->arena, float, ROWS *AREA);
    for (int64_t row = 0; row < ROWS; row++)
        values[row * AREA + 1] = row == BAD ? NAN : -(float)row / ROWS;
    write_npy(scratch, "images.npy", "<f4", "(33, 512, 512)", values, (int64_t)sizeof(float) * ROWS * AREA);
    SHELL_OK(scratch, "python3 -c 'import zipfile; zipfile.ZipFile(\"set.npz\", \"w\").write(\"images.npy\")'");
    for (const char *const *name = ARGUMENTS("images.npy", "set.npz"); *name; name++) {
        Dataset *dataset = open_data(data_at("tensors", scratch_path(scratch, *name)));
        const Batch row = batch_new(&scratch->arena, dataset_schema(dataset), 1);
        Error error;
        assert_ok(dataset_read(dataset, ROWS - 1, (View){0}, &row, 0, &error), error);
        assert_memory_equal(row.columns[0], values + (ptrdiff_t)(ROWS - 1) * AREA, AREA * sizeof(float));
        if (text_equal(*name, "images.npy")) {
            SHELL_OK(scratch, "touch -d 2020-01-01 images.npy");
            assert_refused(dataset_read(dataset, 0, (View){0}, &row, 0, &error), error, "has changed");
        }
        dataset_close(dataset);
    }
    tiny_setup(scratch, NULL);
    assert_failed(FTRAIN(scratch, "data", "tiny.yaml", "data.path=set.npz", "--out", "sheet.png"), 0,
                  "row 13 of 'images' holds NaN");
}

static void the_channel_may_be_last(void **state)
{
    enum { HEIGHT = 8, WIDTH = 9, AREA = HEIGHT * WIDTH };
    uint8_t stored[AREA * 4];
    for (int i = 0; i < AREA * 4; i++)
        stored[i] = (uint8_t)i;
    for (int channels = 1; channels <= 4; channels += 1 + (channels == 1)) {
        const StoredTensor images = {"images", DTYPE_U8, SHAPE(1, HEIGHT, WIDTH, channels), stored};
        DataOptions options = data_at("tensors", scratch_tensors(*state, "set.safetensors", &images, 1));
        Dataset *dataset = open_data(options);
        const uint8_t *planes = read_column(*state, dataset, "images", DTYPE_U8, SHAPE(channels, HEIGHT, WIDTH));
        for (int i = 0; i < AREA * channels; i++)
            assert_int_equal(planes[i], stored[i % AREA * channels + i / AREA]);
        dataset_close(dataset);
        /* The first release refused three, and took the others for so many channels. */
        options.first_rules = true;
        dataset = open_data(options);
        assert_int_equal(dataset_schema(dataset)->columns[0].shape.dim[0], channels == 3 ? 3 : HEIGHT);
        dataset_close(dataset);
    }
}

static void a_white_level_puts_any_type_on_the_models_scale(void **state)
{
    const StoredTensor forms[] = {{"images", DTYPE_F32, SHAPE(1, 1, 3), (float[]){0, 4, 16}},
                                  {"images", DTYPE_I64, SHAPE(1, 1, 3), (int64_t[]){0, 4, 16}},
                                  {"images", DTYPE_U8, SHAPE(1, 1, 3), (uint8_t[]){0, 4, 16}}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        DataOptions options = data_at("tensors", scratch_tensors(*state, "set.safetensors", &forms[i], 1));
        options.white_level = 16;
        Dataset *dataset = open_data(options);
        assert_memory_equal(read_column(*state, dataset, "images", DTYPE_F32, SHAPE(1, 1, 3)),
                            ((float[]){-1, -0.5F, 1}), 12);
        dataset_close(dataset);
    }
}

static void what_looks_wrong_is_pointed_out_and_still_read(void **state)
{
    static const float zeros[64];
    const StoredTensor sound = {"images", DTYPE_F32, SHAPE(2, 1, 1), (float[]){-1, 1}};
    const struct {
        StoredTensor tensors[2];
        const char *warning;
    } cases[] = {
        {{{"images", DTYPE_F32, SHAPE(2, 1, 1), (float[]){0, 1}}}, "set data.white_level=1\n"},
        {{{"images", DTYPE_F32, SHAPE(2, 1, 1), (float[]){3, 251}}}, "set data.white_level=255\n"},
        {{{"images", DTYPE_F32, SHAPE(2, 1, 1), (float[]){-2.1F, 2.6F}}}, "undo any normalisation"},
        {{{"images", DTYPE_U8, SHAPE(2, 1, 1), (uint8_t[]){0, 1}}}, "only up to 1 of 255"},
        {{{"images", DTYPE_F32, SHAPE(3, 1, 1), (float[]){-1, NAN, INFINITY}}},
         "row 1, like 1 more, of 'images' holds NaN"},
        {{sound, {"cond", DTYPE_F64, SHAPE(2), (double[]){0, NAN}}}, "row 1 of 'cond' holds NaN"},
        {{sound, {"label", DTYPE_U8, SHAPE(2), zeros}},
         "'label' for each sample, which is not used; did you mean 'labels'?"},
        {{sound, {"y", DTYPE_U8, SHAPE(2), zeros}}, "'y' for each sample, which is not used"},
        {{{"latents", DTYPE_U8, SHAPE(1, 8, 8, 4), zeros}}, "with 8 channels"},
        {{{"images", DTYPE_U8, SHAPE(8, 8, 3, 1), zeros}}, "if its axes are in another order"},
        {{{"images", DTYPE_U8, SHAPE(8, 8, 3), zeros}}, "8 samples with 1 channel of 8 by 3"},
        {{{"images", DTYPE_F32, SHAPE(2, 1, 1), (float[]){-0.12F, 1.14F}}}, "set data.white_level=1\n"},
        {{sound, {"targets", DTYPE_U8, SHAPE(2), zeros}}, "classes are read from 'labels'"},
        {{sound, {"mean", DTYPE_F32, SHAPE(3), zeros}}, NULL},
    };
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_tensors(scratch, "data.safetensors", cases[i].tensors, cases[i].tensors[1].name ? 2 : 1);
        const char *said = FTRAIN_OK(scratch, "data", "tiny.yaml").err;
        if (cases[i].warning)
            assert_contains(said, cases[i].warning);
        else
            assert_string_equal(said, "");
    }
}

static void samples_that_are_not_finite_are_counted(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    float noise[3][TINY_PIXELS] = {0};
    noise[1][7] = NAN;
    scratch_tensors(scratch, "noise.safetensors",
                    &(StoredTensor){"noise", DTYPE_F32, SHAPE(3, 3, TINY_SIDE, TINY_SIDE), noise}, 1);
    assert_failed(FTRAIN(scratch, "sample", "run", "--inputs", "noise.safetensors"), 0,
                  "1 of the 3 samples, first number 1, have values that are not finite");
    assert_null(strstr(FTRAIN_OK(scratch, "sample", "run").err, "finite"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_form_gives_the_arrays_that_numpy_saved),
        SCRATCH_TEST(a_folder_has_a_file_for_each_column),
        SCRATCH_TEST(what_is_no_array_of_numbers_is_named),
        SCRATCH_TEST(a_large_array_is_read_in_place_and_a_nan_in_it_is_named),
        SCRATCH_TEST(the_channel_may_be_last),
        SCRATCH_TEST(a_white_level_puts_any_type_on_the_models_scale),
        SCRATCH_TEST(what_looks_wrong_is_pointed_out_and_still_read),
        SCRATCH_TEST(samples_that_are_not_finite_are_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
