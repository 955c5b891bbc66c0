/* The picture files that Pillow and tifffile wrote in scripts/record_files.py: whole, cut short and on other scales. */
#include "core/base/integer.h"
#include "data/picture.h"
#include "tests/support/scratch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define RECORDED "tests/fuzz/seeds/picture"

enum { HEIGHT = 5, WIDTH = 18, AREA = HEIGHT * WIDTH };

static Mapping recorded(Scratch *scratch, const char *name)
{
    Mapping file;
    file.bytes = (const uint8_t *)scratch_read(scratch, path_join(&scratch->arena, RECORDED, name), &file.size);
    return file;
}

static NameList recorded_names(Scratch *scratch)
{
    NameList names;
    Error error;
    assert_ok(folder_list(&names, &scratch->arena, RECORDED, &error), error);
    assert_true(names.count > 20);
    return names;
}

static int scene(const char *name, int channel, int y, int x)
{
    if (text_starts_with(name, "clear") && x % 3 == 0)
        return UINT8_MAX;
    return 40 * y + 3 * x + (text_starts_with(name, "grey") ? 0 : 20 * channel);
}

/* Returns the doubt, or "". */
static const char *assert_shows_scene(Scratch *scratch, const char *name, Mapping file)
{
    const PictureOptions options = {.white_level = strstr(name, "12_bits") ? 4080 : 0};
    const int slack = text_ends_with(name, ".jpg") ? 3 : 0;
    Picture picture;
    const char *doubt = NULL;
    Error error;
    assert_ok(picture_decode_with(&picture, &doubt, &scratch->arena, file, options, &error) ||
                  error_context(&error, "%s", name),
              error);
    assert_true(picture.height == HEIGHT && picture.width == WIDTH);
    for (int i = 0; i < 3 * AREA; i++)
        if (abs(picture.pixels[i] - scene(name, i / AREA, i % AREA / WIDTH, i % WIDTH)) > slack)
            fail_msg("%s has %d at %d", name, picture.pixels[i], i);
    return doubt ? doubt : "";
}

static void every_form_gives_the_pixels_that_were_saved(void **state)
{
    const NameList names = recorded_names(*state);
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i], *doubt = assert_shows_scene(*state, name, recorded(*state, name));
        if (strstr(name, "frames") || strstr(name, "pages"))
            assert_contains(doubt, "only the first");
        else
            assert_string_equal(doubt, "");
    }
}

static void a_file_cut_at_any_length_is_refused_or_has_every_pixel(void **state)
{
    Scratch *scratch = *state;
    const NameList names = recorded_names(scratch);
    for (int64_t i = 0; i < names.count; i++) {
        const Mapping file = recorded(scratch, names.items[i]);
        Picture whole, cut;
        Error error;
        assert_ok(picture_decode(&whole, &scratch->arena, file, &error), error);
        for (int64_t size = 0; size < file.size; size++) {
            Arena arena = {0};
            const Mapping start = {arena_copy(&arena, file.bytes, (size_t)size), size};
            if (picture_decode(&cut, &arena, start, &error) && memcmp(cut.pixels, whole.pixels, (size_t)3 * AREA) != 0)
                fail_msg("%s is half read at %d bytes", names.items[i], (int)size);
            arena_free(&arena);
        }
    }
}

static void the_end_marker_alone_may_be_missing(void **state)
{
    static const struct {
        const char *name;
        int marker;
    } cases[] = {{"rgb.jpg", 2}, {"rgb_progressive.jpg", 2}, {"rgb.png", 12}, {"rgb.gif", 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Mapping file = recorded(*state, cases[i].name);
        for (int lost = 0; lost < cases[i].marker; lost++) {
            file.size--;
            assert_string_equal(assert_shows_scene(*state, cases[i].name, file), "");
        }
    }
}

static bool decodes(Scratch *scratch, const uint8_t *bytes, int64_t size, Error *error)
{
    return picture_decode(&(Picture){0}, &scratch->arena, (Mapping){bytes, size}, error);
}

static void a_lost_part_is_noticed_whatever_comes_before_or_after_it(void **state)
{
    enum { STRAY = 3, JFIF_END = 20, LOST = 60, ZEROS = 4000 };
    Scratch *scratch = *state;
    const Mapping jpeg = recorded(scratch, "rgb.jpg");
    uint8_t *bytes = ARENA_NEW(&scratch->arena, uint8_t, jpeg.size + STRAY + ZEROS);
    memcpy(bytes, jpeg.bytes, JFIF_END);
    memcpy(bytes + JFIF_END + STRAY, jpeg.bytes + JFIF_END, (size_t)jpeg.size - JFIF_END);
    const int64_t size = jpeg.size + STRAY;
    assert_string_equal(assert_shows_scene(scratch, "rgb.jpg", (Mapping){bytes, size}), "");
    Error error;
    memmove(bytes + size - LOST, bytes + size - 2, 2);
    assert_refused(decodes(scratch, bytes, size - LOST + 2, &error), error, "damaged");
    memset(bytes + size - LOST, 0, LOST);
    assert_refused(decodes(scratch, bytes, size + ZEROS, &error), error, "truncated");

    static const char crlf[] = "P5\r\n1 1\r\n255\r\n\x80";
    const char *doubt = NULL;
    assert_ok(picture_decode_with(&(Picture){0}, &doubt, &scratch->arena,
                                  (Mapping){(const uint8_t *)crlf, sizeof crlf - 1}, (PictureOptions){0}, &error),
              error);
    assert_contains(doubt, "longer than its header says");

    /* A GIF that has all its blocks, but is said to be a line taller. */
    const Mapping gif = recorded(scratch, "rgb.gif");
    uint8_t *taller = arena_copy(&scratch->arena, gif.bytes, (size_t)gif.size);
    taller[8]++;
    ((uint8_t *)memmem(taller, (size_t)gif.size, ",\0\0\0\0\x12\0\5", 8))[7]++;
    assert_refused(decodes(scratch, taller, gif.size, &error), error, "damaged");
}

static const char *doubt_of(Scratch *scratch, Mapping file, double white_level)
{
    const char *doubt = NULL;
    Error error;
    const bool decoded = picture_decode_with(&(Picture){0}, &doubt, &scratch->arena, file,
                                             (PictureOptions){.white_level = white_level}, &error);
    return !decoded ? text_format(&scratch->arena, "refused: %s", error.message) : doubt ? doubt : "";
}

static void deep_samples_on_another_scale_are_pointed_out(void **state)
{
    Scratch *scratch = *state;
    assert_contains(doubt_of(scratch, recorded(scratch, "grey_12_bits.png"), 0), "data.white_level=4095");
    assert_contains(doubt_of(scratch, recorded(scratch, "grey_12_bits.tif"), 0), "data.white_level=4095");
    assert_contains(doubt_of(scratch, recorded(scratch, "grey_12_bits.tif"), 1023), "clipped");

    const Mapping floats = recorded(scratch, "grey_floats.tif");
    uint8_t *last = (uint8_t *)floats.bytes + floats.size - sizeof(float);
    memcpy(last, &(float){200}, sizeof(float));
    assert_contains(doubt_of(scratch, floats, 0), "refused: its samples are F32, and go far beyond 1");
    assert_string_equal(doubt_of(scratch, floats, 255), "");
    memcpy(last, &(float){NAN}, sizeof(float));
    assert_string_equal(doubt_of(scratch, floats, 255), "refused: it holds NaN");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_form_gives_the_pixels_that_were_saved),
        SCRATCH_TEST(a_file_cut_at_any_length_is_refused_or_has_every_pixel),
        SCRATCH_TEST(the_end_marker_alone_may_be_missing),
        SCRATCH_TEST(a_lost_part_is_noticed_whatever_comes_before_or_after_it),
        SCRATCH_TEST(deep_samples_on_another_scale_are_pointed_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
