/* What a launcher says about a process in its environment, before MPI is started. */
#pragma once

typedef struct {
    const char *name;   /* NULL if the process was started by hand */
    int tasks, task;    /* `tasks` is 0 if it does not say */
    const char *unbind; /* its flag that lets every task run on any core */
} Launcher;

Launcher launcher_find(void);
