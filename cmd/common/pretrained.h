/* A model that is used as it was published, without a run: see Pretrained, in core/graph/segment.h. */
#pragma once

#include "cmd/common/settings.h"

/* Its kind, if the command's operand is the folder of such a model or a config for one; or else NULL. A config
 * that is given data is for training it. */
const ModelKind *pretrained_named(const Invocation *call);
/* Reads the settings alone, with the kind's own defaults. */
bool pretrained_read_settings(Settings *out, const ModelKind *kind, const Invocation *call, Error *error);
/* Then this opens the model, which reads no weights. Unless the settings say otherwise, all ranks work on one sample.
 */
bool pretrained_open(Model *out, Arena *arena, Settings *settings, int ranks, Error *error);
