/* The request behind the tests' plans. */
#include "tests/support/plans.h"

#include "tests/support/test.h"

const Choice plan_choices[] = {
    {DTYPE_F32, BATCH, RECOMPUTE_NONE}, {DTYPE_F32, 3, RECOMPUTE_NONE},  {DTYPE_F32, 2, RECOMPUTE_ALL},
    {DTYPE_BF16, BATCH, RECOMPUTE_ALL}, {DTYPE_BF16, 2, RECOMPUTE_NONE}, {DTYPE_BF16, 1, 2},
};

bool try_plan_model(Plan **out, Rig *rig, const Backend *backend, const Model *model, Choice choice, Error *error)
{
    Training *training = ARENA_NEW(&rig->arena, Training, 1);
    *training = (Training){
        .batch = BATCH,
        .micro_batch = choice.micro_batch,
        .recompute = choice.recompute,
        .optimizer = {.kind = OPTIMIZER_ADAMW, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .clip = 1, .ema = 0.99},
        .rules = rig_rules(rig, &model->parameters),
    };
    static const Sampling preview = {.options = {.cfg = 3, .steps = 2, .trajectory = true}, .count = 1, .batch = 1};
    return plan_make(out, backend,
                     &(PlanRequest){.model = model,
                                    .precision = choice.precision,
                                    .training = training,
                                    .samplings = &preview,
                                    .sampling_count = model->kind->sampler != NULL},
                     error);
}

bool try_plan(Plan **out, Rig *rig, const Backend *backend, Choice choice, Error *error)
{
    const Model *model =
        rig_flow(rig, text_format(&rig->arena, "{dim: %d, layers: %d, heads: 2}", DIM, LAYERS), SHAPE(3, 8, 12));
    return try_plan_model(out, rig, backend, model, choice, error);
}

Plan *plan_for(Rig *rig, const Backend *backend, Choice choice)
{
    Plan *plan = NULL;
    Error error;
    assert_ok(try_plan(&plan, rig, backend, choice, &error), error);
    return plan;
}

bool plan_make(Plan **out, const Backend *backend, const PlanRequest *request, Error *error)
{
    PlanChoice choice;
    if (!plan_choose(&choice, backend, request, error))
        return false;
    *out = plan_build(backend, request, choice, 0);
    return true;
}
