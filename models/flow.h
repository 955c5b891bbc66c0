/* Flow matching, for any network that predicts a velocity: the objective, and the sampler with its solvers.
 * A sample moves along the straight line between noise and data. */
#pragma once

#include "models/layers.h"

typedef enum { TIME_PARABOLIC, TIME_LOGIT_NORMAL, TIME_UNIFORM } TimeDistribution;

extern const char *const time_distribution_names[];

enum { FLOW_MOST_CONDITIONS = 4 };

/* What a network is given. With guidance, B is twice the sampler's batch. */
typedef struct {
    Value x, t;                             /* F32 [B, C, H, W] and [B] */
    Value conditions[FLOW_MOST_CONDITIONS]; /* those that there are, from the first on */
    Value step;    /* I32 [B]: `t` is the time at which this step of the sampler begins. Absent in the objective. */
    uint64_t seed; /* for its own draws. `graph->training` tells training from validation. */
} FlowInput;

/* What the network predicts. From the data itself follows the velocity (data - x) / max(noise share, 0.05), and the
 * loss is still that velocity's. */
typedef enum { FLOW_DATA_MINUS_NOISE, FLOW_NOISE_MINUS_DATA, FLOW_DATA } FlowTarget;

typedef struct {
    /* F32, like x [B, C, H, W], at the times t [B]. */
    Value (*velocity)(Graph *graph, const Model *model, Value x, Value t, Value condition);
    /* Reads the batch's condition, in the form that `velocity` takes. NULL gives its column as it is. */
    Value (*condition)(Graph *graph, const Model *model, int64_t batch);
    double null;        /* what every element of the null condition is; that of a second condition is zeros */
    double dropout;     /* how often training uses it */
    bool data_at_zero;  /* whether time runs from data (0) to noise (1), and not the other way */
    TimeDistribution t; /* of training's times */

    /* In place of `velocity` and of `condition`, for a network that needs more. `options` is NULL in the objective. */
    Value (*network)(Graph *graph, const Model *model, FlowInput input);
    void (*conditions)(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *options);
    FlowTarget target;
    double t_shift; /* above 1, more of the times that training draws are in heavy noise; 0 means 1 */
    /* Above 1, more of the sampler's steps are in heavy noise. NULL gives 1. */
    double (*shift)(const Model *model, const SampleOptions *options);
} Flow;

/* For `configure`, once the traits are set. Checks that any `noise`, `t` or `latents_std` fits the subject. */
bool flow_configure(Model *model, Flow flow, Error *error);
/* A ModelKind's `objective` and `sampler`. */
Value flow_objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed);
void flow_sampler(Sampler *sampler, const Model *model);
