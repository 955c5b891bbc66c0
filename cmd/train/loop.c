/* The training loop: steps, and the metrics, checkpoints, validation and previews between them. */
#include "cmd/common/progress.h"
#include "cmd/train/rates.h"
#include "cmd/train/save.h"
#include "cmd/train/stop.h"
#include "cmd/train/trainer.h"
#include "core/base/host.h"

#include <inttypes.h>
#include <math.h>

/* One bad batch is worth skipping. This many in a row mean that the run has diverged. */
enum { MOST_SKIPS_IN_A_ROW = 10 };

/* Saves, validation and previews keep ranks waiting for longer than steps do, so run.stall_limit is multiplied. */
enum { PAUSE_ALLOWANCE = 20 };

/* What one rank may notice, and all must act on at the same step. */
enum { WISH_STOP = 1 << 0, WISH_SAVE = 1 << 1, STILL_WRITING = 1 << 2 };

typedef struct {
    Trainer *trainer;
    Progress progress;
    int64_t queued_step; /* on a GPU it runs one ahead of the step whose result is known */
    unsigned wishes;     /* that the ranks have agreed on */
    Batch batch;         /* from the loader, while `has_batch` */
    bool has_batch;
    bool bad_data; /* on this rank. It should not cost the steps since the last checkpoint, so it is reported last. */
    Error data_error;
    const char *stop_file;
    int64_t first_step; /* at which this launch began */
    Save save;
    bool written; /* all ranks have written their shares of that */
    int64_t saved_step;
    double saved_at, step_began;
    double data_seconds; /* spent waiting for the loader since the last step finished */
    int skips_in_a_row;
    double recent_loss, recent_seconds; /* running means for the progress line; NaN until there is a value */
} Loop;

static void watch(const Loop *loop, const char *work, int64_t step, int allowance)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%s %" PRId64, work, step);
    team_watch(loop->trainer->team, allowance * loop->trainer->settings.run.stall_limit, label);
}

static bool finish_save(Loop *loop, Error *error)
{
    if (!loop->save.weights)
        return true;
    watch(loop, "the saving of step", loop->saved_step, PAUSE_ALLOWANCE);
    return save_finish(&loop->save, loop->trainer, error);
}

static bool finish_save_if_written(Loop *loop, Error *error)
{
    return !loop->written || finish_save(loop, error);
}

/* Does nothing if this step's save has begun already. Only one that training follows is worth a snapshot. */
static bool save(Loop *loop, Error *error)
{
    const Trainer *trainer = loop->trainer;
    loop->wishes &= ~WISH_SAVE;
    if (loop->saved_step == trainer->now.step)
        return true;
    if (!finish_save(loop, error))
        return false;
    loop->saved_step = trainer->now.step;
    watch(loop, "the saving of step", loop->saved_step, PAUSE_ALLOWANCE);
    if (!save_begin(&loop->save, trainer, !trainer->now.finished && !(loop->wishes & WISH_STOP), error))
        return false;
    loop->written = !team_any(trainer->team, save_is_writing(&loop->save));
    const bool saved = finish_save_if_written(loop, error);
    loop->saved_at = host_seconds();
    return saved;
}

static bool is_asked_to_stop(const Loop *loop)
{
    const Trainer *trainer = loop->trainer;
    const double limit = trainer->settings.run.time_limit;
    return stop_requested() || (limit > 0 && host_seconds() - trainer->launched_at >= limit) ||
           (team_leads(trainer->team) && path_is_file(loop->stop_file));
}

static void agree(Loop *loop)
{
    const double seconds = loop->trainer->settings.checkpoint.every.seconds;
    const bool overdue =
        seconds > 0 && host_seconds() - loop->saved_at >= seconds && loop->queued_step > loop->saved_step;
    /* A launch takes a step in any case, so that it has a checkpoint, and a series of short ones gets somewhere. */
    const bool stop = loop->bad_data || (loop->queued_step > loop->first_step && is_asked_to_stop(loop));
    const unsigned news = team_any(loop->trainer->team, (stop ? WISH_STOP : 0) | (overdue ? WISH_SAVE : 0) |
                                                            (save_is_writing(&loop->save) ? STILL_WRITING : 0));
    loop->wishes |= news & ~STILL_WRITING;
    loop->written = !(news & STILL_WRITING);
}

static bool is_multiple(int64_t step, int64_t every)
{
    return every > 0 && step % every == 0;
}

static bool save_is_due(const Trainer *trainer, int64_t step)
{
    return step == trainer->last_step || is_multiple(step, trainer->settings.checkpoint.every.steps);
}

static bool validation_is_due(const Trainer *trainer, int64_t step)
{
    const int64_t every = trainer->settings.validate.every;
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

static bool check_finite(Loop *loop, const StepRecord *record, Error *error)
{
    loop->skips_in_a_row = record->result.skipped ? loop->skips_in_a_row + 1 : 0;
    if (loop->skips_in_a_row == MOST_SKIPS_IN_A_ROW)
        return error_system(error,
                            "the gradient was not finite for %d steps in a row, up to step %" PRId64
                            "; check the data, or lower optim.lr or set optim.clip and run again with --resume",
                            MOST_SKIPS_IN_A_ROW, record->step);
    if (loop->skips_in_a_row == 1) {
        progress_break(&loop->progress);
        warning("step %" PRId64 " was skipped, because its gradient is not finite", record->step);
    }
    return true;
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
    return save_is_due(trainer, step) || validation_is_due(trainer, step) || previews_due(&trainer->previews, step);
}

/* No step is under way, so the weights are those of `now.step`. */
static bool is_idle(const Loop *loop)
{
    return loop->queued_step == loop->trainer->now.step;
}

/* Queues as many steps as may be under way at once. The ranks agree before each, and none is queued against a wish. */
static void queue_steps(Loop *loop)
{
    Trainer *trainer = loop->trainer;
    while (!loop->wishes && session_has_room(&trainer->session) && (is_idle(loop) || !must_pause(loop))) {
        watch(loop, "step", loop->queued_step + 1, 1);
        const double began = host_seconds();
        if (!loop->has_batch)
            loop->bad_data = !loader_next(trainer->loader, &loop->batch, &loop->data_error);
        loop->data_seconds += host_seconds() - began;
        agree(loop);
        loop->has_batch = loop->wishes != 0;
        if (!loop->wishes)
            session_queue_step(&trainer->session, &loop->batch, rate_factor(trainer, loop->queued_step++));
    }
}

static bool finish_step(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    Checkpoint *now = &trainer->now;
    StepRecord record = {.batch = trainer->training.batch,
                         .lr = trainer->settings.optim.lr * rate_factor(trainer, now->step)};
    watch(loop, "step", now->step + 1, 1);
    if (!session_finish_step(&trainer->session, &record.result, error))
        return false;
    record.step = ++now->step;
    record.samples_seen = now->samples_seen += record.batch;
    record.epoch = (double)now->samples_seen / (double)now->rows;
    record.seconds = host_seconds() - loop->step_began;
    loop->step_began += record.seconds;
    record.data_seconds = loop->data_seconds;
    loop->data_seconds = 0;
    now->finished = now->step == trainer->last_step;
    show_progress(loop, &record);
    return log_step(&trainer->log, &record, error) && check_finite(loop, &record, error);
}

static bool report_data_error(const Loop *loop, Error *error)
{
    *error = loop->data_error;
    return false;
}

/* Between the batches of a validation and the passes of a preview. */
static bool look_up(void *context, bool *stops, Error *error)
{
    Loop *loop = context;
    agree(loop);
    *stops = loop->wishes & WISH_STOP;
    return finish_save_if_written(loop, error);
}

static bool validate(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    Score score;
    progress_break(&loop->progress);
    watch(loop, "the validation of step", trainer->now.step, PAUSE_ALLOWANCE);
    loop->bad_data = !validation_run(&trainer->validation, &trainer->session,
                                     &(Interruption){.ask = look_up, .context = loop}, &score, &loop->data_error);
    /* A device or a disk that has failed could not save, and has left the other ranks in the middle of something. */
    if (loop->bad_data && loop->data_error.fault == FAULT_SYSTEM)
        return report_data_error(loop, error);
    const bool whole = score.count == trainer->validation.evaluation.count;
    return !whole || log_score(&trainer->log, trainer->now.step, &score, error);
}

static bool preview(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    const int64_t step = trainer->now.step;
    Interruption interruption = {.ask = look_up, .context = loop};
    watch(loop, "the preview of step", step, PAUSE_ALLOWANCE);
    if (!previews_draw(&trainer->previews, &trainer->session, step, &interruption, error))
        return false;
    if (!interruption.stopped)
        log_preview(&trainer->log, step);
    /* The first rank's writing is part of the pause. */
    team_barrier(trainer->team);
    return true;
}

/* Validation and previews may take minutes, so they come after the checkpoint, and not at all once the user is waiting.
 */
static bool pause_training(Loop *loop, Error *error)
{
    Trainer *trainer = loop->trainer;
    const int64_t step = trainer->now.step;
    if ((save_is_due(trainer, step) && !save(loop, error)) ||
        (validation_is_due(trainer, step) && !validate(loop, error)))
        return false;
    agree(loop);
    if (previews_due(&trainer->previews, step) && !(loop->wishes & WISH_STOP) && !preview(loop, error))
        return false;
    loop->step_began = host_seconds();
    return true;
}

/* Finishes the oldest step, if a wish has not kept all from being queued, and does what is due after it. */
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
    while (!loop->trainer->now.finished && !(is_idle(loop) && loop->wishes & WISH_STOP)) {
        if (!advance(loop, error) || !finish_save_if_written(loop, error))
            return false;
        if (!loop->wishes || !is_idle(loop))
            continue;
        /* Either wish is granted with a checkpoint. */
        if (!save(loop, error))
            return false;
        loop->step_began = host_seconds();
    }
    if (!finish_save(loop, error) || (team_leads(loop->trainer->team) && !path_remove(loop->stop_file, error)))
        return false;
    if (loop->bad_data)
        return report_data_error(loop, error);
    /* Ranks that stopped for another's bad data wait here to hear of it. */
    team_barrier(loop->trainer->team);
    return true;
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
    if (!done && (team_seat(trainer->team).size == 1 || loop.skips_in_a_row == MOST_SKIPS_IN_A_ROW))
        finish_save(&loop, &later);
    save_abandon(&loop.save);
    team_watch(trainer->team, 0, (Label){""});
    return done;
}
