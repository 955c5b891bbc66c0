/* Sampling with several networks. A model's sampler is a list of segments, each of some phases, that take turns on the
 * devices: one is loaded, runs for all the samples and is freed, and what it has made waits on the host for those that
 * follow. Most models have one segment, their kind's `sampler`.
 *
 *     tokens ─► encoders, once for each prompt ─► the kind's sampler ─► a decoder, for pictures only
 */
#pragma once

#include "core/base/tokenizer_kind.h"
#include "core/graph/component.h"

typedef struct Segment Segment;

struct Segment {
    const char *name;
    const Component *component; /* that its graphs begin in, and whose `parts` it is split by; NULL for the main one */
    /* As a kind's `sampler`, which one of the segments must be. The others are given a batch of one. */
    void (*phases)(Sampler *sampler, const Model *model);
    const char *makes; /* of an encoder: the input under which later segments read its PORT_SAMPLES */
    /* Of a decoder, which reads the subject column, in the height and width of the options: the pixels along the side
     * of each of its cells, and the cells along the side of a tile where it is asked to decode in tiles. */
    int64_t zoom, tile;

    /* The rest is set for it. */
    const bool *reads; /* by parameter */
    int64_t size;      /* elements in those */
};

/* For `configure`, in the order in which they run. At most one, the decoder, comes after the kind's `sampler`. */
void model_add_segment(Model *model, Segment how);
/* The one that `makes` an input, or NULL. */
const Segment *model_encoder_of(const Model *model, const char *input);
/* The data's columns that such segments make. */
Schema model_encoded_columns(const Model *model);
/* Before the name of such an input, for what the encoder makes of the empty prompt. */
#define NULL_PREFIX "null_"
/* NULL if it has none. */
const Segment *model_decoder(const Model *model);
/* As model_sample_column, but after any decoder. */
Column model_picture_column(const Model *model, const SampleOptions *options);
/* Puts the pixels that the options' mask keeps into a decoded picture of `size` elements. */
void decoder_paste_kept(const SampleOptions *options, float *picture, int64_t size);
/* As model_sampler, for any of its segments. */
Sampler segment_sampler(const Model *model, const Segment *segment, Arena *arena, DType precision, int64_t batch,
                        const SampleOptions *options);

/* How prompts become an input of the encoders: I32 [length] for each. */
typedef struct TextInput TextInput;

struct TextInput {
    const char *column;
    const char *end_column; /* I32, where in its row each prompt's end token is; or NULL */
    TokenizerKind kind;
    const char *folder;    /* the tokenizer's */
    const char *encoder;   /* for messages: "CLIP" */
    int64_t length, vocab; /* a length of 0 is the options' text_length */
    const char *remedy;    /* for a text that is too long; NULL if it is to raise that length */
    const char *fetch;     /* how to get that folder, should it be missing; or NULL */
};

/* For `configure`. A model with one of these is sampled from prompts. */
void model_add_text_input(Model *model, TextInput how);

/* Of a kind that can be sampled from published weights, without a run. Its key `path` names their folder. It is then
 * opened with no data and no objective. */
typedef struct Pretrained Pretrained;

struct Pretrained {
    const char *title; /* for messages */
    /* Whether a folder that a user names in place of a config is meant for this kind. */
    bool (*recognises)(Arena *arena, const char *folder);
    struct {
        const char *key, *value;
    } defaults[4]; /* for keys under `sample`, in place of the usual ones */
};

/* What messages call a model. */
const char *model_title(const Model *model);
