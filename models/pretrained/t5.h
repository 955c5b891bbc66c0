/* T5's encoder, as transformers or ComfyUI saves it. It gives a vector for each token, and does not mask padding. */
#pragma once

#include "core/graph/segment.h"

#define T5_TEXT "text" /* the input that it makes: [text_length, width] for each sample, in the run's precision */

typedef struct {
    const char *weights;
    int64_t vocab, width, layers, heads, head_width, hidden, buckets, farthest;
    double epsilon;
    bool gated; /* its MLP has a gated GELU, as from version 1.1 on, and not a ReLU */
} T5Config;

/* As network_find_part, and as network_find. */
bool t5_read(T5Config *out, Arena *arena, const char *folder, const char *name, Error *error);
bool t5_find(T5Config *out, Arena *arena, const char *name, bool needs_weights, Error *error);
/* Of one that was found so. */
TextInput t5_tokenizer(Arena *arena, const T5Config *config);
/* What it makes of a caption that is padded or cut to so many tokens. */
Column t5_column(const T5Config *config, int64_t tokens);

/* For `configure`: adds the frozen component "t5", and a segment that runs it on each prompt. Of `tokenizer` it reads
 * `folder` and `fetch`. If the model has data, that must have T5_TEXT, and prompts then get its length. */
bool t5_add(Model *model, const T5Config *config, TextInput tokenizer, Error *error);
/* A batch of it: the data's, or with `options` a sampler's. */
Value t5_text(Graph *graph, const Model *model, int64_t batch, const SampleOptions *options);
