/* WebP files, through libwebp. */
#include "data/formats/format.h"

#include <webp/decode.h>

static bool decode_webp(Canvas *canvas, Mapping file, Error *error)
{
    if (little_endian(file.bytes + 4, 4) > file.size - 8)
        return refuse_truncated(error);
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(file.bytes, (size_t)file.size, &features) != VP8_STATUS_OK)
        return refuse_damaged(error);
    if (features.has_animation)
        return error_input(error, "it is an animated WebP; save one frame of it");
    const size_t row = (size_t)features.width * RGBA;
    return canvas_allocate(canvas, (Extent){features.width, features.height}, error) &&
           (WebPDecodeRGBAInto(file.bytes, (size_t)file.size, canvas->pixels, row * (size_t)features.height,
                               (int)row) ||
            refuse_damaged(error));
}

const Codec webp_codec = {.decode = decode_webp};
