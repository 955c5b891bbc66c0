/* What the commands need of FLUX: its settings, read against its folder, as five phases that can each be planned. */
#pragma once

#include "cmd/common/settings.h"
#include "core/io/weight_files.h"
#include "models/flux/flux.h"

typedef enum { PHASE_CLIP, PHASE_T5, PHASE_MODULATION, PHASE_DENOISER, PHASE_VAE, PHASE_COUNT } PhaseKind;

typedef struct {
    Model model;
    WeightSource weights;
    Parallel parallel;
    /* The denoiser's second is its warm-up. The VAE has one for each shape of tile. */
    Samplings samplings;
} Phase;

typedef struct {
    Settings settings;
    const char *folder;
    FluxConfig config;
    SampleOptions options;
    Phase phases[PHASE_COUNT];
} Flux;

/* Whether the command's operand is a FLUX folder, or a config of model.kind=flux. */
bool flux_is_named(const Invocation *call);
/* Reads the settings alone, with FLUX's own defaults. */
bool flux_read_settings(Flux *out, const Invocation *call, Error *error);
/* Then this reads the folder's config files, and no weights. */
bool flux_open(Flux *flux, const Invocation *call, int ranks, Error *error);
/* All but the precision and the ranks. */
PlanRequest phase_request(const Phase *phase);

/* `ftrain sample`, for FLUX. */
bool flux_sample(const Invocation *call, Error *error);
