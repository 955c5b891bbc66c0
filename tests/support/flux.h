/* The tiny FLUX pipeline of scripts/record_flux.py: a dev model with a sharded transformer. Its folder drawn/ holds
 * what diffusers made of RECORDED_PROMPT in 4 steps at 80x48, from drawn/noise.safetensors. */
#pragma once

#include "tests/support/command.h"

#define RECORDED_PROMPT "A lighthouse on a basalt cliff, long exposure"
#define TRANSFORMER_FILE(ending) "flux/transformer/diffusion_pytorch_model" ending
/* The second holds the guidance embedder, and the first all else. */
#define TRANSFORMER_SHARD(number) TRANSFORMER_FILE("-0000" #number "-of-00002.safetensors")

/* Copies it to flux/ in the scratch folder, in place of any earlier copy. */
void copy_flux(Scratch *scratch);
/* Puts FLUX.1-dev's config files, without weights, in dev/. */
void copy_dev_configs(Scratch *scratch);
/* Sets keys of a JSON file in the scratch folder. `changes` is an object. */
void edit_json(Scratch *scratch, const char *name, const char *changes);

/* The largest difference in any channel of any pixel. */
int levels_apart(Scratch *scratch, const char *got, const char *wanted);
