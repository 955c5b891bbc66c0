/* Starts the binary with its output going to files, and reads what it left. */
#include "tests/support/command.h"

#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

const char *repository_path(Scratch *scratch, const char *name)
{
    char full[PATH_MAX];
    if (!realpath(name, full))
        fail_msg("%s is not there; build it, and run the tests from the repository's root", name);
    return text_copy(&scratch->arena, full);
}

const char *command_binary(Scratch *scratch)
{
    const char *binary = getenv("FTRAIN");
    return repository_path(scratch, binary ? binary : "build/ftrain");
}

pid_t command_start(Scratch *scratch, const char *const *arguments)
{
    return process_start(scratch, ARGUMENTS(command_binary(scratch)), arguments);
}

pid_t process_start(Scratch *scratch, const char *const *program, const char *const *arguments)
{
    NameList words = {0};
    for (; *program; program++)
        LIST_PUSH(&scratch->arena, words, *program);
    do
        LIST_PUSH(&scratch->arena, words, *arguments);
    while (*arguments++);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, scratch->folder);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, ".stdout", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, ".stderr", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t process = 0;
    const int cause = posix_spawnp(&process, words.items[0], &actions, NULL, (char *const *)words.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (cause)
        fail_msg("cannot start %s: %s", words.items[0], strerror(cause));
    return process;
}

Outcome command_wait(Scratch *scratch, pid_t process)
{
    int status = 0;
    assert_int_equal(waitpid(process, &status, 0), process);
    return (Outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     scratch_read(scratch, scratch_path(scratch, ".stdout"), NULL),
                     scratch_read(scratch, scratch_path(scratch, ".stderr"), NULL)};
}

bool process_has_ended(pid_t process)
{
    siginfo_t news = {0};
    return waitid(P_PID, (id_t)process, &news, WEXITED | WNOHANG | WNOWAIT) != 0 || news.si_pid != 0;
}

void await_file(Scratch *scratch, pid_t process, const char *name, int64_t size)
{
    const char *path = scratch_path(scratch, name);
    for (struct stat status; (stat(path, &status) != 0 || status.st_size < size) && !process_has_ended(process);)
        usleep(300);
}

pid_t shell_start(Scratch *scratch, const char *script)
{
    const char *binary = text_format(&scratch->arena, "ftrain=%s", command_binary(scratch));
    return process_start(scratch, ARGUMENTS("env", binary, "sh", "-ec"), ARGUMENTS(script));
}

const char *check_shell(Outcome outcome, const char *file, int line)
{
    return check_outcome(outcome, 0, ARGUMENTS(""), file, line).out;
}

const char *fingerprint(Scratch *scratch, const char *name)
{
    return SHELL_OK(
        scratch, text_format(&scratch->arena, "test -e '%s'; find '%s' -type f -exec cksum {} + | sort", name, name));
}

const char *preload_variable(Scratch *scratch, const char *library)
{
    char self[PATH_MAX];
    assert_non_null(realpath("/proc/self/exe", self));
    return text_format(&scratch->arena, "LD_PRELOAD=%s/%s", path_parent(&scratch->arena, self), library);
}

const char *sanitizer_variable(Scratch *scratch)
{
    const char *given = getenv("ASAN_OPTIONS");
    return text_format(&scratch->arena, "ASAN_OPTIONS=%s:verify_asan_link_order=0", given ? given : "");
}

Outcome check_outcome(Outcome outcome, int status, const char *const *parts, const char *file, int line)
{
    if (outcome.status != status) {
        print_error("ftrain exited %d, not %d, and said:\n%s", outcome.status, status, outcome.err);
        _fail(file, line);
    }
    for (; *parts; parts++)
        check_contains(outcome.err, *parts, file, line);
    return outcome;
}

Series read_metric(Scratch *scratch, const char *run, const char *key)
{
    const char *folder = *run == '/' ? run : scratch_path(scratch, run);
    char *rest = scratch_read(scratch, path_join(&scratch->arena, folder, "metrics.jsonl"), NULL);
    Series series = {0};
    while (rest && *rest) {
        const char *line = strsep(&rest, "\n");
        json_t *record = json_loads(line, 0, NULL);
        if (!record)
            fail_msg("not JSON: %s", line);
        const json_t *value = json_object_get(record, key);
        if (value)
            LIST_PUSH(&scratch->arena, series, json_is_number(value) ? json_number_value(value) : NAN);
        json_decref(record);
    }
    return series;
}
