/* The transformer that image_gpt and latent_dit share: RMS norms without weights, normed queries and keys with rotary
 * positions in two dimensions, a squared ReLU, and optionally a value residual. */
#pragma once

#include "models/layers.h"

typedef struct {
    int64_t dim, layers, heads, classes;
    double embed_std, cond_dropout;
    bool value_residual;
} Transformer;

/* The rows of an option table for the Transformer that is the field `body` of a model's struct. */
// clang-format off
#define TRANSFORMER_OPTIONS(Spec)                                                                                      \
    {"dim", OPTION_INT(Spec, body.dim), .fallback = "768", .min = 4, .max = 65536, .help = "width of each token"},     \
    {"layers", OPTION_INT(Spec, body.layers), .fallback = "12", .min = 1, .max = 1000, .help = "transformer blocks"},  \
    {"heads", OPTION_INT(Spec, body.heads), .fallback = "6", .min = 1, .help = "attention heads; must divide dim"},    \
    {"classes", OPTION_INT(Spec, body.classes), .fallback = "null", .min = 1, .max = 1e7,                              \
     .help = "how many classes there are; by default the data's highest label plus one"},                              \
    {"embed_std", OPTION_REAL(Spec, body.embed_std), .fallback = "0.02", .above_min = true,                            \
     .help = "standard deviation of the embeddings' first values"},                                                    \
    {"value_residual", OPTION_BOOL(Spec, body.value_residual), .fallback = "false",                                    \
     .help = "mixes the first layer's attention values into every layer's"},                                           \
    {"cond_dropout", OPTION_REAL(Spec, body.cond_dropout), .fallback = "0.1", .max = 1,                                \
     .help = "share of samples trained with the null class, which classifier-free guidance needs"}
// clang-format on

/* For `configure`: checks the keys, and sets the traits that follow from them. */
bool transformer_configure(Model *model, const Transformer *spec, Error *error);

/* For ROPE: `leading` tokens that are not turned, then a grid in reading order. */
Value transformer_angles(Graph *graph, const Transformer *spec, int64_t leading, int64_t height, int64_t width);

/* For `extras`: the original keeps those rotations in tables, for a grid of 128 by 128. */
void transformer_extras(Extras *extras, Arena *arena, const Transformer *spec);

/* What the tokens are, and which of them each may see. */
typedef struct {
    Value angles;
    bool causal;
    /* For decoding: the one token given is number `position` of `length`, and those before it come from caches. */
    Value position;
    int64_t length;
} Sequence;

/* From embedded tokens [B, T, dim] to the normed input of the head, whose block it begins. */
Value transformer(Scope scope, const Transformer *spec, Value x, Sequence sequence);
