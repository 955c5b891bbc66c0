/* The `idx` reader, on files spelt out byte by byte. */
#include "core/base/integer.h"
#include "tests/support/data.h"

#include <zlib.h>

#define IMAGES "train-images-idx3-ubyte"
#define LABELS "train-labels-idx1-ubyte"

static const uint8_t images[] = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 3, 10, 20, 30, 40, 50, 255};
static const uint8_t labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 4, 1};

/* Gzipped if the name says so. */
static const char *write_file(Scratch *scratch, const char *name, const uint8_t *bytes, int64_t size)
{
    const char *path = scratch_bytes(scratch, name, bytes, size);
    if (text_ends_with(name, ".gz")) {
        gzFile file = gzopen(path, "wb");
        assert_int_equal(gzwrite(file, bytes, (unsigned)size), size);
        assert_int_equal(gzclose(file), Z_OK);
    }
    return path;
}

static void files_are_found_under_all_their_names(void **state)
{
    static const char *const names[][3] = {
        {"a", "a/" IMAGES, "a/" LABELS},
        {"b", "b/" IMAGES ".gz", "b/" LABELS ".gz"},
        {"c/", "c/train-images.idx3-ubyte", "c/train-labels.idx1-ubyte.gz"},
        {"d", "d/raw/" IMAGES ".gz", "d/raw/" LABELS},
        {"e", "e/MNIST/raw/" IMAGES, "e/MNIST/raw/" LABELS},
    };
    for (int i = 0; i < COUNT_OF(names); i++) {
        write_file(*state, names[i][1], images, sizeof images);
        write_file(*state, names[i][2], labels, sizeof labels);
        Dataset *dataset = open_data(data_at("idx", scratch_path(*state, names[i][0])));
        assert_int_equal(dataset_rows(dataset), 2);
        assert_int_equal(dataset_schema(dataset)->classes, 5);
        assert_memory_equal(read_column(*state, dataset, "images", DTYPE_U8, SHAPE(1, 1, 3)), images + 16, 6);
        assert_memory_equal(read_column(*state, dataset, "labels", DTYPE_I32, (Shape){0}), ((int32_t[]){4, 1}), 8);
        dataset_close(dataset);
    }
}

static void a_root_with_several_sets_is_refused(void **state)
{
    write_file(*state, "root/MNIST/raw/" IMAGES, images, sizeof images);
    write_file(*state, "root/KMNIST/raw/" IMAGES, images, sizeof images);
    Error error;
    assert_refused(data_opens(data_at("idx", scratch_path(*state, "root")), &error), error, "root/KMNIST or",
                   "root/MNIST");
}

static void a_missing_file_says_where_to_get_one(void **state)
{
    Error error;
    assert_refused(data_opens(data_at("idx", scratch_path(*state, "absent")), &error), error, "absent", IMAGES,
                   "dataset-fashion-mnist");
    write_file(*state, IMAGES, images, sizeof images);
    assert_refused(data_opens(data_at("idx", scratch_path(*state, "")), &error), error, LABELS);
}

static void a_file_cut_at_any_length_is_refused(void **state)
{
    static const char *const names[] = {IMAGES ".gz", IMAGES};
    write_file(*state, LABELS, labels, sizeof labels);
    for (int i = 0; i < COUNT_OF(names); i++) {
        int64_t size = 0;
        const char *whole = scratch_read(*state, write_file(*state, names[i], images, sizeof images), &size);
        for (int64_t length = 0; length < size; length++) {
            const char *path = scratch_bytes(*state, names[i], whole, length);
            Error error;
            assert_refused(data_opens(data_at("idx", scratch_path(*state, "")), &error), error, path, "truncated");
        }
    }
}

static void a_wrong_checksum_is_refused(void **state)
{
    write_file(*state, LABELS, labels, sizeof labels);
    int64_t size = 0;
    char *bytes = scratch_read(*state, write_file(*state, IMAGES ".gz", images, sizeof images), &size);
    bytes[size - 8] ^= 1;
    const char *path = scratch_bytes(*state, IMAGES ".gz", bytes, size);
    Error error;
    assert_refused(data_opens(data_at("idx", scratch_path(*state, "")), &error), error, path, "damaged");
}

static void files_that_do_not_fit_are_refused(void **state)
{
    static const struct {
        const char *name;
        uint8_t bytes[16];
        int size;
        const char *complaint;
    } cases[] = {
        {LABELS, "<!DOCTYPE html>", 15, "not an IDX file"},
        {LABELS, {0, 0, 8, 1, 0, 0, 0, 3, 1, 1, 1}, 11, "'labels' has 3 rows but 'images' has 2"},
        {LABELS, {0, 0, 8, 1, 0, 0, 0, 2, 1, 1, 1}, 11, "longer than its header says"},
        {IMAGES, {0, 0, 8, 1, 0, 0, 0, 2, 1, 1}, 10, "with rank 3"},
        {IMAGES, {0, 0, 8, 3, 255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0}, 16, "more than memory holds"},
        {IMAGES, {0, 0, 8, 3, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1}, 16, "at least one sample"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_file(*state, IMAGES, images, sizeof images);
        write_file(*state, LABELS, labels, sizeof labels);
        const char *path = write_file(*state, cases[i].name, cases[i].bytes, cases[i].size);
        Error error;
        assert_refused(data_opens(data_at("idx", scratch_path(*state, "")), &error), error, path, cases[i].complaint);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(files_are_found_under_all_their_names), SCRATCH_TEST(a_missing_file_says_where_to_get_one),
        SCRATCH_TEST(a_file_cut_at_any_length_is_refused),   SCRATCH_TEST(a_wrong_checksum_is_refused),
        SCRATCH_TEST(files_that_do_not_fit_are_refused),     SCRATCH_TEST(a_root_with_several_sets_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
