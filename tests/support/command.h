/* Runs the ftrain binary as a user would, in a test's scratch folder. The binary is the one that the environment's
 * FTRAIN names, or build/ftrain.
 *
 *     FTRAIN_OK(scratch, "train", "a.yaml", "train.steps=2");
 *     assert_failed(FTRAIN(scratch, "train", "none.yaml"), 2, "none.yaml", "No such file");
 */
#pragma once

#include "tests/support/scratch.h"

#include <sys/types.h>

typedef struct {
    int status;            /* as a shell gives it: 128 plus the signal, if one ended the process */
    const char *out, *err; /* all that it wrote */
} Outcome;

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FTRAIN(scratch, ...) command_wait(scratch, command_start(scratch, ARGUMENTS(__VA_ARGS__)))
/* The same, and it must exit 0. */
#define FTRAIN_OK(scratch, ...) check_outcome(FTRAIN(scratch, __VA_ARGS__), 0, ARGUMENTS(""), __FILE__, __LINE__)
/* It must have exited with `status`, and have written each of the given parts to stderr. */
#define assert_failed(outcome, status, ...) check_outcome(outcome, status, ARGUMENTS(__VA_ARGS__), __FILE__, __LINE__)

/* One at a time for each scratch folder. `arguments` ends with NULL. */
pid_t command_start(Scratch *scratch, const char *const *arguments);
/* The same for any program: its name or path, with any first arguments, and then the rest. */
pid_t process_start(Scratch *scratch, const char *const *program, const char *const *arguments);
Outcome command_wait(Scratch *scratch, pid_t process);
Outcome check_outcome(Outcome outcome, int status, const char *const *parts, const char *file, int line);

/* Whether it has, without waiting for it. */
bool process_has_ended(pid_t process);
/* Until a file in the scratch folder has so many bytes, or the process has ended. */
void await_file(Scratch *scratch, pid_t process, const char *name, int64_t size);

/* Runs a line of sh, in which "$ftrain" is the binary. SHELL_OK gives its stdout. */
#define SHELL(scratch, script) command_wait(scratch, shell_start(scratch, script))
#define SHELL_OK(scratch, script) check_shell(SHELL(scratch, script), __FILE__, __LINE__)
const char *check_shell(Outcome outcome, const char *file, int line);
pid_t shell_start(Scratch *scratch, const char *script);
/* The names and checksums of all files under a path, to show that none has changed. */
const char *fingerprint(Scratch *scratch, const char *name);

/* The first words of a command that runs with a library of tests/disk/library, such as "disk.so". */
#define PRELOADED(scratch, library) "env", preload_variable(scratch, library), sanitizer_variable(scratch)
const char *preload_variable(Scratch *scratch, const char *library);
const char *sanitizer_variable(Scratch *scratch);

/* The binary's full path. */
const char *command_binary(Scratch *scratch);
/* The full path of a file of the repository, whose root is the tests' working folder. */
const char *repository_path(Scratch *scratch, const char *name);

typedef LIST(double) Series;

/* A key's value in each line of a run's metrics.jsonl that has it, with NaN for null. Every line must be valid JSON.
 * `run` is the run folder's name in the scratch folder, or its full path. */
Series read_metric(Scratch *scratch, const char *run, const char *key);
