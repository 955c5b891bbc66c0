/* What `ftrain sample` and previews ask of a model's sampler. */
#pragma once

#include "cmd/common/settings.h"

/* The model's defaults, under the keys of the `sample` section that previews also follow. A sample has the data's size.
 */
SampleOptions sample_options_for(const Model *model, const SampleSettings *sample);
/* With all of the keys. Refuses one that is set, but that this model's sampler does not read. */
bool sample_options_read(SampleOptions *out, Arena *arena, const Model *model, const SampleSettings *sample,
                         Error *error);
/* Rather than tensors, which are not decoded. */
bool sample_writes_pictures(const SampleSettings *sample);
/* Pixels along the side of a cell of its samples. */
int64_t sample_zoom(const Model *model);

/* Rows for a table of flags: those that say how a run is sampled. */
// clang-format off
#define SAMPLER_FLAGS                                                                                                  \
    {"--first", "N", .key = "sample.first"},                                                                           \
    {"--batch", "N", .key = "sample.batch"},                                                                           \
    {"--seed", "N", .key = "sample.seed"},                                                                             \
    {"--steps", "N", .key = "sample.steps"},                                                                           \
    {"--cfg", "SCALE", .key = "sample.cfg"},                                                                           \
    {"--solver", "NAME", .key = "sample.solver"},                                                                      \
    {"--shift", "K", .key = "sample.shift"},                                                                           \
    {"--cfg-interval", "A,B", .key = "sample.cfg_interval"},                                                           \
    {"--guide", "RUN", .key = "sample.guide"},                                                                         \
    {"--image", "FILE", .key = "sample.image"},                                                                        \
    {"--strength", "SHARE", .key = "sample.strength"},                                                                 \
    {"--mask", "FILE", .key = "sample.mask"},                                                                          \
    {"--temperature", "T", .key = "sample.temperature"},                                                               \
    {"--top-k", "N", .key = "sample.top_k"},                                                                           \
    {"--class", "CLASSES", .key = "sample.class"},                                                                     \
    {"--attrs", "NAMES", .key = "sample.attrs"},                                                                       \
    {"--skip-last", "N", .key = "sample.skip_last"},                                                                   \
    {"--no-ema", .key = "sample.ema", .implies = "false", .help = "uses the plain weights, even where there is an EMA"},\
    {"--lora", "FILE", .key = "sample.lora", .repeats = true,                                                          \
     .help = "adds a LoRA, at a strength of 1 or as in FILE:0.8; it may be repeated"},                                 \
    {"--inputs", "FILE", .key = "sample.inputs"}
// clang-format on
