/* The planner. It runs the passes that turn a model into this process's programs, and settles whatever was left as
 * `auto` by reading their memory. It allocates nothing on a device. */
#pragma once

#include "core/graph/runtime.h"
#include "core/graph/segment.h"
#include "parallel/passes.h"

/* For `recompute`, besides OPTION_AUTO and a number of blocks. */
enum { RECOMPUTE_NONE = 0, RECOMPUTE_ALL = INT32_MAX };

/* The model, opened for each shape that the data's samples come in, by model_reshape. Zeroed, it is the request's own.
 */
typedef LIST(Model) ModelShapes;

typedef struct {
    uint64_t seed;
    int64_t batch;       /* over all ranks */
    int64_t micro_batch; /* the most samples that a rank runs at once, or OPTION_AUTO */
    int64_t recompute;   /* how many layers, from the first, compute their activations again for the backward pass */
    Optimizer optimizer;
    const UpdateRule *rules; /* one for each of the model's parameters */
    bool overlaps_saves;     /* some saves come before the last step, and should not hold training up */
    ModelShapes shapes;
} Training;

typedef struct {
    SampleOptions options;
    int64_t count;          /* the samples wanted in all, which no batch need exceed */
    int64_t batch;          /* on each data-parallel rank, or OPTION_AUTO */
    const Segment *segment; /* in place of the request's, to share a plan with that: a decoder, or the features */
} Sampling;

typedef LIST(Sampling) Samplings;

/* The objective without its gradient. */
typedef struct {
    uint64_t seed;
    int64_t count; /* the samples that there are, which no batch need exceed */
    ModelShapes shapes;
} Evaluation;

typedef struct {
    const Model *model;
    DType precision;
    const Training *training; /* NULL if nothing is trained */
    const Sampling *samplings;
    int64_t sampling_count;
    const Segment *segment;       /* that those run; NULL for the kind's sampler */
    const Evaluation *evaluation; /* or NULL */
    const Parallel *parallel;     /* NULL for one device */
    int ranks;                    /* 0 means 1 */
    bool named;                   /* the programs are to be printed */
} PlanRequest;

/* Values for all that may be left as auto. They are the same on every rank. */
typedef struct {
    int64_t micro_batch, recompute, sample_batch;
} PlanChoice;

/* Bytes on the device. `total` is the sum of the others, and exactly what is allocated. */
typedef struct {
    int64_t weights, gradients, optimizer, activations, buffers, total;
    int64_t host;     /* beside those: ports, what is offloaded, and the snapshot */
    int64_t snapshot; /* this rank's share of a checkpoint, while a save overlaps training; 0 if none does */
} PlanMemory;

typedef struct {
    Executable *executable;
    int64_t rows, batch; /* on this rank, and on all data-parallel ranks together */
    bool all_frozen;     /* it reads no weights that are trained */
} BatchExecutable;

typedef struct {
    Arena arena;
    State *state;
    Parallel parallel;
    Stages stages;
    ExecutableList executables; /* all of those below, from those for training on */

    /* One for each shape, or NULL. Their ports are the model's inputs and those that model.h and passes.h name. */
    BatchExecutable *training;
    int64_t training_shapes;
    int64_t micro_batch, recompute; /* as settled */
    /* Where training keeps an EMA and bf16 copies, sampling borrows the copies. Program 0 of this executable rounds the
     * EMA into them, and program 1 the weights again. Otherwise NULL. */
    Executable *rounding;

    /* These read the EMA, if training keeps one. */
    BatchExecutable *samplers;   /* one for each Sampling */
    BatchExecutable *evaluation; /* one for each shape, or NULL */
    int64_t evaluation_shapes;

    PlanMemory memory;
} Plan;

/* For a layout that has been checked. Where nothing fits the backend's memory, it gives the leanest and returns false.
 */
bool plan_fit(PlanChoice *out, const Backend *backend, const PlanRequest *request);
/* A program is unrolled over its micro-batches, which limits how many there may be. Such a choice does not fit. */
bool plan_is_too_long(const PlanRequest *request, PlanChoice choice);
/* Whether a parameter takes memory. Of a model with several components or segments, only those do that the programs
 * read or that training saves. */
bool plan_needs(const PlanRequest *request, int64_t parameter);
/* What `auto` takes where memory is no limit. */
int64_t plan_largest_micro_batch(const Backend *backend, const PlanRequest *request);
/* Refuses at once a model that no layout could hold, which would take long to plan. */
bool plan_check_weights_fit(const Backend *backend, const PlanRequest *request, Error *error);
/* As layout_check. A segment other than the kind's sampler has a layout that is made to suit it: see engine/segments.h.
 */
bool plan_check_layout(const PlanRequest *request, Error *error);
/* Refuses a request whose layout cannot work, or that cannot fit the backend's memory on every rank, and names settings
 * that would. */
bool plan_choose(PlanChoice *out, const Backend *backend, const PlanRequest *request, Error *error);
/* One rank's programs. The model must outlast the plan. */
Plan *plan_build(const Backend *backend, const PlanRequest *request, PlanChoice choice, int rank);
void plan_free(Plan *plan);

static inline Parallel request_parallel(const PlanRequest *request)
{
    return request->parallel ? *request->parallel : NOT_PARALLEL;
}

static inline const Segment *request_segment(const PlanRequest *request)
{
    return request->segment ? request->segment : request->model->sampler;
}

static inline const Segment *sampling_segment(const PlanRequest *request, int64_t sampling)
{
    return request->samplings[sampling].segment ? request->samplings[sampling].segment : request_segment(request);
}

static inline Mesh request_mesh(const PlanRequest *request, int rank)
{
    const Parallel parallel = request_parallel(request);
    return layout_mesh(&parallel, (int)int_max(1, request->ranks), rank);
}
