/* Resizing against torchvision's recorded bytes; samples, grids and picture files against values worked out by hand. */
#include "core/base/integer.h"
#include "data/picture.h"
#include "tests/support/scratch.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static Picture stored_picture(const StoredTensor *tensor)
{
    return (Picture){tensor->shape.dim[0], tensor->shape.dim[1], tensor->shape.dim[2], tensor->data};
}

static void assert_same_picture(Picture got, Picture wanted)
{
    assert_int_equal(got.channels, wanted.channels);
    assert_int_equal(got.height, wanted.height);
    assert_int_equal(got.width, wanted.width);
    assert_memory_equal(got.pixels, wanted.pixels, got.channels * got.height * got.width);
}

static Picture ramps(Arena *arena, int64_t channels)
{
    enum { HEIGHT = 20, WIDTH = 28 };
    uint8_t *pixels = ARENA_NEW(arena, uint8_t, channels * HEIGHT * WIDTH);
    for (int64_t i = 0; i < channels * HEIGHT * WIDTH; i++)
        pixels[i] = (uint8_t)(i / WIDTH / HEIGHT * 60 + i / WIDTH % HEIGHT * 3 + i % WIDTH * 2);
    return (Picture){channels, HEIGHT, WIDTH, pixels};
}

static void fitting_gives_the_bytes_of_torchvision(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    Safetensors record;
    Error error;
    assert_ok(safetensors_open(&record, "tests/recorded/resize.safetensors", &error), error);
    assert_true(record.contents.count > 0);
    for (int i = 0; i < record.contents.count / 2; i++) {
        const Picture before = stored_picture(safetensors_find(&record, text_format(arena, "%d.before", i)));
        const Picture after = stored_picture(safetensors_find(&record, text_format(arena, "%d.after", i)));
        assert_same_picture(picture_fit(arena, before, after.height, after.width), after);
    }
    safetensors_close(&record);
}

static void samples_are_clipped_and_rounded(void **state)
{
    const float sample[] = {-3, -1, -0.995F, 0, 0.5F, 1, INFINITY, NAN};
    assert_same_picture(picture_from_sample(&((Scratch *)*state)->arena, DTYPE_F32, SHAPE(1, 2, 4), sample),
                        (Picture){1, 2, 4, (uint8_t[]){0, 0, 1, 128, 191, 255, 255, 0}});
}

static void other_channel_counts_show_the_first_channels(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const uint8_t sample[] = {1, 2, 3, 4, 5, 6, 7, 8};
    assert_same_picture(picture_from_sample(arena, DTYPE_U8, SHAPE(4, 1, 2), sample), (Picture){3, 1, 2, sample});
    assert_same_picture(picture_from_sample(arena, DTYPE_U8, SHAPE(2, 2, 2), sample), (Picture){1, 2, 2, sample});
}

/* Lays out pictures of one pixel, 'a', 'b' and so on. `wanted` has a letter or a space for each cell. */
static void assert_layout(Arena *arena, int count, Grid grid, int columns, const char *wanted)
{
    Picture pictures[26];
    for (int i = 0; i < count; i++)
        pictures[i] = (Picture){1, 1, 1, (const uint8_t *)&"abcdefghijklmnopqrstuvwxyz"[i]};
    const int cells = (int)strlen(wanted), width = 3 * columns + 2, height = 3 * (cells / columns) + 2;
    uint8_t *sheet = memset(ARENA_NEW(arena, uint8_t, height * width), 128, (size_t)height * width);
    for (int i = 0; i < cells; i++)
        if (wanted[i] != ' ')
            sheet[(3 * (i / columns) + 2) * width + 3 * (i % columns) + 2] = (uint8_t)wanted[i];
    assert_same_picture(picture_grid(arena, pictures, count, grid), (Picture){1, height, width, sheet});
}

static void a_grid_is_about_square_and_groups_start_new_rows(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    assert_layout(arena, 4, (Grid){0}, 2, "abcd");
    assert_layout(arena, 5, (Grid){0}, 3, "abcde ");
    assert_layout(arena, 3, (Grid){.columns = 10}, 3, "abc");
    assert_layout(arena, 7, (Grid){.group = 3, .columns = 2}, 2, "abc def g ");
}

static void a_grid_keeps_channels_and_lines_in_place(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const Picture cell = ramps(arena, 3), sheet = picture_grid(arena, (Picture[]){cell, cell}, 2, (Grid){0});
    for (int64_t channel = 0; channel < 3; channel++)
        for (int64_t y = 0; y < cell.height; y++)
            assert_memory_equal(sheet.pixels + (channel * sheet.height + y + 2) * sheet.width + cell.width + 4,
                                cell.pixels + (channel * cell.height + y) * cell.width, cell.width);
}

static void a_single_picture_has_no_border(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const Picture picture = ramps(arena, 3);
    assert_same_picture(picture_grid(arena, &picture, 1, (Grid){0}), picture);
}

static void files_come_back_as_they_were_written(void **state)
{
    static const struct {
        const char *name, *signature;
        int channels, tolerance;
    } cases[] = {{"a.png", "\x89PNG", 3, 0},
                 {"b.PNG", "\x89PNG", 1, 0},
                 {"c.jpg", "\xFF\xD8", 3, 3},
                 {"d.JPEG", "\xFF\xD8", 1, 3}};
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *path = scratch_path(scratch, cases[i].name);
        const Picture written = ramps(&scratch->arena, cases[i].channels);
        Picture read;
        Error error;
        assert_ok(picture_write(written, path, &error), error);
        assert_true(text_starts_with(scratch_read(scratch, path, NULL), cases[i].signature));
        assert_ok(picture_read(&read, &scratch->arena, path, &error), error);
        assert_true(read.channels == 3 && read.height == written.height && read.width == written.width);
        const int64_t area = read.height * read.width;
        for (int64_t at = 0; at < 3 * area; at++)
            assert_in_range(abs(read.pixels[at] - written.pixels[at % (written.channels * area)]), 0,
                            cases[i].tolerance);
    }
    assert_false(picture_can_write("a.gif") || picture_can_write("png") || picture_can_write("a.png/"));
}

static void truncated_and_foreign_files_are_refused(void **state)
{
    Scratch *scratch = *state;
    Picture picture = ramps(&scratch->arena, 3);
    const char *whole = scratch_path(scratch, "whole.jpg");
    Error error;
    assert_ok(picture_write(picture, whole, &error), error);
    int64_t size = 0;
    const char *bytes = scratch_read(scratch, whole, &size);
    for (int64_t length = size - 3; length > 2; length -= 41) {
        const char *cut = scratch_bytes(scratch, "cut.jpg", bytes, length);
        assert_refused(picture_read(&picture, &scratch->arena, cut, &error), error, cut, "truncated");
    }
    assert_refused(picture_read(&picture, &scratch->arena, scratch_text(scratch, "a.jpg", ""), &error), error, "empty");
    assert_refused(picture_read(&picture, &scratch->arena, scratch_text(scratch, "a.jpg", "<html>"), &error), error,
                   "a.jpg", "web page");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(fitting_gives_the_bytes_of_torchvision),
        SCRATCH_TEST(samples_are_clipped_and_rounded),
        SCRATCH_TEST(other_channel_counts_show_the_first_channels),
        SCRATCH_TEST(a_grid_is_about_square_and_groups_start_new_rows),
        SCRATCH_TEST(a_grid_keeps_channels_and_lines_in_place),
        SCRATCH_TEST(a_single_picture_has_no_border),
        SCRATCH_TEST(files_come_back_as_they_were_written),
        SCRATCH_TEST(truncated_and_foreign_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
