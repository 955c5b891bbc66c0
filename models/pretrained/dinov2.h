/* DINOv2, from the files of transformers: a vision transformer whose features judge samples, and teach REPA. */
#pragma once

#include "models/nn.h"

#define DINOV2_PICTURES "dinov2_pictures" /* the input of its features: U8 [3, DINOV2_SIDE, DINOV2_SIDE] */

enum { DINOV2_SIDE = 224 };

typedef struct {
    const char *weights;
    int64_t width, layers, heads, hidden, patch;
    int64_t grid; /* learned positions along a side */
    double epsilon;
} Dinov2Config;

/* For any name that network_locate takes. */
bool dinov2_find(Dinov2Config *out, Arena *arena, const char *name, bool needs_weights, Error *error);

/* A frozen one, to be added to a model. */
Component dinov2_component(const char *name, const Dinov2Config *config);
/* Enters that component, and gives [B, rows * columns, width]: the tokens of the patches, after the last norm. The
 * images are F32 [B, 1 or 3, H, W] in [-1, 1], and are resized to so many patches. */
Value dinov2_patch_tokens(const Component *component, Value images, int64_t rows, int64_t columns);

/* Phases that turn DINOV2_PICTURES into their class tokens, F32 [width]: as a segment's, or in a model by itself whose
 * `spec` is a Dinov2Config. */
void dinov2_features(Sampler *sampler, const Model *model);
extern const ModelKind dinov2_kind;
