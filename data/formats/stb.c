/* BMP, GIF, TGA and PNM files, through stb_image. It reads zeros past a file's end, and trusts a header's every word,
 * so each format's header is checked first. */
#include "data/formats/format.h"

#include <ctype.h>
#include <stdlib.h>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_ONLY_TGA
#define STBI_ONLY_PNM
#define STBI_ONLY_PSD /* never used, but without it the PNM loader of version 2.30 lacks a function */
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_NO_FAILURE_STRINGS
#include <stb/stb_image.h>

typedef struct {
    Mapping rest;
    const char *buffer; /* stb's own, which it asks to have filled whether it needs all of that or not */
    bool is_truncated;
} Stream;

static int take_bytes(void *context, char *to, int wanted)
{
    Stream *stream = context;
    const int count = (int)int_min(wanted, stream->rest.size);
    stream->buffer = stream->buffer ? stream->buffer : to;
    stream->is_truncated |= count < (to == stream->buffer ? 1 : wanted);
    memcpy(to, stream->rest.bytes, (size_t)count);
    stream->rest = (Mapping){stream->rest.bytes + count, stream->rest.size - count};
    return count;
}

static void skip_bytes(void *context, int wanted)
{
    Stream *stream = context;
    const int64_t count = int_min(wanted, stream->rest.size);
    stream->is_truncated |= count < wanted;
    stream->rest = (Mapping){stream->rest.bytes + count, stream->rest.size - count};
}

static int is_at_end(void *context)
{
    return ((const Stream *)context)->rest.size == 0;
}

static const stbi_io_callbacks callbacks = {take_bytes, skip_bytes, is_at_end};

/* `densest` is the most pixels that a byte of the format can stand for. */
static bool begin(Canvas *canvas, Extent extent, Mapping file, int64_t densest, Error *error)
{
    return check_extent(extent, error) &&
           (extent.width * extent.height <= file.size * densest || refuse_truncated(error)) &&
           canvas_allocate(canvas, extent, error);
}

static bool judge(const Stream *stream, bool is_sound, Error *error)
{
    return stream->is_truncated ? refuse_truncated(error) : is_sound || refuse_damaged(error);
}

static bool load(Canvas *canvas, Mapping file, Error *error)
{
    Stream stream = {.rest = file};
    int width = 0, height = 0;
    uint8_t *rgba = stbi_load_from_callbacks(&callbacks, &stream, &width, &height, NULL, RGBA);
    const bool loaded = judge(&stream, rgba && width == canvas->extent.width && height == canvas->extent.height, error);
    if (rgba && loaded)
        memcpy(canvas->pixels, rgba, (size_t)width * (size_t)height * RGBA);
    stbi_image_free(rgba);
    return loaded;
}

/* ---- BMP ---- */

enum { PIXELS_AT = 10, INFO_AT = 14, WIDTH_AT = 18, HEIGHT_AT = 22, BITS_AT = 28, COMPRESSION_AT = 30, MASKS_AT = 54 };
enum { PLAIN = 0, MASKED = 3, INFO_WITH_ALPHA = 56, INFO_V4 = 108, PALETTE_BYTES = 256 * 4 };

static int64_t field(Mapping file, int at)
{
    return little_endian(file.bytes + at, 4);
}

/* A colour that the palette has not. Its red and blue are equal, so that their order does not matter. */
static uint32_t spare_colour(Mapping file)
{
    const int64_t first = INFO_AT + field(file, INFO_AT), size = int_min(PALETTE_BYTES, field(file, PIXELS_AT) - first);
    uint32_t colour = 0x010001;
    for (uint32_t i = 1; memmem(file.bytes + first, (size_t)size, &colour, RGB); i++)
        colour = (i >> 8) * 0x010001 + 0x010001 + ((i & 0xFF) << 8);
    return colour;
}

static bool has_colour(const Canvas *canvas, uint32_t colour)
{
    for (int64_t i = 0; i < canvas->extent.width * canvas->extent.height; i++)
        if (memcmp(canvas->pixels + i * RGBA, &colour, RGB) == 0)
            return true;
    return false;
}

/* stb misreads some versions of the header, a gap before the pixels, and an index beyond a short palette. So it is
 * given version 4, with no gap, and a palette that `spare` fills up. */
static Mapping with_standard_header(Arena *arena, Mapping file, uint32_t spare)
{
    const int64_t start = field(file, PIXELS_AT), info = field(file, INFO_AT);
    const int64_t palette = file.bytes[BITS_AT] <= 8 ? PALETTE_BYTES : 0, body = INFO_AT + INFO_V4 + palette;
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, body + file.size - start);
    memcpy(bytes, file.bytes, (size_t)int_min(start, MASKS_AT + 4 * (info >= INFO_WITH_ALPHA ? RGBA : RGB)));
    memcpy(bytes + PIXELS_AT, (uint32_t[]){(uint32_t)body, INFO_V4}, 2 * sizeof(uint32_t));
    for (int64_t at = 0; at < palette; at += 4)
        memcpy(bytes + body - palette + at,
               INFO_AT + info + at + 4 <= start ? file.bytes + INFO_AT + info + at : (uint8_t *)&spare, 4);
    memcpy(bytes + body, file.bytes + start, (size_t)(file.size - start));
    if (field(file, COMPRESSION_AT) == PLAIN)
        memcpy(bytes + MASKS_AT,
               file.bytes[BITS_AT] == 16 ? (uint32_t[RGBA]){0x7C00, 0x3E0, 0x1F} : (uint32_t[RGBA]){0},
               RGBA * sizeof(uint32_t));
    return (Mapping){bytes, body + file.size - start};
}

/* stb widens a channel of 5 bits by repeating them, and Pillow by scaling, which may give one level less. */
static void rescale_narrow_channels(Canvas *canvas, Mapping file)
{
    for (int channel = 0; channel < RGBA; channel++) {
        const int bits = __builtin_popcount((unsigned)field(file, MASKS_AT + 4 * channel));
        uint8_t *end = canvas->pixels + canvas->extent.width * canvas->extent.height * RGBA;
        for (uint8_t *sample = canvas->pixels + channel; bits > 0 && bits < 8 && sample < end; sample += RGBA)
            *sample = (uint8_t)((*sample >> (8 - bits)) * UINT8_MAX / ((1 << bits) - 1));
    }
}

static bool decode_bmp(Canvas *canvas, Mapping file, Error *error)
{
    if (file.size < MASKS_AT || field(file, PIXELS_AT) > file.size)
        return refuse_truncated(error);
    const int64_t header = INFO_AT + field(file, INFO_AT), compression = field(file, COMPRESSION_AT);
    if (header < MASKS_AT || (compression != PLAIN && compression != MASKED))
        return error_input(error, "it is a compressed BMP, or one of OS/2" CONVERT);
    const int64_t bits = little_endian(file.bytes + BITS_AT, 2), height = (int32_t)field(file, HEIGHT_AT);
    if (header > field(file, PIXELS_AT) || !(bits == 1 || bits == 4 || (bits % 8 == 0 && bits >= 8 && bits <= 32)))
        return refuse_damaged(error);
    if (!begin(canvas, (Extent){(int32_t)field(file, WIDTH_AT), int_max(height, -height)}, file, 8, error))
        return false;
    const uint32_t spare = spare_colour(file);
    file = with_standard_header(&canvas->arena, file, spare);
    if (!load(canvas, file, error))
        return false;
    rescale_narrow_channels(canvas, file);
    return bits > 8 || !has_colour(canvas, spare) || refuse_damaged(error);
}

/* ---- GIF ---- */

/* Only this step of stb's loader tells whether the frame's last line was reached. */
static bool decode_gif(Canvas *canvas, Mapping file, Error *error)
{
    enum { HEADER_BYTES = 13, DENSEST = 4096, TRAILER = 0x3B };
    if (file.size < HEADER_BYTES)
        return refuse_truncated(error);
    const Extent extent = {little_endian(file.bytes + 6, 2), little_endian(file.bytes + 8, 2)};
    if (!begin(canvas, extent, file, DENSEST, error))
        return false;
    Stream stream = {.rest = file};
    stbi__context context;
    stbi__start_callbacks(&context, (stbi_io_callbacks *)&callbacks, &stream);
    stbi__gif *gif = ARENA_NEW(&canvas->arena, stbi__gif, 1);
    const uint8_t *rgba = stbi__gif_load_next(&context, gif, &(int){0}, RGBA, NULL);
    const bool has_frame = rgba && rgba == gif->out,
               loaded = judge(&stream, has_frame && gif->cur_y >= gif->max_y, error);
    /* What the frame does not cover stays transparent. */
    for (int64_t i = 0; has_frame && loaded && i < extent.width * extent.height; i++)
        if (gif->history[i])
            memcpy(canvas->pixels + i * RGBA, rgba + i * RGBA, RGBA);
    if (loaded && stbi__get8(&context) != TRAILER && !stream.is_truncated)
        canvas->doubt = "it may have several frames, and only the first is read";
    free(gif->out);
    free(gif->background);
    free(gif->history);
    return loaded;
}

/* ---- TGA ---- */

enum { TGA_HEADER_BYTES = 18, TGA_FLAGS_AT = 17 };

bool may_be_tga(Mapping file)
{
    enum { RUN_LENGTH = 8, INDEXED = 1, GREY = 3 };
    if (file.size < TGA_HEADER_BYTES)
        return false;
    const int has_palette = file.bytes[1], type = file.bytes[2] & ~RUN_LENGTH, bits = file.bytes[16];
    return type >= INDEXED && type <= GREY && has_palette == (type == INDEXED) &&
           (bits == 15 || (bits % 8 == 0 && bits >= 8 && bits <= 32));
}

static bool decode_tga(Canvas *canvas, Mapping file, Error *error)
{
    enum { DENSEST = 64, FROM_RIGHT = 0x10, MIRRORED = 2 };
    const Extent extent = {little_endian(file.bytes + 12, 2), little_endian(file.bytes + 14, 2)};
    if (!begin(canvas, extent, file, DENSEST, error) || !load(canvas, file, error))
        return false;
    canvas->orientation = file.bytes[TGA_FLAGS_AT] & FROM_RIGHT ? MIRRORED : 0;
    /* As in a BMP, a fourth byte that is 0 throughout means nothing. */
    bool has_alpha = false;
    for (int64_t i = 0; i < extent.width * extent.height; i++)
        has_alpha |= canvas->pixels[i * RGBA + RGB] != 0;
    for (int64_t i = 0; !has_alpha && i < extent.width * extent.height; i++)
        canvas->pixels[i * RGBA + RGB] = UINT8_MAX;
    return true;
}

/* ---- PNM ---- */

/* The next number of the header, or 0. */
static int64_t pnm_number(Mapping file, int64_t *at)
{
    enum { MOST = 1 << 24 };
    for (bool comment = false; *at < file.size && (comment || isspace(file.bytes[*at]) || file.bytes[*at] == '#');
         ++*at)
        comment = file.bytes[*at] == '#' || (comment && file.bytes[*at] != '\n' && file.bytes[*at] != '\r');
    int64_t number = 0;
    for (; *at < file.size && isdigit(file.bytes[*at]) && number <= MOST; ++*at)
        number = 10 * number + file.bytes[*at] - '0';
    return number <= MOST ? number : 0;
}

/* stb gives the samples as they are stored: big-endian, and on the scale of the header's third number. */
static void scale_pnm(Canvas *canvas, const uint8_t *samples, int channels, int64_t white)
{
    const int size = white > UINT8_MAX ? 2 : 1;
    for (int64_t i = 0; i < canvas->extent.width * canvas->extent.height; i++) {
        for (int channel = 0; channel < RGB; channel++) {
            const int64_t sample = big_endian(samples + (i * channels + channel % channels) * size, size);
            canvas->pixels[i * RGBA + channel] =
                white == UINT16_MAX ? canvas_level(canvas, DTYPE_U16, (double)sample)
                                    : (uint8_t)((int_min(sample, white) * UINT8_MAX + white / 2) / white);
        }
        canvas->pixels[i * RGBA + RGB] = UINT8_MAX;
    }
}

static bool decode_pnm(Canvas *canvas, Mapping file, Error *error)
{
    int64_t at = 2;
    const int64_t width = pnm_number(file, &at), height = pnm_number(file, &at), white = pnm_number(file, &at);
    if (at + 1 >= file.size)
        return refuse_truncated(error);
    if (white < 1 || white > UINT16_MAX)
        return refuse_damaged(error);
    if (!begin(canvas, (Extent){width, height}, file, 1, error))
        return false;
    Stream stream = {.rest = file};
    int x = 0, y = 0, channels = 0;
    void *samples = white > UINT8_MAX ? (void *)stbi_load_16_from_callbacks(&callbacks, &stream, &x, &y, &channels, 0)
                                      : stbi_load_from_callbacks(&callbacks, &stream, &x, &y, &channels, 0);
    const bool loaded = judge(&stream, samples && x == width && y == height, error);
    if (samples && loaded)
        scale_pnm(canvas, samples, channels, white);
    stbi_image_free(samples);
    /* A newline at the end is harmless, but one that Windows has added to the header moves every sample. */
    if (file.size > at + 1 + (file.bytes[at] != '\r') + width * height * channels * (white > UINT8_MAX ? 2 : 1))
        canvas->doubt = "it is longer than its header says, and only its start is read";
    return loaded;
}

const Codec bmp_codec = {.decode = decode_bmp}, gif_codec = {.decode = decode_gif}, tga_codec = {.decode = decode_tga},
            pnm_codec = {.decode = decode_pnm};
