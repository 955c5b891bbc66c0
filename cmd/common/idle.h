/* Keys that training would pass over, because of other keys, of the model or of the data. */
#pragma once

#include "cmd/common/settings.h"

/* Warns of each that does not have its default. */
void warn_of_idle_keys(const Invocation *call, const Settings *settings, const Model *model);
/* For a trained model: of those that are overridden, and that are about the layout or the data. */
void warn_of_idle_overrides(const Invocation *call, const Settings *settings, const Model *model);
