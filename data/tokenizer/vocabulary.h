/* What a kind of tokenizer provides: the ids of plain text. Special tokens and padding are tokenizer.c's job. */
#pragma once

#include "core/io/download.h"

/* Takes any number of ids, and keeps the first `room`. */
typedef struct {
    int32_t *ids;
    int64_t room, count;
} TokenSink;

static inline void sink_push(TokenSink *sink, int32_t id)
{
    if (sink->count < sink->room)
        sink->ids[sink->count] = id;
    sink->count++;
}

typedef struct {
    const char *path;      /* of the kind's own file, or else of tokenizer.json */
    const json_t *whole;   /* in that case its contents, and otherwise NULL */
    const json_t *special; /* has the special tokens as its keys */
} VocabularySource;

typedef struct {
    const char *file; /* its own */
    /* `*self` is to be closed even after a failure. */
    bool (*open)(void **self, const VocabularySource *source, Error *error);
    /* Takes NULL too. */
    void (*close)(void *self);
    /* Above every id. */
    int64_t (*size)(const void *self);
    /* A token's id, or -1. */
    int32_t (*find)(const void *self, const char *token);
    /* Prepares valid UTF-8 for `encode`. */
    const char *(*normalise)(Arena *arena, const char *text);
    bool (*encode)(const void *self, const char *text, TokenSink *sink, Error *error);
} Vocabulary;

extern const Vocabulary clip_vocabulary, t5_vocabulary;

/* The bytes of a spiece.model, from a tokenizer.json. */
bool unigram_convert(Mapping *out, Arena *arena, const VocabularySource *source, Error *error);
