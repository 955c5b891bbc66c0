/* Opens the validation set, and feeds it to an engine. */
#include "cmd/common/validation.h"

#include "cmd/common/prepare.h"
#include "cmd/common/progress.h"
#include "cmd/common/request.h"
#include "core/base/integer.h"
#include "data/loader.h"

/* Not run.seed, so that the runs of a sweep are scored on the same noise. Saved metrics depend on this value. */
enum { NOISE_SEED = 0x76616c };

bool validation_open(Validation *out, DataOptions data, const Model *model, World *world, Error *error)
{
    *out = (Validation){.evaluation.seed = NOISE_SEED};
    data.trained = &model->inputs;
    if (!prepare_data(&out->dataset, data, DATA_VALIDATION, world, error) ||
        !request_shapes(&out->evaluation.shapes, model, out->dataset, error))
        return error_context(error, "cannot validate");
    /* data.divide_by may be overridden for a file on another scale. */
    Schema *first = &out->evaluation.shapes.items[0].inputs;
    for (Column *column = first->columns; column < first->columns + first->column_count; column++)
        column->scale = schema_find(dataset_schema(out->dataset), column->name)->scale;
    out->evaluation.count = dataset_total_rows(out->dataset);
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

typedef struct {
    const Validation *validation;
    Engine *engine;
    const Interruption *interruption;
    EvalTotals *totals;
    Progress progress;
    bool cut_short;
} Pass;

/* Its samples are numbered on from those of the shapes before. */
static bool run_shape(Pass *pass, int64_t shape, Error *error)
{
    Engine *engine = pass->engine;
    const Dataset *dataset = dataset_of_shape(pass->validation->dataset, shape);
    const int64_t before = pass->totals->count, rows = dataset_rows(dataset);
    const LoaderOptions options = {.schema = &pass->validation->evaluation.shapes.items[shape].inputs,
                                   .first = engine_data_group(engine).index * engine->plan->evaluation->rows,
                                   .count = engine->plan->evaluation->rows,
                                   .stride = engine->plan->evaluation->batch,
                                   .threads = (int)int_min(engine->hardware.threads, MOST_LOADER_THREADS)};
    Loader *loader = NULL;
    bool good = loader_open(&loader, dataset, options, error);
    while (pass->totals->count < before + rows) {
        Batch batch = {0};
        good = good && next_batch(&batch, loader, rows, error);
        if (world_any(engine->world, !good))
            break;
        batch.first += before;
        batch.shape = shape;
        bool stops = false;
        good = (!pass->interruption || pass->interruption->ask(pass->interruption->context, &stops, error)) &&
               (stops || engine_evaluate(engine, &batch, pass->totals, error));
        if (stops || !good)
            break;
        progress_show(&pass->progress, (double)pass->totals->count, totals_remark(pass->totals).text);
    }
    pass->cut_short = pass->totals->count < before + rows;
    loader_close(loader);
    return good;
}

bool validation_run(const Validation *validation, Engine *engine, const Interruption *interruption, EvalTotals *out,
                    Error *error)
{
    *out = (EvalTotals){0};
    Pass pass = {validation, engine, interruption, out,
                 .progress = progress_start("validation", 0, validation->evaluation.count)};
    /* As if a line had just been shown, so that a short pass prints only its result. */
    pass.progress.shown = pass.progress.started;
    bool good = true;
    for (int64_t shape = 0; good && !pass.cut_short && shape < validation->evaluation.shapes.count; shape++)
        good = run_shape(&pass, shape, error);
    progress_break(&pass.progress);
    return good;
}
