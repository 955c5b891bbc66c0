/* The running mean of the loss, and what is said of a run that has diverged. */
#include "cmd/train/health.h"

#include "core/io/checkpoint_save.h"

#include <inttypes.h>
#include <math.h>

enum { HEALTHY_FACTOR = 2, EXPLODED_FACTOR = 10 };

/* A loss that has come near zero varies by large factors, and harmlessly. */
static double baseline(const Health *health)
{
    return fmax(health->least_loss, 0.25);
}

void health_add(Health *health, int64_t step, const StepResult *result)
{
    health->skips_in_a_row = result->skipped ? health->skips_in_a_row + 1 : 0;
    if (result->skipped || !isfinite(result->loss))
        return;
    const bool is_first = health->recent_loss == 0 && health->least_loss == 0;
    health->recent_loss = is_first ? result->loss : 0.9 * health->recent_loss + 0.1 * result->loss;
    health->least_loss = is_first ? result->loss : fmin(health->least_loss, health->recent_loss);
    if (health->recent_loss <= HEALTHY_FACTOR * baseline(health))
        health->healthy_step = step;
}

bool health_has_exploded(const Health *health)
{
    return health->recent_loss > EXPLODED_FACTOR * baseline(health);
}

const char *health_advice(Arena *arena, const Health *health, const char *run)
{
    const int64_t step = checkpoint_last_healthy(run, health->healthy_step);
    const char *advice = "check the data, or lower optim.lr or set optim.clip, and start a new run.dir";
    return step < 0 ? advice
                    : text_format(arena, "%s with --from %s, the last healthy checkpoint", advice,
                                  checkpoint_path(arena, run, step));
}

bool health_check_finite(const Checkpoint *now, const char *run, Error *error)
{
    const int64_t skips = now->health.skips_in_a_row;
    if (skips == 0)
        return true;
    Arena arena = {0};
    error_system(error, "the gradient was not finite for %" PRId64 " step%s, up to step %" PRId64 "; %s", skips,
                 skips == 1 ? "" : "s in a row", now->step, health_advice(&arena, &now->health, run));
    arena_free(&arena);
    return false;
}
