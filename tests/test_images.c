/* Picture files of every form, the `images` reader, its cache and `ftrain data`. */
#include "core/base/integer.h"
#include "data/formats/format.h"
#include "tests/support/mpirun.h"
#include "tests/support/photos.h"
#include "tests/support/tiny.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <webp/encode.h>
#include <zlib.h>

/* ---- Files ---- */

typedef struct {
    Arena *arena;
    LIST(uint8_t) bytes;
} Bytes;

static void put(Bytes *file, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        LIST_PUSH(file->arena, file->bytes, ((const uint8_t *)bytes)[i]);
}

static void put_word(Bytes *file, uint32_t word)
{
    put(file, (uint8_t[]){word >> 24, word >> 16, word >> 8, word}, 4);
}

static void put_chunk(Bytes *file, const char *type, const void *bytes, size_t count)
{
    put_word(file, (uint32_t)count);
    put(file, type, 4);
    put(file, bytes, count);
    put_word(file, (uint32_t)crc32(0, file->bytes.items + file->bytes.count - count - 4, (uInt)count + 4));
}

static Mapping contents_of(Bytes file)
{
    return (Mapping){file.bytes.items, file.bytes.count};
}

typedef struct {
    uint32_t width, height;
    uint8_t depth, colour_type;
    const uint8_t *lines; /* each starts with its filter */
    size_t size;
    const uint8_t *exif;
} Png;

enum { EXIF_BYTES = 22, GREY = 0, GREY_AND_ALPHA = 4 };

static Mapping make_png(Arena *arena, Png png)
{
    Bytes file = {arena, {0}}, header = {arena, {0}};
    put(&file, "\x89PNG\r\n\x1A\n", 8);
    put_word(&header, png.width);
    put_word(&header, png.height);
    put(&header, (uint8_t[5]){png.depth, png.colour_type}, 5);
    put_chunk(&file, "IHDR", header.bytes.items, 13);
    if (png.exif)
        put_chunk(&file, "eXIf", png.exif, EXIF_BYTES);
    uLongf size = compressBound(png.size);
    uint8_t *packed = ARENA_NEW(arena, uint8_t, size);
    assert_int_equal(compress2(packed, &size, png.lines, png.size, Z_BEST_SPEED), Z_OK);
    put_chunk(&file, "IDAT", packed, size);
    put_chunk(&file, "IEND", "", 0);
    return contents_of(file);
}

static Picture decoded(Arena *arena, Mapping file)
{
    Picture picture;
    Error error;
    assert_ok(picture_decode(&picture, arena, file, &error), error);
    return picture;
}

static void the_eight_orientations_come_out_upright(void **state)
{
    /* How a camera stores the lines 1 2 3 and 4 5 6, by the EXIF standard. */
    static const uint8_t stored[8][9] = {{0, 1, 2, 3, 0, 4, 5, 6},    {0, 3, 2, 1, 0, 6, 5, 4},
                                         {0, 6, 5, 4, 0, 3, 2, 1},    {0, 4, 5, 6, 0, 1, 2, 3},
                                         {0, 1, 4, 0, 2, 5, 0, 3, 6}, {0, 3, 6, 0, 2, 5, 0, 1, 4},
                                         {0, 6, 3, 0, 5, 2, 0, 4, 1}, {0, 4, 1, 0, 5, 2, 0, 6, 3}};
    Arena *arena = &((Scratch *)*state)->arena;
    for (uint8_t turn = 1; turn <= 8; turn++) {
        const uint8_t big[EXIF_BYTES] = {'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, turn};
        const uint8_t little[EXIF_BYTES] = {'I', 'I', 42, 0, 8, 0, 0, 0, 1, 0, 0x12, 1, 3, 0, 1, 0, 0, 0, turn};
        const bool tall = turn > 4;
        const Picture picture = decoded(arena, make_png(arena, (Png){3 - tall, 2 + tall, 8, GREY, stored[turn - 1],
                                                                     8 + tall, turn % 2 ? big : little}));
        assert_true(picture.width == 3 && picture.height == 2);
        assert_memory_equal(picture.pixels + 12, ((uint8_t[]){1, 2, 3, 4, 5, 6}), 6);
    }
}

static void put_jpeg(Bytes *file, const uint8_t *grey, int width, int height)
{
    Mapping jpeg;
    assert_true(jpeg_codec.encode(&jpeg, file->arena, (Raster){grey, {width, height}, 1, NULL}));
    put(file, jpeg.bytes, (size_t)jpeg.size);
}

typedef struct {
    int32_t height; /* of a picture that is two pixels wide */
    uint16_t bits;
    uint32_t compression, table[3]; /* a palette or masks */
    uint8_t rows[2][8];
} Bmp;

static Mapping make_bmp(Arena *arena, Bmp bmp)
{
    Bytes file = {arena, {0}};
    const uint32_t header[13] = {0, 0, 54 + sizeof bmp.table, 40, 2, bmp.height, 1 | bmp.bits << 16, bmp.compression};
    put(&file, "BM", 2);
    put(&file, header, sizeof header);
    put(&file, bmp.table, sizeof bmp.table);
    for (int row = 0; row < 2; row++)
        put(&file, bmp.rows[row], bmp.bits > 16 ? 8 : 4);
    return contents_of(file);
}

static void every_form_of_bmp_gives_the_same_pixels_and_must_be_whole(void **state)
{
    /* Red and white, above blue and red. */
    static const uint8_t planes[] = {255, 255, 0, 255, 0, 255, 0, 0, 0, 255, 255, 0};
    static const Bmp forms[] = {
        {2, 24, 0, {0}, {{255, 0, 0, 0, 0, 255}, {0, 0, 255, 255, 255, 255}}},
        {-2, 32, 0, {0}, {{0, 0, 255, 0, 255, 255, 255, 0}, {255, 0, 0, 0, 0, 0, 255, 0}}},
        {-2, 32, 0, {0}, {{0, 0, 255, 255, 9, 9, 9, 0}, {255, 0, 0, 255, 0, 0, 255, 255}}},
        {2, 16, 0, {0}, {{0x1F, 0, 0, 0x7C}, {0, 0x7C, 0xFF, 0x7F}}},
        {2, 16, 3, {0xF800, 0x7E0, 0x1F}, {{0x1F, 0, 0, 0xF8}, {0, 0xF8, 0xFF, 0xFF}}},
        {2, 8, 0, {0xFF0000, 0xFFFFFF, 0xFF}, {{2, 0}, {0, 1}}},
        {2, 4, 0, {0xFF0000, 0xFFFFFF, 0xFF}, {{0x20}, {0x01}}},
    };
    Arena *arena = &((Scratch *)*state)->arena;
    Error error;
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Mapping file = make_bmp(arena, forms[i]);
        assert_memory_equal(decoded(arena, file).pixels, planes, sizeof planes);
        file.size--;
        assert_refused(picture_decode(&(Picture){0}, arena, file, &error), error, "truncated");
    }
    const Mapping beyond_palette = make_bmp(arena, (Bmp){2, 8, 0, {0}, {{3, 0}}});
    assert_refused(picture_decode(&(Picture){0}, arena, beyond_palette, &error), error, "damaged");
}

static void a_jpeg_is_turned(void **state)
{
    static const uint8_t start[] = {0xFF, 0xD8, 0xFF, 0xE1, 0, 30, 'E',  'x', 'i', 'f', 0, 0, 'M', 'M', 0, 42, 0,
                                    0,    0,    8,    0,    1, 1,  0x12, 0,   3,   0,   0, 0, 1,   0,   6, 0,  0};
    Arena *arena = &((Scratch *)*state)->arena;
    uint8_t left_white[8][16] = {0};
    for (int y = 0; y < 8; y++)
        memset(left_white[y], 255, 8);
    Bytes plain = {arena, {0}}, turned = {arena, {0}};
    put_jpeg(&plain, left_white[0], 16, 8);
    put(&turned, start, sizeof start);
    put(&turned, plain.bytes.items + 2, (size_t)plain.bytes.count - 2);
    const Picture picture = decoded(arena, contents_of(turned));
    assert_true(picture.width == 8 && picture.height == 16 && picture.pixels[7] > 250 && picture.pixels[120] < 5);
}

static void a_jpeg_may_have_stray_bytes_but_not_lack_any(void **state)
{
    enum { SIDE = 64, LOST = 400 };
    Arena *arena = &((Scratch *)*state)->arena;
    uint8_t grey[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        grey[i] = (uint8_t)(i * i % 251);
    Bytes whole = {arena, {0}}, padded = {arena, {0}}, holed = {arena, {0}};
    put_jpeg(&whole, grey, SIDE, SIDE);
    const size_t scan_end = (size_t)whole.bytes.count - 2;
    put(&padded, whole.bytes.items, scan_end);
    put(&padded, "sixteen bytes...\xFF\xD9", 18);
    assert_memory_equal(decoded(arena, contents_of(padded)).pixels, decoded(arena, contents_of(whole)).pixels,
                        sizeof grey);

    put(&holed, whole.bytes.items, scan_end - LOST);
    put(&holed, "\xFF\xD9", 2);
    Error error;
    assert_refused(picture_decode(&(Picture){0}, arena, contents_of(holed), &error), error, "damaged");
}

static void what_is_transparent_becomes_white(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    static const uint8_t deep[] = {0, 10, 10, 255, 255, 10, 10, 0, 0, 55, 55, 51, 51};
    const Picture png = decoded(arena, make_png(arena, (Png){3, 1, 16, GREY_AND_ALPHA, deep, sizeof deep, NULL}));
    assert_memory_equal(png.pixels, ((uint8_t[]){10, 255, 215, 10, 255, 215, 10, 255, 215}), 9);

    uint8_t *webp = NULL;
    const int64_t size = (int64_t)WebPEncodeLosslessRGBA((uint8_t[]){1, 2, 3, 255, 9, 9, 9, 0}, 2, 1, 8, &webp);
    assert_memory_equal(decoded(arena, (Mapping){webp, size}).pixels, ((uint8_t[]){1, 255, 2, 255, 3, 255}), 6);
    Error error;
    assert_refused(picture_decode(&(Picture){0}, arena, (Mapping){webp, size - 2}, &error), error, "truncated");
    WebPFree(webp);
}

static void unusable_files_are_named_for_what_they_are(void **state)
{
    enum { BOMB_BYTES = 33 << 20 };
    Arena *arena = &((Scratch *)*state)->arena;
    const uint8_t *zeros = ARENA_NEW(arena, uint8_t, BOMB_BYTES);
    const Mapping sound = make_png(arena, (Png){1, 1, 8, GREY, zeros, 2, NULL});
    uint8_t *flipped = arena_copy(arena, sound.bytes, (size_t)sound.size);
    flipped[sound.size - 17] ^= 1;
    const struct {
        Mapping file;
        const char *reason;
    } cases[] = {
        {{(const uint8_t *)"\0\0\0\30ftypheic", 12}, "HEIC"},
        {{(const uint8_t *)"II*\0\10\0\0", 8}, "truncated"},
        {{(const uint8_t *)"P2\n1 1 255 0\n", 13}, "plain-text PGM"},
        {{(const uint8_t *)"\n<!DOCTYPE HTML>", 16}, "web page"},
        {{(const uint8_t *)"BMW and Audi", 12}, "no JPEG"},
        {{sound.bytes, sound.size - 1 - 12}, "truncated"},
        {{flipped, sound.size}, "damaged"},
        {make_png(arena, (Png){20000, 20000, 8, GREY, zeros, 2, NULL}), "20000 by 20000 pixels"},
        {make_png(arena, (Png){1, 1, 8, GREY, zeros, BOMB_BYTES, NULL}), "damaged"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Error error;
        assert_refused(picture_decode(&(Picture){0}, arena, cases[i].file, &error), error, cases[i].reason);
    }
}

/* ---- Folders ---- */

static DataOptions photos(Scratch *scratch)
{
    return photos_at(scratch, "photos");
}

static void subfolders_are_classes_and_hidden_files_change_nothing(void **state)
{
    Scratch *scratch = *state;
    add_picture(scratch, "photos/cat-like/a.JPEG", 3);
    add_picture(scratch, "photos/cat/z/no ending", 2);
    add_picture(scratch, "photos/cat/a.png", 1);
    add_picture(scratch, "photos/.ipynb_checkpoints/a.png", 9);
    scratch_text(scratch, "photos/cat/._a.png", "resource fork");
    scratch_text(scratch, "photos/about/notes.txt", "no picture, so no class");
    assert_int_equal(symlink("..", scratch_path(scratch, "photos/cat/loop")), 0);
    DataOptions options = photos(scratch);
    options.max_skipped = 0;
    assert_string_equal(rows_listed(scratch, open_data(options)), "1:cat 2:cat 3:cat-like ");
    options.path = scratch_path(scratch, "photos/cat-like");
    assert_string_equal(rows_listed(scratch, open_data(options)), "3 ");
}

static void an_unclear_folder_is_refused(void **state)
{
    Scratch *scratch = *state;
    Error error;
    assert_refused(data_opens(photos(scratch), &error), error, "does not exist");
    scratch_text(scratch, "photos/notes.txt", "");
    assert_refused(data_opens(photos(scratch), &error), error, "no pictures");
    scratch_text(scratch, "photos/val/cat/a.png", "");
    assert_refused(data_opens(photos(scratch), &error), error, "1 of the 1", "a.png: the file is empty");
    add_picture(scratch, "photos/train/cat/a.png", 1);
    assert_refused(data_opens(photos(scratch), &error), error, "splits", "photos/train");
    add_picture(scratch, "photos/cover.png", 1);
    assert_refused(data_opens(photos(scratch), &error), error, "both at the top (cover.png)");
}

static ino_t cache_identity(DataOptions options)
{
    Dataset *dataset = open_data(options);
    struct stat status;
    assert_int_equal(stat(dataset_cache(dataset), &status), 0);
    dataset_close(dataset);
    return status.st_ino;
}

static void the_cache_is_kept_until_a_file_or_the_size_changes(void **state)
{
    Scratch *scratch = *state;
    DataOptions options = photos(scratch);
    add_picture(scratch, "photos/cat/a.png", 1);
    const ino_t first = cache_identity(options);
    scratch_text(scratch, "photos/.DS_Store", "");
    assert_int_equal(cache_identity(options), first);
    options.size = SHAPE(1, 2);
    assert_int_not_equal(cache_identity(options), first);

    const char *changed = add_picture(scratch, "photos/cat/a.png", 2);
    assert_int_equal(utimensat(AT_FDCWD, changed, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    Dataset *dataset = open_data(options);
    const char *cache = text_copy(&scratch->arena, dataset_cache(dataset));
    assert_true(text_starts_with(cache, scratch_path(scratch, ".cache/ftrain/")));
    assert_string_equal(rows_listed(scratch, dataset), "2:cat ");
    assert_string_equal(rows_listed(scratch, open_data(data_at("tensors", cache))), "2:cat ");
    assert_int_equal(truncate(cache, 100), 0);
    assert_string_equal(rows_listed(scratch, open_data(options)), "2:cat ");
}

static void a_fraction_is_held_out_of_every_class(void **state)
{
    Scratch *scratch = *state;
    for (int i = 0; i < 8; i++)
        add_picture(scratch, text_format(&scratch->arena, "photos/%c/%d.png", i < 4 ? 'a' : 'b', i), i);
    DataOptions options = photos(scratch);
    options.val_fraction = 0.25;
    Dataset *validation = NULL;
    Error error;
    assert_ok(dataset_open(&validation, &options, DATA_VALIDATION, &error), error);
    const char *held = rows_listed(scratch, validation), *rest = rows_listed(scratch, open_data(options));
    assert_true(strlen(held) == 8 && held[2] == 'a' && held[6] == 'b');
    for (int shade = '0'; shade < '8'; shade++)
        assert_true(!strchr(held, shade) != !strchr(rest, shade));
    options.val_fraction = 0.99;
    assert_refused(data_opens(options, &error), error, "leaves none");
}

/* ---- Commands ---- */

static Scratch *with_photos(void **state)
{
    Scratch *scratch = *state;
    for (int i = 0; i < 5; i++)
        add_picture(scratch, text_format(&scratch->arena, "photos/%s/%d.png", i < 3 ? "cat" : "dog", i), 10 * i);
    scratch_text(scratch, "photos/cat/1a.jpg", "<html>");
    scratch_text(scratch, "a.yaml", PHOTOS_CONFIG);
    return scratch;
}

static const char *packed(Scratch *scratch, const char *name)
{
    return rows_listed(scratch, open_data(data_at("tensors", scratch_path(scratch, name))));
}

static void ftrain_data_reports_packs_and_draws(void **state)
{
    Scratch *scratch = with_photos(state);
    const Outcome outcome = FTRAIN_OK(scratch, "data", "a.yaml", "--out", "all.safetensors");
    assert_contains(outcome.out, "skipped photos/cat/1a.jpg: it is a saved web page");
    assert_contains(outcome.out, "photos: 5 training samples");
    assert_contains(outcome.out, "dog                              2   40.0%");
    assert_string_equal(packed(scratch, "all.safetensors"), "0:cat 10:cat 20:cat 30:dog 40:dog ");
    assert_failed(FTRAIN(scratch, "data", "a.yaml", "data={kind: tensors, path: all.safetensors, val_fraction: 0.5}",
                         "--out", "all.safetensors"),
                  2, "is an input");

    FTRAIN_OK(scratch, "data", "a.yaml", "--out", "seen/");
    assert_contains(scratch_read(scratch, scratch_path(scratch, "seen/labels.csv"), NULL), "000003.png,1,dog\n");
    FTRAIN_OK(scratch, "data", "a.yaml", "--out", "sheet.png");
    Picture sheet;
    Error error;
    assert_ok(picture_read(&sheet, &scratch->arena, scratch_path(scratch, "sheet.png"), &error), error);
    assert_int_equal(sheet.pixels[6 * sheet.width + 6], 40);

    add_picture(scratch, "held/dog/a.png", 7);
    FTRAIN_OK(scratch, "data", "a.yaml", "data.val_path=held", "--split", "val", "--out", "val.safetensors");
    Dataset *dataset = open_data(data_at("tensors", scratch_path(scratch, "val.safetensors")));
    assert_int_equal(*(const int32_t *)read_column(scratch, dataset, "labels", DTYPE_I32, (Shape){0}), 1);
    dataset_close(dataset);
}

static void a_set_smaller_than_a_batch_trains_and_its_cache_may_move(void **state)
{
    Scratch *scratch = with_photos(state);
    FTRAIN_OK(scratch, "plan", repository_path(scratch, "configs/photos_flow.yaml"), "model.layers=1");
    assert_false(path_is_folder(scratch_path(scratch, ".cache")));
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "data.max_skipped=0.1"), 2, "1 of the 6", "1a.jpg");
    assert_contains(FTRAIN_OK(scratch, "train", "a.yaml").err, "skipping photos/cat/1a.jpg");
    assert_int_equal(read_metric(scratch, "runs/a", "loss").count, 2);
    FTRAIN_OK(scratch, "train", "a.yaml", "data.cache=elsewhere");
    add_picture(scratch, "held/bird/a.png", 7);
    assert_failed(FTRAIN(scratch, "eval", "runs/a", "data.val_path=held"), 2, "the class 'bird'");
}

static void ranks_make_the_same_cache_as_one_even_without_a_shared_folder(void **state)
{
    Scratch *scratch = with_photos(state);
    const char *ftrain = command_binary(scratch);
    const Outcome outcome = command_wait(
        scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "1", ftrain, "data", "a.yaml", "data.cache=near", ":", "-n",
                                                     "2", ftrain, "data", "a.yaml", "data.cache=far")));
    assert_int_equal(outcome.status, 0);
    assert_contains(outcome.out, "skipped photos/cat/1a.jpg");
    FTRAIN_OK(scratch, "data", "a.yaml", "data.cache=alone");
    NameList names;
    Error error;
    assert_ok(folder_list(&names, &scratch->arena, scratch_path(scratch, "alone"), &error), error);
    assert_int_equal(names.count, 1);
    for (const char *const *folder = ARGUMENTS("near", "far"); *folder; folder++)
        assert_string_equal(packed(scratch, path_join(&scratch->arena, *folder, names.items[0])),
                            "0:cat 10:cat 20:cat 30:dog 40:dog ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_eight_orientations_come_out_upright),
        SCRATCH_TEST(every_form_of_bmp_gives_the_same_pixels_and_must_be_whole),
        SCRATCH_TEST(a_jpeg_is_turned),
        SCRATCH_TEST(a_jpeg_may_have_stray_bytes_but_not_lack_any),
        SCRATCH_TEST(what_is_transparent_becomes_white),
        SCRATCH_TEST(unusable_files_are_named_for_what_they_are),
        SCRATCH_TEST(subfolders_are_classes_and_hidden_files_change_nothing),
        SCRATCH_TEST(an_unclear_folder_is_refused),
        SCRATCH_TEST(the_cache_is_kept_until_a_file_or_the_size_changes),
        SCRATCH_TEST(a_fraction_is_held_out_of_every_class),
        SCRATCH_TEST(ftrain_data_reports_packs_and_draws),
        SCRATCH_TEST(a_set_smaller_than_a_batch_trains_and_its_cache_may_move),
        SCRATCH_TEST(ranks_make_the_same_cache_as_one_even_without_a_shared_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
