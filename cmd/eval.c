/* ftrain eval: scores a trained model on the whole validation set. */
#include "cmd/common/agreement.h"
#include "cmd/common/encoder.h"
#include "cmd/common/networks.h"
#include "cmd/common/text_encoder.h"
#include "cmd/common/unread.h"
#include "cmd/common/validation.h"
#include "cmd/train/metrics.h"

#include <inttypes.h>

/* Which rows are held out follows from their number and order. */
static void warn_if_rows_have_moved(const Trained *trained, const Dataset *held)
{
    const DataOptions *data = &trained->settings.data;
    const Checkpoint *saved = &trained->checkpoint;
    const int64_t rest = dataset_stored_rows(held) - dataset_total_rows(held);
    /* This set lacks the aspect buckets that give it nothing, so it cannot tell. */
    if (data->val_fraction > 0 && !data->val_path && !dataset_has_buckets(held) &&
        (rest != saved->rows || (!saved->first_rules && dataset_fingerprint(held) != saved->fingerprint)))
        warning("%s or data.val_fraction has changed since %s was saved: it left %" PRId64 " rows to train on, and now "
                "%" PRId64 "%s. Some that are scored may have been trained on; for a fair score, restore it, or name "
                "another set in data.val_path",
                dataset_schema(held)->source, trained->folder, saved->rows, rest, rest == saved->rows ? " others" : "");
}

static bool evaluate(Invocation *call, Trained *trained, Validation *validation, Engine *engine, Error *error)
{
    Networks networks;
    if (!trained_open(trained, call, error) ||
        !networks_find(&networks, call->arena, &trained->settings, WANTS_VAE | WANTS_CAPTIONS | WANTS_ALIGN, error) ||
        !networks_add(&trained->model, &networks, error))
        return false;
    Encoder encoder = trained_encoder(trained, call);
    if (!validation_open(validation, trained->settings.data, &trained->model, call->world, error) ||
        !agree_on_data(call->world, "the validation set", validation->dataset, error) ||
        !text_encode_sets(&encoder, &trained->model, &trained->settings,
                          (Datasets){(const Dataset *[]){validation->dataset}, 1, 1}, false, error) ||
        !encoder_encode_set(&encoder, validation->dataset, &trained->settings.data, error) ||
        !trained_load(trained, call, engine, (PlanRequest){.evaluation = &validation->evaluation}, error))
        return false;
    warn_if_rows_have_moved(trained, validation->dataset);
    note("%s, batch %" PRId64 ", on %s\n", trained_text(call->arena, trained, engine), engine->plan->evaluation->batch,
         dataset_schema(validation->dataset)->source);
    EvalTotals totals;
    if (!validation_run(validation, engine, NULL, &totals, error))
        return false;
    if (world_is_root(call->world) && totals.count == validation->evaluation.count)
        fputs(metrics_validation_text(trained->checkpoint.step, &totals).text, stdout);
    return true;
}

static bool run_eval(Invocation *call, Error *error)
{
    Trained trained;
    Validation validation = {0};
    Engine engine = {0};
    const bool done = evaluate(call, &trained, &validation, &engine, error) && engine_disconnect(&engine, error);
    engine_close(&engine);
    validation_close(&validation);
    return done;
}

static const Flag eval_flags[] = {
    {"--no-ema", .key = "sample.ema", .implies = "false", .help = "uses the plain weights, even where there is an EMA"},
    {0},
};

const Command eval_command = {
    .name = "eval",
    .operand = "SOURCE",
    .summary = "Give the loss of a run, a checkpoint, a run's config or an export on the whole validation set.",
    .details = "Prints a line of JSON: step, val_samples, val_loss and, for a classifier, val_accuracy.\n"
               "data.val_path=PATH names another set.",
    .flags = eval_flags,
    .run = run_eval,
    .reads = (const char *const[]){"!data.shuffle", "!data.flip", "!data.repeats", "!data.crop", "data.*", "align.*",
                                   "sample.ema", READS_HARDWARE, READS_LAYOUT, READS_NETWORKS, NULL},
};
