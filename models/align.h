/* REPA: a term of the loss that draws a middle layer's tokens towards a frozen DINOv2's view of the clean picture. */
#pragma once

#include "models/pretrained/dinov2.h"

typedef struct {
    Dinov2Config encoder;
    int64_t layer; /* counted from 1 */
    double weight;
} Align;

#define ALIGN_PROJECTOR "projectors.*" /* its parameters, as a glob */

/* An Addition's function, whose `spec` is an Align. The kind must have the trait `aligned_layers`. */
bool align_add(Model *model, const void *spec, Error *error);
/* The layer, from 1, after which the model is to keep its stream; 0 if it is not aligned. */
int64_t align_layer(const Model *model);

typedef struct {
    Value stream;          /* [B, tokens, D] */
    int64_t rows, columns; /* of all the picture's tokens */
    TokenChoice choice;    /* those that the stream has; zeroed if it has all */
} AlignedTokens;

/* For the objective, in the main component's last block. That gains the projector's parameters. */
void align_add_loss(const Model *model, AlignedTokens tokens);
