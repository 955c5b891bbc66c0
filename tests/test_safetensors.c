/* Safetensors files, against headers written out by hand. */
#include "core/base/integer.h"
#include "tests/support/scratch.h"

#include <string.h>

/* A file with this very header, and a body whose bytes count up from 0. */
static const char *craft(Scratch *scratch, const char *header, int64_t body_bytes)
{
    const int64_t length = (int64_t)strlen(header);
    uint8_t *bytes = ARENA_NEW(&scratch->arena, uint8_t, 8 + length + body_bytes);
    memcpy(bytes, &length, 8);
    memcpy(bytes + 8, header, (size_t)length);
    for (int64_t i = 0; i < body_bytes; i++)
        bytes[8 + length + i] = (uint8_t)i;
    return scratch_bytes(scratch, "crafted.safetensors", bytes, 8 + length + body_bytes);
}

/* JSON is easier to read here with single quotes. */
static const char *json(Scratch *scratch, const char *text)
{
    char *copy = text_copy(&scratch->arena, text);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return copy;
}

static void reads_misaligned_scalar_and_empty_tensors(void **state)
{
    const char *header = json(*state, "{'b':{'dtype':'I16','shape':[2,1],'data_offsets':[1,5]},"
                                      "'none':{'dtype':'F32','shape':[0,3],'data_offsets':[1,1]},"
                                      "'__metadata__':{'by':'hand'},"
                                      "'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}");
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, craft(*state, header, 5), &error), error);
    const StoredTensor *b = safetensors_find(&file, "b");
    assert_int_equal((uintptr_t)b->data % 2, 1);
    assert_true(shape_equal(b->shape, SHAPE(2, 1)));
    assert_int_equal(dtype_get(b->dtype, b->data, 1), 0x0403);
    assert_int_equal(safetensors_find(&file, "a")->shape.rank, 0);
    assert_int_equal(stored_bytes(safetensors_find(&file, "none")), 0);
    assert_int_equal(file.contents.count, 3);
    assert_null(safetensors_find(&file, "__metadata__"));
    assert_string_equal(safetensors_metadata(&file, "by"), "hand");
    assert_null(safetensors_metadata(&file, "other"));
    safetensors_close(&file);
}

static void refuses_bad_headers(void **state)
{
#define TENSOR(name, dtype, shape, offsets)                                                                            \
    "'" name "':{'dtype':'" dtype "','shape':" shape ",'data_offsets':" offsets "}"
    static const struct {
        const char *header;
        int body_bytes;
        const char *complaint;
    } cases[] = {
        {"{" TENSOR("a", "F32", "[2]", "[0,8]") "}", 7, "truncated"},
        {"{" TENSOR("a", "F32", "[2]", "[0,8]") "}", 9, "belong to no tensor"},
        {"{" TENSOR("a", "F32", "[2]", "[4,12]") "}", 12, "belong to no tensor"},
        {"{" TENSOR("a", "F32", "[3]", "[0,8]") "}", 8, "takes 12 bytes"},
        {"{" TENSOR("a", "F32", "[2]", "[8,0]") "}", 8, "takes 8 bytes"},
        {"{" TENSOR("a", "F32", "[2]", "[-8,0]") "}", 8, "data_offsets"},
        {"{" TENSOR("a", "F32", "[2]", "[0]") "}", 8, "data_offsets"},
        {"{" TENSOR("a", "F32", "[-2]", "[0,8]") "}", 8, "not a list of counts"},
        {"{" TENSOR("a", "F32", "[2.0]", "[0,8]") "}", 8, "not a list of counts"},
        {"{" TENSOR("a", "F32", "2", "[0,8]") "}", 8, "no shape"},
        {"{" TENSOR("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", 0, "too large"},
        {"{" TENSOR("a", "F32", "[0,4294967296,4294967296]", "[0,0]") "}", 0, "too large"},
        {"{" TENSOR("a", "U8", "[1,1,1,1,1,1,1]", "[0,1]") "}", 1, "7 axes"},
        {"{" TENSOR("a", "F8_E8M0", "[1]", "[0,1]") "}", 1, "F8_E8M0"},
        {"{" TENSOR("a", "U8", "[4]", "[0,4]") "," TENSOR("b", "U8", "[4]", "[3,7]") "}", 7, "'a' and 'b' overlap"},
        {"{" TENSOR("a", "U8", "[1]", "[0,1]") "," TENSOR("a", "U8", "[1]", "[1,2]") "}", 2, "duplicate"},
        {"{'a':3}", 0, "no dtype"},
        {"{'a':", 0, "damaged"},
        {"{'__metadata__':{'n':3}}", 0, "not a string"},
        {"{'__metadata__':[]}", 0, "not a map"},
        {"[]", 0, "not a safetensors file"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = craft(*state, json(*state, cases[i].header), cases[i].body_bytes);
        Safetensors file;
        Error error;
        assert_refused(safetensors_open(&file, path, &error), error, path, cases[i].complaint);
    }
}

static void refuses_other_files(void **state)
{
    Safetensors file;
    Error error;
    const char *page = scratch_text(*state, "page", "<!DOCTYPE html><html></html>");
    assert_refused(safetensors_open(&file, page, &error), error, "not a safetensors file");
    const char *long_header = scratch_bytes(*state, "long", "\x01\xE1\xF5\x05\0\0\0\0{}", 10);
    assert_refused(safetensors_open(&file, long_header, &error), error, "not a safetensors file");
    const char *pointer = scratch_text(*state, "pointer", "version https://git-lfs.github.com/spec/v1\nsize 9\n");
    assert_refused(safetensors_open(&file, pointer, &error), error, pointer, "Git LFS pointer", "git lfs pull");
    assert_refused(safetensors_open(&file, scratch_path(*state, "absent"), &error), error, "absent");
}

static void refuses_a_file_cut_at_any_length(void **state)
{
    const StoredTensor tensor = {"a", DTYPE_F32, SHAPE(3), (float[]){1, 2, 3}};
    int64_t size = 0;
    const char *bytes = scratch_read(*state, scratch_tensors(*state, "whole", &tensor, 1), &size);
    for (int64_t length = 0; length < size; length++) {
        Safetensors file;
        Error error;
        assert_refused(safetensors_open(&file, scratch_bytes(*state, "cut", bytes, length), &error), error,
                       "truncated");
    }
}

static void writes_pieces_in_any_order_aligned_and_padded(void **state)
{
    const StoredTensor tensors[] = {{"bytes", DTYPE_U8, SHAPE(1), NULL}, {"pair", DTYPE_I16, SHAPE(1, 2), NULL}};
    const char *path = scratch_path(*state, "out.safetensors");
    SafetensorsWriter writer;
    Error error;
    assert_ok(safetensors_create(&writer, path, (Contents){tensors, 2, &(Metadatum){"k", "v"}, 1}, &error), error);
    assert_ok(safetensors_write(&writer, 1, 1, 1, &(int16_t){0x0302}, &error), error);
    assert_ok(safetensors_write(&writer, 0, 0, 1, &(uint8_t){4}, &error), error);
    assert_ok(safetensors_write(&writer, 1, 0, 1, &(int16_t){0x0100}, &error), error);
    assert_false(path_is_file(path));
    assert_ok(safetensors_commit(&writer, &error), error);

    const char *header = json(*state, "{'__metadata__':{'k':'v'},"
                                      "'bytes':{'dtype':'U8','shape':[1],'data_offsets':[4,5]},"
                                      "'pair':{'dtype':'I16','shape':[1,2],'data_offsets':[0,4]}}    ");
    assert_int_equal(strlen(header) % 8, 0);
    int64_t size = 0, expected_size = 0;
    const char *bytes = scratch_read(*state, path, &size);
    const char *expected = scratch_read(*state, craft(*state, header, 5), &expected_size);
    assert_int_equal(size, expected_size);
    assert_memory_equal(bytes, expected, size);
}

static void a_discarded_file_leaves_the_old_one(void **state)
{
    Scratch *scratch = *state;
    const char *path = scratch_text(scratch, "out.safetensors", "old");
    const StoredTensor tensor = {"a", DTYPE_F32, SHAPE(3), NULL};
    SafetensorsWriter writer;
    Error error;
    assert_ok(safetensors_create(&writer, path, (Contents){.tensors = &tensor, .count = 1}, &error), error);
    safetensors_discard(&writer);
    NameList names;
    assert_ok(folder_list(&names, &scratch->arena, scratch->folder, &error), error);
    assert_int_equal(names.count, 1);
    assert_string_equal(scratch_read(scratch, path, NULL), "old");
}

static void refuses_to_write_metadata_that_is_not_text(void **state)
{
    const Contents contents = {.metadata = &(Metadatum){"name", "caf\xE9"}, .metadata_count = 1};
    Error error;
    assert_refused(safetensors_save(scratch_path(*state, "out"), contents, &error), error, "'name'", "UTF-8");
}

static void finds_each_of_thousands_of_tensors(void **state)
{
    enum { COUNT = 3000 };
    Scratch *scratch = *state;
    StoredTensor *tensors = ARENA_NEW(&scratch->arena, StoredTensor, COUNT);
    for (int32_t i = 0; i < COUNT; i++)
        tensors[i] = (StoredTensor){text_format(&scratch->arena, "blocks.%d.weight", i), DTYPE_I32,
                                    .data = arena_copy(&scratch->arena, &i, sizeof i)};
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, scratch_tensors(scratch, "many", tensors, COUNT), &error), error);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(dtype_get(DTYPE_I32, safetensors_find(&file, tensors[i].name)->data, 0), i);
    safetensors_close(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(reads_misaligned_scalar_and_empty_tensors),
        SCRATCH_TEST(refuses_bad_headers),
        SCRATCH_TEST(refuses_other_files),
        SCRATCH_TEST(refuses_a_file_cut_at_any_length),
        SCRATCH_TEST(writes_pieces_in_any_order_aligned_and_padded),
        SCRATCH_TEST(a_discarded_file_leaves_the_old_one),
        SCRATCH_TEST(refuses_to_write_metadata_that_is_not_text),
        SCRATCH_TEST(finds_each_of_thousands_of_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
