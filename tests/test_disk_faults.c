/* Disks that fail, fill up or are slow cost no more than the steps since the last checkpoint. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Few tensors, so few writes. Its save of step 2 overlaps step 3, and prunes that of step 1. */
static Scratch *set_up(void **state)
{
    scratch_text(*state, "a.yaml",
                 "run: {dir: run, threads: 1, device: cpu}\n"
                 "model: {kind: logistic}\n"
                 "data: {kind: synthetic, shape: [1, 5, 7], count: 17}\n"
                 "train: {batch: 4, steps: 3}\n"
                 "checkpoint: {every: 2, keep: 1}\n");
    FTRAIN_OK(*state, "train", "a.yaml", "run.dir=whole");
    return *state;
}

/* Leaves "run" as it is after one step. */
static void rewind_run(Scratch *scratch)
{
    if (!scratch_has(scratch, "begun"))
        assert_failed(FTRAIN(scratch, "train", "a.yaml", "run.dir=begun", "run.time_limit=0.000001s"), 75, "step 1");
    if (scratch_has(scratch, "run"))
        remove_path(scratch, "run");
    const pid_t copy = process_start(scratch, ARGUMENTS("cp"), ARGUMENTS("-a", "begun", "run"));
    assert_int_equal(command_wait(scratch, copy).status, 0);
}

#define ON_DISK(scratch, how) PRELOADED(scratch, "disk.so"), how, command_binary(scratch), "train", "a.yaml"

static Outcome train_on(Scratch *scratch, const char *variable, int value)
{
    const char *how = text_format(&scratch->arena, "%s=%d", variable, value);
    return command_wait(scratch, process_start(scratch, ARGUMENTS(ON_DISK(scratch, how)), ARGUMENTS(NULL)));
}

static void assert_recovers(Scratch *scratch)
{
    const Outcome outcome = train_on(scratch, "DISK_FAIL_AT", 0);
    assert_int_equal(outcome.status, 0);
    assert_true(strstr(outcome.err, "resuming from step") || strstr(outcome.err, "already finished"));
    assert_null(strstr(outcome.err, "damaged"));
    assert_same_files(scratch, "run/checkpoints/latest", "whole/checkpoints/latest");
    assert_int_equal(read_metric(scratch, "run", "loss").count, 3);
}

/* Returns false once the disk has found nothing to refuse. */
static bool try_fault(Scratch *scratch, const char *variable, int value, const char *cause)
{
    rewind_run(scratch);
    const Outcome outcome = train_on(scratch, variable, value);
    if (!strstr(outcome.err, "disk: refused")) {
        assert_int_equal(outcome.status, 0);
        return false;
    }
    /* What is only for watching the run may fail with a warning. */
    assert_failed(outcome, strstr(outcome.err, "warning") && outcome.status == 0 ? 0 : 1, cause, "run");
    assert_recovers(scratch);
    return true;
}

static void any_failed_write_sync_or_rename_is_named_and_loses_no_checkpoint(void **state)
{
    Scratch *scratch = set_up(state);
    int call = 1;
    while (try_fault(scratch, "DISK_FAIL_AT", call, "Input/output error"))
        call++;
    print_message("%d calls were failed\n", call - 1);
    assert_true(call > 50);
}

static void a_disk_that_fills_is_named_and_loses_no_checkpoint(void **state)
{
    Scratch *scratch = set_up(state);
    int room = 1;
    while (try_fault(scratch, "DISK_ROOM", room, "No space left on device"))
        room += 1999 + room / 4;
    assert_true(room > 8000);
}

static void no_checkpoint_is_named_or_pruned_for_one_that_was_stored_wrongly(void **state)
{
    Scratch *scratch = set_up(state);
    int call = 1, saved_again = 0;
    for (;; call++) {
        rewind_run(scratch);
        const Outcome outcome = train_on(scratch, "DISK_SPOIL_AT", call);
        if (!strstr(outcome.err, "disk: spoilt"))
            break;
        saved_again += outcome.status == 0 && strstr(outcome.err, "saving again");
        SHELL_OK(scratch, "for saved in run/checkpoints/step_*; do $ftrain export $saved out.safetensors; done");
    }
    assert_true(saved_again > 10);
}

static void a_disk_that_spoils_every_save_ends_the_run_and_leaves_the_earlier_ones(void **state)
{
    Scratch *scratch = set_up(state);
    rewind_run(scratch);
    const char *before = fingerprint(scratch, "run/checkpoints");
    assert_failed(train_on(scratch, "DISK_SPOIL_FROM", 1000), 1, "saving again", "the disk of run loses data");
    assert_string_equal(fingerprint(scratch, "run/checkpoints"), before);
    assert_recovers(scratch);
}

static void too_little_room_is_noticed_before_the_first_step(void **state)
{
    Scratch *scratch = set_up(state);
    assert_failed(train_on(scratch, "DISK_FREE", 100), 1, "a checkpoint takes", "100 bytes", "make room");
    assert_false(scratch_has(scratch, "run/metrics.jsonl"));
    int64_t weights = 0;
    scratch_read(scratch, scratch_path(scratch, "whole/checkpoints/latest/model.safetensors"), &weights);
    assert_failed(train_on(scratch, "DISK_FREE", 3 * (int)weights), 0, "too little for the 2 checkpoints");
}

static void training_goes_on_while_a_snapshot_is_written(void **state)
{
    Scratch *scratch = set_up(state);
    FTRAIN_OK(scratch, "train", "a.yaml", "run.dir=paused", "checkpoint={overlap: false, keep: all}");
    rewind_run(scratch);
    scratch_text(scratch, "hold", "");
    const pid_t process =
        process_start(scratch, ARGUMENTS(ON_DISK(scratch, "DISK_HOLD=hold")), ARGUMENTS("checkpoint.keep=2"));
    while (!strstr(text_of(scratch, "run/metrics.jsonl"), "\"step\": 3")) {
        assert_int_equal(waitpid(process, NULL, WNOHANG), 0);
        usleep(1000);
    }
    const char *meanwhile = listing(scratch, "run/checkpoints");
    remove_path(scratch, "hold");
    assert_int_equal(command_wait(scratch, process).status, 0);
    assert_string_equal(meanwhile, ".partial, latest, step_000001");
    assert_true(same_bytes(scratch, "run/checkpoints/step_000002/model.safetensors",
                           "paused/checkpoints/step_000002/model.safetensors"));
    assert_true(same_bytes(scratch, "run/checkpoints/step_000002/optimizer.safetensors",
                           "paused/checkpoints/step_000002/optimizer.safetensors"));
}

static void a_slow_save_is_no_stall(void **state)
{
    Scratch *scratch = set_up(state);
    const pid_t launcher = mpirun_start_any(
        scratch, ARGUMENTS("-n", "1", command_binary(scratch), "train", "a.yaml", "run.stall_limit=1.5s", ":", "-n",
                           "1", ON_DISK(scratch, "DISK_SLOW=2000"), "run.stall_limit=1.5s"));
    assert_failed(command_wait(scratch, launcher), 0, "disk: slow");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_failed_write_sync_or_rename_is_named_and_loses_no_checkpoint),
        SCRATCH_TEST(a_disk_that_fills_is_named_and_loses_no_checkpoint),
        SCRATCH_TEST(no_checkpoint_is_named_or_pruned_for_one_that_was_stored_wrongly),
        SCRATCH_TEST(a_disk_that_spoils_every_save_ends_the_run_and_leaves_the_earlier_ones),
        SCRATCH_TEST(too_little_room_is_noticed_before_the_first_step),
        SCRATCH_TEST(training_goes_on_while_a_snapshot_is_written),
        SCRATCH_TEST(a_slow_save_is_no_stall),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
