/* Reads a run's config, metrics and scores. */
#include "cmd/compare/summary.h"

#include <math.h>

enum { MOST_AVERAGED = 100 };

typedef struct {
    Arena *arena;
    Summary *summary;
    double recent[MOST_AVERAGED]; /* a ring of losses */
    int64_t steps;
} Reading;

static double number_at(const MetricsLine *line, const char *key)
{
    return metrics_number(json_object_get(line->values, key));
}

static const char *text_at(const MetricsLine *line, const char *key)
{
    const char *text = json_string_value(json_object_get(line->values, key));
    return text ? text : "";
}

/* Only the lines of `ftrain score` say which checkpoint they are of, and that may have been pruned. */
static bool was_redone(const Reading *reading, const MetricsLine *line)
{
    const char *then = text_at(line, "checkpoint");
    if (!*then)
        return false;
    const char *now =
        checksums_digest(reading->arena, checkpoint_path(reading->arena, reading->summary->folder, line->step));
    return *now && !text_equal(now, then);
}

/* The latest of the highest step counts. One of a step that the run has since gone back on, or done again, does not. */
static void read_score(void *context, const MetricsLine *line)
{
    const Reading *reading = context;
    Summary *summary = reading->summary;
    if (!json_object_get(line->values, "fd") || line->step < summary->score_step || line->step > summary->step)
        return;
    if (was_redone(reading, line))
        return;
    summary->score_step = line->step;
    summary->fd = number_at(line, "fd");
    summary->kd = number_at(line, "kd");
    summary->score_method = text_format(reading->arena, "%s, %.0f samples against %.0f%s%s", text_at(line, "encoder"),
                                        number_at(line, "samples"), number_at(line, "reference_samples"),
                                        *text_at(line, "with") ? ", " : "", text_at(line, "with"));
}

static void read_line(void *context, const MetricsLine *line)
{
    Reading *reading = context;
    Summary *summary = reading->summary;
    curves_add(summary->curves, line);
    if (json_object_get(line->values, "loss")) {
        const double seconds = number_at(line, "step_ms") / 1000;
        summary->step = line->step;
        summary->loss = reading->recent[reading->steps++ % MOST_AVERAGED] = number_at(line, "loss");
        summary->seconds += seconds;
        summary->samples += seconds * number_at(line, "samples_per_s");
    }
    if (json_object_get(line->values, "val_loss")) {
        summary->val_loss = number_at(line, "val_loss");
        summary->val_accuracy = number_at(line, "val_accuracy");
    }
    read_score(context, line);
}

static double mean_of_recent(const Reading *reading)
{
    const int64_t count = int_min(divide_up(reading->steps, 10), MOST_AVERAGED);
    double sum = 0;
    for (int64_t i = reading->steps - count; i < reading->steps; i++)
        sum += reading->recent[i % MOST_AVERAGED];
    return count ? sum / (double)count : NAN;
}

static bool has_finished(Arena *arena, const Summary *summary)
{
    if (summary->settings.train.steps != OPTION_UNSET)
        return summary->step == summary->settings.train.steps;
    const char *newest = checkpoint_newest(arena, summary->folder);
    Checkpoint checkpoint;
    Error unreadable;
    return newest && checkpoint_read(&checkpoint, arena, newest, &unreadable) && checkpoint.finished &&
           checkpoint.step == summary->step;
}

bool summary_read(Summary *out, Arena *arena, const char *folder, Error *error)
{
    *out = (Summary){.folder = folder, .curves = ARENA_NEW(arena, Curves, 1)};
    out->loss = out->val_loss = out->val_accuracy = out->fd = out->kd = NAN;
    Reading reading = {.arena = arena, .summary = out};
    if (!settings_load(&out->settings, arena, path_join(arena, folder, CONFIG_FILE), NULL, error) ||
        !metrics_read(path_join(arena, folder, METRICS_FILE), (MetricsReader){read_line, &reading}, error) ||
        !metrics_read(path_join(arena, folder, SCORES_FILE), (MetricsReader){read_score, &reading}, error))
        return false;
    out->mean_loss = mean_of_recent(&reading);
    out->finished = has_finished(arena, out);
    return true;
}
