/* The config.yaml that ftrain keeps in a run folder. It is known from a person's own by spelling out every key. */
#pragma once

#include "core/base/file.h"

/* Whether the folder has one, beside what a run leaves. */
bool run_config_is_in(Arena *arena, const char *folder);
/* The run folder whose own config this is, or NULL. */
const char *run_config_folder(Arena *arena, const char *path);
/* Replaces it. One that has a person's notes, or that ftrain did not write, is first given another name. */
bool run_config_write(Arena *arena, const char *folder, const char *config, Error *error);
