/* A model is a list of components: networks, each with its own parameter names, blocks and weights. Most have just one.
 * This header is apart from model.h so that a model which does not ask for these names may use them itself. */
#pragma once

#include "core/base/integer.h"
#include "core/graph/lora.h"

/* One of a model's layers, within a layer of a file that stacks the outputs of several: it has those from `begin` to
 * `end`, of `parts` equal parts. */
typedef struct {
    const char *layer;
    int64_t begin, end, parts;
    bool swaps_halves; /* the file has the second half of those outputs first */
} LayerPiece;

typedef LIST(LayerPiece) LayerPieces;

typedef struct Component Component;

struct Component {
    const char *name; /* "t5", "teacher" */
    const void *spec; /* for the model's own use */
    bool main;        /* the one that a pipeline cuts, that is recomputed, and whose names take no prefix */
    /* It is never trained, so its weights have one copy. A checkpoint records which they were, and leaves them out. */
    bool frozen;
    /* Of its matrices if it is frozen: F32, BF16, or DTYPE_NONE for the run's precision. F8_E4M3 is for the linears of
     * its layers, each with a scale; the few other matrices are then held as without it. */
    DType storage;
    bool follows_file; /* where that leaves it open, a linear that its file has in bf16 or fp8 is held so */
    /* What parallel.tp must divide; 0 if none of its linears is split. The main one's is in the traits. */
    int64_t parts;

    /* Its weights, or those that its training starts from: a file that WeightSource takes. NULL draws them from the
     * seed. */
    const char *path;
    const char *const *unused; /* globs for tensors of that file that are no parameters, then NULL; or NULL */
    const char *file_prefix;   /* that the file's names may have, or NULL */
    /* From any other name that a file may have to the parameter's own. Its tensors may then have further axes of length
     * 1. May be NULL. */
    const char *(*rename)(Arena *arena, const void *spec, const char *name);
    /* The layers that one in a file of another layout stands for; none if that is no such name. It takes an underscore
     * for a dot, as LoRA files have it. May be NULL. */
    LayerPieces (*unfuse)(Arena *arena, const char *layer);
    /* What the names of its layers begin with in LoRA files, with underscores for dots, then NULL. The main one needs
     * none. */
    const char *const *lora_prefixes;
    /* Numbers that decide its results but show in no tensor, such as a scale. They count in its checksum. */
    double settings[4];
    bool may_run_whole; /* where parallel.tp does not divide its parts */
    bool incidental;    /* it is no part of the model that is trained and saved, as a guide is not */

    /* The rest is set for it. */
    const char *prefix; /* of its parameters' names: "teacher/" */
    bool alone;         /* the model has no other */
    Range blocks;
    LIST(const Lora *) loras;
    bool shares_layout; /* it runs in the objective or in the kind's sampler, and so on the main one's mesh */
};

/* For `configure`, in the order in which they run. Unless one is marked as the main one, that comes after them all. */
const Component *model_add_component(Model *model, Component how);
/* NULL if it has none of that name. */
const Component *model_component(const Model *model, const char *name);
/* Goes to the component's first block. The nodes and parameters that come next are its own. */
void graph_enter(Graph *graph, const Component *component);

/* The blocks that are the main component's layers. */
Range model_layers(const Model *model);
/* Elements in all of a component's parameters. */
int64_t component_size(const Model *model, const Component *component);

static inline bool parameter_is_frozen(const Parameter *parameter)
{
    return parameter->lora ? !parameter->lora->trained : parameter->component && parameter->component->frozen;
}

/* ---- Additions ---- */

/* What a run's settings add to a model of any kind, such as a VAE. It is called after `configure`, and its components
 * come after the main one. */
typedef struct Addition {
    bool (*add)(Model *model, const void *spec, Error *error);
    const void *spec;
} Addition;

/* Opens the model again, with this after any that it has. */
bool model_extend(Model *model, Addition addition, Error *error);

/* ---- Guides ---- */

/* Another model, which a sampler may call as the weak branch of guidance. It is a frozen component, after the others.
 */
typedef struct Guide {
    const char *source, *weights; /* as the user named it; its file */
    const Model *model;           /* of one component. In a model's list, that is the one which it was added as. */
} Guide;

/* Opens the model again, with this guide after any that it has. */
bool model_add_guide(Model *model, Guide guide, Error *error);
/* Elements in all of its parameters but those of incidental components. */
int64_t model_own_size(const Model *model);
/* As model_probe_options, but with one of its guides. */
SampleOptions guide_probe_options(const Model *model, int64_t guide);

/* ---- For model.c ---- */

/* Adds the main one, unless `configure` has. */
void components_settle_main(Model *model);
/* Before the first graph is written: adds the guides, and leaves each room for any number of blocks. */
void components_begin(Model *model);
/* Takes note of the blocks that a graph has, and in what order. */
void components_survey(Model *model, const Graph *graph, bool shares_layout);
/* Once all are surveyed: numbers the blocks without gaps, and gives each matrix its component's storage. */
void components_finish(Model *model);
