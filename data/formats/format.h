/* The formats of picture files, one to a file of this folder. picture.h is what the rest of ftrain uses. */
#pragma once

#include "core/base/integer.h"
#include "core/base/text.h"
#include "data/picture.h"

#include <string.h>

#define CONVERT "; convert it to JPEG, PNG or WebP"

enum { RGB = 3, RGBA = 4 };

typedef struct {
    int64_t width, height;
} Extent;

/* Rows of grey or RGB pixels. `captions` is as picture_write_captioned takes it. */
typedef struct {
    const uint8_t *pixels;
    Extent extent;
    int channels;
    const char *const *captions;
} Raster;

/* What a codec decodes into. */
typedef struct {
    PictureOptions options;
    bool only_measures; /* so canvas_allocate notes the extent, and fails */
    Arena arena;        /* for what the codec needs on the way */
    Extent extent;
    uint8_t *pixels; /* rows of RGBA, as stored */
    int orientation; /* as EXIF numbers it; 0 leaves it to the file's EXIF block */
    const char *doubt;
    /* Of the samples that canvas_level has seen. */
    DType deep;
    double lowest, highest;
    int64_t count, beyond_12_bits, beyond_14_bits;
    bool has_nan;
} Canvas;

/* Gives it pixels of zeros. Refuses an extent beyond the limits in picture.h. */
bool canvas_allocate(Canvas *canvas, Extent extent, Error *error);
/* The byte for a sample of red, green or blue that has more than 8 bits. */
uint8_t canvas_level(Canvas *canvas, DType dtype, double sample);
/* Refuses or doubts a picture whose samples were on another scale than that function took them for. */
bool canvas_check_levels(Canvas *canvas, Error *error);

typedef struct {
    /* Refuses a file that is too short for the extent that it claims, before memory is taken for that. */
    bool (*decode)(Canvas *canvas, Mapping file, Error *error);
    /* Puts a file's bytes in the arena. False for lack of memory. NULL for a format that is only read. */
    bool (*encode)(Mapping *out, Arena *arena, Raster raster);
    /* Whether `encode` wrote the file, which may be of any format. */
    bool (*is_signed)(Mapping file);
} Codec;

extern const Codec bmp_codec, gif_codec, jpeg_codec, png_codec, pnm_codec, tga_codec, tiff_codec, webp_codec;

/* A TGA file has no signature, so this only says that its header makes sense. */
bool may_be_tga(Mapping file);

/* Refuses an extent beyond the limits in picture.h. */
bool check_extent(Extent extent, Error *error);

static inline bool holds(Mapping file, int64_t at, const char *text)
{
    return at + (int64_t)strlen(text) <= file.size && memcmp(file.bytes + at, text, strlen(text)) == 0;
}

static inline int64_t big_endian(const uint8_t *bytes, int count)
{
    int64_t number = 0;
    for (int i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

static inline int64_t little_endian(const uint8_t *bytes, int count)
{
    int64_t number = 0;
    while (count--)
        number = number << 8 | bytes[count];
    return number;
}

static inline bool refuse_truncated(Error *error)
{
    return error_input(error, "the file is truncated");
}

static inline bool refuse_damaged(Error *error)
{
    return error_input(error, "the file is damaged");
}
