/* Pictures in memory and in files: decoding, resizing, grids and writing. Pixels live in the arena passed in. */
#pragma once

#include "core/base/file.h"
#include "core/base/schema.h"

/* Bytes as [channels, height, width], the order in which models take them. */
typedef struct {
    int64_t channels, height, width;
    const uint8_t *pixels;
} Picture;

/* More than any camera takes: a phone's 200 million pixels are within them. */
enum { PICTURE_MAX_SIDE = 65535, PICTURE_MAX_PIXELS = 1 << 28 };

#define PICTURE_FORMATS "JPEG, PNG, WebP, TIFF, BMP, GIF, TGA or PNM"

/* Zeroed, these are the defaults. */
typedef struct {
    double white_level; /* as data.white_level, for files with more than 8 bits */
    bool first_rules;   /* takes just the files that the first release took: see DataOptions */
} PictureOptions;

/* Decodes a file to RGB: upright, and on white where it is transparent. It takes any bytes. The message is only the
 * reason, without the file's name. So is `*doubt`, which is NULL unless the pixels may not be those that were meant. */
bool picture_decode_with(Picture *out, const char **doubt, Arena *arena, Mapping file, PictureOptions options,
                         Error *error);
/* With the defaults, where doubts do not matter. */
bool picture_decode(Picture *out, Arena *arena, Mapping file, Error *error);
/* Its height and width once it is upright, from its header alone, and with no pixels. Zeros if that cannot be read. */
Picture picture_measure(Mapping file);
/* Whether a file's first 32 bytes are like a picture's, even in a format that is not decoded. */
bool picture_is_recognised(Mapping start, bool first_rules);
/* Whether the name ends in .png, .jpg or .jpeg, in any case. */
bool picture_can_write(const char *path);
/* Writes a grey or RGB picture in the format that the name gives, whole or not at all. The folder must exist. */
bool picture_write(Picture picture, const char *path, Error *error);
/* `captions` is a key, its UTF-8 text, the next key and so on, then NULL. A PNG records them. */
bool picture_write_captioned(Picture picture, const char *const *captions, const char *path, Error *error);
/* Whether a file says that it was written here, as a PNG does; or has the very header of the JPEGs that are. */
bool picture_is_signed(Mapping file);
/* [channels, height, width] of a PNG file that was written here, from its header alone. Zeros if it is no PNG. */
Shape picture_png_shape(Mapping png);

/* Scales a picture, keeping its proportions, until it just covers `height` by `width`, and cuts that from the centre.
 * For a square these are the very bytes of torchvision's Resize and CenterCrop. */
Picture picture_fit(Arena *arena, Picture picture, int64_t height, int64_t width);
/* The same, but cut at `slide`: from -1 for the top or the left, through 0 for the centre, to 1. */
Picture picture_crop(Arena *arena, Picture picture, int64_t height, int64_t width, double slide);
/* Scales each axis on its own, and cuts nothing. These are the very bytes of Pillow's bicubic `resize`. */
Picture picture_stretch(Arena *arena, Picture picture, int64_t height, int64_t width);

/* A [C, H, W] sample as something to look at. It is U8, or F32 in [-1, 1] and clipped to that. The first three
 * channels become RGB; with fewer, the first becomes grey. */
Picture picture_from_sample(Arena *arena, DType dtype, Shape shape, const void *sample);
/* The same for sample number `index` of an array of a column's rows. A grid of tokens becomes grey, from black for
 * token 0 to white for the last below the column's limit. */
Picture picture_from_row(Arena *arena, const Column *column, const void *rows, int64_t index);

/* Writes a grey or RGB picture as three planes. */
void picture_copy_as_rgb(uint8_t *out, Picture picture);

typedef struct {
    int64_t group;   /* every so many pictures start a new row; 0 means that all are one group */
    int64_t columns; /* 0 makes a group about square */
} Grid;

enum { GRID_BORDER = 2 }; /* pixels */

/* Lays out pictures of one size with thin borders. A single picture is returned as it is. */
Picture picture_grid(Arena *arena, const Picture *pictures, int64_t count, Grid grid);
/* Whether it has a grid's outer border: exactly, or as nearly as a `lossy` format keeps it. */
bool picture_has_border(Picture picture, bool lossy);
