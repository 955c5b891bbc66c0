/* Opens the validation set, and feeds it to an engine. */
#include "cmd/common/validation.h"

#include "cmd/common/prepare.h"
#include "cmd/common/progress.h"
#include "core/base/integer.h"
#include "data/loader.h"

/* Not run.seed, so that the runs of a sweep are scored on the same noise. Saved metrics depend on this value. */
enum { NOISE_SEED = 0x76616c };

bool validation_open(Validation *out, DataOptions data, const Model *model, World *world, Error *error)
{
    *out = (Validation){.schema = model->inputs};
    data.trained = &model->inputs;
    if (!prepare_data(&out->dataset, data, DATA_VALIDATION, world, error) ||
        !dataset_check(out->dataset, &out->schema, error))
        return error_context(error, "cannot validate");
    /* data.divide_by may be overridden for a file on another scale. */
    for (Column *column = out->schema.columns; column < out->schema.columns + out->schema.column_count; column++)
        column->scale = schema_find(dataset_schema(out->dataset), column->name)->scale;
    out->evaluation = (Evaluation){.seed = NOISE_SEED, .count = dataset_rows(out->dataset)};
    return true;
}

void validation_close(Validation *validation)
{
    dataset_close(validation->dataset);
    validation->dataset = NULL;
}

/* The loader's stream is endless, so the last batch is cut where the set would begin again. */
static bool next_batch(Batch *batch, Loader *loader, int64_t rows, Error *error)
{
    if (!loader_next(loader, batch, error))
        return false;
    batch->count = int_max(0, int_min(batch->count, rows - batch->first));
    return true;
}

static Label totals_remark(const EvalTotals *totals)
{
    Label remark;
    const double count = (double)totals->count;
    const int length = snprintf(remark.text, sizeof remark.text, "loss %#.4g", totals->loss / count);
    if (totals->classifies)
        snprintf(remark.text + length, sizeof remark.text - (size_t)length, "  accuracy %.2f%%",
                 100 * totals->correct / count);
    return remark;
}

bool validation_run(const Validation *validation, Engine *engine, const Interruption *interruption, EvalTotals *out,
                    Error *error)
{
    *out = (EvalTotals){0};
    const int64_t rows = validation->evaluation.count;
    const LoaderOptions options = {.schema = &validation->schema,
                                   .first = engine_data_group(engine).index * engine->plan->evaluation->rows,
                                   .count = engine->plan->evaluation->rows,
                                   .stride = engine->plan->evaluation->batch,
                                   .threads = (int)int_min(engine->hardware.threads, MOST_LOADER_THREADS)};
    Loader *loader = NULL;
    bool good = loader_open(&loader, validation->dataset, options, error);
    Progress progress = progress_start("validation", 0, rows);
    /* As if a line had just been shown, so that a short pass prints only its result. */
    progress.shown = progress.started;
    while (out->count < rows) {
        Batch batch;
        good = good && next_batch(&batch, loader, rows, error);
        if (world_any(engine->world, !good))
            break;
        bool stops = false;
        good = (!interruption || interruption->ask(interruption->context, &stops, error)) &&
               (stops || engine_evaluate(engine, &batch, out, error));
        if (stops || !good)
            break;
        progress_show(&progress, (double)out->count, totals_remark(out).text);
    }
    progress_break(&progress);
    loader_close(loader);
    return good;
}
