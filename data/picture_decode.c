/* Tells picture files apart by their first bytes, and turns what their codecs give into upright pictures. */
#include "data/picture.h"

#include "data/exif.h"
#include "data/formats/format.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
    int64_t at;
    const char *signature;
    const Codec *codec; /* NULL for one that is only named */
    const char *name;
    enum { DECODED_BY_ALL_RULES, NAMED_BY_FIRST_RULES, UNKNOWN_TO_FIRST_RULES } age;
} Format;

static const Format formats[] = {
    {0, "\xFF\xD8\xFF", &jpeg_codec, .name = "JPEG"},
    {0, "\x89PNG", &png_codec, .name = "PNG"},
    {8, "WEBPVP8", &webp_codec, .name = "WebP"},
    {0, "BM", &bmp_codec, .name = "BMP"},
    {0, "II*", &tiff_codec, "TIFF", NAMED_BY_FIRST_RULES},
    {0, "II+", &tiff_codec, "TIFF", NAMED_BY_FIRST_RULES},
    {0, "MM", &tiff_codec, "TIFF", NAMED_BY_FIRST_RULES},
    {0, "GIF8", &gif_codec, "GIF", NAMED_BY_FIRST_RULES},
    {0, "P5\n", &pnm_codec, "PGM", NAMED_BY_FIRST_RULES},
    {0, "P6\n", &pnm_codec, "PPM", NAMED_BY_FIRST_RULES},
    {0, "P5 ", &pnm_codec, "PGM", UNKNOWN_TO_FIRST_RULES},
    {0, "P6 ", &pnm_codec, "PPM", UNKNOWN_TO_FIRST_RULES},
    {0, "P5\r", &pnm_codec, "PGM", UNKNOWN_TO_FIRST_RULES},
    {0, "P6\r", &pnm_codec, "PPM", UNKNOWN_TO_FIRST_RULES},
    {0, "P1\n", NULL, "plain-text PBM", UNKNOWN_TO_FIRST_RULES},
    {0, "P2\n", NULL, "plain-text PGM", UNKNOWN_TO_FIRST_RULES},
    {0, "P3\n", NULL, "plain-text PPM", UNKNOWN_TO_FIRST_RULES},
    {0, "P4\n", NULL, "1-bit PBM", UNKNOWN_TO_FIRST_RULES},
    {4, "ftyphe", .name = "HEIC"},
    {4, "ftypmif1", .name = "HEIC"},
    {4, "ftypmsf1", .name = "HEIC"},
    {4, "ftypavi", .name = "AVIF"},
    {0, "\xFF\x0A", .name = "JPEG XL"},
    {4, "JXL ", .name = "JPEG XL"},
    {4, "jP  ", .name = "JPEG 2000"},
    {0, "8BPS", .name = "Photoshop"},
};

static const Format *find_format(Mapping file, bool first_rules)
{
    for (const Format *format = formats; file.size && format < formats + COUNT_OF(formats); format++) {
        /* Two letters may as well start a text, but a zero among the next bytes rules that out. */
        const bool is_word = strlen(format->signature) == 2 && !memchr(file.bytes, 0, (size_t)int_min(file.size, 18));
        if (holds(file, format->at, format->signature) && (!is_word || *format->signature == '\xFF'))
            return first_rules && format->age == UNKNOWN_TO_FIRST_RULES ? NULL : format;
    }
    return NULL;
}

bool picture_is_recognised(Mapping start, bool first_rules)
{
    return find_format(start, first_rules);
}

static bool refuse_unknown(Mapping file, Error *error)
{
    enum { LOOKED_AT = 512 };
    if (file.size == 0)
        return error_input(error, "the file is empty");
    char start[LOOKED_AT + 1] = {0};
    memcpy(start, file.bytes, (size_t)int_min(file.size, LOOKED_AT));
    if (strcasestr(start, "<html") || strcasestr(start, "<!doctype html") || strcasestr(start, "<head"))
        return error_input(error, "it is a saved web page (HTML), as a failed download leaves; download it again");
    return file_refuse_lfs_pointer(&file, error) &&
           error_input(error, "it is damaged, or no " PICTURE_FORMATS " picture");
}

/* ---- Pixels ---- */

/* From rows of RGBA as stored, to upright planes on white. */
static Picture develop(Arena *arena, const uint8_t *rgba, Extent stored, int orientation)
{
    static const struct {
        bool transposed, from_right, from_bottom;
    } turns[] = {
        [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true}, [5] = {true, false, false},
        [6] = {true, true, false},  [7] = {true, true, true},  [8] = {true, false, true}};
    const bool transposed = turns[orientation].transposed;
    const int64_t width = transposed ? stored.height : stored.width, area = stored.width * stored.height;
    const int64_t right = turns[orientation].from_right ? -1 : 1,
                  down = turns[orientation].from_bottom ? -width : width;
    const int64_t first = (right < 0 ? width - 1 : 0) + (down < 0 ? area - width : 0);
    const int64_t x_step = transposed ? down : right, y_step = transposed ? right : down;
    uint8_t *planes = ARENA_NEW(arena, uint8_t, RGB * area);
    for (int64_t y = 0; y < stored.height; y++)
        for (int64_t x = 0, at = first + y * y_step; x < stored.width; x++, at += x_step, rgba += RGBA)
            for (unsigned channel = 0, alpha = rgba[RGB]; channel < RGB; channel++)
                planes[channel * area + at] =
                    alpha == UINT8_MAX ? rgba[channel] : (uint8_t)(255 - ((255U - rgba[channel]) * alpha + 127) / 255);
    return (Picture){RGB, transposed ? stored.width : stored.height, width, planes};
}

/* Into a canvas that has its options. */
static bool paint(Canvas *canvas, Mapping file, Error *error)
{
    const PictureOptions options = canvas->options;
    static const Format tga = {.codec = &tga_codec, .name = "TGA", .age = UNKNOWN_TO_FIRST_RULES};
    const Format *format = find_format(file, options.first_rules);
    format = !format && may_be_tga(file) ? &tga : format;
    if (!format)
        return refuse_unknown(file, error);
    if (!format->codec)
        return error_input(error, "it is in the %s format" CONVERT, format->name);
    if (options.first_rules && format->age != DECODED_BY_ALL_RULES)
        return error_input(error, "this run began before ftrain read the %s format; a new run takes it", format->name);
    if (file.size > INT_MAX)
        return error_input(error, "the file is larger than 2 GiB; shrink it");
    return format->codec->decode(canvas, file, error) && canvas_check_levels(canvas, error);
}

static int orientation_of(const Canvas *canvas, Mapping file)
{
    return canvas->orientation ? canvas->orientation : exif_orientation(file.bytes, file.size);
}

Picture picture_measure(Mapping file)
{
    enum { FIRST_TRANSPOSED = 5 };
    Canvas canvas = {.only_measures = true};
    Error expected;
    paint(&canvas, file, &expected);
    arena_free(&canvas.arena);
    const Extent stored = canvas.extent;
    return orientation_of(&canvas, file) >= FIRST_TRANSPOSED ? (Picture){RGB, stored.width, stored.height, NULL}
                                                             : (Picture){RGB, stored.height, stored.width, NULL};
}

bool picture_decode_with(Picture *out, const char **doubt, Arena *arena, Mapping file, PictureOptions options,
                         Error *error)
{
    Canvas canvas = {.options = options};
    const bool decoded = paint(&canvas, file, error);
    if (decoded)
        *out = develop(arena, canvas.pixels, canvas.extent, orientation_of(&canvas, file));
    *doubt = canvas.doubt;
    free(canvas.pixels);
    arena_free(&canvas.arena);
    return decoded;
}

bool picture_decode(Picture *out, Arena *arena, Mapping file, Error *error)
{
    const char *doubt = NULL;
    return picture_decode_with(out, &doubt, arena, file, (PictureOptions){0}, error);
}
