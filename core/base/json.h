/* Jansson's values as strings that live in an arena. */
#pragma once

#include "core/base/text.h"

#include <jansson.h>

/* Releases `value`. Reals have the digits of a float. */
const char *json_text(Arena *arena, json_t *value, size_t flags);
/* A string of any bytes: see escape_bytes. */
json_t *json_name(Arena *arena, const char *name);
json_t *json_names(Arena *arena, const char *const *names, int64_t count);
/* Null for infinity and NaN, which JSON has no word for. */
json_t *json_finite(double number);
