/* The tiny networks of scripts/record_networks.py, and a run that uses them. */
#pragma once

#include "tests/support/flux.h"
#include "tests/support/tiny.h"

enum { NETWORK_PICTURES = 19, NETWORK_HEIGHT = 16, NETWORK_WIDTH = 32 };

#define VAE_WEIGHTS(folder) folder "/diffusion_pytorch_model.safetensors"

/* Copies sd_vae/, flux_vae/, dinov2/ and pictures.safetensors to the scratch folder. Writes the first three of those
 * pictures to photos/, and latent.yaml, which trains on their latents for 4 steps in "run", and caches in "cache". */
void networks_setup(Scratch *scratch);
/* So many of the recorded pictures from `first` on, as FOLDER/00.png and so on, by their numbers. */
void write_recorded_pictures(Scratch *scratch, const char *folder, int first, int count);
/* Those whose scores were recorded: 8 in made/, and 11 in real/. */
void write_scored_pictures(Scratch *scratch);
#define SCORE_KEYS "--encoder", "dinov2", "data.cache=cache", "run={device: cpu, precision: fp32, threads: 1}"
/* The full path of a file in tests/recorded/networks. */
const char *recorded_network_path(Scratch *scratch, const char *name);
/* The scratch folder of such a test has them. No variable says where Hugging Face's cache is. */
#define NETWORKS_TEST(function) cmocka_unit_test_setup_teardown(function, networks_test_setup, scratch_teardown)
int networks_test_setup(void **state);
/* Flags of `sample` that take the picture there and back: it starts so late that no noise is added, and none taken. */
#define ROUND_TRIP(picture) "--image", picture, "--steps", "100", "--strength", "0.000011", "--shift", "0.001"
/* A number in a line of JSON. */
double json_number_at(const char *line, const char *key);

/* These compare with what diffusers and transformers gave, on the device and in the precision that the keys name. */
void check_vae(Scratch *scratch, const char *vae, const char *device, bool bf16);
void check_scores(Scratch *scratch, const char *printed, double tolerance);
/* The first step of the recorded dit with its recipes, aligned at layer 1, 3 or 5. */
void check_alignment(Scratch *scratch, int layer, const char *device);
