/* Turns a prompt into the ids that a text encoder reads, as transformers does.
 *
 * Both kinds read their special tokens from tokenizer_config.json, and such a token written out in a prompt becomes
 * its id. CLIP also reads vocab.json and merges.txt, and T5 reads spiece.model. A folder without those may have
 * tokenizer.json in their place, which is all that transformers 5 saves. */
#pragma once

#include "core/base/error.h"
#include "core/base/tokenizer_kind.h"

#include <stdint.h>

typedef struct Tokenizer Tokenizer;

/* `folder` is a pipeline's tokenizer/ or tokenizer_2/. After a failure `*out` is NULL. */
bool tokenizer_open(Tokenizer **out, TokenizerKind kind, const char *folder, Error *error);
/* Takes NULL too. */
void tokenizer_close(Tokenizer *tokenizer);
/* Above every id that it gives. */
int64_t tokenizer_size(const Tokenizer *tokenizer);
/* Fills `length` ids: a start token for CLIP, as much of the text as fits, an end token, and padding. `dropped`
 * receives how many tokens did not fit. The text must be UTF-8. */
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int32_t *ids, int64_t length, int64_t *dropped,
                      Error *error);
