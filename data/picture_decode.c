/* Tells picture files apart by their first bytes, and turns what their codecs give into upright pictures. */
#include "data/picture.h"

#include "data/exif.h"
#include "data/formats/format.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

bool check_extent(Extent extent, Error *error)
{
    if (extent.width < 1 || extent.height < 1)
        return refuse_damaged(error);
    if (int_max(extent.width, extent.height) > PICTURE_MAX_SIDE || extent.width * extent.height > PICTURE_MAX_PIXELS)
        return error_input(error,
                           "it has %" PRId64 " by %" PRId64 " pixels, and the limit is %d on a side and %d in all; "
                           "shrink it",
                           extent.width, extent.height, PICTURE_MAX_SIDE, PICTURE_MAX_PIXELS);
    return true;
}

typedef struct {
    int64_t at;
    const char *signature;
    const Codec *codec; /* NULL for one that is only named */
    const char *name;
} Format;

static const Format formats[] = {
    {0, "\xFF\xD8\xFF", &jpeg_codec, "JPEG"},
    {0, "\x89PNG", &png_codec, "PNG"},
    {8, "WEBPVP8", &webp_codec, "WebP"},
    {0, "BM", &bmp_codec, "BMP"},
    {4, "ftyphe", NULL, "HEIC"},
    {4, "ftypmif1", NULL, "HEIC"},
    {4, "ftypmsf1", NULL, "HEIC"},
    {4, "ftypavi", NULL, "AVIF"},
    {0, "II*", NULL, "TIFF"},
    {0, "II+", NULL, "TIFF"},
    {0, "MM", NULL, "TIFF"},
    {0, "GIF8", NULL, "GIF"},
    {0, "\xFF\x0A", NULL, "JPEG XL"},
    {4, "JXL ", NULL, "JPEG XL"},
    {4, "jP  ", NULL, "JPEG 2000"},
    {0, "8BPS", NULL, "Photoshop"},
    {0, "P5\n", NULL, "PGM"},
    {0, "P6\n", NULL, "PPM"},
};

static const Format *find_format(Mapping file)
{
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++) {
        /* Two letters may as well start a text, but a zero among the next bytes rules that out. */
        const bool is_word = strlen(format->signature) == 2 && !memchr(file.bytes, 0, (size_t)int_min(file.size, 18));
        if (holds(file, format->at, format->signature) && (!is_word || *format->signature == '\xFF'))
            return format;
    }
    return NULL;
}

bool picture_is_recognised(Mapping file)
{
    return file.size > 0 && find_format(file);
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
           error_input(error, "it is damaged, or no JPEG, PNG, WebP or BMP picture");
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

bool picture_decode(Picture *out, Arena *arena, Mapping file, Error *error)
{
    const Format *format = file.size ? find_format(file) : NULL;
    if (!format)
        return refuse_unknown(file, error);
    if (!format->codec)
        return error_input(error, "it is in the %s format" CONVERT, format->name);
    if (file.size > INT_MAX)
        return error_input(error, "the file is larger than 2 GiB; shrink it");
    Extent claimed = {0};
    if (!format->codec->check(&claimed, file, error))
        return false;
    uint8_t *rgba = calloc((size_t)(claimed.width * claimed.height), RGBA);
    const bool decoded = rgba && format->codec->decode(rgba, file, claimed);
    if (decoded)
        *out = develop(arena, rgba, claimed, exif_orientation(file.bytes, file.size));
    free(rgba);
    return decoded || refuse_damaged(error);
}
