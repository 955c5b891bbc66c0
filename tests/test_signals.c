/* The ways in which terminals and schedulers end a run. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENDLESS "tiny.yaml train.steps=1e9 preview.every=0 checkpoint.every=0 run.time_limit=60s"

static pid_t start_stepping(Scratch *scratch, const char *script)
{
    SHELL_OK(scratch, "rm -rf run");
    const pid_t process = shell_start(scratch, script);
    await_file(scratch, process, "run/metrics.jsonl", 1);
    return process;
}

static void assert_saved(Scratch *scratch, pid_t process)
{
    assert_int_equal(command_wait(scratch, process).status, 75);
    assert_true(scratch_has(scratch, "run/checkpoints/latest"));
}

static void a_closed_terminal_saves(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_true(terminal >= 0 && unlockpt(terminal) == 0);
    const pid_t process =
        start_stepping(scratch, text_format(&scratch->arena, "exec setsid -c $ftrain train " ENDLESS " <>%s >&0 2>&0",
                                            ptsname(terminal)));
    close(terminal);
    assert_saved(scratch, process);
}

static void under_nohup_it_trains_on(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const pid_t process = start_stepping(scratch, "exec nohup $ftrain train " ENDLESS);
    kill(process, SIGHUP);
    await_file(scratch, process, "run/metrics.jsonl", (int64_t)strlen(text_of(scratch, "run/metrics.jsonl")) + 20000);
    assert_false(process_has_ended(process));
    kill(process, SIGUSR2);
    assert_saved(scratch, process);
}

/* The launch waits for a cache whose lock this test holds, so every signal comes during start-up. */
static void signals_during_start_up_and_those_that_follow_up_still_save(void **state)
{
    static const struct {
        const char *variable;
        int signals[3];
    } cases[] = {{"BY_HAND=1", {SIGUSR1, SIGUSR1, SIGTERM}},
                 {"BY_HAND=1", {SIGHUP, SIGHUP, SIGINT}},
                 {"SLURM_STEP_NUM_TASKS=1", {SIGTERM, SIGCONT, SIGTERM}}};
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
#define PHOTOS " 'data={kind: images, path: photos, size: 4, cache: cache}'"
    SHELL_OK(scratch, "$ftrain data tiny.yaml --out photos/; $ftrain data tiny.yaml" PHOTOS);
    const char *cache = path_join(&scratch->arena, "cache", listing(scratch, "cache"));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        SHELL_OK(scratch, "rm -rf run cache/*");
        int lock = -1;
        assert_int_equal(file_lock(&lock, text_format(&scratch->arena, "%s.lock", scratch_path(scratch, cache)), false),
                         LOCK_TAKEN);
        const pid_t process = shell_start(
            scratch, text_format(&scratch->arena, "%s exec $ftrain train " ENDLESS PHOTOS, cases[i].variable));
        await_file(scratch, process, ".stderr", 1);
        for (int sent = 0; sent < COUNT_OF(cases[i].signals); sent++) {
            kill(process, cases[i].signals[sent]);
            usleep(70000);
        }
        close(lock);
        assert_saved(scratch, process);
        assert_int_equal(read_metric(scratch, "run", "step").count, 1);
    }
#undef PHOTOS
}

/* Its srun passes signals on, and then exits as `ending` says. */
static Outcome end_job(Scratch *scratch, const char *ending, int first_signal, int second_signal)
{
    chmod(
        scratch_text(
            scratch, "bin/srun",
            text_format(&scratch->arena,
                        "#!/bin/bash\nshift\n\"$@\" &\n"
                        "trap 'touch warned' USR1\nuntil [ -e go ]; do sleep 0.01; done\nkill -USR1 $!\nwait $!\n%s\n",
                        ending)),
        0700);
    chmod(scratch_text(scratch, "bin/scontrol", "#!/bin/sh\necho \"scontrol $*\" >&2\n"), 0700);
    const pid_t job = start_stepping(
        scratch, text_format(&scratch->arena,
                             "rm -f go warned; PATH=$PWD/bin:$PATH FTRAIN=$ftrain SLURM_JOB_ID=7 exec %s " ENDLESS,
                             repository_path(scratch, "scripts/train.sbatch")));
    kill(job, first_signal);
    if (first_signal)
        await_file(scratch, job, "warned", 0);
    kill(job, second_signal);
    scratch_text(scratch, "go", "");
    return assert_failed(command_wait(scratch, job),
                         text_equal(ending, "exit 1")     ? 1
                         : first_signal && !second_signal ? 0
                                                          : 75,
                         "stopped and saved");
}

static void the_slurm_script_requeues_only_a_job_that_ran_out_of_time(void **state)
{
    tiny_setup(*state, NULL);
    assert_contains(end_job(*state, "exit", SIGUSR1, 0).err, "scontrol requeue 7");
    assert_contains(end_job(*state, "exit 143", SIGUSR1, 0).err, "scontrol requeue 7");
    assert_null(strstr(end_job(*state, "exit 1", SIGUSR1, 0).err, "scontrol"));
    assert_null(strstr(end_job(*state, "exit", SIGUSR1, SIGTERM).err, "scontrol"));
    assert_null(strstr(end_job(*state, "exit", 0, 0).err, "scontrol"));
}

static void no_thread_that_computes_runs_a_handler(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const pid_t process = start_stepping(scratch, "exec $ftrain train " ENDLESS " run.threads=2");
    const char *folder = text_format(&scratch->arena, "/proc/%d/task", process);
    NameList threads;
    Error error;
    assert_ok(folder_list(&threads, &scratch->arena, folder, &error), error);
    int takers = 0;
    for (int64_t i = 0; i < threads.count; i++) {
        char status[4096] = "";
        FILE *file = fopen(text_format(&scratch->arena, "%s/%s/status", folder, threads.items[i]), "re");
        assert_true(file && fread(status, 1, sizeof status - 1, file) > 0 && fclose(file) == 0);
        const bool takes = !(strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16) >> (SIGINT - 1) & 1);
        assert_false(takes && strtol(threads.items[i], NULL, 10) == process);
        takers += takes;
    }
    kill(process, SIGINT);
    assert_saved(scratch, process);
    assert_true(threads.count >= 4 && takers == 1);
}

int main(void)
{
    /* The suite itself may be running under nohup. */
    signal(SIGHUP, SIG_DFL);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_closed_terminal_saves),
        SCRATCH_TEST(under_nohup_it_trains_on),
        SCRATCH_TEST(signals_during_start_up_and_those_that_follow_up_still_save),
        SCRATCH_TEST(the_slurm_script_requeues_only_a_job_that_ran_out_of_time),
        SCRATCH_TEST(no_thread_that_computes_runs_a_handler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
