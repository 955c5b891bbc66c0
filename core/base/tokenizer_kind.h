/* The tokenizers of data/tokenizer.h, which a model names and a command runs. */
#pragma once

typedef enum { TOKENIZER_CLIP, TOKENIZER_T5 } TokenizerKind;
