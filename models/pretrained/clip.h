/* CLIP's text encoder, as transformers or ComfyUI saves it. It sums a prompt up in one vector, and does not mask
 * padding. */
#pragma once

#include "core/graph/segment.h"

#define CLIP_POOLED "pooled" /* the input that it makes: [width] for each sample, in the run's precision */

typedef struct {
    const char *weights;
    int64_t vocab, positions, width, layers, heads, hidden;
    double epsilon;
} ClipConfig;

/* As network_find_part. */
bool clip_read(ClipConfig *out, Arena *arena, const char *folder, const char *name, Error *error);
/* For `configure`: adds the frozen component "clip", and a segment that runs it on each prompt. Of `tokenizer`
 * it reads `folder` and `fetch`. */
void clip_add(Model *model, const ClipConfig *config, TextInput tokenizer);
