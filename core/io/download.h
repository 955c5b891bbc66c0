/* Files that came from a model hub, where a download may have been cut short or have fetched only a pointer. */
#pragma once

#include "core/base/file.h"

#include <jansson.h>

/* Maps a file, unless it is empty or only stands for the real one. */
bool download_map(Mapping *out, const char *path, Error *error);
/* Reads such a file as a JSON object, which the caller releases. The flags are Jansson's. */
bool download_json(json_t **out, const char *path, size_t flags, Error *error);

/* Where Hugging Face's cache has, or would have, the model that the hub calls OWNER/NAME. NULL for any other name. */
const char *download_cache_folder(Arena *arena, const char *name);
/* The folder that holds a model's files. In Hugging Face's cache that is a snapshot below the folder that people name:
 * that of the main branch, or else the only one. Any other folder is returned as it is. */
const char *download_snapshot(Arena *arena, const char *folder);
/* The file to open for weights that would plainly be called `stem`.safetensors: the index of their shards if they have
 * one, and a variant such as `stem`.fp16.safetensors if there is nothing else. The plain name if none is there. */
const char *download_weights(Arena *arena, const char *stem);
