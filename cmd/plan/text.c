/* A plan, for people. */
#include "cmd/plan/report.h"
#include "cmd/plan/words.h"
#include "core/base/escape.h"

#include <inttypes.h>

enum { MOST_LAYOUTS = 10 };

static void print_setting(const PlanReport *report)
{
    const Target *target = report->target;
    const PlanRequest *request = report->request;
    const PlanChoice *choice = &report->forecast.choice;
    printf("model     %s, %" PRId64 " parameters", report->model, report->parameters);
    if (request->training && report->trained < report->parameters)
        printf(", %" PRId64 " of them trained", report->trained);
    printf("\n");
    printf("device    %s, %s", device_names[target->hardware.device], precision_names[target->hardware.precision]);
    if (target->memory_bytes)
        printf(", %s a rank, less an allowance of %s for the %s\n", text_bytes(target->memory_bytes).text,
               text_bytes(target->memory_bytes - target->backend->memory_bytes).text,
               target->hardware.device == DEVICE_CUDA ? "driver and libraries" : "system and libraries");
    else
        printf(", with no limit on memory; --memory or --hardware gives one\n");
    if (target->described && target->hardware.device == DEVICE_CPU && !report->settings->parallel.hardware &&
        report->settings->run.hardware.device == DEVICE_AUTO)
        printf("          as on this machine; run.device=cuda plans for GPUs\n");
    printf("layout    %d rank%s%s: %s\n", target->ranks, target->ranks == 1 ? "" : "s",
           target->nodes > 1 ? text_format(report->arena, " on %d nodes", target->nodes) : "",
           layout_text(request->parallel, target->ranks).text);
    if (request->training && request->training->shapes.count > 1)
        printf("shapes    %" PRId64 ": memory is for all of them, and a step's work for the first\n",
               request->training->shapes.count);
    if (request->training)
        printf("batch     %" PRId64 ", with micro-batch %" PRId64 " and recompute %s\n", request->training->batch,
               choice->micro_batch, recompute_text(report->arena, choice->recompute));
}

static void print_memory(const Forecast *forecast)
{
    static const char format[] = "%-9s %6s %10s %10s %10s %11s %10s %10s %10s\n";
    printf("\n");
    printf(format, "memory", "layers", "weights", "gradients", "optimizer", "activations", "buffers", "total",
           "on host");
    for (int i = 0; i < forecast->ranks; i++) {
        const PlanMemory *memory = &forecast->tallies[i].memory;
        Label name = {"a rank"}, layers;
        if (forecast->ranks > 1)
            snprintf(name.text, sizeof name.text, "stage %d", i);
        snprintf(layers.text, sizeof layers.text, "%" PRId64, forecast->tallies[i].layers);
        printf(format, name.text, layers.text, text_bytes(memory->weights).text, text_bytes(memory->gradients).text,
               text_bytes(memory->optimizer).text, text_bytes(memory->activations).text,
               text_bytes(memory->buffers).text, text_bytes(memory->total).text, text_bytes(memory->host).text);
    }
}

double report_peak_flops(const PlanReport *report)
{
    const Machine *machine = &report->target->machine;
    return 1e12 * (report->target->hardware.precision == PRECISION_BF16 ? machine->bf16_tflops : machine->fp32_tflops);
}

double report_mfu(const PlanReport *report, const Forecast *forecast)
{
    return report->model_flops / (forecast->seconds * report->target->ranks * report_peak_flops(report));
}

static void print_work(const PlanReport *report)
{
    const Forecast *forecast = &report->forecast;
    const Tally *tally = &forecast->tallies[forecast->fullest];
    printf("\n%-9s %s%s\n", report->request->training ? "a step" : "a batch", flops_text(forecast->flops).text,
           report->target->ranks > 1 ? " on all ranks together. On the fullest:" : "");
    printf("          %" PRId64 " kernels, which move %s outside matmuls and attention\n", tally->launches,
           text_bytes(tally->elementwise_bytes).text);
    printf("          %s copied to or from the host\n", text_bytes(tally->copied_bytes).text);
    for (Axis axis = 0; axis < AXIS_COUNT; axis++)
        if (tally->traffic[axis])
            printf("          %s sent among %s ranks\n", text_bytes(tally->traffic[axis]).text, mesh_axis_name(axis));
    if (tally->inserted_gathers)
        printf("          %" PRId64 " gather%s inserted for ops that cannot run split; --graph shows where\n",
               tally->inserted_gathers, tally->inserted_gathers == 1 ? "" : "s");
    if (forecast->ranks > 1)
        printf("bubble    %.1f%% of the time, by the schedule alone\n", 100 * forecast->bubble);
    if (forecast->seconds > 0)
        printf("estimate  %s on %s, at %.3g%% of its peak (MFU)%s\n", seconds_text(forecast->seconds).text,
               escape_line(report->arena, report->target->machine.name), 100 * report_mfu(report, forecast),
               report->settings->parallel.hardware ? "" : "; --hardware names other hardware");
    if (forecast->seconds > 0 && report->steps)
        printf("the run   %s for %" PRId64 " steps, without encoding, saves, validation, previews and scores\n",
               seconds_text(forecast->seconds * (double)report->steps).text, report->steps);
    if (report->problem)
        printf("\nIt does not fit: %s\n", report->problem);
}

const char *report_overrides(const PlanReport *report, const Candidate *candidate)
{
    const PlanChoice *choice = &candidate->forecast.choice;
    const Parallel *given = &report->settings->parallel;
    const int64_t layers = range_length(model_layers(report->request->model));
    return text_format(report->arena, "%s%s train.micro_batch=%" PRId64 " train.recompute=%s",
                       given->automatic ? " parallel.auto=false" : "",
                       layout_overrides(report->arena, given, &candidate->parallel), choice->micro_batch,
                       choice->recompute == 0        ? "none"
                       : choice->recompute == layers ? "block"
                                                     : "auto") +
           1;
}

static void print_layouts(const PlanReport *report)
{
    const Candidates *layouts = &report->layouts;
    if (layouts->count == 0) {
        printf("\nNo layout fits on %d rank%s.\n", report->target->ranks, report->target->ranks == 1 ? "" : "s");
        return;
    }
    printf("\nLayouts that fit, best first:\n%9s %10s  %s\n", "estimate", "memory", "overrides");
    for (const Candidate *at = layouts->items; at < layouts->items + int_min(layouts->count, MOST_LAYOUTS); at++)
        printf("%9s %10s  %s\n", seconds_text(at->forecast.seconds).text,
               text_bytes(at->forecast.tallies[at->forecast.fullest].memory.total).text, report_overrides(report, at));
    if (layouts->count > MOST_LAYOUTS)
        printf("and %" PRId64 " more, which --json lists\n", layouts->count - MOST_LAYOUTS);
}

static void print_encoding(const PlanEncoding *encoding, const char *noun, const char *made)
{
    if (encoding->rows)
        printf("encoding  %" PRId64 " %s, once: %s in %s a rank, and %s of %s in data.cache\n", encoding->rows, noun,
               flops_text(encoding->flops).text, text_bytes(encoding->device_bytes).text,
               text_bytes(encoding->cache_bytes).text, made);
}

static void print_preparation(const PlanReport *report)
{
    const PlanDisk *disk = &report->disk;
    printf("\n");
    print_encoding(&report->pictures, "pictures", "latents");
    print_encoding(&report->captions, "captions", "text");
    printf("disk      %s for a checkpoint, and %s for the %" PRId64 " that there may be at once",
           text_bytes(disk->checkpoint_bytes).text, text_bytes(disk->checkpoints * disk->checkpoint_bytes).text,
           disk->checkpoints);
    if (disk->cache_bytes)
        printf("; %s in data.cache", text_bytes(disk->cache_bytes).text);
    printf("\n");
}

void report_print_text(const PlanReport *report)
{
    print_setting(report);
    print_memory(&report->forecast);
    for (const PlanSegment *each = report->segments; each && each < report->segments + report->segment_count; each++)
        printf("%-9s %-10s %11" PRId64 " parameters in %s (%.2f GB), and %s on the host; %s\n",
               each == report->segments ? "\nphases   " : "", each->request.segment->name, each->request.segment->size,
               text_bytes(each->memory.total).text, (double)each->memory.total / 1e9,
               text_bytes(each->memory.host).text, flops_text(each->flops).text);
    if (report->request->training)
        print_preparation(report);
    print_work(report);
    if (report->searched)
        print_layouts(report);
}
