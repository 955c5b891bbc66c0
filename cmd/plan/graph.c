/* A plan, for a model's author: its programs, instruction by instruction. */
#include "cmd/plan/report.h"
#include "core/graph/print.h"

#include <inttypes.h>

static void print_executable(const Plan *plan, const Executable *executable, const char *place, const char *title)
{
    for (int64_t i = 0; i < executable->programs.count; i++) {
        const Program *program = executable->programs.items[i];
        printf("\n%s%s", place, title);
        if (executable->programs.count > 1)
            printf(", phase %" PRId64 " of %" PRId64, i + 1, executable->programs.count);
        if (program->repeats > 1)
            printf(", run %" PRId64 " times", program->repeats);
        printf("\n");
        program_print(stdout, program, plan->state);
    }
}

static void print_each(Plan *plan, const BatchExecutable *each, int64_t count, const char *place, const char *title)
{
    for (int64_t i = 0; i < count; i++)
        print_executable(plan, each[i].executable, place,
                         count == 1 ? title : text_format(&plan->arena, "%s %" PRId64, title, i + 1));
}

/* `title`, if it is not NULL, goes before the programs' own. */
static void print_request(const Target *target, PlanRequest request, PlanChoice choice, const char *title)
{
    request.named = true;
    const Mesh mesh = request_mesh(&request, 0);
    const Group pipeline = mesh_group(&mesh, AXIS_PIPELINE);
    for (int stage = 0; stage < pipeline.size; stage++) {
        const int rank = group_rank(&pipeline, stage);
        Plan *plan = plan_build(target->backend, &request, choice, rank);
        const char *place = text_format(&plan->arena, "rank %d: %s%s", rank, title ? title : "", title ? ", " : "");
        print_each(plan, plan->training, plan->training_shapes, place, "training step");
        print_each(plan, plan->evaluation, plan->evaluation_shapes, place, "validation");
        print_each(plan, plan->samplers, request.sampling_count, place, "sampler");
        plan_free(plan);
    }
}

void report_print_graph(const PlanReport *report)
{
    if (report->segment_count == 0)
        print_request(report->target, *report->request, report->forecast.choice, NULL);
    for (int64_t i = 0; i < report->segment_count; i++) {
        const PlanSegment *each = &report->segments[i];
        print_request(report->target, each->request, each->choice, each->request.segment->name);
    }
}
