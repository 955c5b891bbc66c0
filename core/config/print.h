/* Configs as text: written out in full, compared, and documented. `values` is a struct that config_read filled. */
#pragma once

#include "core/config/config.h"

#include <stdio.h>

/* YAML with every key, which reads back to the same values. */
const char *config_text(Arena *arena, const Section *sections, const void *values);

typedef struct {
    const char *key, *value; /* "optim.lr", and YAML */
} KeyValue;

typedef LIST(KeyValue) KeyValues;

/* Every key that has a value, in the tables' order. */
KeyValues config_values(Arena *arena, const Section *sections, const void *values);

typedef struct {
    const char *key;            /* "optim.lr" */
    const char *before, *after; /* as YAML */
} Difference;

typedef LIST(Difference) Differences;

/* By value: 1e-4 equals 0.0001, and two paths to one file are equal. Where the keys of a section depend on its kind
 * and the kinds differ, only `kind` is listed. */
Differences config_differences(Arena *arena, const Section *sections, const void *before, const void *after);

/* Every key with its default, its meaning and what it takes. */
void config_document(FILE *out, const Section *sections);
