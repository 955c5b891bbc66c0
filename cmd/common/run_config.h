/* The config.yaml that ftrain keeps in a run folder. It is known from a person's own by spelling out every key. Its
 * first line repeats run.dir, which tells a folder that has moved from a key that has been edited. */
#pragma once

#include "core/base/file.h"

/* Whether a name says nothing of whose folder it is in: a hidden one, or what a crash leaves. */
bool run_config_overlooks(const char *name);
/* Whether the folder has one, beside what a run leaves. */
bool run_config_is_in(Arena *arena, const char *folder);
/* The run folder that a config lies in and stands for, or NULL. */
const char *run_config_folder(Arena *arena, const char *path);
/* Replaces it. One that has a person's notes, or that ftrain did not write, is first given another name. */
bool run_config_write(Arena *arena, const char *folder, const char *config, Error *error);
