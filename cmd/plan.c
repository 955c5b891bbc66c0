/* ftrain plan: builds the programs of a launch without making it, and reports what they would need and do. */
#include "cmd/common/contradictions.h"
#include "cmd/common/guides.h"
#include "cmd/common/idle.h"
#include "cmd/common/init.h"
#include "cmd/common/loras.h"
#include "cmd/common/networks.h"
#include "cmd/common/pretrained.h"
#include "cmd/common/request.h"
#include "cmd/plan/report.h"
#include "cmd/score/scorer.h"
#include "cmd/train/start.h"

typedef struct {
    Arena *arena;
    Settings settings;
    Networks networks;
    Dataset *dataset;
    Model model;
    Training training;
    int64_t last_step;
    Scorer scorer;
    Samplings samplings;
    Evaluation evaluation;
    Target target;
    Parallel parallel;
    PlanRequest request;
    SegmentRequests segments; /* of a published model */
} Planning;

static bool describe_validation(Planning *planning, Error *error)
{
    Dataset *dataset = NULL;
    DataOptions data = planning->settings.data;
    data.trained = &planning->model.inputs;
    const bool usable = dataset_describe(&dataset, &data, DATA_VALIDATION, error) &&
                        request_shapes(&planning->evaluation.shapes, &planning->model, dataset, error);
    planning->evaluation.count = usable ? dataset_total_rows(dataset) : 0;
    dataset_close(dataset);
    return usable || error_context(error, "cannot validate");
}

static bool describe_launch(Planning *planning, const Invocation *call, Error *error)
{
    Arena *arena = planning->arena;
    const Settings *settings = &planning->settings;
    const Model *model = &planning->model;
    if (!settings_load(&planning->settings, arena, call->operand, call, error) ||
        !target_open(&planning->target, call, settings, error) ||
        !networks_find(&planning->networks, arena, &planning->settings,
                       networks_for_training(settings) | WANTS_ONLY_SIZES, error) ||
        !dataset_describe(&planning->dataset, &settings->data, DATA_TRAIN, error) ||
        !networks_check_data(&planning->networks, &settings->data, planning->dataset, error) ||
        !settings_open_model(&planning->model, arena, settings, dataset_schema(planning->dataset), error) ||
        !init_follow_names(&planning->model, planning->dataset, settings, error) ||
        !loras_add_trained(&planning->model, settings, LORA_ONLY_SIZES, NULL, call->world, error) ||
        !networks_add(&planning->model, &planning->networks, error) ||
        !guides_add_for_training(&planning->model, settings, call->world, error) ||
        !request_shapes(&planning->training.shapes, model, planning->dataset, error) ||
        (settings->validate.every && !describe_validation(planning, error)))
        return false;
    const int64_t last_step = planning->last_step =
        start_last_step(&(Start){0}, &settings->train, dataset_epoch_samples(planning->dataset, settings->train.batch));
    if (!request_training(&planning->training, arena, settings, model, error) ||
        !request_previews(&(Drawings){0}, &planning->samplings, arena, settings, model, 0, last_step, error) ||
        !scorer_request_for_training(&planning->scorer, &planning->samplings, settings, model, planning->dataset,
                                     &(Checkpoint){0}, call, error))
        return false;
    warn_of_contradictions(settings, last_step);
    warn_of_idle_keys(call, settings, model);
    warn_of_small_buckets(planning->dataset, settings->train.batch);
    planning->parallel = settings->parallel;
    planning->request = (PlanRequest){.model = model,
                                      .precision = precision_dtype(planning->target.hardware.precision),
                                      .training = &planning->training,
                                      .samplings = planning->samplings.items,
                                      .sampling_count = planning->samplings.count,
                                      .evaluation = settings->validate.every ? &planning->evaluation : NULL,
                                      .parallel = &planning->parallel,
                                      .ranks = planning->target.ranks};
    return true;
}

/* parallel.auto takes the best among those that keep what is set. Otherwise the table is advice, and keeps nothing. */
static void search(Planning *planning, PlanReport *report)
{
    const Target *target = &planning->target;
    const PlanRequest *request = &planning->request;
    report->searched = true;
    if (!planning->parallel.automatic) {
        report->layouts = layouts_search_freely(planning->arena, target->backend, request, &target->machine);
        return;
    }
    report->layouts = layouts_search(planning->arena, target->backend, request, &target->machine);
    report->held_back_by =
        layouts_warn_if_held_back(planning->arena, target->backend, request, &target->machine, report->layouts.items);
    if (report->layouts.items)
        planning->parallel = report->layouts.items[0].parallel;
}

/* The layout as it is written must work, unless the planner is to choose it. */
static bool settle_layout(Planning *planning, PlanReport *report, Error *error)
{
    const PlanRequest *request = &planning->request;
    const bool automatic = planning->parallel.automatic;
    if (request->training && automatic)
        search(planning, report);
    if (!plan_check_layout(request, error)) {
        if (automatic)
            return error_context(error, "parallel.auto found no layout that works");
        if (!request->training || !planning->target.described)
            return false;
        return error_input(error, "%s\nWith parallel.auto=true, the planner looks for layouts that do work.",
                           text_copy(planning->arena, error->message));
    }
    if (request->training && !automatic && planning->target.described)
        search(planning, report);
    return true;
}

static bool make_report(Planning *planning, PlanReport *report, Error *error)
{
    Target *target = &planning->target;
    const PlanRequest *request = &planning->request;
    *report = (PlanReport){.arena = planning->arena,
                           .settings = &planning->settings,
                           .target = target,
                           .request = request,
                           .model = request->model->kind->name,
                           .parameters = model_own_size(request->model),
                           .steps = planning->last_step};
    for (int64_t i = 0; request->training && i < request->model->parameters.count; i++)
        report->trained +=
            request->training->rules[i].frozen ? 0 : shape_count(request->model->parameters.items[i].shape);
    if (!settle_layout(planning, report, error))
        return false;
    PlanChoice choice;
    if (!report->searched && !target->described && target->memory_bytes && !plan_fit(&choice, target->backend, request))
        target_lift_limits(target);
    if (!plan_choose(&choice, target->backend, request, error)) {
        if (plan_is_too_long(request, choice))
            return false;
        report->problem = text_copy(planning->arena, error->message);
    }
    const bool estimates = report->searched || target->described;
    const Forecast forecast =
        forecast_make(planning->arena, target->backend, request, choice, estimates ? &target->machine : NULL);
    report->forecast = forecast;
    report->model_flops = estimates && request->training
                              ? forecast_model_flops(planning->arena, target->backend, request)
                              : forecast.flops;
    return true;
}

static bool describe_sampling(Planning *planning, const ModelKind *kind, const Invocation *call, Error *error)
{
    Settings *settings = &planning->settings;
    SamplingRequest request;
    if (!pretrained_read_settings(settings, kind, call, error) ||
        !target_open(&planning->target, call, settings, error) ||
        !pretrained_open(&planning->model, planning->arena, settings, planning->target.ranks, error) ||
        !loras_add_for_sampling(&planning->model, &settings->sample, error) ||
        !request_sampling(&request, planning->arena, settings, &planning->model, error))
        return false;
    /* Prompts and inputs are not read, and may make any number of samples. */
    request.sampling.count = settings->sample.prompts || settings->sample.inputs ? INT32_MAX : request.sampling.count;
    request.sampling.options.given_noise = settings->sample.inputs;
    request.decodes = model_decoder(&planning->model);
    planning->segments = segment_requests(planning->arena, &request);
    return true;
}

/* The report is about the kind's sampler, and lists every segment's memory. */
static bool report_segments(Planning *planning, PlanReport *report, Error *error)
{
    const SegmentRequests *segments = &planning->segments;
    const Model *model = &planning->model;
    const int64_t count = segments->each.count;
    PlanSegment *each = ARENA_NEW(planning->arena, PlanSegment, count);
    const char *problem = NULL;
    for (int64_t turn = 1; turn <= count; turn++) {
        const int64_t i = (segments->sampler + turn) % count;
        PlanRequest *request = &planning->request;
        *request = segments->each.items[i];
        request->precision = precision_dtype(planning->target.hardware.precision);
        request->ranks = planning->target.ranks;
        if (!make_report(planning, report, error))
            return false;
        each[i] = (PlanSegment){*request, report->forecast.choice,
                                report->forecast.tallies[report->forecast.fullest].memory, report->forecast.flops};
        problem = report->problem ? text_format(planning->arena, "the %s: %s", request->segment->name, report->problem)
                                  : problem;
    }
    report->model = text_format(planning->arena, "%s's %s", model_title(model), model->main->name);
    report->parameters = component_size(model, model->main);
    report->segments = each;
    report->segment_count = count;
    report->problem = problem;
    return true;
}

static bool run_plan(Invocation *call, Error *error)
{
    if (!world_is_root(call->world))
        return true;
    if (invocation_flag(call, "--graph") && invocation_flag(call, "--json"))
        return error_input(error, "--graph prints text, and --json nothing but JSON; leave one out");
    arenas_hoard(true);
    Planning planning = {.arena = call->arena};
    PlanReport report;
    const ModelKind *published = pretrained_named(call);
    bool done = published
                    ? describe_sampling(&planning, published, call, error) && report_segments(&planning, &report, error)
                    : describe_launch(&planning, call, error) && make_report(&planning, &report, error);
    if (done && !published)
        report_add_preparation(&report, planning.dataset, planning.networks.vae, planning.last_step);
    if (done && invocation_flag(call, "--json"))
        done = report_print_json(&report, error);
    else if (done)
        report_print_text(&report);
    if (done && invocation_flag(call, "--graph"))
        report_print_graph(&report);
    target_close(&planning.target);
    scorer_close(&planning.scorer);
    dataset_close(planning.dataset);
    return done;
}

static const Flag plan_flags[] = {
    {"--ranks", "N", .help = "how many ranks the launch has in all; by default 1, or with --nodes one for each GPU"},
    {"--nodes", "N", .help = "how many machines share them; by default as many as the hardware needs"},
    {"--memory", "SIZE", .help = "of each rank's device, such as 80GiB"},
    {"--hardware", "NAME", .key = "parallel.hardware"},
    {"--model", "FOLDER", .key = "model.path",
     .help = "a published model's folder, of which only the config files are read"},
    {"--lora", "FILE", .key = "sample.lora", .repeats = true,
     .help = "a LoRA that a published model is to sample with"},
    {"--graph", .help = "also prints the programs, with parameter names, shapes, types and splits"},
    {"--json", .help = "prints one object, with sizes in bytes"},
    {0},
};

const Command plan_command = {
    .name = "plan",
    .operand = "CONFIG",
    .summary = "Show the memory, traffic and FLOPs of a launch, without making it.",
    .details = "It needs no GPU and no mpirun. With --memory or --hardware it also estimates the time of a step and of "
               "the run,\n"
               "and the share of peak (MFU), and ranks the layouts that fit.",
    .flags = plan_flags,
    .run = run_plan,
};
