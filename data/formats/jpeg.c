/* JPEG files, through libjpeg-turbo. */
#include "data/formats/format.h"

#include <turbojpeg.h>

enum { QUALITY = 95 };

/* Refuses a JPEG that is cut short, before memory is taken for its pixels. The closing marker must come after the start
 * of the scan, since a thumbnail in an earlier segment has one of its own; and a block of 64 pixels takes a bit or
 * more. */
static bool check_jpeg(Extent *out, Mapping file, Error *error)
{
    enum { MARKER = 0xFF, BASELINE = 0xC0, PROGRESSIVE = 0xC2, START_OF_SCAN = 0xDA, PIXELS_PER_BYTE = 8 * 64 };
    const uint8_t *bytes = file.bytes;
    int64_t at = 2;
    while (at + 9 <= file.size && (bytes[at] != MARKER || bytes[at + 1] != START_OF_SCAN)) {
        const bool segment = bytes[at] == MARKER && bytes[at + 1] != MARKER;
        if (segment && bytes[at + 1] >= BASELINE && bytes[at + 1] <= PROGRESSIVE && !out->width)
            *out = (Extent){big_endian(bytes + at + 7, 2), big_endian(bytes + at + 5, 2)};
        at += segment ? 2 + big_endian(bytes + at + 2, 2) : 1;
    }
    if (at >= file.size || !memmem(bytes + at, (size_t)(file.size - at), "\xFF\xD9", 2))
        return refuse_truncated(error);
    if (!out->width)
        return error_input(error, "it is damaged, or a lossless or arithmetic JPEG; save it as an ordinary one");
    return check_extent(*out, error) &&
           (out->width * out->height <= (file.size - at) * PIXELS_PER_BYTE || refuse_truncated(error));
}

/* Cameras and editors often leave harmless oddities, of which libjpeg warns too. These warnings mean lost pixels. */
static bool jpeg_lost_pixels(tjhandle decoder)
{
    const char *message = tjGetErrorStr2(decoder);
    return tjGetErrorCode(decoder) != TJERR_WARNING || strcasestr(message, "premature end") ||
           strstr(message, "bad Huffman") || strstr(message, "instead of RST");
}

/* Adobe's programs, which write the JPEGs that have inks, store 255 for no ink. */
static void inks_to_rgba(uint8_t *pixels, int64_t count)
{
    for (uint8_t *pixel = pixels; pixel < pixels + count * RGBA; pixel += RGBA) {
        for (int channel = 0; channel < RGB; channel++)
            pixel[channel] = (uint8_t)((pixel[channel] * pixel[RGB] + 127) / 255);
        pixel[RGB] = UINT8_MAX;
    }
}

/* Pillow decodes with libjpeg-turbo too, so the pixels are those that PyTorch's loaders see. */
static bool decode_jpeg(uint8_t *pixels, Mapping file, Extent extent)
{
    tjhandle decoder = tjInitDecompress();
    if (!decoder)
        return false;
    int width = 0, height = 0, subsampling = 0, colours = 0;
    /* This fails for an unusual subsampling, which decodes all the same. Any other failure leaves the extent at 0. */
    (void)tjDecompressHeader3(decoder, file.bytes, (unsigned long)file.size, &width, &height, &subsampling, &colours);
    const bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
    const bool good = width == extent.width && height == extent.height &&
                      (tjDecompress2(decoder, file.bytes, (unsigned long)file.size, pixels, width, 0, height,
                                     inks ? TJPF_CMYK : TJPF_RGBA, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS) == 0 ||
                       !jpeg_lost_pixels(decoder));
    tjDestroy(decoder);
    if (good && inks)
        inks_to_rgba(pixels, extent.width * extent.height);
    return good;
}

static bool encode_jpeg(Mapping *out, Arena *arena, Raster raster)
{
    tjhandle encoder = tjInitCompress();
    if (!encoder)
        return false;
    const bool grey = raster.channels == 1;
    uint8_t *bytes = NULL;
    unsigned long size = 0;
    const bool made = tjCompress2(encoder, raster.pixels, (int)raster.extent.width, 0, (int)raster.extent.height,
                                  grey ? TJPF_GRAY : TJPF_RGB, &bytes, &size, grey ? TJSAMP_GRAY : TJSAMP_444, QUALITY,
                                  TJFLAG_ACCURATEDCT) == 0;
    if (made)
        *out = (Mapping){.bytes = arena_copy(arena, bytes, size), .size = (int64_t)size};
    tjFree(bytes);
    tjDestroy(encoder);
    return made;
}

/* All before the scan follows from the encoder's settings, but for the extent. Most programs have others. */
static bool is_signed_jpeg(Mapping file)
{
    enum { EXTENT_AT = 5, EXTENT_BYTES = 4 };
    Arena arena = {0};
    bool same = false;
    for (int channels = 1; channels <= RGB && !same; channels += RGB - 1) {
        Mapping own;
        if (!encode_jpeg(&own, &arena, (Raster){(uint8_t[RGB]){0}, {1, 1}, channels, NULL}))
            break;
        const int64_t extent = (uint8_t *)memmem(own.bytes, (size_t)own.size, "\xFF\xC0", 2) - own.bytes + EXTENT_AT;
        const int64_t scan = (uint8_t *)memmem(own.bytes, (size_t)own.size, "\xFF\xDA", 2) - own.bytes;
        same = file.size > scan;
        for (int64_t at = 0; same && at < scan; at++)
            same = file.bytes[at] == own.bytes[at] || (at >= extent && at < extent + EXTENT_BYTES);
    }
    arena_free(&arena);
    return same;
}

const Codec jpeg_codec = {check_jpeg, decode_jpeg, encode_jpeg, is_signed_jpeg};
