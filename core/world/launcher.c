/* The variables by which each launcher is known. */
#include "core/world/launcher.h"

#include "core/base/integer.h"

#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

/* The innermost comes first: mpirun may itself run inside srun. SLURM_NTASKS is no sign of a launch, since sbatch sets
 * it for the script. */
static const struct {
    const char *name, *sign, *tasks, *task, *unbind;
    bool from_srun; /* srun may have set these */
} launchers[] = {
    {"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "--bind-to none",
     false},
    {"mpiexec", "MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "-bind-to none", false},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "--cpu-bind=none", true},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "PMI_RANK", "-bind-to none", true},
    {"the launcher", "PMIX_RANK", "PMIX_SIZE", "PMIX_RANK", "its flag for no binding", true},
};

static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

/* After `srun --pty bash`, what is typed inherits the first task's variables, but the other tasks have gone. Such a
 * shell gives each command a process group of its own, which a task and a script's commands do not have. */
static bool is_typed_in_a_task(void)
{
    return getenv("SLURM_PTY_PORT") && number_in("SLURM_PROCID") == 0 && getpgrp() != number_in("SLURM_TASK_PID");
}

Launcher launcher_find(void)
{
    /* Without its count of tasks, a step of srun stands for separate jobs. */
    const bool opted_out = getenv("SLURM_STEP_ID") && !getenv("SLURM_STEP_NUM_TASKS");
    for (int i = 0; i < COUNT_OF(launchers); i++)
        if (getenv(launchers[i].sign) && !(launchers[i].from_srun && (opted_out || is_typed_in_a_task())))
            return (Launcher){launchers[i].name, number_in(launchers[i].tasks), number_in(launchers[i].task),
                              launchers[i].unbind};
    return (Launcher){.tasks = 1};
}
