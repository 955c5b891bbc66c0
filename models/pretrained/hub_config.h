/* Reading a config.json of transformers or diffusers. The first thing wrong with a file is kept, so that reading it
 * needs no checks along the way. A key that is null counts as absent. */
#pragma once

#include "core/base/error.h"

#include <stdint.h>

typedef struct HubConfig HubConfig;

/* Calls `read`, which fills `out`. Refuses the config of a quantised model. */
bool hub_read(void *out, const char *folder, const char *name, void (*read)(HubConfig *file, void *out), Error *error);

enum { HUB_REQUIRED = -1 };

int64_t hub_size(HubConfig *file, const char *key, int64_t fallback);
/* A count that must be there, and may be 0. */
int64_t hub_layers(HubConfig *file, const char *key);
/* Returns how many there are, or 0 if the key is absent. */
int64_t hub_sizes(HubConfig *file, const char *key, int64_t *out, int64_t most);
double hub_real(HubConfig *file, const char *key, double fallback);
bool hub_flag(const HubConfig *file, const char *key);
bool hub_flag_or(const HubConfig *file, const char *key, bool fallback);
/* Whether the key has that text; or with NULL, is absent. */
bool hub_says(const HubConfig *file, const char *key, const char *text);
/* Refuses, by its own name, a network that the config says is of another kind. `key` is where this library says so, and
 * `wanted` is the right one in words. */
void hub_insist_on_kind(HubConfig *file, const char *key, const char *kind, const char *wanted);
/* For a key whose other values would ask for another architecture. `wanted` is as JSON. */
void hub_insist(HubConfig *file, const char *key, const char *wanted);
/* "'`key`' must be `wanted`" */
void hub_refuse(HubConfig *file, const char *key, const char *wanted);
