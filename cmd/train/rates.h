/* Learning rates: each parameter's own, from optim.groups, and the schedule that scales them all. */
#pragma once

#include "cmd/common/settings.h"

/* A rule for each of the model's parameters. Warns of a group that takes none, and refuses to freeze them all. */
bool rates_rules(const UpdateRule **out, Arena *arena, const OptimSettings *optim, const Model *model, Error *error);
/* What every rate is multiplied by when `done` of the `steps` are done. */
double rates_factor(const ScheduleSettings *schedule, int64_t done, int64_t steps);

/* If the glob matches no parameter, warns under the name `key`, and lists near names. Returns whether it warned. */
bool warn_if_unmatched(const char *key, const char *glob, const Parameters *parameters);
