/* The one rule for every file that a user names as an output. Without --force, a command replaces only what an earlier
 * one like it wrote, and never one of its own inputs or a part of a checkpoint. Even with --force it replaces nothing
 * but a plain file. */
#pragma once

#include "cmd/common/settings.h"

typedef struct {
    bool force;
    NameList inputs;  /* files that the command or its run reads */
    NameList folders; /* those whose pictures are the data */
} OutputRule;

/* With the paths that the settings name as inputs. `settings` may be NULL. */
OutputRule output_rule(Arena *arena, const Settings *settings, bool force);

typedef struct {
    const char *flag, *path;
    const char *kind; /* for the refusal: "an export" */
    /* Whether the file that is there is of that kind. It is not empty. NULL means that none is. */
    bool (*is_same_kind)(const char *path, const void *context);
    const void *context;
} OutputFile;

/* Gives the path to write, which is where a link leads. */
bool output_check(const char **target, Arena *arena, const OutputRule *rule, OutputFile output, Error *error);
/* Whether the path is in one of the rule's folders, at any depth. */
bool output_is_among_pictures(const OutputRule *rule, const char *path);
