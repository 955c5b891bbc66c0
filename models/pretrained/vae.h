/* diffusers' AutoencoderKL, as FLUX and Stable Diffusion have it: between pixels in [-1, 1] and latents, which are less
 * the VAE's shift and times its scale. */
#pragma once

#include "core/graph/model.h"

enum { VAE_MOST_LEVELS = 8 };

typedef struct {
    const char *weights;
    int64_t channels, levels, widths[VAE_MOST_LEVELS], layers, groups;
    int64_t tile; /* pixels along the side of one; 0 if it has none that suits */
    double scale, shift;
    bool quant_conv, post_quant_conv;
    const char *taken_for; /* whose VAE, if it has no config; otherwise NULL */
} VaeConfig;

/* Pixels along the side of a latent cell. */
static inline int64_t vae_zoom(const VaeConfig *config)
{
    return (int64_t)1 << (config->levels - 1);
}

/* ---- vae_files.c ---- */

/* As network_find_part, and as network_find. */
bool vae_read(VaeConfig *out, Arena *arena, const char *folder, const char *name, Error *error);
bool vae_find(VaeConfig *out, Arena *arena, const char *name, bool needs_weights, Error *error);
/* A Component's `rename`, from the names of single files and of older diffusers. */
const char *vae_rename(Arena *arena, const void *config, const char *name);

/* ---- vae.c ---- */

/* For `configure`, after the kind's sampler: adds the frozen component "vae", and a segment that decodes with it. */
void vae_add(Model *model, const VaeConfig *config);
/* The one that a model has so, or NULL. */
const VaeConfig *vae_of(const Model *model);

/* The encoder, as a model by itself, whose `spec` is a VaeConfig. Its sampler takes one of the data's "images" at a
 * time, with one channel or three. It gives F32 [2 * channels, height, width], which this function then turns into the
 * posterior's mean and its deviation. */
extern const ModelKind vae_encoder_kind;
void vae_posterior(const VaeConfig *config, float *moments, int64_t cells);
