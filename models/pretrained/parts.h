/* What networks share whose weights always come from files, so that how those would start does not matter. */
#pragma once

#include "models/nn.h"

static inline Value vector(Scope scope, const char *name, int64_t width)
{
    return parameter(scope, name, SHAPE(width), (Init){0});
}

static inline Value project(Scope scope, const char *name, Value x, int64_t out, Split split)
{
    return linear(child(scope, name), x, (Linear){.out = out, .bias = true, .split = split});
}

/* Of [B, 1 or 3, H, W]. */
static inline Value as_rgb(Value images)
{
    return value_extent(images, 1) == 1 ? CONCAT(1, images, images, images) : images;
}
