/* WebP files, through libwebp. */
#include "data/formats/format.h"

#include <webp/decode.h>

static bool check_webp(Extent *out, Mapping file, Error *error)
{
    uint32_t length = 0;
    memcpy(&length, file.bytes + 4, sizeof length);
    if (length > file.size - 8)
        return refuse_truncated(error);
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(file.bytes, (size_t)file.size, &features) != VP8_STATUS_OK)
        return refuse_damaged(error);
    if (features.has_animation)
        return error_input(error, "it is an animated WebP; save one frame of it");
    *out = (Extent){features.width, features.height};
    return check_extent(*out, error);
}

static bool decode_webp(uint8_t *pixels, Mapping file, Extent extent)
{
    const size_t row = (size_t)extent.width * RGBA;
    return WebPDecodeRGBAInto(file.bytes, (size_t)file.size, pixels, row * (size_t)extent.height, (int)row) != NULL;
}

const Codec webp_codec = {.check = check_webp, .decode = decode_webp};
