/* The request behind the plans of a layout. */
#include "tests/support/layouts.h"

#include "tests/support/test.h"

int arrangement_ranks(Arrangement arrangement)
{
    return (int)(int_max(1, arrangement.data) * int_max(1, arrangement.parallel.tp) *
                 int_max(1, arrangement.parallel.pp));
}

Plan *plan_of_rank(Rig *rig, const Model *model, Arrangement arrangement, int rank)
{
    Parallel *parallel = &arrangement.parallel;
    int64_t *const counts[] = {&parallel->replicas,       &parallel->tp,     &parallel->pp,
                               &parallel->virtual_stages, &arrangement.rows, &arrangement.micro_batch};
    for (int i = 0; i < COUNT_OF(counts); i++)
        *counts[i] = int_max(1, *counts[i]);
    UpdateRule *rules = rig_rules(rig, &model->parameters);
    for (int64_t i = 0; i < model->parameters.count; i++) {
        rules[i].frozen = model->parameters.items[i].block < arrangement.frozen_blocks;
        rules[i].muon = arrangement.muon && model->parameters.items[i].split;
    }
    const Training training = {
        .batch = arrangement.rows * int_max(1, arrangement.data),
        .optimizer = {.kind = OPTIMIZER_ADAMW, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .clip = 1, .ema = 0.99},
        .rules = rules,
    };
    const PlanRequest request = {
        .model = model,
        .precision = arrangement.precision ? arrangement.precision : DTYPE_F32,
        .training = &training,
        .samplings = &(Sampling){.options = {.cfg = 3, .steps = 2, .trajectory = true}, .count = 1, .batch = 1},
        .sampling_count = model->kind->sampler != NULL,
        .evaluation = &(Evaluation){.count = 1},
        .parallel = parallel,
        .ranks = arrangement_ranks(arrangement),
    };
    Error error;
    assert_ok(layout_check(parallel, model, request.ranks, training.batch, &error), error);
    return plan_build(rig->cpu, &request, (PlanChoice){arrangement.micro_batch, arrangement.recompute, 1}, rank);
}

Model *splittable_model(Rig *rig, const char *kind, int layers)
{
    const bool gpt = text_equal(kind, "image_gpt"), flow = text_equal(kind, "flow_dit");
    if (text_equal(kind, "mlp"))
        return rig_model(rig, kind, text_format(&rig->arena, "{layers: %d}", layers), SHAPE(3, 16));
    const char *keys = text_format(&rig->arena, "{dim: 16, heads: 4, layers: %d%s%s}", layers,
                                   flow ? "" : ", value_residual: true", gpt ? ", vocab: 7" : "");
    return rig_model(rig, kind, keys, gpt ? SHAPE(1, 3) : SHAPE(1, 2, 6));
}
