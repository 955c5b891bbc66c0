/* Prompts and captions, as the inputs of a model's text encoders. */
#pragma once

#include "core/graph/segment.h"

typedef enum { TEXTS_ARE_PROMPTS, TEXTS_ARE_CAPTIONS } TextKind;

/* A row for each text, with the columns of the model's text inputs, which may be none. `length` is for those that have
 * none of their own. Warns of texts that are too long. */
bool tokens_make(Batch *out, Arena *arena, const Model *model, NameList texts, TextKind kind, int64_t length,
                 Error *error);
