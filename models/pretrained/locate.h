/* Finding a published network by what a user calls it: a folder, a file of weights, or a name on Hugging Face's hub,
 * which is looked up in that hub's local cache. Nothing is downloaded. */
#pragma once

#include "core/io/weight_files.h"
#include "models/pretrained/hub_config.h"

typedef struct {
    const char *stem, *torch_stem; /* of its weights in a folder, as .safetensors and as .bin */
    const char *subfolder;         /* where a pipeline keeps it; or NULL */
    /* These fill in its sizes: from its config.json, or for a file that has none, from its tensors. */
    void (*read_keys)(HubConfig *file, void *config);
    bool (*measure)(void *config, const WeightFiles *files, Error *error);
    const char *fetched; /* the arguments of `hf download`, if it needs more than its config and that file */
} NetworkFiles;

/* The file that a folder has, or would have. */
const char *network_weights(Arena *arena, const char *folder, const NetworkFiles *files);
/* Sets `*weights`, for a WeightSource, and then the config's sizes. The refusal of a network that is missing gives the
 * command that fetches it. */
bool network_find(void *config, const char **weights, Arena *arena, const char *name, const NetworkFiles *files,
                  bool needs_weights, Error *error);

/* The same for a part of a pipeline, which has `folder` for it. `name` may be NULL, or name other weights in its place.
 * A file of those has the sizes that the folder's config gives, if there is one. */
bool network_find_part(void *config, const char **weights, Arena *arena, const char *folder, const char *name,
                       const NetworkFiles *files, Error *error);

/* ---- For a file without a config, whose sizes must be read off its tensors ---- */

/* That of the first tensor whose name ends so, or zeros. */
Shape stored_shape(const WeightFiles *files, const char *format, ...) PRINTF_LIKE(2);
/* How many layers in a row, from number 0, have a tensor whose name ends in `before`, that number and `after`. */
int64_t stored_layers(const WeightFiles *files, const char *before, const char *after);
/* Refuses the file at `path`, which holds no `wanted`. */
bool refuse_stored(const WeightFiles *files, const char *path, const char *wanted, Error *error);
