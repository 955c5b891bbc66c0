/* Uncompressed BMP files: a pixel is an index into a palette, or a word that masks cut into channels. */
#include "data/formats/format.h"

enum {
    PIXELS_AT = 10,
    INFO_AT = 14, /* where the second header begins, with its own size */
    WIDTH_AT = 18,
    HEIGHT_AT = 22, /* negative if the top row comes first */
    BITS_AT = 28,
    COMPRESSION_AT = 30,
    MASKS_AT = 54, /* and the end of the shortest header */
    INFO_WITH_ALPHA = 56,
};
enum { PLAIN, RUNS_OF_8, RUNS_OF_4, MASKED };

static uint32_t little_endian(const uint8_t *bytes, int count)
{
    uint32_t word = 0;
    memcpy(&word, bytes, (size_t)count);
    return word;
}

static int64_t field(Mapping file, int at)
{
    return little_endian(file.bytes + at, 4);
}

static int64_t row_bytes(Mapping file, Extent extent)
{
    return divide_up(extent.width * file.bytes[BITS_AT], 32) * 4;
}

static bool check_bmp(Extent *out, Mapping file, Error *error)
{
    if (file.size < MASKS_AT)
        return refuse_truncated(error);
    const int64_t compression = field(file, COMPRESSION_AT), height = (int32_t)field(file, HEIGHT_AT);
    if (compression == RUNS_OF_8 || compression == RUNS_OF_4)
        return error_input(error, "it is a compressed BMP" CONVERT);
    *out = (Extent){(int32_t)field(file, WIDTH_AT), int_max(height, -height)};
    return check_extent(*out, error) &&
           (field(file, PIXELS_AT) + row_bytes(file, *out) * out->height <= file.size || refuse_truncated(error));
}

/* How to read a pixel. */
typedef struct {
    int bits;
    const uint8_t *palette; /* blue, green, red and a spare byte for each index */
    int64_t colours;
    uint32_t masks[RGBA];
} Coding;

static bool read_coding(Coding *out, Mapping file)
{
    const int64_t start = field(file, PIXELS_AT), info = field(file, INFO_AT),
                  compression = field(file, COMPRESSION_AT);
    const int bits = file.bytes[BITS_AT];
    *out = bits == 16 ? (Coding){bits, .masks = {0x7C00, 0x3E0, 0x1F}}
                      : (Coding){bits, .masks = {0xFF0000, 0xFF00, 0xFF, bits == 32 ? 0xFF000000 : 0}};
    if (INFO_AT + info < MASKS_AT || INFO_AT + info > start)
        return false;
    if (bits == 1 || bits == 4 || bits == 8) {
        out->palette = file.bytes + INFO_AT + info;
        out->colours = (start - INFO_AT - info) / 4;
        return compression == PLAIN;
    }
    if (compression == MASKED && start >= MASKS_AT + 4 * RGB)
        for (int channel = 0; channel < RGBA; channel++)
            out->masks[channel] = channel < RGB || info >= INFO_WITH_ALPHA ? field(file, MASKS_AT + 4 * channel) : 0;
    return (bits == 16 || bits == 24 || bits == 32) && (compression == PLAIN || compression == MASKED);
}

static bool read_pixel(uint8_t rgba[RGBA], const Coding *coding, const uint8_t *row, int64_t x)
{
    const int64_t bit = x * coding->bits;
    if (coding->palette) {
        const int index = row[bit / 8] >> (8 - coding->bits - bit % 8) & ((1 << coding->bits) - 1);
        for (int channel = 0; index < coding->colours && channel < RGB; channel++)
            rgba[channel] = coding->palette[4 * index + 2 - channel];
        return index < coding->colours;
    }
    const uint32_t word = little_endian(row + bit / 8, coding->bits / 8);
    for (int channel = 0; channel < RGBA; channel++) {
        const uint64_t mask = coding->masks[channel];
        rgba[channel] = mask ? (uint8_t)((word & mask) * UINT8_MAX / mask) : 0;
    }
    return true;
}

static bool decode_bmp(uint8_t *pixels, Mapping file, Extent extent)
{
    Coding coding;
    if (!read_coding(&coding, file))
        return false;
    const bool from_top = (int32_t)field(file, HEIGHT_AT) < 0;
    bool has_alpha = false;
    uint8_t *pixel = pixels;
    for (int64_t y = 0; y < extent.height; y++) {
        const uint8_t *row =
            file.bytes + field(file, PIXELS_AT) + (from_top ? y : extent.height - 1 - y) * row_bytes(file, extent);
        for (int64_t x = 0; x < extent.width; x++, pixel += RGBA) {
            if (!read_pixel(pixel, &coding, row, x))
                return false;
            has_alpha |= pixel[RGB] != 0;
        }
    }
    /* Most programs leave the fourth byte at 0, and mean nothing by it. */
    for (int64_t i = 0; !has_alpha && i < extent.width * extent.height; i++)
        pixels[i * RGBA + RGB] = UINT8_MAX;
    return true;
}

const Codec bmp_codec = {.check = check_bmp, .decode = decode_bmp};
