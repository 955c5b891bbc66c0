/* Takes the ranks through the stages of saving in checkpoint_save.h. */
#include "cmd/train/save.h"

#include "core/base/integer.h"
#include "core/config/print.h"

#include <inttypes.h>

/* If the folder is no longer this job's, that is the cause of whatever went wrong. */
static bool fail(Save *save, const Trainer *trainer, Error *error)
{
    save_abandon(save);
    if (world_is_root(trainer->world))
        run_folder_check_held(&trainer->folder, error);
    error->fault = FAULT_SYSTEM;
    return error_context(error, "cannot save step %" PRId64, save->checkpoint.step);
}

bool save_begin(Save *save, const Trainer *trainer, bool overlaps, Error *error)
{
    *save = (Save){.checkpoint = trainer->now, .draft = checkpoint_draft_name(), .in_turns = save->in_turns};
    world_broadcast(trainer->world, &save->draft, sizeof save->draft);
    const Engine *engine = &trainer->engine;
    const char *run = trainer->folder.path;
    const SaveMethod method = save->in_turns                                  ? SAVE_IN_TURNS
                              : overlaps && engine->plan->memory.snapshot > 0 ? SAVE_SNAPSHOT
                                                                              : SAVE_TOGETHER;
    Arena arena = {0};
    const bool begun = (!world_is_root(trainer->world) ||
                        (run_folder_check_held(&trainer->folder, error) && log_sync(&trainer->log, error) &&
                         checkpoint_begin(run, save->draft, error))) &&
                       weights_save_begin(&save->weights, engine->runtime, trainer->world,
                                          checkpoint_draft(&arena, run, save->draft), method, error);
    arena_free(&arena);
    return begun || fail(save, trainer, error);
}

bool save_read_back(Save *save, const Trainer *trainer, Error *error)
{
    return weights_save_read_back(save->weights, error) || fail(save, trainer, error);
}

bool save_is_busy(const Save *save)
{
    return save->weights && weights_save_is_busy(save->weights);
}

static bool commit(const Save *save, const Trainer *trainer, const Checksums *sums, Arena *arena, Error *error)
{
    /* Without these, a checkpoint has the same bytes wherever it was trained, and in however many launches. */
    Settings settings = trainer->settings;
    settings.run.dir = NULL;
    settings.run.time_limit = 0;
    return run_folder_check_held(&trainer->folder, error) &&
           checkpoint_commit(&save->checkpoint, config_text(arena, settings_sections, &settings), sums,
                             trainer->folder.path, save->draft, error);
}

static bool drop_unsound(Save *save, const Trainer *trainer, Error *error)
{
    if (world_is_root(trainer->world) && !checkpoint_clear_drafts(trainer->folder.path, error))
        return false;
    if (save->in_turns)
        return error_system(error,
                            "it does not read back as it was written, so the disk of %s loses data; the earlier "
                            "checkpoints are kept",
                            trainer->folder.name);
    warning("step %" PRId64 " did not read back as it was written; saving again, and from now on one rank at a time",
            save->checkpoint.step);
    save->in_turns = true;
    return true;
}

bool save_finish(Save *save, const Trainer *trainer, bool *whole, Error *error)
{
    Arena arena = {0};
    Checksums sums = {0};
    bool finished = weights_save_finish(save->weights, whole, &sums, &arena, error);
    save_abandon(save);
    finished = finished && (*whole ? !world_is_root(trainer->world) || commit(save, trainer, &sums, &arena, error)
                                   : drop_unsound(save, trainer, error));
    arena_free(&arena);
    return finished || fail(save, trainer, error);
}

void save_prune(const Trainer *trainer, int64_t newest, int64_t healthy_step)
{
    const RunFolder *folder = &trainer->folder;
    Arena arena = {0};
    Error error;
    if (world_is_root(trainer->world) &&
        !checkpoint_prune(folder->path, trainer->settings.checkpoint.retention, newest, healthy_step, &error))
        warning("an old checkpoint stays: %s", run_folder_reword(folder, &arena, error.message));
    arena_free(&arena);
}

void save_abandon(Save *save)
{
    weights_save_close(save->weights);
    save->weights = NULL;
}

int64_t save_most_added(const CheckpointSettings *settings, int64_t left, int64_t held)
{
    const Retention retention = settings->retention;
    const int64_t every = settings->every.steps;
    const int64_t saves = every > 0 ? divide_up(left, every) : settings->every.seconds > 0 ? retention.keep + 1 : 1;
    if (retention.keep < 0)
        return int_max(1, saves);
    const int64_t milestones = retention.keep_every > 0 && every > 0 ? left / int_max(every, retention.keep_every) : 0;
    return int_min(saves, int_max(1, retention.keep + 1 - held) + milestones);
}

bool save_check_room(const Trainer *trainer, Error *error)
{
    const char *run = trainer->folder.name;
    /* A save that was cut short may be what fills the disk. */
    if (!checkpoint_clear_drafts(trainer->folder.path, error))
        return false;
    const int64_t room = folder_free_bytes(path_join(trainer->arena, run, CHECKPOINTS_FOLDER));
    const int64_t size = weights_saved_bytes(trainer->engine.plan->state);
    const int64_t count = save_most_added(&trainer->settings.checkpoint, trainer->last_step - trainer->now.step,
                                          checkpoint_steps(trainer->arena, trainer->folder.path).count);
    if (room < size)
        return error_system(error,
                            "a checkpoint takes %s, but the disk of %s has %s free; make room, or give another run.dir",
                            text_bytes(size).text, run, text_bytes(room).text);
    if (room / size < count)
        warning("the disk of %s has %s free, too little for the %" PRId64
                " checkpoints of %s that this run will add; make room, or see checkpoint.keep and keep_every",
                run, text_bytes(room).text, count, text_bytes(size).text);
    return true;
}
