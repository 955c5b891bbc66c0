/* A layout: how a user asks for a job to be spread over its ranks. */
#pragma once

#include "core/graph/model.h"
#include "core/graph/state.h"

enum { MOST_RANKS = 1 << 20 };

typedef enum { PIPELINE_1F1B, PIPELINE_GPIPE } PipelineKind;

/* The keys that make up a layout, which are the first rows of `parallel_options`. */
typedef enum {
    LAYOUT_DATA,
    LAYOUT_REPLICAS,
    LAYOUT_OFFLOAD,
    LAYOUT_TP,
    LAYOUT_SEQUENCE,
    LAYOUT_PP,
    LAYOUT_VIRTUAL_STAGES,
    LAYOUT_PIPELINE,
    LAYOUT_KEYS
} LayoutKey;

/* The `parallel` section of a config. */
typedef struct {
    Sharding data;
    int64_t replicas;
    bool offload;
    int64_t tp;
    bool sequence;
    int64_t pp, virtual_stages;
    PipelineKind pipeline;
    bool automatic;
    const char *hardware;
    unsigned open; /* no key, but a bit for each LayoutKey that `automatic` leaves to the planner */
} Parallel;

#define NOT_PARALLEL ((Parallel){.replicas = 1, .tp = 1, .pp = 1, .virtual_stages = 1})

extern const Option parallel_options[];
/* By Sharding and by PipelineKind. */
extern const char *const sharding_names[], *const pipeline_names[];

/* Refuses a layout that cannot work for this model on so many ranks, and names ones that can. `batch` is the training
 * batch, or 0. */
bool layout_check(const Parallel *parallel, const Model *model, int ranks, int64_t batch, Error *error);
/* Of a layout that has been checked. */
Mesh layout_mesh(const Parallel *parallel, int ranks, int rank);
/* "data 2 (fsdp) x pp 2 (1f1b) x tp 2" */
Label layout_text(const Parallel *parallel, int ranks);
/* The overrides that turn one layout into another: " parallel.data=fsdp parallel.tp=2". */
const char *layout_overrides(Arena *arena, const Parallel *from, const Parallel *to);
/* A `parallel` section that fixes every key of a layout, as one line of YAML, and the reverse. */
const char *layout_yaml(Arena *arena, const Parallel *parallel);
bool layout_parse(Parallel *out, Arena *arena, const char *yaml, const char *source, Error *error);
