/* Typed keys of a model's config file. */
#include "models/pretrained/hub_config.h"

#include "core/base/integer.h"
#include "core/base/text.h"
#include "core/io/download.h"

#include <inttypes.h>

struct HubConfig {
    const char *path;
    json_t *top;
    bool good;
    Error *error;
};

enum { LARGEST = 1 << 20, MOST_LAYERS = 1000 };

void hub_refuse(HubConfig *file, const char *key, const char *wanted)
{
    if (file->good)
        error_input(file->error, "%s: '%s' must be %s", file->path, key, wanted);
    file->good = false;
}

/* NULL if it is absent or null. */
static json_t *find(const HubConfig *file, const char *key)
{
    json_t *value = json_object_get(file->top, key);
    return json_is_null(value) ? NULL : value;
}

static int64_t whole_of(HubConfig *file, const char *key, const json_t *value, int64_t least, int64_t most)
{
    if (json_is_integer(value) && json_integer_value(value) >= least && json_integer_value(value) <= most)
        return json_integer_value(value);
    Label wanted;
    snprintf(wanted.text, sizeof wanted.text, "a whole number from %" PRId64 " to %" PRId64, least, most);
    hub_refuse(file, key, wanted.text);
    return 1;
}

int64_t hub_size(HubConfig *file, const char *key, int64_t fallback)
{
    return !find(file, key) && fallback != HUB_REQUIRED ? fallback : whole_of(file, key, find(file, key), 1, LARGEST);
}

int64_t hub_layers(HubConfig *file, const char *key)
{
    return whole_of(file, key, find(file, key), 0, MOST_LAYERS);
}

int64_t hub_sizes(HubConfig *file, const char *key, int64_t *out, int64_t most)
{
    const int64_t count = (int64_t)json_array_size(find(file, key));
    if (find(file, key) && (count == 0 || count > most))
        hub_refuse(file, key, "a short list of sizes");
    for (int64_t i = 0; i < int_min(count, most); i++)
        out[i] = whole_of(file, key, json_array_get(find(file, key), (size_t)i), 1, LARGEST);
    return int_min(count, most);
}

double hub_real(HubConfig *file, const char *key, double fallback)
{
    if (find(file, key) && !json_is_number(find(file, key)))
        hub_refuse(file, key, "a number");
    return find(file, key) ? json_number_value(find(file, key)) : fallback;
}

bool hub_flag(const HubConfig *file, const char *key)
{
    return json_is_true(find(file, key));
}

bool hub_flag_or(const HubConfig *file, const char *key, bool fallback)
{
    return find(file, key) ? hub_flag(file, key) : fallback;
}

bool hub_says(const HubConfig *file, const char *key, const char *text)
{
    const json_t *value = find(file, key);
    return text ? json_is_string(value) && text_equal(json_string_value(value), text) : !value;
}

void hub_insist_on_kind(HubConfig *file, const char *key, const char *kind, const char *wanted)
{
    const char *keys[] = {key, "_class_name", "model_type", "architecture"}, *named = NULL;
    for (int i = 0; i < COUNT_OF(keys) && !named; i++)
        named = json_string_value(find(file, keys[i]));
    if (file->good && named && !text_equal(named, kind))
        file->good = error_input(file->error, "%s describes the network '%s', and not %s", file->path, named, wanted);
}

void hub_insist(HubConfig *file, const char *key, const char *wanted)
{
    json_t *value = json_loads(wanted, JSON_DECODE_ANY, NULL);
    Label text;
    snprintf(text.text, sizeof text.text, "%s, since no other is supported", wanted);
    if (find(file, key) && !json_equal(find(file, key), value))
        hub_refuse(file, key, text.text);
    json_decref(value);
}

static bool read_file(void *out, const char *path, void (*read)(HubConfig *file, void *out), Error *error)
{
    if (!path_is_file(path))
        return error_input(error, "%s is missing; the model needs its whole folder, in the diffusers layout", path);
    HubConfig file = {path, NULL, true, error};
    if (!download_json(&file.top, path, 0, error))
        return false;
    if (find(&file, "quantization_config"))
        file.good = error_input(error, "%s is of a quantised model; use the weights in bf16, fp16 or fp32", path);
    else
        read(&file, out);
    json_decref(file.top);
    return file.good;
}

bool hub_read(void *out, const char *folder, const char *name, void (*read)(HubConfig *file, void *out), Error *error)
{
    Arena arena = {0};
    const bool good = read_file(out, path_join(&arena, folder, name), read, error);
    arena_free(&arena);
    return good;
}
