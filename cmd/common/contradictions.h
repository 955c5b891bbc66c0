/* Settings that each make sense, but not together. They are warned of, and used as they are. */
#pragma once

#include "cmd/common/settings.h"

void warn_of_contradictions(const Settings *settings, int64_t last_step);
void warn_of_small_buckets(const Dataset *dataset, int64_t batch);
