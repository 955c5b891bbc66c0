/* A plan, for scripts. Sizes are in bytes. */
#include "cmd/plan/report.h"

#include "core/base/json.h"

static json_t *tally_json(const Tally *tally)
{
    const PlanMemory *memory = &tally->memory;
    json_t *axes = json_object();
    for (Axis axis = 0; axis < AXIS_COUNT; axis++)
        json_object_set_new(axes, mesh_axis_name(axis), json_integer(tally->traffic[axis]));
    return json_pack("{s:{s:I, s:I, s:I, s:I, s:I, s:I}, s:I, s:I, s:o, s:I, s:I, s:I, s:I, s:I}", "memory", "weights",
                     memory->weights, "gradients", memory->gradients, "optimizer", memory->optimizer, "activations",
                     memory->activations, "buffers", memory->buffers, "total", memory->total, "host_bytes",
                     memory->host, "traffic_bytes", tally->traffic_bytes, "traffic_by_axis", axes, "copied_bytes",
                     tally->copied_bytes, "launches", tally->launches, "elementwise_bytes", tally->elementwise_bytes,
                     "layers", tally->layers, "inserted_gathers", tally->inserted_gathers);
}

/* What a layout is and does, with the figures of its fullest rank. */
static json_t *forecast_json(const PlanReport *report, const Parallel *parallel, const Forecast *forecast)
{
    json_t *object = json_pack(
        "{s:{s:s, s:I, s:b, s:I, s:b, s:I, s:I, s:s}, s:I, s:I, s:f, s:f, s:o}", "parallel", "data",
        sharding_names[parallel->data], "replicas", parallel->replicas, "offload", parallel->offload, "tp",
        parallel->tp, "sequence", parallel->sequence, "pp", parallel->pp, "virtual_stages", parallel->virtual_stages,
        "pipeline", pipeline_names[parallel->pipeline], "micro_batch", forecast->choice.micro_batch,
        "recomputed_blocks", forecast->choice.recompute, "flops_per_step", forecast->flops, "bubble", forecast->bubble,
        "estimated_step_ms", forecast->seconds > 0 ? json_real(1000 * forecast->seconds) : json_null());
    const bool timed = forecast->seconds > 0;
    json_object_set_new(object, "total_seconds",
                        timed && report->steps ? json_real(forecast->seconds * (double)report->steps) : json_null());
    json_object_set_new(object, "mfu", timed ? json_real(report_mfu(report, forecast)) : json_null());
    json_object_update_new(object, tally_json(&forecast->tallies[forecast->fullest]));
    return object;
}

static json_t *phases_json(const PlanReport *report)
{
    json_t *phases = json_array();
    for (const PlanSegment *each = report->segments; each < report->segments + report->segment_count; each++)
        json_array_append_new(phases,
                              json_pack("{s:s, s:I, s:I, s:I, s:f}", "name", each->request.segment->name, "parameters",
                                        each->request.segment->size, "device_bytes", each->memory.total, "host_bytes",
                                        each->memory.host, "flops", each->flops));
    return phases;
}

static json_t *encoding_json(const char *noun, const PlanEncoding *encoding)
{
    return json_pack("{s:I, s:f, s:I, s:I}", noun, encoding->rows, "flops", encoding->flops, "device_bytes",
                     encoding->device_bytes, "cache_bytes", encoding->cache_bytes);
}

bool report_print_json(const PlanReport *report, Error *error)
{
    const Target *target = report->target;
    json_t *top = json_pack(
        "{s:I, s:i, s:s, s:s, s:s?, s:o, s:b, s:s?}", "parameters", report->parameters, "ranks", target->ranks,
        "device", device_names[target->hardware.device], "precision", precision_names[target->hardware.precision],
        "hardware", report->forecast.seconds > 0 ? target->machine.name : NULL, "allowance_bytes",
        target->memory_bytes ? json_integer(target->memory_bytes - target->backend->memory_bytes) : json_null(), "fits",
        !report->problem, "problem", report->problem);
    json_object_set_new(top, "nodes", json_integer(target->nodes));
    json_object_set_new(top, "peak_flops_per_s",
                        report->forecast.seconds > 0 ? json_real(report_peak_flops(report)) : json_null());
    json_object_update_new(top, forecast_json(report, report->request->parallel, &report->forecast));
    json_t *stages = json_array(), *layouts = report->searched ? json_array() : json_null();
    for (int i = 0; i < report->forecast.ranks; i++)
        json_array_append_new(stages, tally_json(&report->forecast.tallies[i]));
    for (int64_t i = 0; i < report->layouts.count; i++) {
        const Candidate *candidate = &report->layouts.items[i];
        json_t *layout = forecast_json(report, &candidate->parallel, &candidate->forecast);
        json_object_set_new(layout, "overrides", json_string(report_overrides(report, candidate)));
        json_array_append_new(layouts, layout);
    }
    if (report->segments)
        json_object_set_new(top, "phases", phases_json(report));
    if (report->pictures.rows)
        json_object_set_new(top, "encoding", encoding_json("pictures", &report->pictures));
    if (report->captions.rows)
        json_object_set_new(top, "text_encoding", encoding_json("captions", &report->captions));
    if (report->request->training) {
        const PlanDisk *disk = &report->disk;
        json_object_set_new(top, "held_back_by",
                            json_names(report->arena, report->held_back_by.items, report->held_back_by.count));
        json_object_set_new(top, "steps", json_integer(report->steps));
        json_object_set_new(top, "trained_parameters", json_integer(report->trained));
        json_object_set_new(top, "disk",
                            json_pack("{s:I, s:I, s:I}", "checkpoint_bytes", disk->checkpoint_bytes, "checkpoints",
                                      disk->checkpoints, "cache_bytes", disk->cache_bytes));
    }
    json_object_set_new(top, "stages", stages);
    json_object_set_new(top, "layouts", layouts);
    const bool printed = json_dumpf(top, stdout, JSON_INDENT(2)) == 0 && puts("") >= 0;
    json_decref(top);
    return printed || error_system(error, "cannot write to stdout");
}
