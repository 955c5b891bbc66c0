/* What lies among people's files without being theirs. */
#pragma once

#include "core/base/file.h"

/* Whether a name, or a folder on its path, starts with a dot or is one that operating systems and file servers leave.
 * `first_rules` is as in DataOptions. */
bool name_is_hidden(const char *name, bool first_rules);
/* The folders that ftrain has trained in, each with its slash, among the paths of all files in byte order. */
NameList litter_find_runs(Arena *arena, const NameList *files);
