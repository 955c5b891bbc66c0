/* Finds the checkpoint to start from, and compares the launch with the one that saved it. */
#include "cmd/train/start.h"

#include "core/base/integer.h"

#include <inttypes.h>
#include <math.h>

/* The beginnings of the keys that change a run's result. "train.init" covers init_skip too. */
static const char *const result_keys[] = {"data.",      "align.",      "optim.",        "schedule.",
                                          "run.seed",   "train.batch", "train.steps",   "train.epochs",
                                          "train.init", "lora.",       "model.storage", NULL};

/* Ranks that see different checkpoints cannot check one together. agree_on_weights refuses them. */
static bool find_sound(Start *start, Arena *arena, World *world, const char *run, Error *error)
{
    const SavedSteps history = checkpoint_history(arena, run);
    checkpoint_warn_of_later(arena, run, history);
    start->folder = history.count ? history.items[history.count - 1].folder : NULL;
    for (int64_t i = history.count - 1; world_agrees(world, i < 0 ? -1 : history.items[i].step) && i >= 0; i--) {
        start->folder = history.items[i].folder;
        start->named_step = history.items[i].step;
        if (checksums_verify(start->folder, CHECK_ALL_FILES, world, error))
            return true;
        if (i == 0)
            return error_input(error,
                               "%s, and there is no earlier checkpoint; restore it, give a new run.dir or, if you "
                               "changed it on purpose, delete its " CHECKSUMS_FILE,
                               error->message);
        warning("%s; falling back to step %" PRId64, error->message, history.items[i - 1].step);
        LIST_PUSH(arena, start->damaged, start->folder);
    }
    return true;
}

/* Later saves would count as older than it, and every resume would come back here. */
static bool check_name(const Start *start, Error *error)
{
    const int64_t step = start->checkpoint.step;
    return !start->folder || start->borrowed || start->named_step <= step ||
           error_input(error, "%s holds step %" PRId64 "; rename it to %s, or to a name such as %s_best", start->folder,
                       step, step_name(step).text, step_name(step).text);
}

bool start_settle(const Start *start, const char *run, Error *error)
{
    for (int64_t i = 0; i < start->damaged.count; i++)
        if (!checkpoint_set_aside(start->damaged.items[i], DAMAGED_ENDING, error))
            return false;
    return !start->folder || start->borrowed || checkpoint_link_latest(run, path_name(start->folder), error);
}

static bool find_borrowed(Start *start, Arena *arena, const char *from, const RunFolder *run, Error *error)
{
    const char *folder = NULL;
    if (!checkpoint_find(&folder, arena, path_expand(arena, from), error))
        return error_context(error, "--from");
    if (path_same(path_join(arena, folder, ".."), path_join(arena, run->name, CHECKPOINTS_FOLDER)))
        return error_input(error, "--from starts a new run, but %s is in run.dir, %s; give a new run.dir", from,
                           run->name);
    /* The same command run again resumes, and that holds for one with --from too. */
    if (start->folder) {
        warning("%s has checkpoints of its own, so --from is not used; to start from %s, give a new run.dir", run->name,
                from);
        return true;
    }
    start->folder = folder;
    start->borrowed = start->accepts_changes = true;
    return true;
}

static bool check_same_run(Arena *arena, const Start *start, const Settings *now, bool resume, Error *error)
{
    const Settings *before = &start->settings;
    const char *changes = settings_model_changes(arena, before, now, &start->checkpoint);
    if (*changes)
        return error_input(error, "%s holds a run of a different model:%s\nGive a new run.dir to train this one.",
                           now->run.dir, changes);
    /* These are under `data`, but change no result. */
    Settings compared = *now;
    compared.data.val_path = before->data.val_path;
    compared.data.cache = before->data.cache;
    compared.data.max_skipped = before->data.max_skipped;
    changes = settings_changes(arena, before, &compared, result_keys);
    if (*changes && !resume)
        return error_input(error,
                           "%s holds a run with other settings:%s\nGive a new run.dir to start another run, or "
                           "--resume to carry this one on with the new settings.",
                           now->run.dir, changes);
    return true;
}

bool start_find(Start *out, const Invocation *call, const Settings *settings, const RunFolder *run, Error *error)
{
    Arena *arena = call->arena;
    const bool resume = invocation_flag(call, "--resume");
    *out = (Start){.accepts_changes = resume};
    if (!find_sound(out, arena, call->world, run->name, error))
        return false;
    /* A run that was stopped before its first checkpoint is known by its config alone. */
    const char *own = out->folder ? out->folder : run->name, *from = invocation_flag(call, "--from");
    if ((from && !find_borrowed(out, arena, from, run, error)) ||
        (out->borrowed && !checkpoint_verify(out->folder, call->world, error)) ||
        (out->folder && !checkpoint_read(&out->checkpoint, arena, out->folder, error)) || !check_name(out, error))
        return false;
    if (run->holds_run && (!settings_load(&out->settings, arena, path_join(arena, own, CONFIG_FILE), NULL, error) ||
                           !check_same_run(arena, out, settings, resume, error)))
        return false;
    if (resume && !out->folder)
        warning("%s has no checkpoint to resume, so this starts at step 0%s", run->name,
                run->holds_run ? "" : "; if the run is elsewhere, give its run.dir");
    if (!out->borrowed)
        return true;
    if (!settings_load(&out->settings, arena, path_join(arena, out->folder, CONFIG_FILE), NULL, error))
        return false;
    const char *changes = settings_model_changes(arena, &out->settings, settings, &out->checkpoint);
    return !*changes ||
           error_input(error,
                       "%s is of a different model:%s\nMake the model the same, or take the weights that "
                       "fit with %s.",
                       out->folder, changes,
                       out->settings.lora.rank ? "'ftrain export --merge'" : "train.init and train.init_skip");
}

static bool refuse_data(const Start *start, const Schema *now, Error *error)
{
    return error_input(error, "%s: %s, when %s was saved; restore the data, or start a new run.dir without it",
                       now->source, error->message, start->folder);
}

static bool follow_names(const Start *start, Dataset *dataset, Error *error)
{
    return dataset_follow_names(dataset, &start->checkpoint.data, start->folder,
                                start->accepts_changes ? NEW_NAMES_REPLACE : NEW_NAMES_REFUSED, error) ||
           error_input(
               error, "%s; restore the data, or start a new run.dir without it%s", error->message,
               start->accepts_changes ? "" : ". If names were only changed, --resume takes the new ones for the old");
}

static void warn_of_other_rows(const Start *start, const DataOptions *options, const Dataset *dataset)
{
    const Checkpoint *saved = &start->checkpoint;
    if (dataset_total_rows(dataset) == saved->rows &&
        (saved->first_rules || dataset_fingerprint(dataset) == saved->fingerprint))
        return;
    if (options->val_fraction > 0 || !start->accepts_changes)
        warning("the rows of %s have changed since %s was saved%s", dataset_schema(dataset)->source, start->folder,
                options->val_fraction > 0 ? ", so data.val_fraction may now hold out some that were trained on" : "");
}

bool start_check_data(Arena *arena, const Start *start, const DataOptions *options, Dataset *dataset, Error *error)
{
    if (!start->folder)
        return true;
    if (!follow_names(start, dataset, error))
        return false;
    const Schema *before = &start->checkpoint.data, *now = dataset_schema(dataset);
    for (const Column *old = before->columns; old < before->columns + before->column_count; old++) {
        const Column *new = schema_find(now, old->name);
        /* Which bucket is the first depends on the pictures, and no parameter does. */
        const bool is_bucket =
            new &&dataset_has_buckets(dataset) && new->shape.rank == 3 && new->shape.dim[0] == old->shape.dim[0];
        if (new && !shape_equal(new->shape, old->shape) && !is_bucket) {
            error_input(error, "'%s' has the shape %s, but had %s", old->name, shape_text(new->shape).text,
                        shape_text(old->shape).text);
            return refuse_data(start, now, error);
        }
    }
    if (now->classes != before->classes) {
        error_input(error, "there are %" PRId64 " classes, but were %" PRId64, now->classes, before->classes);
        return refuse_data(start, now, error);
    }
    if (dataset_total_rows(dataset) != start->checkpoint.rows && dataset_lacked_classes(dataset))
        warning("%s lacks the class %s, which %s has", now->source, dataset_lacked_classes(dataset), start->folder);
    if (dataset_total_rows(dataset) != start->checkpoint.rows && !start->accepts_changes)
        return error_input(error,
                           "%s has %" PRId64 " rows, but had %" PRId64 " when %s was saved; give a new run.dir, or "
                           "--resume to carry on with this data",
                           now->source, dataset_total_rows(dataset), start->checkpoint.rows, start->folder);
    const char *later = dataset_later_shapes(arena, dataset), *saved = start->checkpoint.later_shapes;
    if (!text_equal(later ? later : "", saved ? saved : "") && !start->accepts_changes)
        return error_input(error,
                           "after its first shape %s has %.200s, but had %.200s when %s was saved; give a new run.dir, "
                           "or --resume to carry on with this data",
                           now->source, later ? later : "nothing", saved ? saved : "nothing", start->folder);
    warn_of_other_rows(start, options, dataset);
    return true;
}

int64_t start_last_step(const Start *start, const TrainSettings *train, int64_t epoch_samples)
{
    if (train->steps != OPTION_UNSET)
        return train->steps;
    /* Counting on from the checkpoint stays right when a resume has changed the batch. */
    const int64_t samples = int_max(1, llround(train->epochs * (double)epoch_samples));
    return start->checkpoint.step + divide_up(int_max(0, samples - start->checkpoint.samples_seen), train->batch);
}

bool start_keeps_choices(Arena *arena, const Start *start, const Settings *settings, const Choices *now)
{
    const Choices *then = &start->checkpoint.choices;
    const TrainSettings *before = &start->settings.train, *train = &settings->train;
    return start->folder && text_equal(then->device, now->device) && text_equal(then->precision, now->precision) &&
           start->settings.parallel.open == settings->parallel.open && then->ranks == now->ranks &&
           !*settings_changes(arena, &start->settings, settings, (const char *[]){"parallel.", NULL}) &&
           then->cores == now->cores && then->memory == now->memory && before->batch == train->batch &&
           before->micro_batch == train->micro_batch && before->recompute == train->recompute;
}
