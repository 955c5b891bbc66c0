/* Dumps and builds JSON values. */
#include "core/base/json.h"

#include "core/base/escape.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

const char *json_text(Arena *arena, json_t *value, size_t flags)
{
    char *dumped = json_dumps(value, flags | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLT_DECIMAL_DIG));
    const char *text = text_copy(arena, dumped ? dumped : "");
    free(dumped);
    json_decref(value);
    return text;
}

json_t *json_name(Arena *arena, const char *name)
{
    return json_string(escape_bytes(arena, name));
}

json_t *json_names(Arena *arena, const char *const *names, int64_t count)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append_new(list, json_name(arena, names[i]));
    return list;
}

json_t *json_finite(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}
