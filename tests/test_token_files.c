/* Files of tokens and latents: their types, their metadata, their limits, and their size. */
#include "core/base/integer.h"
#include "tests/support/data.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As ImageNet's files have them. */
enum { ROWS = 1281167, CELLS = 32 * 32, LATENT_BYTES = 16 * CELLS };

static DataOptions three_rows(Scratch *scratch)
{
    const StoredTensor tensors[] = {{"indices", DTYPE_I16, SHAPE(3, 1, 2), (int16_t[]){0, 32767, -32768, -1, 5, 6}},
                                    {"labels", DTYPE_I16, SHAPE(3), (int16_t[]){1, 0, 4}}};
    return data_at("tensors", scratch_tensors(scratch, "set.safetensors", tensors, 2));
}

static Schema limited(const Dataset *dataset, const char *name, int64_t limit)
{
    Schema schema = schema_select(dataset_schema(dataset), &name, 1);
    schema.columns[0].limit = limit;
    return schema;
}

/* A sparse file of ImageNet's size. It is zeros, but that each of the marked rows, of which the file's last must be
 * one, ends in the two bytes 0x80 and its place in the list plus one. */
static DataOptions huge_file(Scratch *scratch, StoredTensor subject, const int64_t *marked, int count)
{
    const char *path = scratch_path(scratch, "huge.safetensors");
    const StoredTensor tensors[] = {subject, {"labels", DTYPE_I16, SHAPE(ROWS), NULL}};
    const int64_t width = shape_count(subject.shape) / ROWS, elements = 2 / dtype_bytes(subject.dtype);
    SafetensorsWriter writer;
    Error error;
    assert_ok(safetensors_create(&writer, path, (Contents){.tensors = tensors, .count = 2}, &error), error);
    for (int i = 0; i < count; i++) {
        const uint8_t mark[] = {0x80, (uint8_t)(i + 1)};
        assert_ok(safetensors_write(&writer, 0, (marked[i] + 1) * width - elements, elements, mark, &error), error);
        assert_ok(safetensors_write(&writer, 1, marked[i], 1, &(int16_t){(int16_t)(i + 1)}, &error), error);
    }
    assert_ok(safetensors_commit(&writer, &error), error);
    return data_at("tensors", path);
}

/* The resident part of this process's mapped files. A sanitizer makes the rest of its memory grow regardless. */
static int64_t mapped_kibibytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    assert_non_null(status);
    int64_t total = 0;
    for (char line[256]; fgets(line, sizeof line, status);)
        if (text_starts_with(line, "RssFile:") || text_starts_with(line, "RssShmem:"))
            total += strtoll(strchr(line, ':') + 1, NULL, 10);
    fclose(status);
    return total;
}

static void indices_stored_as_i16_are_unsigned(void **state)
{
    Dataset *dataset = open_data(three_rows(*state));
    assert_memory_equal(read_column(*state, dataset, "indices", DTYPE_I32, SHAPE(1, 2)),
                        ((int32_t[]){0, 32767, 32768, 65535, 5, 6}), 24);
    dataset_close(dataset);
}

static void a_small_column_is_checked_against_its_limit_at_once(void **state)
{
    const DataOptions options = three_rows(*state);
    Dataset *dataset = open_data(options);
    Error error;
    Schema schema = limited(dataset, "indices", 65536);
    assert_ok(dataset_check(dataset, &schema, &error), error);
    schema = limited(dataset, "indices", 65535);
    assert_refused(dataset_check(dataset, &schema, &error), error, options.path, "row 1 has the token 65535",
                   "model.vocab");
    schema = limited(dataset, "labels", 1000);
    assert_ok(dataset_check(dataset, &schema, &error), error);
    schema = limited(dataset, "labels", 4);
    assert_refused(dataset_check(dataset, &schema, &error), error, options.path, "row 2 has the label 4",
                   "model.classes");
    dataset_close(dataset);
}

static void tokens_are_whole_and_not_negative(void **state)
{
    const StoredTensor cases[] = {{"indices", DTYPE_I32, SHAPE(2, 1, 1), (int32_t[]){0, -1}},
                                  {"indices", DTYPE_F32, SHAPE(2, 1, 1), (float[]){0, 0.5F}},
                                  {"indices", DTYPE_I64, SHAPE(2, 1, 1), (int64_t[]){0, INT64_C(1) << 32}}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Dataset *dataset = open_data(data_at("tensors", scratch_tensors(*state, "set.safetensors", &cases[i], 1)));
        Error error;
        assert_refused(dataset_check(dataset, dataset_schema(dataset), &error), error,
                       "set.safetensors: row 1 has the token");
        dataset_close(dataset);
    }
}

static void a_large_column_is_checked_as_it_is_read(void **state)
{
    const DataOptions options =
        huge_file(*state, (StoredTensor){"indices", DTYPE_I16, SHAPE(ROWS, 32, 32), NULL}, (int64_t[]){ROWS - 1}, 1);
    Dataset *dataset = open_data(options);
    const Schema schema = limited(dataset, "indices", 0x180);
    const Batch batch = batch_new(&((Scratch *)*state)->arena, &schema, 1);
    Error error;
    assert_ok(dataset_check(dataset, &schema, &error), error);
    assert_ok(dataset_read(dataset, ROWS - 2, (View){0}, &batch, 0, &error), error);
    assert_refused(dataset_read(dataset, ROWS - 1, (View){0}, &batch, 0, &error), error, options.path,
                   "row 1281166 has the token 384");
    assert_int_equal(truncate(options.path, 1 << 30), 0);
    assert_refused(dataset_read(dataset, ROWS - 2, (View){0}, &batch, 0, &error), error, options.path, "row 1281165",
                   "shrunk");
    dataset_close(dataset);
}

static void rows_of_a_21_gb_file_are_right_and_do_not_stay_in_memory(void **state)
{
    const int64_t marked[] = {0, (INT64_C(1) << 31) / LATENT_BYTES, (INT64_C(1) << 32) / LATENT_BYTES + 1, ROWS - 1};
    DataOptions options =
        huge_file(*state, (StoredTensor){"latents", DTYPE_I8, SHAPE(ROWS, 16, 32, 32), NULL}, marked, COUNT_OF(marked));
    options.divide_by = 4;
    Dataset *dataset = open_data(options);
    const Batch batch = batch_new(&((Scratch *)*state)->arena, dataset_schema(dataset), 1);
    Error error;
    for (int i = 0; i < COUNT_OF(marked); i++) {
        assert_ok(dataset_read(dataset, marked[i], (View){0}, &batch, 0, &error), error);
        assert_memory_equal((float *)batch.columns[0] + LATENT_BYTES - 3, ((float[]){0, -32, (float)(i + 1) / 4}), 12);
        assert_int_equal(*(int32_t *)batch.columns[1], i + 1);
    }
    /* 64 MiB of rows. */
    const int64_t before = mapped_kibibytes();
    for (int64_t row = 0; row < 4096; row++)
        assert_ok(dataset_read(dataset, ROWS / 2 + row, (View){0}, &batch, 0, &error), error);
    assert_true(before > 0 && mapped_kibibytes() - before < 8192);
    dataset_close(dataset);
}

static void the_metadata_file_says_how_many_rows_count(void **state)
{
    static const struct {
        const char *text;
        int rows;
    } cases[] = {{"{}", 3},
                 {"{\"total_samples\": \"3\", \"tokenizer_type\": \"discrete\", \"model\": \"DI8x8\"}", 3},
                 {"{\"total_samples\": \"2\"}", 2},
                 {"{\"total_samples\": 1}", 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_text(*state, "set_metadata.json", cases[i].text);
        Dataset *dataset = open_data(three_rows(*state));
        assert_int_equal(dataset_rows(dataset), cases[i].rows);
        dataset_close(dataset);
    }
}

static void a_metadata_file_that_does_not_fit_is_refused(void **state)
{
    static const char *const cases[][2] = {{"{\"total_samples\": \"4\"}", "set.safetensors has 3 rows"},
                                           {"{\"total_samples\": \"many\"}", "not a whole number"},
                                           {"{\"total_samples\": null}", "not a whole number"},
                                           {"{\"tokenizer_type\": \"continuous\"}", "has no 'latents'"},
                                           {"[]", "not a JSON object"},
                                           {"{\n\"total_samples\"", "_metadata.json:2: "}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = scratch_text(*state, "set_metadata.json", cases[i][0]);
        Error error;
        assert_refused(data_opens(three_rows(*state), &error), error, path, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(indices_stored_as_i16_are_unsigned),
        SCRATCH_TEST(a_small_column_is_checked_against_its_limit_at_once),
        SCRATCH_TEST(tokens_are_whole_and_not_negative),
        SCRATCH_TEST(a_large_column_is_checked_as_it_is_read),
        SCRATCH_TEST(rows_of_a_21_gb_file_are_right_and_do_not_stay_in_memory),
        SCRATCH_TEST(the_metadata_file_says_how_many_rows_count),
        SCRATCH_TEST(a_metadata_file_that_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
