/* How a Checkpoint is stored in its folder: as checkpoint.json, with its kept rows in attributes.safetensors. */
#pragma once

#include "core/io/checkpoint.h"

#define MANIFEST_FILE "checkpoint.json"
#define KEPT_FILE "attributes.safetensors"

bool manifest_write(const Checkpoint *checkpoint, const char *folder, Error *error);
/* Refuses a newer format, and anything that manifest_write could not have written. */
bool manifest_read(Checkpoint *out, Arena *arena, const char *folder, Error *error);

/* The same as one text, with the kept rows in it, for a file that has no folder. `source` names that file. */
const char *manifest_text(Arena *arena, const Checkpoint *checkpoint);
bool manifest_parse(Checkpoint *out, Arena *arena, const char *text, const char *source, Error *error);
