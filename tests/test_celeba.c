/* The `celeba` reader, on an imitation whose contents are known. */
#include "core/base/integer.h"
#include "data/table.h"
#include "tests/support/celeba.h"
#include "tests/support/data.h"

#include <stdio.h>
#include <stdlib.h>
#include <uchar.h>
#include <unistd.h>
#include <zip.h>

#define ATTRIBUTES "root/celeba/list_attr_celeba.txt"
#define PARTITIONS "root/celeba/list_eval_partition.txt"
#define PICTURES "root/celeba/img_align_celeba"

static void assert_shows_row(const uint8_t *image, int64_t area, int row)
{
    for (int64_t i = 0; i < 3 * area; i++)
        assert_in_range(abs(image[i] - imitation_colour(row, (int)(i / area))), 0, 2);
}

/* The training split must be these rows of the imitation. */
static void assert_holds_rows(Scratch *scratch, DataOptions options, const int *rows, int count)
{
    enum { AREA = 32 * 32 };
    Dataset *dataset = open_data(options);
    assert_int_equal(dataset_rows(dataset), count);
    assert_string_equal(dataset_schema(dataset)->attribute_names[0], "Attribute_0");
    assert_string_equal(dataset_schema(dataset)->attribute_names[39], "Attribute_39");
    const uint8_t *images = read_column(scratch, dataset, "images", DTYPE_U8, SHAPE(3, 32, 32));
    const float *cond = read_column(scratch, dataset, "cond", DTYPE_F32, SHAPE(CELEBA_ATTRIBUTES));
    for (int i = 0; i < count; i++) {
        assert_shows_row(&images[i * 3 * AREA], AREA, rows[i]);
        for (int attribute = 0; attribute < CELEBA_ATTRIBUTES; attribute++)
            assert_true(cond[i * CELEBA_ATTRIBUTES + attribute] == imitation_attribute(rows[i], attribute));
    }
    dataset_close(dataset);
}

static void the_training_partition_is_read_from_the_root_or_its_folder(void **state)
{
    const char *paths[] = {imitate_celeba(*state, "root", 3), scratch_path(*state, "root/celeba"),
                           scratch_path(*state, PICTURES "/")};
    for (int i = 0; i < COUNT_OF(paths); i++)
        assert_holds_rows(*state, data_at("celeba", paths[i]), (int[]){0, 1, 2}, 3);
}

static void tables_are_joined_by_file_name_however_they_are_saved(void **state)
{
    static const char *const tables[] = {
        "3\nBald Young\n000001.jpg -1 1\n000002.jpg 1 1\n000003.jpg 1 -1\n",
        "\uFEFF202599\r\nBald Young \r\n000003.jpg  1 -1\r\n\r\n000002.jpg\t1\t1\r\n000001.jpg -1  1",
        "Bald Young\r000002.jpg 1 1\r000001.jpg 0 +1\r000003.jpg 1 0\r",
        "sep=;\nimage_id;Bald;Young;\n000003.jpg;1,0;-1,0;\n;;;\n000001.jpg;-1;1;\n000002.jpg;1;1;\n",
        ("My faces,,\n\"Bald\",\"image_id\",\"Young\"\nFALSE,\"000001.jpg\",TRUE\n1, 000002.jpg, "
         "1\n1.00E+00,000003.JPG,0\n"),
        ",image_id,Bald,Young\n0,000001.jpg,-1,1\n1,000002.jpg,1,1\n2,000003.jpg,1,-1\n",
        ("No.,image_id,Bald,Remarks,Young,partition\n1,000001.jpg,0,\"dark, "
         "and\n\"\"odd\"\"\",1,0\n2,000002.jpg,1,,1,1\n"
         "3,000003.jpg,1,it's fine,0,0\n"),
        ("image_id\tBald\tNotes so far\tYoung\n000001.jpg\tno\t\tYes\n000002.jpg\tY\ttoo "
         "dark\tY\n000003.jpg\tyes\t\tn\n"),
        ("file,Bald,Young\nimg_align_celeba/000001.jpg,-1,1\nC:\\My "
         "faces\\000002.jpg,1,1\n./000003.png,1,-1\nTotal,1,1\n"),
        "image_id;Bald;Young\n1.0;-1;1\n2;1;1\n3;1;-1\n;1;1\n",
        "image_id,Bald,Young\n,flag,flag\n000001.jpg,-1,1\n000002.jpg,1,1\n000003.jpg,1,-1\n",
        "Images,v2,2020\n,Bald,Young\n000001.jpg,-1,1\n000002.jpg,1,1\n000003.jpg,1,-1\n",
        "3\nBald Young\n000001 -1 1\n000002 1 1\n000003 1 -1\n",
        "\"image_id,Bald,Young\"\n\"000001.jpg,-1,1\"\n\"000002.jpg,1,1\"\n\"000003.jpg,1,-1\"\n",
        ("File,Bald,Young\n# checked "
         "by,Ann,Bob\n(name),(flag),(sign)\n000001.jpg,\"-1,0\",\"1,0\"\n000002.jpg,1,1\n000003.jpg,1,-1\n"),
    };
    DataOptions options = data_at("celeba", imitate_celeba(*state, "root", 1));
    options.size = SHAPE(4, 6);
    /* The last picture is in neither the folder nor the other table, as in a set that was cut down. */
    scratch_text(*state, PARTITIONS, "000003.jpg 0\n000002.jpg 2\n000001.jpg 0\n000004.jpg 0\n");
    for (int i = 0; i < COUNT_OF(tables); i++) {
        scratch_text(*state, ATTRIBUTES, tables[i]);
        Dataset *dataset = open_data(options);
        assert_int_equal(dataset_rows(dataset), 2);
        assert_string_equal(dataset_schema(dataset)->attribute_names[0], "Bald");
        assert_memory_equal(read_column(*state, dataset, "cond", DTYPE_F32, SHAPE(2)), ((float[]){0, 1, 1, 0}), 16);
        const uint8_t *images = read_column(*state, dataset, "images", DTYPE_U8, SHAPE(3, 4, 6));
        assert_shows_row(images, 24, 0);
        assert_shows_row(&images[3 * 24], 24, 2);
        dataset_close(dataset);
    }
}

static void partitions_may_be_words_and_have_other_columns_beside_them(void **state)
{
    const DataOptions options = data_at("celeba", imitate_celeba(*state, "root", 1));
    scratch_text(*state, PARTITIONS, "image_id,checked,Split\n1,1,Test\n2,0,train\n3,1,train\n");
    assert_holds_rows(*state, options, (int[]){1, 2}, 2);
}

static void bad_tables_are_refused_with_their_line(void **state)
{
    static const char *const cases[][3] = {
        {ATTRIBUTES, "3\r\nA B\r\n000001.jpg 1 1\r\n000002.jpg 1", ":4: expected a file name and 2 values"},
        {ATTRIBUTES, "A B\n000001.jpg 1 1\n000002.jpg 1 -", ":3: '-' is not a whole number from -1 to 1"},
        {ATTRIBUTES, "A B\n000001.jpg 1 1\n000002.jpg 1 2", "in the column 'B'"},
        {ATTRIBUTES, "A\n000001.jpg si\n000002.jpg si\n", ":2: 'si' is not"},
        {ATTRIBUTES, "image_id,A\n000001.jpg,1,blurry\n", "the last 'blurry'"},
        {ATTRIBUTES, "image_id,A\n000001.jpg,1\nChecked in May\n", ":3: 'Checked' is not a picture's name"},
        {ATTRIBUTES, "image_id,A\n000001.jpg,1\n,1\n000003.jpg,1\n", "line 3 has no picture's name"},
        {ATTRIBUTES, ",A,B\n0,1,1\n1,1,-1\n2,1,1\n", "lists no pictures"},
        {ATTRIBUTES, "image_id,A,seen\n000001.jpg,-1,1\n000002.jpg,1,0\n", "in the columns 'seen' and 'A'"},
        {PARTITIONS, "image_id,a,b\n000001.jpg,0,1\n", "unclear whether 'a' or 'b'"},
        {ATTRIBUTES, "3\n000001.jpg 1 1\n", ":2: the line of column names is missing"},
        {ATTRIBUTES, "A\n000001.jpg 1\n000001.jpg -1\n", "000001.jpg is also on line"},
        {ATTRIBUTES, "A\n000001.jpg 1\n000002.jpg 1\n", "no line for 000003.jpg"},
        {ATTRIBUTES, "\n<!DOCTYPE html>\n", "web page"},
        {ATTRIBUTES, "A B\n000001.jpg 1 0\n000002.jpg -1 1\n", "line 2 has a 0 and line 3 a -1"},
        {ATTRIBUTES, "image_id,A,B\n000001.jpg,,1\n000002.jpg,1,1\n", ":2: '' is not a whole number"},
        {ATTRIBUTES, "image_id,A,A\n000001.jpg,1,1\n", "two columns are called 'A'"},
        {ATTRIBUTES, "PK\3\4", "save it as CSV"},
        {ATTRIBUTES, "", "it is empty"},
        {ATTRIBUTES, "Male Big Nose\n000001.jpg 1 1\n", "3 words for attributes, but this row has 2 values"},
        {ATTRIBUTES, "image_id Male Big Nose\n000001.jpg 1 1\n", "put it in quotes"},
        {ATTRIBUTES, "A B\n000001.jpg 1 \u20131\n000002.jpg 1 \u20131\n000003.jpg 1 1\n", "in the column 'B'"},
        {PARTITIONS, "image_id\n000001.jpg\n", "no column of values"},
        {PARTITIONS, "000001.jpg 0\n000002.jpg 3\n", ":2: '3' is not a whole number from 0 to 2"},
        {PARTITIONS, "000001.jpg 0\n", "no line for 000002.jpg"},
        {PARTITIONS, "000001.jpg 1\n000002.jpg 1\n000003.jpg 2\n", "none of the pictures"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *root = imitate_celeba(*state, "root", 1), *path = scratch_text(*state, cases[i][0], cases[i][1]);
        Error error;
        assert_refused(data_opens(data_at("celeba", root), &error), error, path, cases[i][2]);
    }
}

static void a_missing_part_says_where_to_get_it(void **state)
{
    static const char *const cases[][2] = {{PARTITIONS, "no list_eval_partition.txt"},
                                           {ATTRIBUTES, "no list_attr_celeba.txt"},
                                           {PICTURES, "no img_align_celeba/"},
                                           {"root", "no CelebA"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *root = imitate_celeba(*state, "root", 1);
        Error error;
        assert_ok(path_remove(scratch_path(*state, cases[i][0]), &error), error);
        assert_refused(data_opens(data_at("celeba", root), &error), error, root, cases[i][1], "https://");
    }
}

static void missing_and_truncated_pictures_are_skipped_with_their_attributes(void **state)
{
    DataOptions options = data_at("celeba", imitate_celeba(*state, "root", 4));
    Error error;
    assert_int_equal(truncate(scratch_path(*state, PICTURES "/000001.jpg"), 700), 0);
    assert_ok(path_remove(scratch_path(*state, PICTURES "/000003.jpg"), &error), error);
    assert_refused(data_opens(options, &error), error, "2 of the 4", "000001.jpg: the file is truncated",
                   "max_skipped");
    options.max_skipped = 0.5;
    assert_holds_rows(*state, options, (int[]){1, 3}, 2);
}

static void move(Scratch *scratch, const char *from, const char *to)
{
    Error error;
    assert_ok(folder_create(path_parent(&scratch->arena, scratch_path(scratch, to)), &error), error);
    assert_int_equal(rename(scratch_path(scratch, from), scratch_path(scratch, to)), 0);
}

/* The imitation's attributes, last row first, with 0 for absent. `name` is a format for the picture's number. */
static const char *attribute_text(Arena *arena, const char *heading, const char *name, const char *separator, int rows)
{
    const char *text = heading;
    for (int i = 0; i < CELEBA_ATTRIBUTES; i++)
        text = text_format(arena, "%s%sAttribute_%d", text, separator, i);
    for (int row = rows - 1; row >= 0; row--) {
        text = text_format(arena, "%s\n%s", text, text_format(arena, name, row + 1));
        for (int i = 0; i < CELEBA_ATTRIBUTES; i++)
            text = text_format(arena, "%s%s%d", text, separator, imitation_attribute(row, i));
    }
    return text;
}

/* `entries` is a name in the zip, the file that it holds, the next name and so on, then NULL. */
static const char *write_zip(Scratch *scratch, const char *name, const char *const *entries)
{
    const char *path = scratch_path(scratch, name);
    zip_t *zip = zip_open(path, ZIP_CREATE, NULL);
    for (; *entries; entries += 2)
        assert_true(zip_file_add(zip, entries[0], zip_source_file(zip, scratch_path(scratch, entries[1]), 0, -1), 0) >=
                    0);
    assert_int_equal(zip_close(zip), 0);
    return path;
}

static void the_official_layout_is_read_unpacked_or_zipped(void **state)
{
    Scratch *scratch = *state;
    const char *root = imitate_celeba(scratch, "root", 2);
    move(scratch, ATTRIBUTES, "root/CelebA/Anno/list_attr_celeba.txt");
    move(scratch, PARTITIONS, "root/CelebA/Eval/list_eval_partition.txt");
    move(scratch, PICTURES, "root/CelebA/Img/img_align_celeba");
    assert_holds_rows(scratch, data_at("celeba", root), (int[]){0, 1}, 2);
    move(scratch, "root/CelebA/Img/img_align_celeba", "away");
    const char *zip =
        write_zip(scratch, "root/CelebA/Img/img_align_celeba.zip",
                  (const char *[]){"img_align_celeba/000002.jpg", "away/000002.jpg", "__MACOSX/000001.jpg",
                                   "away/000003.jpg", "img_align_celeba/000001.jpg", "away/000001.jpg", NULL});
    assert_holds_rows(scratch, data_at("celeba", root), (int[]){0, 1}, 2);
    assert_holds_rows(scratch, data_at("celeba", zip), (int[]){0, 1}, 2);
    Error error;
    assert_int_equal(truncate(zip, 300), 0);
    assert_refused(data_opens(data_at("celeba", root), &error), error, zip, "truncated");
    scratch_text(scratch, "root/CelebA/Img/img_align_celeba.zip", "<!DOCTYPE html><title>Quota exceeded</title>");
    assert_refused(data_opens(data_at("celeba", root), &error), error, zip, "web page");
}

static void kaggles_layout_is_read_unpacked_or_zipped(void **state)
{
    Scratch *scratch = *state;
    imitate_celeba(scratch, "root", 1);
    move(scratch, PICTURES, "k/img_align_celeba/img_align_celeba");
    scratch_text(scratch, "k/list_attr_celeba.csv", attribute_text(&scratch->arena, "image_id", "%06d.jpg", ",", 3));
    scratch_text(scratch, "k/list_eval_partition.csv",
                 "image_id,partition\n000001.jpg,2\n000002.jpg,0\n000003.jpg,1\n");
    assert_holds_rows(scratch, data_at("celeba", scratch_path(scratch, "k")), (int[]){1}, 1);
    const char *zip = write_zip(scratch, "download.zip",
                                (const char *[]){"img_align_celeba/img_align_celeba/000002.jpg",
                                                 "k/img_align_celeba/img_align_celeba/000002.jpg",
                                                 "list_attr_celeba.csv", "k/list_attr_celeba.csv",
                                                 "list_eval_partition.csv", "k/list_eval_partition.csv", NULL});
    assert_holds_rows(scratch, data_at("celeba", zip), (int[]){1}, 1);
}

static void celeba_hq_goes_by_number_and_has_no_partitions(void **state)
{
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    imitate_celeba(scratch, "root", 8);
    for (int number = 1; number <= 10; number++)
        move(scratch, text_format(arena, PICTURES "/%06d.jpg", number),
             text_format(arena, "hq/CelebA-HQ-img/%d.jpg", number));
    scratch_text(scratch, "hq/CelebAMask-HQ-attribute-anno.txt", attribute_text(arena, "30000\n", "%d.jpg", " ", 10));
    DataOptions options = data_at("celeba", scratch_path(scratch, "hq"));
    assert_holds_rows(scratch, options, (int[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 10);
    Dataset *dataset = NULL;
    Error error;
    assert_refused(dataset_open(&dataset, &options, DATA_VALIDATION, &error), error, "data.val_fraction");
    move(scratch, "root/celeba", "celeba");
    assert_refused(data_opens(data_at("celeba", scratch->folder), &error), error, "holds both", "CelebA-HQ-img");
}

static void utf16_is_read(void **state)
{
    static const char16_t text[] = u"\uFEFFimage_id\tB\u00E4rtig\r\n1.jpg\t\u22121\r\n";
    Scratch *scratch = *state;
    Table table;
    Error error;
    assert_ok(table_parse(&table, &scratch->arena, (Mapping){(const uint8_t *)text, sizeof text - 2}, "a.txt",
                          (TableFormat){.named = true, .lowest = -1, .highest = 1}, &error),
              error);
    assert_string_equal(table.names.items[0], "B\u00E4rtig");
    assert_int_equal(table_find(&table, "1.png")->values[0], -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_training_partition_is_read_from_the_root_or_its_folder),
        SCRATCH_TEST(tables_are_joined_by_file_name_however_they_are_saved),
        SCRATCH_TEST(partitions_may_be_words_and_have_other_columns_beside_them),
        SCRATCH_TEST(bad_tables_are_refused_with_their_line),
        SCRATCH_TEST(a_missing_part_says_where_to_get_it),
        SCRATCH_TEST(missing_and_truncated_pictures_are_skipped_with_their_attributes),
        SCRATCH_TEST(the_official_layout_is_read_unpacked_or_zipped),
        SCRATCH_TEST(kaggles_layout_is_read_unpacked_or_zipped),
        SCRATCH_TEST(celeba_hq_goes_by_number_and_has_no_partitions),
        SCRATCH_TEST(utf16_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
