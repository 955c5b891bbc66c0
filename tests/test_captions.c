/* Captions as people keep them, repeats, and aspect buckets. */
#include "core/base/integer.h"
#include "data/aspect_buckets.h"
#include "data/captions.h"
#include "tests/support/command.h"
#include "tests/support/photos.h"

#include <string.h>

static DataOptions captioned_at(Scratch *scratch, const char *name)
{
    Schema *text = ARENA_NEW(&scratch->arena, Schema, 1);
    text->columns[text->column_count++] = (Column){.name = "text", .dtype = DTYPE_F32, .shape = SHAPE(2, 2)};
    DataOptions options = photos_at(scratch, name);
    options.text = text;
    return options;
}

/* The caption of each sample of an epoch, each followed by '|'. */
static const char *epoch_listed(Scratch *scratch, DataOptions options)
{
    Dataset *dataset = open_data(options);
    const char *text = "";
    for (int64_t i = 0; i < dataset_visits(dataset); i++)
        text = text_format(&scratch->arena, "%s%s|", text, dataset_caption(dataset, dataset_visited_row(dataset, i)));
    dataset_close(dataset);
    return text;
}

#define CAPTIONS "a dog, asleep|un café \"noir\"|"

static void a_file_beside_each_picture_is_read_however_it_was_saved(void **state)
{
    static const char *const files[][2] = {{"a.txt", "a dog, asleep"},
                                           {"a.txt", "\xef\xbb\xbf"
                                                     "a dog, asleep\r\n"},
                                           {"a.txt", "\n a dog,\n\tasleep \n\n"},
                                           {"a.caption", "a dog, asleep\n"},
                                           {"a.png.txt", "a dog, asleep"},
                                           {"A.TXT", "a dog, asleep"}};
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(files); i++) {
        SHELL_OK(scratch, "rm -rf photos");
        add_pictures(scratch, "photos", "a.png b.jpg");
        scratch_text(scratch, "photos/b.txt", "un café \"noir\"");
        scratch_text(scratch, path_join(&scratch->arena, "photos", files[i][0]), files[i][1]);
        assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos")), CAPTIONS);
    }
    scratch_text(scratch, "photos/b.txt", "");
    scratch_text(scratch, "photos/b.caption", "un café \"noir\"");
    assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos")), CAPTIONS);
    scratch_bytes(scratch, "photos/b.txt", "\xff\xfeh\0i\0", 6);
    assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos")), "a dog, asleep|hi|");
    SHELL_OK(scratch, "tar cf photos.tar photos");
    assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos.tar")), "a dog, asleep|hi|");
}

static void a_table_is_read_however_it_was_saved(void **state)
{
    static const char *const tables[][2] = {
        {"metadata.jsonl", "{\"file_name\": \"a.png\", \"text\": \"a dog, asleep\"}\n"
                           "{\"file_name\": \"b.jpg\", \"text\": \"un caf\\u00e9 \\\"noir\\\"\"}"},
        {"metadata.jsonl",
         "\xef\xbb\xbf{\"image_path\": \"C:\\\\set\\\\b.jpg\", \"caption\": \"un café \\\"noir\\\"\"}\r\n\r\n"
         "{\"caption\": \"a dog, asleep\", \"image_path\": \"./a.png\", \"score\": 3}\r\n"},
        {"metadata.csv", "file_name,text\na.png,\"a dog, asleep\"\nb.jpg,\"un café \"\"noir\"\"\"\n"},
        {"metadata.csv", "file_name, text\na.png, a dog, asleep\nb.jpg, un café \"noir\"\n"},
        {"metadata.csv",
         "My pictures;;\r\n\r\nID;Text;File_Name\r\n1;a dog, asleep;A.PNG\r\n;;\r\n2;un café \"noir\";b.jpg\r\n"},
        {"Metadata.CSV", "caption,image_path\n\"a dog,\nasleep\",a.png\n\"un café \"\"noir\"\"\",b.jpg"},
        {"metadata.tsv", "file_name\ttext\ra.png\ta dog, asleep\rb.jpg\tun café \"noir\"\r"},
    };
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(tables); i++) {
        SHELL_OK(scratch, "rm -rf photos");
        add_pictures(scratch, "photos", "a.png b.jpg");
        scratch_text(scratch, path_join(&scratch->arena, "photos", tables[i][0]), tables[i][1]);
        assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos")), CAPTIONS);
    }
}

static void what_is_ambiguous_or_missing_is_named(void **state)
{
    static const char *const refusals[][3] = {
        {"metadata.csv", "a.png,a dog\n", "no line names its columns"},
        {"metadata.csv", "text,file_name\na dog, asleep,a.png\n", "line 2: it has 3 cells, and the header 2"},
        {"metadata.csv", "file_name,text\na.png,a dog\na.png,a cat\n", "a.png is given two captions"},
        {"metadata.jsonl", "\n{\"file_name\": \"a.png\", \"label\": 1}",
         "line 2: it has file_name and label, and needs"},
        {"metadata.jsonl", "[{\"file_name\": \"a.png\", \"text\": \"a dog\"}]", "not one JSON object"},
        {"a.txt", "caf\xe9", "a.txt: it is not UTF-8"},
        {"a.txt.txt", "a dog", "These files have no such name: a.txt.txt"},
        {"a.txt", " \n", "no caption for 2 of its 2 pictures: a.png and b.png"},
    };
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        SHELL_OK(scratch, "rm -rf photos");
        add_pictures(scratch, "photos", "a.png b.png");
        scratch_text(scratch, path_join(&scratch->arena, "photos", refusals[i][0]), refusals[i][1]);
        Error error;
        assert_refused(data_opens(captioned_at(scratch, "photos"), &error), error, refusals[i][2]);
    }
}

static void a_file_comes_before_a_table_and_that_before_the_config_and_the_folder(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "1_dog/a.png 1_dog/b.png 1_dog/c.png");
    scratch_text(scratch, "photos/1_dog/a.txt", "file");
    scratch_text(scratch, "photos/metadata.csv", "file_name,text\n1_dog/a.png,table\nb.png,table\n");
    DataOptions options = captioned_at(scratch, "photos");
    assert_string_equal(epoch_listed(scratch, options), "file|table|dog|");
    options.caption = "a {class} by a {class}";
    options.caption_prefix = "sks,";
    assert_string_equal(epoch_listed(scratch, options), "sks, file|sks, table|sks, a dog by a dog|");
}

static void a_row_for_a_missing_picture_does_not_caption_its_namesake(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "7.png cats/8.png dogs/1.png dogs/2.png");
    scratch_text(scratch, "photos/dogs/metadata.csv", "file_name,text\n7.png,gone\n8.png,gone\n/home/dogs/1.png,one\n");
    scratch_text(scratch, "photos/metadata.csv",
                 "file_name,text\ndogs/7.png,gone\n8.png,gone\nphotos/dogs/2.png,two\n");
    DataOptions options = captioned_at(scratch, "photos");
    options.caption = "none";
    assert_string_equal(epoch_listed(scratch, options), "none|none|one|two|");
}

static void a_number_before_a_folder_repeats_it_only_for_a_model_that_reads_text(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "1_cat/a.png 3_sks/b.png");
    DataOptions options = captioned_at(scratch, "photos");
    assert_string_equal(epoch_listed(scratch, options), "cat|sks|sks|sks|");
    assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "photos/3_sks")), "sks|sks|sks|");
    options.repeats = 2;
    assert_int_equal(strlen(epoch_listed(scratch, options)), 8 * strlen("cat|"));
    assert_string_equal(rows_listed(scratch, open_data(photos_at(scratch, "photos"))), "1:1_cat 2:3_sks ");
    add_pictures(scratch, "2024_trip", "a.png");
    scratch_text(scratch, "2024_trip/a.txt", "a bay");
    assert_string_equal(epoch_listed(scratch, captioned_at(scratch, "2024_trip")), "a bay|");
}

static void buckets_are_kohyas(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const BucketSizes sizes = bucket_sizes(arena, SHAPE(1024), 16);
    /* A picture's height and width, and its bucket's. */
    static const int64_t cases[][4] = {{500, 500, 1024, 1024},
                                       {3000, 4000, 896, 1152},
                                       {1080, 1920, 768, 1344},
                                       {6000, 4000, 1216, 832},
                                       {10, 900, 512, 2048}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_true(
            shape_equal(sizes.items[bucket_nearest(sizes, cases[i][0], cases[i][1])], SHAPE(cases[i][2], cases[i][3])));
    for (int64_t side = 16; side <= 2048; side += 16) {
        const BucketSizes all = bucket_sizes(arena, SHAPE(side), 16);
        for (const Shape *size = all.items; size < all.items + all.count; size++)
            assert_true(size->dim[0] % 16 == 0 && size->dim[1] % 16 == 0 && shape_count(*size) <= side * side);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_file_beside_each_picture_is_read_however_it_was_saved),
        SCRATCH_TEST(a_table_is_read_however_it_was_saved),
        SCRATCH_TEST(what_is_ambiguous_or_missing_is_named),
        SCRATCH_TEST(a_file_comes_before_a_table_and_that_before_the_config_and_the_folder),
        SCRATCH_TEST(a_row_for_a_missing_picture_does_not_caption_its_namesake),
        SCRATCH_TEST(a_number_before_a_folder_repeats_it_only_for_a_model_that_reads_text),
        SCRATCH_TEST(buckets_are_kohyas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
