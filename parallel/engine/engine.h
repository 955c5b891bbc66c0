/* A model on the ranks' devices: the one object through which commands train and sample. All ranks make each call
 * together.
 *
 *     engine_open, engine_plan, engine_allocate; engine_load, or weights_restore on `runtime`; steps and samples.
 */
#pragma once

#include "core/io/model_weights.h"
#include "parallel/engine/hardware.h"
#include "parallel/plan.h"

typedef struct {
    Arena arena;
    World *world;
    Hardware hardware; /* with nothing left as auto */
    Backend *backend;
    const Model *model;
    Plan *plan;
    Runtime *runtime;
    int64_t queued, finished; /* steps, in this launch */
    int64_t queued_shapes[2]; /* of the latest two steps */
    void *gathered;           /* room for every rank's samples, on the first */
    double *sums;             /* room for a number from every rank */
} Engine;

bool engine_open(Engine *out, Hardware wanted, World *world, Error *error);
/* Plans for the engine's precision and ranks, whatever the request says. A later plan replaces an earlier one. */
bool engine_plan(Engine *engine, PlanRequest request, Error *error);
bool engine_allocate(Engine *engine, Error *error);
/* Once it is allocated. */
bool engine_load(Engine *engine, const WeightSources *sources, Error *error);
/* Those that a request needs. For `run`, see model_weights. */
WeightSources engine_sources(Arena *arena, const PlanRequest *request, WeightSource run);
/* All ranks call it together, before they close an engine in which all went well. */
bool engine_disconnect(Engine *engine, Error *error);
/* Safe at any stage, and on a zeroed engine. */
void engine_close(Engine *engine);

/* A number for each of the model's `losses`. */
typedef struct {
    int64_t count;
    const char *const *names;
    double values[GRAPH_MOST_LOSSES];
} LossTerms;

typedef struct {
    double loss;      /* the batch's mean, before the update */
    double grad_norm; /* before clipping */
    bool skipped;     /* the gradient was not finite, so nothing was updated */
    LossTerms terms;  /* their means, without their weights */
    int64_t shape;    /* of the batch */
} StepResult;

/* The data-parallel ranks. Each takes one of so many equal stretches of a batch, in their order. */
Group engine_data_group(const Engine *engine);

/* Queues one optimizer step. `batch` is this rank's stretch, with at least the columns of the model's `inputs`; `rate`
 * is what the schedule multiplies every rate by. */
void engine_queue_step(Engine *engine, const Batch *batch, double rate);
/* Whether another may be queued now. A device that works on its own takes a second while it runs the first. */
bool engine_has_room(const Engine *engine);
/* Waits for the oldest step that is queued. Nothing else may be asked of an engine until all are finished. */
bool engine_finish_step(Engine *engine, StepResult *out, Error *error);

/* Sums over the samples evaluated so far. */
typedef struct {
    double loss, correct;
    int64_t count;
    bool classifies; /* whether `correct` means anything */
    LossTerms terms;
} EvalTotals;

/* Adds every rank's batch to the totals. This rank's has from 0 to the `rows` of the plan's evaluation samples, and the
 * columns of the model's `inputs`; `batch->first` keys their noise. Nothing that training reads is changed. */
bool engine_evaluate(Engine *engine, const Batch *batch, EvalTotals *totals, Error *error);

/* Lets long work be cut short. All ranks ask together, with nothing queued, and all get the same answer. */
typedef struct {
    bool (*ask)(void *context, bool *stops, Error *error);
    void *context;
    bool stopped; /* the last answer */
} Interruption;

/* Either function may be NULL. */
typedef struct {
    /* After each pass of the sampler through its network. */
    void (*progress)(void *context, int64_t done, int64_t total);
    /* With a trajectory: point `index` of it, from 0 to steps - skip_last, laid out like the samples. */
    bool (*frame)(void *context, int64_t index, const void *samples, Error *error);
    void *context;
    bool waits;                 /* `progress` is told of a pass once it is done, not once it is queued */
    Interruption *interruption; /* asked after each pass, if there is one. Once it stops, there are no samples. */
} SampleObserver;

/* Runs sampler number `sampler` of the plan, for `given->count` samples, which is at most that sampler's batch. Every
 * rank is given all of them. `given->first` is the number of the first sample. Its columns are the model's
 * `conditions`, and "noise" if the options say so. Only the first rank sees frames and samples; on the others
 * `*samples` is NULL. It is valid until a sampler runs again: see PORT_SAMPLES. Its values are in the model's scale,
 * not the file's. `observer` may be NULL. */
bool engine_sample(Engine *engine, int64_t sampler, const Batch *given, const SampleObserver *observer,
                   const void **samples, Error *error);

/* The same for work that stays where it is from one sampler to the next. Each data-parallel rank gives any number of
 * rows of its own, up to `most`, and gets their results. `interruption` may be NULL. */
bool engine_sample_own(Engine *engine, int64_t sampler, const Batch *own, int64_t most, Interruption *interruption,
                       void *results, Error *error);
/* So many bytes from each data-parallel rank, in their order, into `all` on the first rank. */
void engine_gather(const Engine *engine, const void *own, int64_t bytes, void *all);
