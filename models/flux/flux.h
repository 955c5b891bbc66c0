/* FLUX.1, from a folder in the diffusers layout or from single files. It is four components, of which only the
 * transformer is ever trained. They are sampled in five segments:
 *
 *     clip        tokens          ->  the pooled prompt
 *     t5          tokens          ->  the text
 *     modulation  pooled          ->  every block's vectors, for every step, from a part of the transformer
 *     denoiser    text, vectors   ->  latents, by flow_sampler and the rest of the transformer
 *     vae         latents         ->  pixels
 */
#pragma once

#include "models/flow.h"
#include "models/pretrained/clip.h"
#include "models/pretrained/t5.h"
#include "models/pretrained/vae.h"

#define FLUX_MODULATION "modulation" /* the input that its segment makes */

enum { FLUX_PATCH = 2 }; /* latent cells along the side of a token */

typedef struct {
    const char *weights;
    int64_t channels, doubles, singles, heads, head_width, text_width, pooled_width, axes[3];
    bool guided;
} FluxTransformer;

typedef struct {
    bool dynamic;
    double shift, base_shift, max_shift;
    int64_t base_tokens, max_tokens;
} FluxSchedule;

typedef enum { FLUX_STORAGE_AUTO, FLUX_STORAGE_BF16, FLUX_STORAGE_FP8 } FluxStorage;

/* The kind's `spec`: its keys, and then the sizes of each part. */
typedef struct {
    const char *path;
    struct {
        const char *transformer, *clip, *t5, *vae;
    } files; /* each is NULL for the folder's */
    FluxStorage storage;
    bool pretrained;
    int64_t text_tokens;
    double cond_dropout, t_shift, guidance;
    TimeDistribution t_dist;

    bool is_read;
    ClipConfig clip;
    T5Config t5;
    FluxTransformer transformer;
    VaeConfig vae;
    FluxSchedule schedule;
} Flux;

/* ---- folder.c ---- */

/* Whether it holds a pipeline, or is a part of Hugging Face's cache that does. */
bool flux_recognises(Arena *arena, const char *folder);
/* Sets `path` to the folder that is meant, and reads the sizes, unless that has been done. Refuses parts that do not
 * fit together, or that are of another architecture. */
bool flux_read_folder(Flux *flux, Arena *arena, Error *error);
/* The command that puts the tokenizers in a folder. */
const char *flux_tokenizers_command(Arena *arena, const char *folder);

/* ---- names.c ---- */

/* A Component's `unfuse`, for the names of Black Forest Labs and of XLabs. */
LayerPieces flux_unfuse(Arena *arena, const char *name);

/* ---- transformer.c ---- */

/* The phases of the modulation's segment. */
void flux_modulate(Sampler *sampler, const Model *model);
/* A Flow's `conditions` and `network`. */
void flux_conditions(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *options);
Value flux_velocity(Graph *graph, const Model *model, FlowInput input);
