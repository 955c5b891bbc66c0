/* CLIP's text encoder, from a folder of transformers. It sums a prompt up in one vector, and does not mask padding. */
#pragma once

#include "core/graph/model.h"

#define CLIP_POOLED "pooled" /* the input that it makes: [width] for each sample, in the run's precision */

typedef struct {
    const char *folder;
    int64_t vocab, positions, width, layers, heads, hidden;
    double epsilon;
} ClipConfig;

/* Reads only the config file. */
bool clip_read(ClipConfig *out, const char *folder, Error *error);
/* For `configure`: adds the frozen component "clip", and a segment that runs it on each prompt. */
void clip_add(Model *model, const ClipConfig *config, const char *tokenizer_folder);
