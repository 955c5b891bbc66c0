/* Fuzzes picture files of every format: our checks of their headers, and the libraries behind those. */
#include "data/picture.h"
#include "tests/fuzz/targets.h"

#include <assert.h>

bool fuzz_picture(Mapping input, Arena *arena, Error *error)
{
    Picture picture;
    const char *doubt = NULL;
    const PictureOptions options = {.white_level = input.size % 3 == 0 ? 4095 : 0};
    if (!picture_decode_with(&picture, &doubt, arena, input, options, error))
        return false;
    assert(picture.channels == 3 && picture.height > 0 && picture.width > 0 && (!doubt || *doubt));
    fuzz_touch(picture.pixels + 3 * picture.height * picture.width - 1, 1);
    return true;
}
