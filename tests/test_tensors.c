/* The `tensors` reader, and through it the rules and options that all data kinds share. */
#include "core/base/integer.h"
#include "tests/support/data.h"

#include <math.h>

static const uint8_t pixels[] = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110};
static const Shape scalar = {0};

#define FILE_OF(scratch, ...)                                                                                          \
    data_at("tensors", scratch_tensors(scratch, "data.safetensors", (StoredTensor[]){__VA_ARGS__},                     \
                                       COUNT_OF(((StoredTensor[]){__VA_ARGS__}))))

static void columns_take_the_type_that_their_name_fixes(void **state)
{
    Dataset *dataset = open_data(FILE_OF(*state, {"images", DTYPE_F64, SHAPE(2, 1, 1, 1), (double[]){-0.25, 7}},
                                         {"labels", DTYPE_I64, SHAPE(2, 1), (int64_t[]){6, 2}},
                                         {"cond", DTYPE_BOOL, SHAPE(2, 2), (uint8_t[]){1, 0, 0, 1}},
                                         {"noise", DTYPE_BF16, SHAPE(2, 1, 1), (uint16_t[]){0x3F80, 0xC000}},
                                         {"t", DTYPE_F16, SHAPE(2), (uint16_t[]){0x3800, 0x3400}}));
    assert_int_equal(dataset_rows(dataset), 2);
    assert_int_equal(dataset_schema(dataset)->classes, 7);
    assert_memory_equal(read_column(*state, dataset, "images", DTYPE_F32, SHAPE(1, 1, 1)), ((float[]){-0.25F, 7}), 8);
    assert_memory_equal(read_column(*state, dataset, "labels", DTYPE_I32, scalar), ((int32_t[]){6, 2}), 8);
    assert_memory_equal(read_column(*state, dataset, "cond", DTYPE_F32, SHAPE(2)), ((float[]){1, 0, 0, 1}), 16);
    assert_memory_equal(read_column(*state, dataset, "noise", DTYPE_F32, SHAPE(1, 1, 1)), ((float[]){1, -2}), 8);
    assert_memory_equal(read_column(*state, dataset, "t", DTYPE_F32, scalar), ((float[]){0.5F, 0.25F}), 8);
    const Column *images = schema_find(dataset_schema(dataset), "images");
    assert_true(images->scale == 1 && images->shift == 0);
    dataset_close(dataset);
}

static void byte_images_stay_bytes_and_other_tensors_are_ignored(void **state)
{
    Dataset *dataset = open_data(
        FILE_OF(*state, {"images", DTYPE_U8, SHAPE(2, 2, 3), pixels}, {"palette", DTYPE_U8, SHAPE(5), pixels}));
    const Schema *schema = dataset_schema(dataset);
    assert_int_equal(schema->column_count, 1);
    assert_true(schema->columns[0].scale == 127.5 && schema->columns[0].shift == 127.5);
    assert_memory_equal(read_column(*state, dataset, "images", DTYPE_U8, SHAPE(1, 2, 3)), pixels, sizeof pixels);
    dataset_close(dataset);
}

static void a_models_own_columns_take_its_types_and_forms(void **state)
{
    DataOptions options = FILE_OF(*state, {"pooled", DTYPE_F32, SHAPE(2), (float[]){1, -2}},
                                  {"mask", DTYPE_U8, SHAPE(2, 1, 2, 3), pixels});
    options.own_columns =
        (ColumnSpec[]){{"pooled", DTYPE_BF16, .form = COLUMN_VECTOR}, {"mask", DTYPE_I32, .form = COLUMN_GRID}, {0}};
    Dataset *dataset = open_data(options);
    assert_memory_equal(read_column(*state, dataset, "pooled", DTYPE_BF16, SHAPE(1)), ((uint16_t[]){0x3F80, 0xC000}),
                        4);
    assert_int_equal(((const int32_t *)read_column(*state, dataset, "mask", DTYPE_I32, SHAPE(2, 3)))[11], 110);
    dataset_close(dataset);
    Error error;
    options.own_columns = (ColumnSpec[]){{"mask", DTYPE_F32, .form = COLUMN_VECTOR}, {0}};
    assert_refused(data_opens(options, &error), error, "'mask' has the shape [2, 1, 2, 3]", "[N, D]");
}

static void every_shape_needs_the_same_columns_and_its_own_number(void **state)
{
    const StoredTensor first = {"images", DTYPE_U8, SHAPE(2, 2, 3), pixels},
                       labels = {"labels", DTYPE_U8, SHAPE(2), pixels};
    Error error;
    assert_refused(data_opens(FILE_OF(*state, first, labels, {"1/images", DTYPE_U8, SHAPE(2, 3, 2), pixels}), &error),
                   error, "'labels' and '1/labels' must both be there");
    assert_refused(data_opens(FILE_OF(*state, first, {"2/images", DTYPE_U8, SHAPE(2, 3, 2), pixels}), &error), error,
                   "1/");
}

static void only_latents_are_divided(void **state)
{
    const int8_t stored[] = {-128, 6};
    DataOptions options = FILE_OF(*state, {"latents", DTYPE_I8, SHAPE(1, 2, 1, 1), stored},
                                  {"noise", DTYPE_I8, SHAPE(1, 2, 1, 1), stored});
    options.divide_by = 4;
    Dataset *dataset = open_data(options);
    assert_true(schema_find(dataset_schema(dataset), "latents")->scale == 4);
    assert_memory_equal(read_column(*state, dataset, "latents", DTYPE_F32, SHAPE(2, 1, 1)), ((float[]){-32, 1.5F}), 8);
    assert_memory_equal(read_column(*state, dataset, "noise", DTYPE_F32, SHAPE(2, 1, 1)), ((float[]){-128, 6}), 8);
    dataset_close(dataset);
}

static void size_crops_byte_images_about_the_centre(void **state)
{
    DataOptions options = FILE_OF(*state, {"images", DTYPE_U8, SHAPE(1, 2, 6), pixels});
    options.size = SHAPE(2);
    Dataset *dataset = open_data(options);
    assert_memory_equal(read_column(*state, dataset, "images", DTYPE_U8, SHAPE(1, 2, 2)), ((uint8_t[]){20, 30, 80, 90}),
                        4);
    dataset_close(dataset);
    options.size = SHAPE(2, 4);
    dataset = open_data(options);
    assert_memory_equal(read_column(*state, dataset, "images", DTYPE_U8, SHAPE(1, 2, 4)),
                        ((uint8_t[]){10, 20, 30, 40, 70, 80, 90, 100}), 8);
    dataset_close(dataset);
}

static void mirroring_turns_images_and_nothing_else(void **state)
{
    const float stored[] = {1, 2, 3, 4, 5, 6};
    Dataset *dataset = open_data(
        FILE_OF(*state, {"images", DTYPE_F32, SHAPE(1, 2, 3), stored}, {"noise", DTYPE_F32, SHAPE(1, 2, 3), stored}));
    const Batch batch = batch_new(&((Scratch *)*state)->arena, dataset_schema(dataset), 1);
    Error error;
    assert_ok(dataset_read(dataset, 0, (View){.mirrored = true}, &batch, 0, &error), error);
    assert_memory_equal(batch.columns[0], ((float[]){3, 2, 1, 6, 5, 4}), sizeof stored);
    assert_memory_equal(batch.columns[1], stored, sizeof stored);
    dataset_close(dataset);
}

static void reading_rows_goes_round(void **state)
{
    Dataset *dataset = NULL;
    Error error;
    assert_ok(
        dataset_open_tensors(&dataset, FILE_OF(*state, {"labels", DTYPE_U8, SHAPE(3), pixels}).path, NULL, &error),
        error);
    Batch batch = batch_new(&((Scratch *)*state)->arena, dataset_schema(dataset), 4);
    batch.first = 2;
    assert_ok(dataset_read_rows(dataset, &batch, &error), error);
    assert_memory_equal(batch.columns[0], ((int32_t[]){20, 0, 10, 20}), 16);
    dataset_close(dataset);
}

static void bad_columns_are_refused_by_name(void **state)
{
    const struct {
        StoredTensor tensor;
        const char *complaint;
    } cases[] = {
        {{"labels", DTYPE_I16, SHAPE(2), (int16_t[]){3, -1}}, "row 1 is -1"},
        {{"labels", DTYPE_F32, SHAPE(2), (float[]){0.5F, 1}}, "row 0 is 0.5"},
        {{"labels", DTYPE_F32, SHAPE(2), (float[]){1, NAN}}, "row 1 is nan"},
        {{"labels", DTYPE_I64, SHAPE(1), (int64_t[]){INT64_MAX}}, "row 0"},
        {{"labels", DTYPE_U8, SHAPE(2, 3), pixels}, "'labels' has the shape [2, 3]"},
        {{"labels", DTYPE_U8, scalar, pixels}, "'labels' has the shape []"},
        {{"cond", DTYPE_U8, SHAPE(2, 2, 3), pixels}, "[N, attributes]"},
        {{"images", DTYPE_U8, SHAPE(0, 2, 2), pixels}, "at least one sample"},
        {{"images", DTYPE_U8, SHAPE(2, 6), pixels}, "[N, C, H, W]"},
        {{"images", DTYPE_I16, SHAPE(1, 2, 3), pixels}, "'images' is I16"},
        {{"pictures", DTYPE_U8, SHAPE(2, 2, 3), pixels}, "holds pictures; name its columns images, "},
    };
    Error error;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = scratch_tensors(*state, "data.safetensors", &cases[i].tensor, 1);
        assert_refused(data_opens(data_at("tensors", path), &error), error, path, cases[i].complaint);
    }
    const DataOptions uneven =
        FILE_OF(*state, {"images", DTYPE_U8, SHAPE(2, 2, 3), pixels}, {"labels", DTYPE_U8, SHAPE(3), pixels});
    assert_refused(data_opens(uneven, &error), error, "'labels' has 3 rows but 'images' has 2");
}

static void options_that_cannot_apply_are_refused(void **state)
{
    Error error;
    DataOptions floats = FILE_OF(*state, {"images", DTYPE_F32, SHAPE(1, 1, 1), (float[]){0}});
    floats.size = SHAPE(1);
    assert_ok(data_opens(floats, &error), error);
    floats.size = SHAPE(2);
    assert_refused(data_opens(floats, &error), error, "data.size", "only U8");
    floats.size = SHAPE(1, 1, 1);
    assert_refused(data_opens(floats, &error), error, "data.size", "[H, W]");

    DataOptions latents = FILE_OF(*state, {"latents", DTYPE_U8, SHAPE(2, 2, 3), pixels});
    latents.flip = true;
    assert_refused(data_opens(latents, &error), error, "data.flip");
    latents.divide_by = 0;
    assert_refused(data_opens(latents, &error), error, "data.divide_by");

    assert_refused(data_opens(data_at("tensors", NULL), &error), error, "data.path");
    assert_refused(data_opens(data_at("tensors", scratch_path(*state, "")), &error), error, "is a folder");
    assert_refused(data_opens(data_at("tensors", scratch_path(*state, "absent")), &error), error, "does not exist");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(columns_take_the_type_that_their_name_fixes),
        SCRATCH_TEST(byte_images_stay_bytes_and_other_tensors_are_ignored),
        SCRATCH_TEST(a_models_own_columns_take_its_types_and_forms),
        SCRATCH_TEST(every_shape_needs_the_same_columns_and_its_own_number),
        SCRATCH_TEST(only_latents_are_divided),
        SCRATCH_TEST(size_crops_byte_images_about_the_centre),
        SCRATCH_TEST(mirroring_turns_images_and_nothing_else),
        SCRATCH_TEST(reading_rows_goes_round),
        SCRATCH_TEST(bad_columns_are_refused_by_name),
        SCRATCH_TEST(options_that_cannot_apply_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
