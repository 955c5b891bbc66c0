/* Writes picture files, in which a pixel's channels lie together. */
#include "data/picture.h"

#include "data/formats/format.h"

#include <assert.h>
#include <inttypes.h>
#include <strings.h>

enum { JPEG_MAX_SIDE = 65500, MAX_WRITTEN_BYTES = 1 << 29 };

/* Turns a matrix of bytes over, from [channels, pixels] to [pixels, channels]. */
static uint8_t *transpose(Arena *arena, const uint8_t *bytes, int64_t rows, int64_t columns)
{
    uint8_t *out = ARENA_NEW(arena, uint8_t, rows * columns);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            out[column * rows + row] = bytes[row * columns + column];
    return out;
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool picture_can_write(const char *path)
{
    return has_extension(path, ".png") || has_extension(path, ".jpg") || has_extension(path, ".jpeg");
}

bool picture_is_signed(Mapping file)
{
    return png_codec.is_signed(file) || jpeg_codec.is_signed(file);
}

bool picture_write(Picture picture, const char *path, Error *error)
{
    return picture_write_captioned(picture, NULL, path, error);
}

bool picture_write_captioned(Picture picture, const char *const *captions, const char *path, Error *error)
{
    assert(picture_can_write(path) && (picture.channels == 1 || picture.channels == RGB));
    const bool png = has_extension(path, ".png");
    const int64_t area = picture.height * picture.width;
    if (area * picture.channels > MAX_WRITTEN_BYTES ||
        (!png && (picture.height > JPEG_MAX_SIDE || picture.width > JPEG_MAX_SIDE)))
        return error_input(error,
                           "cannot write %s: %" PRId64 " by %" PRId64 " pixels are too many for one picture; "
                           "ask for fewer samples, or write them to a folder",
                           path, picture.width, picture.height);
    Arena arena = {0};
    const Raster raster = {transpose(&arena, picture.pixels, picture.channels, area),
                           {picture.width, picture.height},
                           (int)picture.channels,
                           captions};
    Mapping file;
    const bool written = (png ? png_codec : jpeg_codec).encode(&file, &arena, raster)
                             ? file_replace(path, file.bytes, file.size, error)
                             : error_system(error, "cannot write %s: out of memory", path);
    arena_free(&arena);
    return written;
}
