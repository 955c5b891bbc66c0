/* Passes what the loop reports to metrics.jsonl and to each output. */
#include "cmd/train/log/log.h"

#include "cmd/train/log/output.h"
#include "cmd/train/preview.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "parallel/forecast.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const LogOutput *const kinds[] = {&report_output, &tensorboard_output, &trace_output, &wandb_output};
_Static_assert(COUNT_OF(kinds) == LOG_OUTPUTS, "a log has room for each");

static bool close_output(Log *log, int index, Error *error)
{
    void *output = log->outputs[index];
    log->outputs[index] = NULL;
    return !output || !kinds[index]->close || kinds[index]->close(output, error);
}

/* Only the first rank's warnings are printed. */
static void give_up(Log *log, int index, Error *error)
{
    warning("training goes on without %s: %s", kinds[index]->name,
            run_folder_reword(log->setup.folder, log->setup.arena, error->message));
    close_output(log, index, error);
}

static void tell_line(Log *log, const MetricsLine *line)
{
    Error error;
    for (int i = 0; i < LOG_OUTPUTS; i++)
        if (log->outputs[i] && kinds[i]->line && !kinds[i]->line(log->outputs[i], line, &error))
            give_up(log, i, &error);
}

/* The seconds that collectives have held this rank up since the last call. A GPU waits for them on its own, unseen. */
static double take_wait(Log *log)
{
    const Engine *engine = log->setup.engine;
    const double before = log->waited;
    log->waited = engine->backend->seconds_waited;
    return engine->backend->asynchronous && world_rank_info(engine->world).size > 1 ? NAN : log->waited - before;
}

void log_preview(Log *log, int64_t step)
{
    take_wait(log);
    Arena arena = {0};
    Error error;
    const char *path = preview_path(&arena, log->setup.folder->path, step);
    for (int i = 0; i < LOG_OUTPUTS; i++)
        if (log->outputs[i] && kinds[i]->preview && path_is_file(path) &&
            !kinds[i]->preview(log->outputs[i], step, path, &error))
            give_up(log, i, &error);
    arena_free(&arena);
}

/* ---- What earlier launches logged ---- */

typedef struct {
    Log *log;
    Steps previews;
    int64_t told; /* of those */
} Past;

static void recall_previews(Past *past, int64_t through)
{
    while (past->told < past->previews.count && past->previews.items[past->told] <= through)
        log_preview(past->log, past->previews.items[past->told++]);
}

static void recall_line(void *context, const MetricsLine *line)
{
    Past *past = context;
    recall_previews(past, line->step - 1);
    tell_line(past->log, line);
}

static bool open_metrics(Log *log, Error *error)
{
    const LogSetup *setup = &log->setup;
    Arena arena = {0};
    Past past = {.log = log};
    past.previews = preview_steps(&arena, setup->folder->path);
    const MetricsReader reader = {recall_line, &past};
    const bool opened = metrics_open(&log->metrics, setup->arena, setup->folder->path, setup->logged, reader, error);
    recall_previews(&past, setup->logged);
    arena_free(&arena);
    return opened;
}

/* ---- This launch ---- */

static double flops_of_all_ranks(const LogSetup *setup, int64_t shape)
{
    const int ranks = world_rank_info(setup->engine->world).size;
    const double own = plan_tally_shape(setup->engine->plan, shape).flops;
    double *all = ARENA_NEW(setup->arena, double, ranks), sum = 0;
    world_all_gather(setup->engine->world, &own, sizeof own, all);
    for (int rank = 0; rank < ranks; rank++)
        sum += all[rank];
    return sum;
}

bool log_open(Log *out, LogSetup setup, Error *error)
{
    const int64_t shapes = setup.engine->plan->training_shapes;
    *out = (Log){.setup = setup, .flops = ARENA_NEW(setup.arena, double, shapes)};
    for (int64_t shape = 0; shape < shapes; shape++)
        out->flops[shape] = flops_of_all_ranks(&setup, shape);
    const bool leads = world_is_root(setup.engine->world);
    for (int i = 0; i < LOG_OUTPUTS; i++)
        if ((leads || kinds[i]->every_rank) && !kinds[i]->open(&out->outputs[i], &out->setup, error))
            give_up(out, i, error);
    if (leads && !open_metrics(out, error))
        return false;
    for (int i = 0; i < LOG_OUTPUTS; i++)
        if (out->outputs[i] && kinds[i]->begin && !kinds[i]->begin(out->outputs[i], error))
            give_up(out, i, error);
    return true;
}

static bool add_line(Log *log, const MetricsText *text, Error *error)
{
    if (!metrics_write(&log->metrics, text, error))
        return false;
    const MetricsLine line = metrics_parse(text->text);
    tell_line(log, &line);
    json_decref(line.values);
    return true;
}

bool log_step(Log *log, const StepRecord *record, Error *error)
{
    const Usage usage = {log->flops[record->result.shape], take_wait(log), log->setup.engine->plan->memory.total,
                         host_resident()};
    const MetricsText text = metrics_step_text(record, usage);
    return add_line(log, &text, error);
}

bool log_validation(Log *log, int64_t step, const EvalTotals *totals, Error *error)
{
    take_wait(log);
    const MetricsText text = metrics_validation_text(step, totals);
    return add_line(log, &text, error);
}

bool log_score(Log *log, int64_t step, const Scores *scores, Error *error)
{
    take_wait(log);
    const MetricsText text = metrics_score_text(step, scores, log->setup.settings->score.encoder);
    return add_line(log, &text, error);
}

bool log_sync(const Log *log, Error *error)
{
    return metrics_sync(&log->metrics, error);
}

void log_close(Log *log)
{
    metrics_close(&log->metrics);
    Error error;
    for (int i = 0; i < LOG_OUTPUTS; i++)
        if (!close_output(log, i, &error))
            warning("%s is not complete: %s", kinds[i]->name,
                    run_folder_reword(log->setup.folder, log->setup.arena, error.message));
}
