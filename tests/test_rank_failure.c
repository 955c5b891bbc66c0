/* When one rank of a job fails, dies or is asked to stop, all end, with the right status and the cause printed once.
 * A job that hung would be ended by mpirun's time limit, with another status. */
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define ENDLESS "train", "tiny.yaml", "train.steps=1e9", "parallel.data=fsdp", "checkpoint.every=0", "preview.every=0"

typedef struct {
    pid_t launcher, second_rank;
} Job;

/* Starts two ranks that would never end, and waits until they have taken a step. */
static Job start_endless(Scratch *scratch)
{
    tiny_setup(scratch, "labels");
    const char *binary = command_binary(scratch), *wrapper = "trap '' XFSZ; echo $$ >pid; exec \"$@\"";
    const pid_t launcher = mpirun_start_any(
        scratch, ARGUMENTS("-n", "1", binary, ENDLESS, ":", "-n", "1", "sh", "-c", wrapper, "sh", binary, ENDLESS));
    while (!strstr(text_of(scratch, ".stderr"), "step 1/")) {
        assert_int_equal(waitpid(launcher, NULL, WNOHANG), 0);
        usleep(5000);
    }
    return (Job){launcher, (pid_t)strtol(text_of(scratch, "pid"), NULL, 10)};
}

static void assert_stopped_and_saved(Scratch *scratch, Outcome outcome)
{
    assert_said_once(outcome, 75, "stopped and saved");
    const int64_t logged = read_metric(scratch, "run", "step").count;
    assert_string_equal(outcome.out, text_format(&scratch->arena, "run/checkpoints/step_%06" PRId64 "\n", logged));
}

static void a_signal_to_one_rank_stops_all_with_a_checkpoint(void **state)
{
    const Job job = start_endless(*state);
    kill(job.second_rank, SIGTERM);
    assert_stopped_and_saved(*state, command_wait(*state, job.launcher));
}

static void sigusr1_to_the_launcher_stops_all_with_a_checkpoint(void **state)
{
    const Job job = start_endless(*state);
    kill(job.launcher, SIGUSR1);
    assert_stopped_and_saved(*state, command_wait(*state, job.launcher));
}

static void a_killed_rank_ends_the_job(void **state)
{
    const Job job = start_endless(*state);
    kill(job.second_rank, SIGKILL);
    const Outcome outcome = command_wait(*state, job.launcher);
    assert_int_equal(outcome.status % 128, SIGKILL);
    assert_null(strstr(outcome.err, "stop"));
    /* MPICH's launcher writes to stdout itself. */
    assert_null(strstr(outcome.out, "run/"));
    assert_string_equal(listing(*state, "run/checkpoints"), "");
}

static void a_rank_that_cannot_write_its_shard_leaves_no_checkpoint(void **state)
{
    const Job job = start_endless(*state);
    assert_int_equal(prlimit(job.second_rank, RLIMIT_FSIZE, &(struct rlimit){0, 0}, NULL), 0);
    kill(job.second_rank, SIGTERM);
    const Outcome outcome = command_wait(*state, job.launcher);
    assert_said_once(outcome, 1, "ftrain: rank 1: cannot save step", "File too large");
    assert_string_equal(outcome.out, "");
    assert_string_equal(listing(*state, "run/checkpoints"), ".partial");
}

static void an_error_that_all_ranks_meet_is_printed_once(void **state)
{
    tiny_setup(*state, NULL);
    assert_said_once(MPIRUN(*state, 3, "train", "tiny.yaml", "optim.weigth_decay=1"), 2, "ftrain: ", "unknown key");
    assert_said_once(MPIRUN(*state, 2, "train", "tiny.yaml", "optim={kind: sgd, lr: 1e30}", "train.steps=50"), 1,
                     "was skipped", "not finite for 10 steps");
}

static void what_only_the_first_rank_cannot_write_ends_all(void **state)
{
    tiny_setup(*state, NULL);
    assert_said_once(MPIRUN(*state, 2, "train", "tiny.yaml", "run.dir=tiny.yaml/run"), 1,
                     "ftrain: ", "Not a directory");
}

/* A file with holes, too large to be checked before it is used. One row has a token beyond the vocabulary. */
static void write_bad_tokens(Scratch *scratch, int64_t row)
{
    enum { ROWS = 1 << 22, TOKENS = 4 };
    const StoredTensor bad[] = {{"indices", DTYPE_I32, SHAPE(ROWS, 2, 2), NULL},
                                {"labels", DTYPE_U8, SHAPE(ROWS), NULL}};
    SafetensorsWriter writer;
    Error error;
    assert_ok(safetensors_create(&writer, scratch_path(scratch, "bad.safetensors"),
                                 (Contents){.tensors = bad, .count = 2}, &error),
              error);
    assert_ok(safetensors_write(&writer, 0, row * TOKENS, 1, &(int32_t){9}, &error), error);
    assert_ok(safetensors_write(&writer, 1, ROWS - 1, 1, &(uint8_t){1}, &error), error);
    assert_ok(safetensors_commit(&writer, &error), error);
    scratch_text(scratch, "gpt.yaml",
                 "run: {dir: run, threads: 1}\n"
                 "model: {kind: image_gpt, dim: 16, layers: 1, heads: 2, vocab: 6}\n"
                 "data: {kind: tensors, path: bad.safetensors, shuffle: false}\n"
                 "train: {batch: 2, steps: 9}\n");
}

static void a_bad_row_on_one_rank_ends_all_and_costs_no_step(void **state)
{
    write_bad_tokens(*state, 5); /* the second rank's row of the third batch */
    const Outcome outcome = MPIRUN(*state, 2, "train", "gpt.yaml", "parallel.data=zero2");
    assert_said_once(outcome, 2, "ftrain: rank 1: ", "row 5 has the token 9");
    assert_string_equal(outcome.out, "");
    assert_string_equal(listing(*state, "run/checkpoints"), "latest, step_000002");
}

static void a_bad_validation_row_on_one_rank_ends_all_without_a_score(void **state)
{
    write_bad_tokens(*state, 5);
    SHELL_OK(*state, "cp bad.safetensors held.safetensors");
    const Outcome trained =
        MPIRUN(*state, 2, "train", "gpt.yaml", "data.val_path=held.safetensors", "validate.every=1");
    assert_said_once(trained, 2, "ftrain: ", "row 5 has the token 9");
    assert_string_equal(listing(*state, "run/checkpoints"), "latest, step_000001");
    assert_int_equal(read_metric(*state, "run", "val_loss").count, 0);
    /* The banner says how large a batch is. Its last row is the second rank's. */
    const Outcome early = assert_failed(MPIRUN(*state, 2, "eval", "run"), 2, ", batch ");
    write_bad_tokens(*state, strtol(strstr(early.err, ", batch ") + strlen(", batch "), NULL, 10) - 1);
    SHELL_OK(*state, "cp bad.safetensors held.safetensors");
    const Outcome scored = MPIRUN(*state, 2, "eval", "run");
    assert_said_once(scored, 2, "ftrain: rank 1: ", "has the token 9");
    assert_string_equal(scored.out, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_signal_to_one_rank_stops_all_with_a_checkpoint),
        SCRATCH_TEST(sigusr1_to_the_launcher_stops_all_with_a_checkpoint),
        SCRATCH_TEST(a_killed_rank_ends_the_job),
        SCRATCH_TEST(a_rank_that_cannot_write_its_shard_leaves_no_checkpoint),
        SCRATCH_TEST(an_error_that_all_ranks_meet_is_printed_once),
        SCRATCH_TEST(what_only_the_first_rank_cannot_write_ends_all),
        SCRATCH_TEST(a_bad_row_on_one_rank_ends_all_and_costs_no_step),
        SCRATCH_TEST(a_bad_validation_row_on_one_rank_ends_all_without_a_score),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
