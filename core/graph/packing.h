/* Packs stretches of memory whose lives are all known: the largest first, each as low as it fits. */
#pragma once

#include "core/base/arena.h"
#include "core/base/integer.h"

typedef struct {
    int64_t offset, bytes;
    Range life; /* in instructions */
} Region;

typedef LIST(Region) Regions;

/* They come with offsets that take `bytes` in all, and are moved only if that takes less. Returns what they then take.
 */
int64_t regions_pack(Regions *regions, int64_t instructions, int64_t bytes);
