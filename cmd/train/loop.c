/* The training loop: steps, and the metrics, checkpoints, validation, previews and scores between them. */
#include "cmd/common/progress.h"
#include "cmd/train/health.h"
#include "cmd/train/rates.h"
#include "cmd/train/save.h"
#include "cmd/train/stop.h"
#include "cmd/train/trainer.h"
#include "core/base/host.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

/* One bad batch is worth skipping. This many in a row mean that the run has diverged. */
enum { MOST_SKIPS_IN_A_ROW = 10 };

/* Saves, validation and previews keep ranks waiting for longer than steps do, so run.stall_limit is multiplied. */
enum { PAUSE_ALLOWANCE = 20 };

/* What one rank may notice, and all must act on at the same step. */
enum { REQUEST_STOP = 1 << 0, REQUEST_SAVE = 1 << 1, STILL_SAVING = 1 << 2 };

typedef struct {
    Trainer *trainer;
    Progress progress;
    int64_t queued_step; /* on a GPU it runs one ahead of the step whose result is known */
    unsigned requests;   /* that the ranks have agreed on */
    Batch batch;         /* from the loader, while `has_batch` */
    bool has_batch;
    bool bad_data; /* on this rank. It should not cost the steps since the last checkpoint, so it is reported last. */
    Error data_error;
    const char *stop_file;
    double looked_at;   /* when this machine last forgot that there was none */
    int64_t first_step; /* at which this launch began */
    Save save;
    bool save_is_idle;  /* no rank is writing or reading that */
    int64_t saved_step; /* whose save has begun, or -1 if the last was lost */
    int64_t whole_step; /* of the newest checkpoint that this launch has found whole, or -1 */
    bool prunes_again;  /* at the next healthy step, which will vouch for that one */
    double saved_at, step_began;
    double data_seconds;                /* spent waiting for the loader since the last step finished */
    bool warned;                        /* of an explosion, since the last healthy step */
    bool diverged;                      /* which all ranks find together */
    double recent_loss, recent_seconds; /* running means for the progress line; NaN until there is a value */
} Loop;

static void watch(const Loop *loop, const char *work, int64_t step, int allowance)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%s %" PRId64, work, step);
    world_watch(loop->trainer->world, allowance * loop->trainer->settings.run.stall_limit, label);
}

/* No step follows the last of a launch, so that one vouches for its own weights, unless its settings are untried. */
static void prune(Loop *loop, bool is_last)
{
    const Checkpoint *now = &loop->trainer->now;
    const bool is_tried = now->step > loop->first_step + 1 || !loop->trainer->start.accepts_changes;
    const int64_t healthy = now->health.healthy_step + (is_last && is_tried && now->health.healthy_step == now->step);
    save_prune(loop->trainer, loop->whole_step, healthy);
    loop->prunes_again = healthy <= loop->whole_step;
}

static bool finish_save(Loop *loop, Error *error)
{
    if (!loop->save.weights)
        return true;
    watch(loop, "the saving of step", loop->saved_step, PAUSE_ALLOWANCE);
    bool whole = false;
    if (!save_finish(&loop->save, loop->trainer, &whole, error))
        return false;
    if (whole) {
        loop->whole_step = loop->saved_step;
        prune(loop, false);
    } else {
        loop->saved_step = -1;
        loop->requests |= REQUEST_SAVE;
    }
    /* A rank that went on to fail would end the job before the checkpoint had its name. */
    world_barrier(loop->trainer->world);
    return true;
}

/* Takes a save as far as it goes without waiting. */
static bool advance_save(Loop *loop, Error *error)
{
    if (!loop->save.weights || !loop->save_is_idle)
        return true;
    watch(loop, "the saving of step", loop->saved_step, PAUSE_ALLOWANCE);
    if (!save_read_back(&loop->save, loop->trainer, error))
        return false;
    loop->save_is_idle = !world_any(loop->trainer->world, save_is_busy(&loop->save));
    return !loop->save_is_idle || finish_save(loop, error);
}

/* Does nothing if this step's save has begun already. Only one that training follows is worth a snapshot. */
static bool save(Loop *loop, Error *error)
{
    const Trainer *trainer = loop->trainer;
    const bool has_begun = loop->saved_step == trainer->now.step;
    if (!has_begun && !finish_save(loop, error))
        return false;
    loop->requests &= ~REQUEST_SAVE;
    if (has_begun)
        return true;
    loop->saved_step = trainer->now.step;
    watch(loop, "the saving of step", loop->saved_step, PAUSE_ALLOWANCE);
    if (!save_begin(&loop->save, trainer, !trainer->now.finished && !(loop->requests & REQUEST_STOP), error))
        return false;
    loop->save_is_idle = !world_any(trainer->world, save_is_busy(&loop->save));
    const bool saved = advance_save(loop, error);
    loop->saved_at = host_seconds();
    return saved;
}

static bool has_stop_file(Loop *loop)
{
    if (host_seconds() - loop->looked_at >= 1) {
        folder_refresh(loop->trainer->folder.path);
        loop->looked_at = host_seconds();
    }
    return path_is_file(loop->stop_file);
}

static bool is_asked_to_stop(Loop *loop)
{
    const Trainer *trainer = loop->trainer;
    return trainer_is_out_of_time(trainer) || (world_is_root(trainer->world) && has_stop_file(loop));
}

static void agree(Loop *loop)
{
    const double seconds = loop->trainer->settings.checkpoint.every.seconds;
    const bool overdue =
        seconds > 0 && host_seconds() - loop->saved_at >= seconds && loop->queued_step > loop->saved_step;
    /* A launch takes a step in any case, so that it has a checkpoint, and a series of short ones gets somewhere. */
    const bool stop = loop->bad_data || (loop->queued_step > loop->first_step && is_asked_to_stop(loop));
    const unsigned news = world_any(loop->trainer->world, (stop ? REQUEST_STOP : 0) | (overdue ? REQUEST_SAVE : 0) |
                                                              (save_is_busy(&loop->save) ? STILL_SAVING : 0));
    loop->requests |= news & ~STILL_SAVING;
    loop->save_is_idle = !(news & STILL_SAVING);
}

static bool is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

static bool save_is_due(const Trainer *trainer, int64_t step)
{
    return step == trainer->last_step || is_multiple(step, trainer->settings.checkpoint.every.steps);
}

/* Of validation, a preview or a score. */
static bool is_due(const Trainer *trainer, int64_t step, int64_t every)
{
    return is_multiple(step, every) || (every > 0 && step == trainer->last_step);
}

static double running_mean(double mean, double value)
{
    return isnan(mean) ? value : 0.9 * mean + 0.1 * value;
}

static void show_progress(Loop *loop, const StepRecord *record)
{
    if (isfinite(record->result.loss))
        loop->recent_loss = running_mean(loop->recent_loss, record->result.loss);
    loop->recent_seconds = running_mean(loop->recent_seconds, record->seconds);
    const double pace = (double)record->batch / loop->recent_seconds;
    Label remark;
    snprintf(remark.text, sizeof remark.text, "loss %#.4g  %.*f samples/s", loop->recent_loss, pace < 100, pace);
    progress_show(&loop->progress, (double)record->step, remark.text);
}

static void warn_of_explosion(Loop *loop)
{
    const Trainer *trainer = loop->trainer;
    const Health *health = &trainer->now.health;
    Arena arena = {0};
    progress_break(&loop->progress);
    warning("the loss has exploded: at step %" PRId64 " it averages %.3g, and was %.3g; if it does not recover, %s",
            trainer->now.step, health->recent_loss, health->least_loss,
            run_folder_reword(&trainer->folder, &arena, health_advice(&arena, health, trainer->folder.path)));
    arena_free(&arena);
    loop->warned = true;
}

static bool check_health(Loop *loop, const StepRecord *record, Error *error)
{
    const Checkpoint *now = &loop->trainer->now;
    const Health *health = &now->health;
    if (health->healthy_step == record->step) {
        loop->warned = false;
        if (loop->prunes_again)
            prune(loop, false);
    }
    if (health_has_exploded(health) && (!loop->warned || now->finished))
        warn_of_explosion(loop);
    if (health->skips_in_a_row == 1) {
        progress_break(&loop->progress);
        warning("step %" PRId64 " was skipped, because its gradient is not finite", record->step);
    }
    loop->diverged = record->result.skipped && health->skips_in_a_row % MOST_SKIPS_IN_A_ROW == 0;
    return !loop->diverged || health_check_finite(now, loop->trainer->folder.path, error);
}

static double rate_factor(const Trainer *trainer, int64_t done)
{
    return rates_factor(&trainer->settings.schedule, done, trainer->last_step);
}

/* Whether something is to be done with the weights of the latest step queued, before the next changes them. */
static bool must_pause(const Loop *loop)
{
    const Trainer *trainer = loop->trainer;
    const int64_t step = loop->queued_step;
    return save_is_due(trainer, step) || is_due(trainer, step, trainer->settings.validate.every) ||
           is_due(trainer, step, trainer->settings.score.every) || is_due(trainer, step, trainer->previews.every);
}

/* No step is under way, so the weights are those of `now.step`. */
static bool is_idle(const Loop *loop)
{
    return loop->queued_step == loop->trainer->now.step;
}

/* Queues as many steps as may be under way at once. The ranks agree before each, and none is queued against a request.
 */
static void queue_steps(Loop *loop)
{
    Trainer *trainer = loop->trainer;
    while (!loop->requests && engine_has_room(&trainer->engine) && (is_idle(loop) || !must_pause(loop))) {
        watch(loop, "step", loop->queued_step + 1, 1);
        const double began = host_seconds();
        if (!loop->has_batch)
            loop->bad_data = !loader_next(trainer->loader, &loop->batch, &loop->data_error);
        loop->data_seconds += host_seconds() - began;
        agree(loop);
        loop->has_batch = loop->requests != 0;
        if (!loop->requests)
            engine_queue_step(&trainer->engine, &loop->batch, rate_factor(trainer, loop->queued_step++));
    }
}

static bool finish_step(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    Checkpoint *now = &trainer->now;
    StepRecord record = {.batch = trainer->training.batch,
                         .lr = trainer->settings.optim.lr * rate_factor(trainer, now->step)};
    watch(loop, "step", now->step + 1, 1);
    if (!engine_finish_step(&trainer->engine, &record.result, error))
        return false;
    record.step = ++now->step;
    record.samples_seen = now->samples_seen += record.batch;
    record.epoch = (double)now->samples_seen / (double)trainer->epoch_samples;
    record.seconds = host_seconds() - loop->step_began;
    loop->step_began += record.seconds;
    record.data_seconds = loop->data_seconds;
    loop->data_seconds = 0;
    now->finished = now->step == trainer->last_step;
    health_add(&now->health, now->step, &record.result);
    show_progress(loop, &record);
    return log_step(&trainer->log, &record, error) && check_health(loop, &record, error);
}

static bool report_data_error(const Loop *loop, Error *error)
{
    *error = loop->data_error;
    return false;
}

/* Between the batches of a validation, and the passes of a preview or a score. */
static bool look_up(void *context, bool *stops, Error *error)
{
    Loop *loop = context;
    agree(loop);
    *stops = loop->requests & REQUEST_STOP;
    return advance_save(loop, error);
}

static bool validate(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    EvalTotals totals;
    progress_break(&loop->progress);
    watch(loop, "the validation of step", trainer->now.step, PAUSE_ALLOWANCE);
    loop->bad_data = !validation_run(&trainer->validation, &trainer->engine,
                                     &(Interruption){.ask = look_up, .context = loop}, &totals, &loop->data_error);
    /* A device or a disk that has failed could not save, and has left the other ranks in the middle of something. */
    if (loop->bad_data && loop->data_error.fault == FAULT_SYSTEM)
        return report_data_error(loop, error);
    const bool whole = totals.count == trainer->validation.evaluation.count;
    return !whole || log_validation(&trainer->log, trainer->now.step, &totals, error);
}

static bool preview(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    const int64_t step = trainer->now.step;
    Interruption interruption = {.ask = look_up, .context = loop};
    watch(loop, "the preview of step", step, PAUSE_ALLOWANCE);
    if (!previews_draw(&trainer->previews, &trainer->engine, trainer->folder.path, step, &interruption, error))
        return false;
    if (!interruption.stopped)
        log_preview(&trainer->log, step);
    /* The first rank's writing is part of the pause. */
    world_barrier(trainer->world);
    return true;
}

static bool score(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    Interruption interruption = {.ask = look_up, .context = loop};
    Scores scores = {0};
    progress_break(&loop->progress);
    watch(loop, "the score of step", trainer->now.step, PAUSE_ALLOWANCE);
    if (!scorer_run(&trainer->scorer, &trainer->engine, &interruption, &scores, error))
        return false;
    if (interruption.stopped)
        return true;
    note("step %" PRId64 " scores fd %.4g, kd %.4g\n", trainer->now.step, scores.fd, scores.kd);
    /* The first rank's statistics are part of the pause. */
    world_barrier(trainer->world);
    return log_score(&trainer->log, trainer->now.step, &scores, error);
}

/* What may take minutes comes after the checkpoint, and not at all once the user is waiting. */
static bool pause_training(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    const int64_t step = trainer->now.step;
    if ((save_is_due(trainer, step) && !save(loop, error)) ||
        (is_due(trainer, step, trainer->settings.validate.every) && !validate(loop, error)))
        return false;
    agree(loop);
    if (is_due(trainer, step, trainer->previews.every) && !(loop->requests & REQUEST_STOP) && !preview(loop, error))
        return false;
    if (is_due(trainer, step, trainer->settings.score.every) && !(loop->requests & REQUEST_STOP) && !score(loop, error))
        return false;
    loop->step_began = host_seconds();
    return true;
}

/* Finishes the oldest step, if a request has not kept all from being queued, and does what is due after it. */
static bool advance(Loop *loop, Error *error)
{
    queue_steps(loop);
    if (is_idle(loop))
        return true;
    if (!finish_step(loop, error))
        return false;
    return !is_idle(loop) || !must_pause(loop) || pause_training(loop, error);
}

static bool run_steps(Loop *loop, Error *error)
{
    while (!loop->trainer->now.finished && !(is_idle(loop) && loop->requests & REQUEST_STOP)) {
        if (!advance(loop, error) || !advance_save(loop, error))
            return false;
        if (!loop->requests || !is_idle(loop))
            continue;
        /* Either request is granted with a checkpoint. */
        if (!save(loop, error))
            return false;
        loop->step_began = host_seconds();
    }
    /* The second save is for a first that was lost. */
    if (!finish_save(loop, error) || !save(loop, error))
        return false;
    if (loop->prunes_again)
        prune(loop, true);
    if (world_is_root(loop->trainer->world) && path_is_file(loop->stop_file) && unlink(loop->stop_file) != 0)
        warning("cannot remove " STOP_FILE ", which will stop the next launch too: %m");
    if (loop->bad_data)
        return report_data_error(loop, error);
    /* Ranks that stopped for another's bad data wait here to hear of it. */
    world_barrier(loop->trainer->world);
    const Checkpoint *now = &loop->trainer->now;
    return !now->finished || health_check_finite(now, loop->trainer->folder.path, error);
}

bool trainer_loop(Trainer *trainer, Error *error)
{
    Loop loop = {.trainer = trainer,
                 .progress = progress_start("step", trainer->now.step, trainer->last_step),
                 .queued_step = trainer->now.step,
                 .first_step = trainer->now.step,
                 .stop_file = path_join(trainer->arena, trainer->folder.path, STOP_FILE),
                 .step_began = host_seconds(),
                 .saved_step = trainer->now.step,
                 .whole_step = -1,
                 .saved_at = host_seconds(),
                 .recent_loss = NAN,
                 .recent_seconds = NAN};
    /* A first step can take minutes, which should not look like a hang. */
    if (loop.progress.terminal)
        progress_show(&loop.progress, (double)trainer->now.step, "");
    const bool done = run_steps(&loop, error);
    progress_break(&loop.progress);
    /* A failure that all ranks have met together should not cost the checkpoint that is under way. */
    Error later;
    if (!done && (world_rank_info(trainer->world).size == 1 || loop.diverged))
        finish_save(&loop, &later);
    save_abandon(&loop.save);
    world_watch(trainer->world, 0, (Label){""});
    return done;
}
