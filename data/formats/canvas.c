/* The pixels that a codec fills, and how samples of more than 8 bits become bytes. */
#include "data/formats/format.h"

#include <inttypes.h>
#include <math.h>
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

bool canvas_allocate(Canvas *canvas, Extent extent, Error *error)
{
    if (!check_extent(extent, error))
        return false;
    canvas->extent = extent;
    if (canvas->only_measures)
        return error_input(error, "it is only being measured");
    canvas->pixels = calloc((size_t)(extent.width * extent.height), RGBA);
    return canvas->pixels || error_system(error, "out of memory for a picture");
}

/* 0 for a type that has no usual one. */
static double white_of(const Canvas *canvas)
{
    const double named = canvas->options.white_level;
    return named > 0 ? named : canvas->deep == DTYPE_U16 ? UINT16_MAX : dtype_is_float(canvas->deep);
}

uint8_t canvas_level(Canvas *canvas, DType dtype, double sample)
{
    canvas->deep = dtype;
    canvas->count++;
    canvas->beyond_12_bits += sample >= 1 << 12;
    canvas->beyond_14_bits += sample >= 1 << 14;
    canvas->has_nan |= isnan(sample);
    canvas->lowest = sample < canvas->lowest ? sample : canvas->lowest;
    canvas->highest = sample > canvas->highest ? sample : canvas->highest;
    /* As Pillow does for colour. */
    if (dtype == DTYPE_U16 && canvas->options.white_level <= 0)
        return (uint8_t)((int)sample >> 8);
    const double white = white_of(canvas);
    return sample >= white ? UINT8_MAX : sample > 0 ? (uint8_t)lround(sample / white * UINT8_MAX) : 0;
}

bool canvas_check_levels(Canvas *canvas, Error *error)
{
    if (canvas->deep == DTYPE_NONE)
        return true;
    const bool named = canvas->options.white_level > 0;
    const double white = white_of(canvas), slack = white / UINT8_MAX;
    const int64_t hot = canvas->count / 1000; /* so many pixels of a sensor may be stuck at white */
    if (canvas->has_nan)
        return error_input(error, "it holds NaN");
    if (!named && canvas->highest > 2 * white)
        return error_input(error, "its samples are %s%s; set data.white_level to the value of white",
                           dtype_name(canvas->deep), white > 0 ? ", and go far beyond 1" : "");
    if (canvas->lowest < -slack || canvas->highest > white + slack)
        canvas->doubt = "it has values below 0 or above data.white_level, which are clipped";
    else if (!named && canvas->deep == DTYPE_U16 && canvas->highest > 0 && canvas->beyond_14_bits <= hot)
        canvas->doubt =
            canvas->beyond_12_bits <= hot
                ? "it uses 12 or fewer of its 16 bits, and so is nearly black; data.white_level=4095 "
                  "stretches 12 bits"
                : "it uses 13 or 14 of its 16 bits, and so is dark; data.white_level=16383 stretches 14 bits";
    else if (!named && canvas->highest > 0 && canvas->highest < white / 16)
        canvas->doubt =
            "its floats are far below 1, and so it is nearly black; set data.white_level to the value of white";
    return true;
}
