/* The decoder of a diffusers AutoencoderKL, from latents to pixels in [-1, 1]. */
#pragma once

#include "core/graph/model.h"

enum { VAE_MOST_LEVELS = 8 };

typedef struct {
    const char *folder;
    int64_t channels, levels, widths[VAE_MOST_LEVELS], layers, groups, tile;
    double scale, shift;
} VaeConfig;

/* Reads only the config file. */
bool vae_read(VaeConfig *out, const char *folder, Error *error);
/* For `configure`, after the kind's sampler: adds the frozen component "vae", and a segment that decodes with it. */
void vae_add(Model *model, const VaeConfig *config);

/* Pixels along the side of a latent cell. */
static inline int64_t vae_zoom(const VaeConfig *config)
{
    return (int64_t)1 << (config->levels - 1);
}
