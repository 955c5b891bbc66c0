/* How a Checkpoint is stored in its folder: as checkpoint.json, with its kept rows in attributes.safetensors. */
#pragma once

#include "core/io/checkpoint.h"

#define MANIFEST_FILE "checkpoint.json"
#define KEPT_FILE "attributes.safetensors"

bool manifest_write(const Checkpoint *checkpoint, const char *folder, Error *error);
/* Refuses a newer format, and anything that manifest_write could not have written. */
bool manifest_read(Checkpoint *out, Arena *arena, const char *folder, Error *error);
