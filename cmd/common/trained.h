/* A trained model, loaded from what a user names: a run folder, a checkpoint folder, a run's config or an export. */
#pragma once

#include "cmd/common/settings.h"

typedef struct {
    const char *folder; /* the checkpoint's, or the export; NULL for a published model, which has none */
    const char *run;    /* NULL if the user named one of those */
    bool exported;
    Checkpoint checkpoint;
    Settings settings; /* the checkpoint's; over them a named config's `sample` and `data.val_path`; over that the
                          overrides */
    Model model;
    const char *weights;   /* the file, once it is checked */
    WeightSources sources; /* those that trained_load has read */
    FrozenList checked;
} Trained;

/* Needs neither the data nor a device. It adds the run's LoRA, but none of networks.h's. Refuses overrides that would
 * make it another model. */
bool trained_open(Trained *out, const Invocation *call, Error *error);
/* The same, but it also takes a published model: see pretrained.h. */
bool trained_open_any(Trained *out, const Invocation *call, Error *error);
/* The file to use: the EMA, if there is one and sample.ema allows it. */
const char *trained_weights(Arena *arena, const Trained *trained);
/* Finds the files that a request needs. They must fit the model, and frozen weights be those that it was trained with.
 */
bool trained_check_weights(WeightSources *out, Trained *trained, const Invocation *call, const PlanRequest *request,
                           Error *error);
/* The second part of that. */
bool trained_check_frozen(Trained *trained, const Invocation *call, const WeightSources *sources, Error *error);
/* Opens an engine, plans `request` for this model, and loads those weights. Close the engine even after a failure. */
bool trained_load(Trained *trained, const Invocation *call, Engine *engine, PlanRequest request, Error *error);
/* What was loaded, and where: "run/checkpoints/step_000100/ema.safetensors, step 100: cpu, fp32". */
const char *trained_text(Arena *arena, const Trained *trained, const Engine *engine);
