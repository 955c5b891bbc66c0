/* What a run needs besides its steps: the encoders, which have the devices before it, and room on the disk. */
#include "cmd/common/text_encoder.h"
#include "cmd/plan/report.h"
#include "cmd/train/save.h"
#include "data/latents.h"

/* For a network that takes a row at a time and fills a cache. */
static void add_pass(PlanEncoding *encoding, PlanReport *report, const char *name, PlanRequest request,
                     RowCacheSpec cache)
{
    const Backend *backend = report->target->backend;
    request.precision = report->request->precision;
    PlanChoice choice;
    Error problem;
    if (!plan_choose(&choice, backend, &request, &problem) && !report->problem)
        report->problem = text_format(report->arena, "the %s: %s", name, problem.message);
    const Tally tally = forecast_make(report->arena, backend, &request, choice, NULL).tallies[0];
    encoding->flops += (double)cache.rows * tally.flops;
    encoding->device_bytes = int_max(encoding->device_bytes, tally.memory.total);
    encoding->cache_bytes += row_cache_bytes(cache);
}

static void add_pictures(PlanReport *report, const Dataset *samples, const VaeConfig *vae)
{
    const Column *images = schema_find(dataset_schema(samples), "images");
    for (int view = 0; view < latents_views(samples).count; view++) {
        const RowCacheSpec cache = latents_cache_spec(samples);
        report->pictures.rows += cache.rows;
        add_pass(&report->pictures, report, "VAE's encoder", encoder_request(report->arena, vae, *images), cache);
    }
}

static void add_captions(PlanReport *report, const Captions *captions)
{
    report->captions.rows = captions->texts.count;
    for (int i = 0; i < captions->columns.column_count; i++) {
        const PlanRequest request = text_encoder_request(report->arena, report->request->model, report->settings,
                                                         &captions->columns.columns[i]);
        add_pass(&report->captions, report, request.segment->name, request,
                 text_cache_spec(captions, i, report->request->precision));
    }
}

void report_add_preparation(PlanReport *report, const Dataset *dataset, const VaeConfig *vae, int64_t last_step)
{
    const PlanRequest *request = report->request;
    for (int64_t shape = 0; shape < dataset_shape_count(dataset); shape++)
        add_pictures(report, dataset_of_shape(dataset, shape), vae);
    if (text_is_wanted(dataset, request->model->traits.caption_dropout > 0))
        add_captions(report, dataset_captions(dataset));
    const State *whole = state_new(report->arena, &request->model->parameters, request->precision,
                                   &request->training->optimizer, request->training->rules, NULL);
    report->disk = (PlanDisk){weights_saved_bytes(whole), save_most_added(&report->settings->checkpoint, last_step, 0),
                              dataset_decoded_bytes(dataset, &report->settings->data) + report->pictures.cache_bytes +
                                  report->captions.cache_bytes};
}
