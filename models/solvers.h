/* What the flow-matching objective and its solvers share, and the schedule of the solvers' steps. */
#pragma once

#include "core/base/integer.h"
#include "models/flow.h"

/* The share of noise in a sample before step `step`: 1 before the first, and 0 after the last. */
float flow_noise_share(const Model *model, const SampleOptions *options, int64_t step);

/* The steps that are run: from the first, or that at which a picture is taken up, to the last that is not skipped. */
Range flow_steps(const Model *model, const SampleOptions *options);
/* Whether any call in those is guided. */
bool flow_guides(const Model *model, const SampleOptions *options);
/* The sampler gives a frame at its start and after each call of the network. This says which point of the trajectory a
 * frame is. Heun's first call in a step gives a guess at that point, which its second replaces. */
static inline int64_t flow_trajectory_point(const SampleOptions *options, int64_t frame)
{
    return options->heun ? (frame + 1) / 2 : frame;
}

/* ---- For flow.c and solvers.c ---- */

static inline const Flow *flow_of(const Model *model)
{
    return model->method;
}

/* The sign that makes the network's velocity lead from noise to data. */
static inline double flow_toward_data(const Flow *flow)
{
    return flow->target == FLOW_NOISE_MINUS_DATA ? -1 : 1;
}

static inline double flow_null(const Flow *flow, int condition)
{
    return condition == 0 ? flow->null : 0;
}

/* `shape` is that of one sample. */
Value flow_draw_noise(Value sample_ids, Shape shape, uint64_t seed, Purpose purpose);
/* Into `out`, which is zeroed. Returns how many there are. */
int flow_read_conditions(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *options);
Value flow_velocity(Graph *graph, const Model *model, FlowInput input);
