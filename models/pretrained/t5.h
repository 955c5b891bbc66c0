/* T5's encoder, from a folder of transformers. It gives a vector for each token, and does not mask padding. */
#pragma once

#include "core/graph/model.h"

#define T5_TEXT "text" /* the input that it makes: [text_length, width] for each sample, in the run's precision */

typedef struct {
    const char *folder;
    int64_t vocab, width, layers, heads, head_width, hidden, buckets, farthest;
    double epsilon;
} T5Config;

/* Reads only the config file. */
bool t5_read(T5Config *out, const char *folder, Error *error);
/* For `configure`: adds the frozen component "t5", and a segment that runs it on each prompt. */
void t5_add(Model *model, const T5Config *config, const char *tokenizer_folder);
