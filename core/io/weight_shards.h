/* The files that one set of weights is spread over, and the sets that a folder holds. */
#pragma once

#include "core/base/file.h"

/* `path` is the index of some shards; one of them, named as in model-00001-of-00003.safetensors; a folder, for all its
 * numbered files of weights; or a file by itself.
 * `*missing` is a shard that such a name calls for and that is not there, or NULL. */
bool weight_shards(NameList *out, const char **missing, Arena *arena, const char *path, Error *error);
/* A path for each set in a folder, as that function takes it; or if `within`, for each in the folders that it holds. Of
 * two formats of one set, only safetensors is listed. */
NameList weight_sets(Arena *arena, const char *folder, bool within);
