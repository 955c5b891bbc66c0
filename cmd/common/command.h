/* What a command is, and its arguments. Adding one takes a file in this folder and a row in main.c. */
#pragma once

#include "core/config/config.h"
#include "core/world/world.h"

#include <stdio.h>

/* A table of flags ends with a row of zeros. */
typedef struct {
    const char *name;    /* "--count" */
    const char *value;   /* what help calls its value, such as "N"; NULL if it takes none */
    const char *key;     /* the key that it is short for, if any */
    const char *implies; /* for a flag without a value: what it sets that key to */
    const char *help;    /* by default the key's own */
    bool repeats;        /* its key is a list, to which each use adds an item */
} Flag;

typedef struct {
    const char *name, *value;
} GivenFlag;

/* One use of a command. */
typedef struct {
    Arena *arena; /* lasts until the program ends */
    World *world;
    const struct Command *command; /* NULL for a source that is opened on the way to another, and quietly */
    const char *unread;            /* a glob for keys that the command may read, but not from this source; or NULL */
    const char *operand, *output;
    NameList operands;            /* all of them, for a command that takes any number */
    LIST(const Tree *) overrides; /* a layer for each `section.key=value` and each flag with a key, in order */
    LIST(GivenFlag) flags;        /* those without a key, and those that repeat */
    bool stopped_early;           /* set by the command: there is more to do, and a checkpoint to do it from */
} Invocation;

typedef struct Command {
    const char *name, *operand;    /* the operand is "" if it takes none, and ends in "..." if any number */
    const char *output;            /* what help calls a second operand, in brackets if it is optional; or NULL */
    const char *summary, *details; /* a line, and a few more for its own help */
    const Flag *flags;
    bool (*run)(Invocation *call, Error *error);
    /* Globs for the keys that it reads, then NULL: see unread.h. The first that matches decides, and one that starts
     * with "!" decides against. NULL for all keys. */
    const char *const *reads;
} Command;

extern const Command train_command, sample_command, eval_command, score_command, export_command, plan_command,
    data_command, doctor_command, compare_command;

/* `arguments` are those after the command's name, and end with NULL. Flags and overrides may come in any order. */
bool invocation_parse(Invocation *out, Arena *arena, const Command *command, char *const *arguments, Error *error);
/* The last value given for a flag without a key; "" if it takes no value; NULL if it was not given. */
const char *invocation_flag(const Invocation *call, const char *name);
/* Whether an override or a flag gives this key. */
bool invocation_sets(const Invocation *call, const char *section, const char *key);
/* The same for a whole name, such as "train.steps". */
bool invocation_overrides(const Invocation *call, const char *name);

/* A copy without its command, for reading the same overrides again without their warnings. */
Invocation invocation_quiet(const Invocation *call);

/* "SOURCE OUT" */
Label command_operands(const Command *command);
void command_print_help(const Command *command, FILE *out);
