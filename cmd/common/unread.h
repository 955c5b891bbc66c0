/* Every command takes every key, so that a script may give all commands the same overrides. These say which of those
 * the command does not read, by its `reads`. */
#pragma once

#include "cmd/common/settings.h"

/* The keys that choose a device and its arithmetic, and those of a layout that is not searched for. */
#define READS_HARDWARE "run.device", "run.precision", "run.tf32", "run.threads"
#define READS_LAYOUT "!parallel.auto", "!parallel.hardware", "parallel.*"
/* Those that say where a trained model's other networks and its base are. */
#define READS_NETWORKS "model.*", "data.vae", "train.init", "train.init_key"

/* Warns of each key that is not read, among the overrides and in `config`, which may be NULL. */
void unread_warn(const Invocation *call, const Tree *config);
/* The same for a trained model, where an override that changes nothing is passed over. It refuses one that asks for
 * samples of another size than the `data` had. */
bool unread_check(const Invocation *call, const Settings *before, const Settings *after, const Schema *data,
                  Error *error);
/* Applies the overrides that are read, and no others. */
void unread_apply_rest(Config *config, const Invocation *call);
/* Warns of keys that would be read, but that a named config has otherwise than the checkpoint `recorded` and is `used`.
 */
void unread_warn_of_edits(const Invocation *call, const Settings *recorded, const Settings *used, const Settings *named,
                          const char *folder);
