/* The formats of picture files, one to a file of this folder. picture.h is what the rest of ftrain uses. */
#pragma once

#include "core/base/file.h"
#include "core/base/integer.h"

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

typedef struct {
    /* Finds the extent that the header claims, and refuses a file that is not whole, before memory is taken for it. */
    bool (*check)(Extent *out, Mapping file, Error *error);
    /* Fills rows of RGBA, which begin as zeros. False if the file is damaged, or has another extent after all. */
    bool (*decode)(uint8_t *pixels, Mapping file, Extent extent);
    /* Puts a file's bytes in the arena. False for lack of memory. NULL for a format that is only read. */
    bool (*encode)(Mapping *out, Arena *arena, Raster raster);
    /* Whether `encode` wrote the file, which may be of any format. */
    bool (*is_signed)(Mapping file);
} Codec;

extern const Codec bmp_codec, jpeg_codec, png_codec, webp_codec;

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

static inline bool refuse_truncated(Error *error)
{
    return error_input(error, "the file is truncated");
}

static inline bool refuse_damaged(Error *error)
{
    return error_input(error, "the file is damaged");
}
