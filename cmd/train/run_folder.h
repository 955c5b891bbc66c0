/* The folder that a run writes to. One job holds it at a time, on whichever machine, and it never takes over other
 * people's files. Once it is claimed, the job keeps to that very folder, whatever happens to its name. */
#pragma once

#include "core/base/file.h"
#include "core/base/text.h"

#define LOCK_FILE ".ftrain-lock"

typedef struct {
    const char *name; /* run.dir, for people */
    const char *path; /* for files: once the folder is claimed or joined, it leads there even after a move */
    bool holds_run;   /* an earlier launch has written to it */
    /* The rest is run_folder.c's own. */
    int folder, lock; /* descriptors, or -1 */
    LockResult locked;
    bool owns_lock_file;
    Label holder;
} RunFolder;

/* Looks, and leaves nothing changed. The folder need not exist. Of a job's ranks, only the one that `writes` holds it.
 */
bool run_folder_open(RunFolder *out, Arena *arena, const char *name, bool writes, Error *error);
/* Creates it if need be, and writes its config.yaml. One that a person has edited is kept beside that. */
bool run_folder_claim(RunFolder *folder, Arena *arena, const char *config, Error *error);
/* For the other ranks, once the first has claimed it: refuses a folder that is not shared with this one. */
bool run_folder_join(RunFolder *folder, Arena *arena, Error *error);
/* For the first rank: fails if the folder has been deleted, or another job has claimed it since. */
bool run_folder_check_held(const RunFolder *folder, Error *error);
/* A path or a message, with the folder called what it is called now. */
const char *run_folder_reword(const RunFolder *folder, Arena *arena, const char *text);
/* Safe on a zeroed one. */
void run_folder_close(RunFolder *folder);
