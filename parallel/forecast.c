/* Builds the plan of each rank along the pipeline, and adds up what its instructions do. */
#include "parallel/forecast.h"

#include "parallel/graphs.h"
#include "parallel/replay.h"

/* That of the first shape of training, or else of the first sampler. */
static const Executable *main_executable(const Plan *plan)
{
    return plan->executables.items[0];
}

static void tally_program(Tally *tally, const Program *program)
{
    for (const Instruction *at = program->instructions.items;
         at < program->instructions.items + program->instructions.count; at++) {
        const KernelSpec *spec = &program->kernels.items[at->kernel];
        const OpDescriptor *op = op_descriptor(spec->op);
        if (at->stream == STREAM_COMMUNICATION) {
            tally->traffic[spec->attributes.collective.group.axis] += program->repeats * op->traffic(spec);
            tally->traffic_bytes += program->repeats * op->traffic(spec);
            tally->inserted_gathers += program->repeats * spec->attributes.collective.inserted;
        } else if (spec->op == OP_TRANSFER) {
            tally->copied_bytes += program->repeats * tensor_bytes(&spec->in[0]);
        } else if (at->stream == STREAM_COMPUTE) {
            tally->launches += program->repeats;
            tally->flops += op->flops ? (double)program->repeats * op->flops(spec) : 0;
            tally->elementwise_bytes += op->flops ? 0 : program->repeats * kernel_bytes(spec);
        }
    }
}

Tally plan_tally(const Plan *plan)
{
    return plan_tally_shape(plan, 0);
}

Tally plan_tally_shape(const Plan *plan, int64_t shape)
{
    Tally tally = {.memory = plan->memory};
    const Executable *executable = plan->executables.items[shape];
    for (int64_t i = 0; i < executable->programs.count; i++)
        tally_program(&tally, executable->programs.items[i]);
    const Group pipeline = mesh_group(&plan->state->mesh, AXIS_PIPELINE);
    tally.layers = stages_layers(&plan->stages, pipeline.index, pipeline.size);
    return tally;
}

static Replayed replay_executable(Arena *arena, Plan *const *plans, int count, const Machine *machine)
{
    const Program **programs = ARENA_NEW(arena, const Program *, count);
    Replayed total = {0};
    for (int64_t i = 0; i < main_executable(plans[0])->programs.count; i++) {
        for (int rank = 0; rank < count; rank++)
            programs[rank] = main_executable(plans[rank])->programs.items[i];
        const Replayed once = replay(programs, count, machine);
        total.seconds += (double)programs[0]->repeats * once.seconds;
        total.busy += (double)programs[0]->repeats * once.busy;
    }
    return total;
}

Forecast forecast_make(Arena *arena, const Backend *backend, const PlanRequest *request, PlanChoice choice,
                       const Machine *machine)
{
    const Mesh mesh = request_mesh(request, 0);
    const Group pipeline = mesh_group(&mesh, AXIS_PIPELINE);
    Forecast forecast = {.choice = choice, .ranks = pipeline.size, .tallies = ARENA_NEW(arena, Tally, pipeline.size)};
    GraphStore graphs;
    graphs_open(&graphs, request, 0);
    Plan **plans = ARENA_NEW(arena, Plan *, pipeline.size);
    for (int i = 0; i < pipeline.size; i++) {
        plans[i] = plan_from_graphs(backend, &graphs, choice, group_rank(&pipeline, i), false);
        forecast.tallies[i] = plan_tally(plans[i]);
        forecast.flops += forecast.tallies[i].flops * pipeline.stride;
        if (plans[i]->memory.total > plans[forecast.fullest]->memory.total)
            forecast.fullest = i;
    }
    graphs_close(&graphs);
    forecast.choice.micro_batch = plans[0]->micro_batch;
    const Replayed ideal = replay_executable(arena, plans, pipeline.size, NULL);
    forecast.bubble = pipeline.size > 1 ? 1 - ideal.busy / ideal.seconds : 0;
    forecast.seconds = machine ? replay_executable(arena, plans, pipeline.size, machine).seconds : 0;
    for (int i = 0; i < pipeline.size; i++)
        plan_free(plans[i]);
    return forecast;
}

double forecast_model_flops(Arena *arena, const Backend *backend, const PlanRequest *request)
{
    Training training = *request->training;
    training.shapes.count = int_min(1, training.shapes.count);
    const PlanRequest alone = {.model = request->model, .precision = request->precision, .training = &training};
    double flops[2];
    for (training.batch = 1; training.batch <= 2; training.batch++)
        flops[training.batch - 1] =
            forecast_make(arena, backend, &alone, (PlanChoice){.micro_batch = training.batch}, NULL).flops;
    return (flops[1] - flops[0]) * (double)request->training->batch;
}
