/* What a launch will do, read off the very programs that its ranks would run. Only the time is an estimate. */
#pragma once

#include "parallel/machine.h"
#include "parallel/plan.h"

/* Of one rank, for one step, or without training for one batch of samples. */
typedef struct {
    PlanMemory memory;
    double flops;
    int64_t launches;                           /* of kernels on the device */
    int64_t elementwise_bytes;                  /* that those read and write, but for matrix products and attention */
    int64_t copied_bytes;                       /* between the device and the host */
    int64_t traffic[AXIS_COUNT], traffic_bytes; /* that its collectives send: along each axis, and in all */
    int64_t inserted_gathers;                   /* of those collectives: see Collective */
    int64_t layers;
} Tally;

typedef struct {
    PlanChoice choice;
    int ranks, fullest; /* along the pipeline. The others differ from these by padding at most. */
    Tally *tallies;
    double flops;   /* of all ranks */
    double bubble;  /* the share of a step that the schedule alone leaves ranks idle */
    double seconds; /* 0 without a machine */
} Forecast;

/* Where training has several shapes, the work is that of the first. The memory serves them all. */
Tally plan_tally(const Plan *plan);
Tally plan_tally_shape(const Plan *plan, int64_t shape);
/* `machine` may be NULL. */
Forecast forecast_make(Arena *arena, const Backend *backend, const PlanRequest *request, PlanChoice choice,
                       const Machine *machine);
/* The FLOPs that a step of training cannot do without: those of one device that recomputes nothing, less the
 * optimizer's. */
double forecast_model_flops(Arena *arena, const Backend *backend, const PlanRequest *request);
