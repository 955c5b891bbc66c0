/* Those of the schedule, of the groups and of the batch. The data's own are in data/dataset.c. */
#include "cmd/common/contradictions.h"

#include "core/base/names.h"

#include <inttypes.h>

static void warn_of_schedule(const ScheduleSettings *schedule, int64_t steps)
{
    const int64_t up = schedule->warmup, down = schedule->warmdown;
    if (up > steps - down) {
        const char *outcome = up >= steps ? "the learning rate is still rising at the end"
                              : up        ? "the learning rate jumps down when the warm-up ends"
                                          : "the learning rate starts below optim.lr";
        warning("schedule.warmup=%" PRId64 " and schedule.warmdown=%" PRId64 " take more than the run's %" PRId64
                " steps, so %s; shorten them",
                up, down, steps, outcome);
    }
    if (down == 0 && (schedule->end_factor != 0 || schedule->shape == WARMDOWN_COSINE))
        warning("schedule.%s has no effect, since schedule.warmdown is 0; for a fall over the whole run, set that to "
                "%" PRId64,
                schedule->end_factor != 0 ? "end_factor" : "shape", steps > up ? steps - up : steps);
    if (up == 0 && schedule->start_factor != 0 && schedule->start_factor != 1)
        warning("schedule.start_factor has no effect, since schedule.warmup is 0");
    if ((up && schedule->start_factor > 1) || (down && schedule->end_factor > 1))
        warning("schedule.%s is above 1, so the learning rate there is above optim.lr; it is a share of that, not a "
                "percentage",
                up && schedule->start_factor > 1 ? "start_factor" : "end_factor");
}

static void warn_of_groups(const OptimSettings *optim)
{
    for (int64_t i = 0; i < optim->groups.count; i++) {
        const GroupSettings *group = &optim->groups.items[i];
        if (group->freeze && (group->lr > 0 || group->lr_scale > 0 || group->base_dim > 0 || group->weight_decay > 0))
            warning("optim.groups[%" PRId64 "] is frozen, so its learning rate and decay have no effect", i);
    }
    if (optim->lr * optim->weight_decay >= 1)
        warning("optim.lr times optim.weight_decay is %g, so each step takes away the whole of every weight, or more",
                optim->lr * optim->weight_decay);
}

void warn_of_contradictions(const Settings *settings, int64_t last_step)
{
    const TrainSettings *train = &settings->train;
    warn_of_schedule(&settings->schedule, last_step);
    warn_of_groups(&settings->optim);
    if (train->micro_batch > train->batch)
        warning("train.micro_batch=%" PRId64 " is more than train.batch=%" PRId64
                ", which is the whole of a step, on all ranks",
                train->micro_batch, train->batch);
}

void warn_of_small_buckets(const Dataset *dataset, int64_t batch)
{
    enum { MOST_SHOWN = 6 };
    Arena arena = {0};
    NameList small = {0};
    for (int64_t shape = 0; dataset_has_buckets(dataset) && shape < dataset_shape_count(dataset); shape++) {
        const Dataset *bucket = dataset_of_shape(dataset, shape);
        const int64_t *size = schema_find(dataset_schema(bucket), "images")->shape.dim;
        if (dataset_rows(bucket) < batch)
            LIST_PUSH(
                &arena, small,
                text_format(&arena, "%" PRId64 "x%" PRId64 " has %" PRId64, size[2], size[1], dataset_rows(bucket)));
    }
    if (small.count)
        warning("%" PRId64 " of the %" PRId64 " aspect buckets have fewer pictures than train.batch=%" PRId64
                ": %s. A batch comes from one bucket, so theirs repeat pictures, which may then count for more than "
                "others; lower train.batch, or set data.aspect_buckets=false",
                small.count, dataset_shape_count(dataset), batch,
                names_brief(&arena, small.items, small.count, MOST_SHOWN));
    arena_free(&arena);
}
