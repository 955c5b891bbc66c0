/* The start of a job of several ranks: their table, their binding, and what they must agree on. */
#include "core/base/host.h"
#include "core/world/launcher.h"
#include "parallel/engine/ranks.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Two ranks with the same arguments, as on two machines: one in the scratch folder, and one in its folder "other". */
#define APART(scratch, ...)                                                                                            \
    command_wait(scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "1", command_binary(scratch), __VA_ARGS__, ":",    \
                                                              "-n", "1", "-wdir", scratch_path(scratch, "other"),      \
                                                              command_binary(scratch), __VA_ARGS__)))

static void copy_to_other(Scratch *scratch, const char *name)
{
    assert_failed(command_wait(scratch, process_start(scratch, ARGUMENTS("cp", "-r"), ARGUMENTS(name, "other/"))), 0,
                  "");
}

static Scratch *two_machines(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    scratch_text(scratch, "other/tiny.yaml", text_of(scratch, "tiny.yaml"));
    copy_to_other(scratch, "data.safetensors");
    return scratch;
}

static void flip_last_bit(Scratch *scratch, const char *name)
{
    int64_t size = 0;
    char *bytes = scratch_read(scratch, scratch_path(scratch, name), &size);
    bytes[size - 1] ^= 1;
    scratch_bytes(scratch, name, bytes, size);
}

/* ---- The table ---- */

/* Hosts of `each` ranks, which have a GPU and four cores apiece. `cyclic` deals the ranks out to the hosts in turn. */
static RankLocation *cluster(Arena *arena, int hosts, int each, bool cyclic)
{
    RankLocation *locations = ARENA_NEW(arena, RankLocation, (int64_t)hosts * each);
    for (int rank = 0; rank < hosts * each; rank++) {
        RankLocation *location = &locations[rank];
        location->gpu = cyclic ? rank / hosts : rank % each;
        snprintf(location->host, sizeof location->host, "n%d", cyclic ? rank % hosts : rank / each);
        for (int core = 0; core < 4; core++)
            CPU_SET(4 * location->gpu + core, &location->cores);
    }
    return locations;
}

static void the_table_has_a_line_for_each_of_a_few_ranks(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    RankLocation *locations = cluster(arena, 1, 2, false);
    locations[1].gpu = NO_GPU;
    CPU_SET(9, &locations[1].cores);
    assert_string_equal(ranks_table(arena, locations, 2), "rank    host  device  cores\n"
                                                          "0       n0    cuda 0  0-3\n"
                                                          "1       n0    cpu     4-7,9\n");
}

static void the_table_of_many_ranks_is_short_and_shows_the_odd_host(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    assert_string_equal(ranks_table(arena, cluster(arena, 3, 8, true), 24), "rank       host  device    cores\n"
                                                                            "8 of 0-21  n0    cuda 0-7  0-31\n"
                                                                            "8 of 1-22  n1    cuda 0-7  0-31\n"
                                                                            "8 of 2-23  n2    cuda 0-7  0-31\n");
    assert_string_equal(ranks_table(arena, cluster(arena, 64, 8, false), 510),
                        "rank     host               device    cores\n"
                        "0-503    63 from n0 to n62  cuda 0-7  0-31\n"
                        "504-509  n63                cuda 0-5  0-23\n");
}

static void several_ranks_say_everything_once(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    const Outcome trained = MPIRUN_OK(scratch, 2, "train", "tiny.yaml", "optim.momentum=0.5");
    assert_string_equal(trained.out, "run/checkpoints/step_000006\n");
    assert_said_once(trained, 0, "device  cores\n0 ", "\n1 ", "warning", "model   flow_dit", "step 6/6");
    assert_int_equal(read_metric(scratch, "run", "loss").count, 6);
    const Outcome again = MPIRUN_OK(scratch, 2, "train", "tiny.yaml", "optim.momentum=0.5");
    assert_string_equal(again.out, trained.out);
    assert_said_once(again, 0, "already finished");
    assert_string_equal(MPIRUN_OK(scratch, 2, "sample", "run").out, "run/samples.png\n");
    assert_string_equal(MPIRUN_OK(scratch, 2, "--version").out, FTRAIN_OK(scratch, "--version").out);
}

/* ---- The launcher ---- */

static Outcome launch_bound(Scratch *scratch, const char *variable, const char *threads)
{
    if (scratch_has(scratch, "run"))
        remove_path(scratch, "run");
    const char *core = text_format(&scratch->arena, "%d", sched_getcpu());
    return command_wait(scratch, process_start(scratch, ARGUMENTS("taskset", "-c", core, "env", variable),
                                               ARGUMENTS(command_binary(scratch), "train", "tiny.yaml", threads)));
}

static void a_rank_bound_to_one_core_is_told_the_launchers_flag(void **state)
{
    if (host_cores() == 1)
        skip();
    tiny_setup(*state, NULL);
    assert_said_once(launch_bound(*state, "OMPI_COMM_WORLD_SIZE=1", "run.threads=auto"), 0, "bound a rank to 1 core,",
                     "--bind-to none");
    assert_said_once(launch_bound(*state, "SLURM_STEP_NUM_TASKS=1", "run.threads=auto"), 0, "--cpu-bind=none");
    assert_null(strstr(launch_bound(*state, "OMPI_COMM_WORLD_SIZE=1", "run.threads=1").err, "warning"));
    assert_null(strstr(launch_bound(*state, "NO_LAUNCHER=1", "run.threads=auto").err, "warning"));
}

/* As under an srun whose tasks MPI cannot join: each starts MPI alone. */
static void tasks_that_mpi_cannot_join_are_refused_by_the_first(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const char *script = "SLURM_PROCID=1 \"$@\" & SLURM_PROCID=0 \"$@\"; first=$?; wait $!; exit $((10 * first + $?))";
    const char *const *srun =
        ARGUMENTS("env", "LSAN_OPTIONS=detect_leaks=0", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_pml=ob1",
                  "OMPI_MCA_btl=self", "SLURM_STEP_NUM_TASKS=2", "sh", "-c", script, "sh");
    const Outcome outcome =
        command_wait(scratch, process_start(scratch, srun, ARGUMENTS(command_binary(scratch), "train", "tiny.yaml")));
    assert_said_once(outcome, 22, "srun started 2 tasks, but MPI sees only one", "--mpi=pmix");
    assert_false(scratch_has(scratch, "run"));
}

/* Under only these variables. */
static Launcher launcher_for(const char *const *variables)
{
    char **own = environ;
    environ = (char **)variables;
    const Launcher launcher = launcher_find();
    environ = own;
    return launcher;
}

static void a_launch_is_told_from_a_command_typed_in_its_shell(void **state)
{
#define IN_SRUN "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=4", "PMIX_RANK=0", "PMI_RANK=0", "PMI_SIZE=4"
    const char *as_task = text_format(&((Scratch *)*state)->arena, "SLURM_TASK_PID=%d", getpgrp());
    assert_string_equal(launcher_for(ARGUMENTS(IN_SRUN)).name, "srun");
    assert_int_equal(launcher_for(ARGUMENTS(IN_SRUN, "SLURM_PTY_PORT=1", as_task)).tasks, 4);
    assert_int_equal(launcher_for(ARGUMENTS(IN_SRUN, "SLURM_PTY_PORT=1", "SLURM_PROCID=2")).tasks, 4);
    assert_int_equal(launcher_for(ARGUMENTS(IN_SRUN, "SLURM_PTY_PORT=1", "SLURM_TASK_PID=-1")).tasks, 1);
    assert_int_equal(launcher_for(ARGUMENTS(IN_SRUN, "SLURM_PTY_PORT=1", "OMPI_COMM_WORLD_SIZE=2")).tasks, 2);
    assert_int_equal(launcher_for(ARGUMENTS(IN_SRUN, "SLURM_PTY_PORT=1", "MPI_LOCALNRANKS=2")).tasks, 4);
    assert_int_equal(launcher_for(ARGUMENTS("SLURM_STEP_ID=0", "PMIX_RANK=3")).tasks, 1);
    assert_contains(SHELL_OK(*state, "SLURM_STEP_NUM_TASKS=4 $ftrain --version"), "commit");
    assert_contains(SHELL_OK(*state, "SLURM_STEP_NUM_TASKS=4 $ftrain train --help"), "--resume");
#undef IN_SRUN
}

static void a_launcher_that_gives_only_the_rank_still_makes_one_job(void **state)
{
    tiny_setup(*state, NULL);
    const pid_t job = mpirun_start_any(*state, ARGUMENTS("-n", "2", "env", "-u", "OMPI_COMM_WORLD_SIZE",
                                                         command_binary(*state), "train", "tiny.yaml"));
    assert_said_once(command_wait(*state, job), 0, "layout  data 2", "touch run/STOP");
}

static void a_batch_that_does_not_divide_names_the_nearest_that_do(void **state)
{
    tiny_setup(*state, NULL);
    assert_said_once(MPIRUN(*state, 3, "train", "tiny.yaml"), 2, "train.batch=4 does not divide", "use 3 or 6");
    assert_false(scratch_has(*state, "run"));
}

/* ---- Agreement ---- */

static void ranks_with_other_configs_refuse_to_start(void **state)
{
    Scratch *scratch = two_machines(state);
    edit_text(scratch, "other/tiny.yaml", "lr: 0.02", "lr: 0.03");
    assert_said_once(APART(scratch, "train", "tiny.yaml"), 2,
                     "rank 1: the ranks disagree on the config:\n"
                     "    optim.lr: 0.03 here, 0.02 on rank 0\nGive");
    assert_false(scratch_has(scratch, "run"));
}

static void ranks_with_other_data_refuse_to_start(void **state)
{
    Scratch *scratch = two_machines(state);
    flip_last_bit(scratch, "other/data.safetensors");
    assert_said_once(APART(scratch, "train", "tiny.yaml"), 2, "disagree on the data, data.safetensors", "checksum");
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    copy_to_other(scratch, "run");
    tiny_data(scratch, "other/data.safetensors", "labels", TINY_ROWS - 1, TINY_SIDE);
    assert_said_once(APART(scratch, "eval", "run", "data.val_path=data.safetensors"), 2,
                     "disagree on the validation set", "rows: 9 here, 10 on rank 0");
}

static void ranks_that_find_other_weights_refuse_to_start(void **state)
{
    Scratch *scratch = two_machines(state);
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    assert_said_once(APART(scratch, "train", "tiny.yaml", "--resume", "train.steps=8"), 2,
                     "file: none here, run/checkpoints/step_000006/model.safetensors on rank 0");
    remove_path(scratch, "run/checkpoints/latest/checksums.txt");
    copy_to_other(scratch, "run");
    flip_last_bit(scratch, "other/run/checkpoints/latest/model.safetensors");
    assert_said_once(APART(scratch, "sample", "run"), 2, "disagree on the weights to load", "contents: ");
}

static void a_run_folder_that_is_not_shared_is_refused_before_the_first_step(void **state)
{
    Scratch *scratch = two_machines(state);
    assert_said_once(APART(scratch, "train", "tiny.yaml"), 2, "rank 1: cannot write in run/checkpoints",
                     "all machines share");
    assert_int_not_equal(access(scratch_path(scratch, "run/metrics.jsonl"), F_OK), 0);
}

static void ranks_of_other_versions_refuse_to_start(void **state)
{
    Scratch *scratch = *state;
    int64_t size = 0;
    char *binary = scratch_read(scratch, command_binary(scratch), &size);
    char *commit = memmem(binary, (size_t)size, " (commit ", strlen(" (commit "));
    assert_non_null(commit);
    commit[-1] = 'x';
    const char *other = scratch_bytes(scratch, "ftrain", binary, size);
    assert_int_equal(chmod(other, S_IRWXU), 0);
    const pid_t job = mpirun_start_any(scratch, ARGUMENTS("-n", "1", command_binary(scratch), "train", "tiny.yaml", ":",
                                                          "-n", "1", other, "train", "tiny.yaml"));
    assert_said_once(command_wait(scratch, job), 2, "disagree on what to run:\n    version: ", "x (commit ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_table_has_a_line_for_each_of_a_few_ranks),
        SCRATCH_TEST(the_table_of_many_ranks_is_short_and_shows_the_odd_host),
        SCRATCH_TEST(several_ranks_say_everything_once),
        SCRATCH_TEST(a_rank_bound_to_one_core_is_told_the_launchers_flag),
        SCRATCH_TEST(tasks_that_mpi_cannot_join_are_refused_by_the_first),
        SCRATCH_TEST(a_launch_is_told_from_a_command_typed_in_its_shell),
        SCRATCH_TEST(a_launcher_that_gives_only_the_rank_still_makes_one_job),
        SCRATCH_TEST(a_batch_that_does_not_divide_names_the_nearest_that_do),
        SCRATCH_TEST(ranks_with_other_configs_refuse_to_start),
        SCRATCH_TEST(ranks_with_other_data_refuse_to_start),
        SCRATCH_TEST(ranks_that_find_other_weights_refuse_to_start),
        SCRATCH_TEST(a_run_folder_that_is_not_shared_is_refused_before_the_first_step),
        SCRATCH_TEST(ranks_of_other_versions_refuse_to_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
