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
/* Puts its T5 and that one's tokenizer in t5/, as one folder of the hub has them. */
void copy_t5(Scratch *scratch);
/* Puts FLUX.1-dev's config files, without weights, in dev/. */
void copy_dev_configs(Scratch *scratch);
/* Also gives it a VAE that encodes, and writes 9 captioned pictures of three shapes to photos/. Then photos.yaml trains
 * a LoRA on those in "run", and recorded.yaml does what scripts/record_flux_training.py did with one. */
void flux_training_setup(Scratch *scratch);
/* A run of recorded.yaml has PyTorch's losses and gradient norms. `kind` is "lora", or "full" for lora.rank=0. */
void check_recorded_training(Scratch *scratch, const char *run, const char *kind, double tolerance);
#define TRAINED_LORA "flux/trained/end.safetensors"
/* The flags of `sample` with which diffusers' latents were recorded. */
#define AS_RECORDED                                                                                                    \
    "--size", "80x48", "--steps", "4", "--inputs", "flux/drawn/noise.safetensors", "--prompt", RECORDED_PROMPT

/* Sets keys of a JSON file in the scratch folder. `changes` is an object. */
void edit_json(Scratch *scratch, const char *name, const char *changes);

/* The largest difference in any channel of any pixel. */
int levels_apart(Scratch *scratch, const char *got, const char *wanted);
