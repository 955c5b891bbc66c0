/* What may happen to a run that nobody watches: it is told to stop, stalls, is killed, or finds its files damaged.
 * KILLED_RUNS in the environment runs only the tests that kill, so many times each. */
#include "core/base/integer.h"
#include "core/io/checksums.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TINY "train", "tiny.yaml", "optim.ema=0.9", "checkpoint.every=2"
/* Each rank leaves its process's number in a file. */
#define KNOWN_RANKS(scratch, ranks)                                                                                    \
    "-n", ranks, "sh", "-c", "echo $$ >pid_${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; exec \"$@\"", "sh",                     \
        command_binary(scratch)

static pid_t rank_process(Scratch *scratch, int rank)
{
    return (pid_t)strtol(text_of(scratch, text_format(&scratch->arena, "pid_%d", rank)), NULL, 10);
}

static void a_time_limit_and_a_stop_file_each_end_a_launch(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, TINY, "run.dir=whole");
    assert_failed(FTRAIN(scratch, TINY, "run.time_limit=90"), 2, "run.time_limit", "90m");
    assert_failed(FTRAIN(scratch, TINY, "run.time_limit=0.000001s"), 75, "saved at step 1");
    scratch_text(scratch, "run/STOP", "");
    assert_failed(FTRAIN(scratch, TINY), 75, "saved at step 2");
    FTRAIN_OK(scratch, TINY, "run.time_limit=4h");
    assert_as_if_unbroken(scratch);
}

static void a_stop_file_cuts_a_preview_short_on_all_ranks(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    /* One picture, so that a rank has none to draw. The checkpoint gets its name while the preview is under way. */
    const pid_t launcher = mpirun_start(
        scratch, 2, ARGUMENTS(TINY, "preview={every: 2, count: 1, samplers: [{steps: 1e5}, {steps: 1e5}]}"));
    await_file(scratch, launcher, "run/checkpoints/step_000002", 0);
    scratch_text(scratch, "run/STOP", "");
    assert_said_once(command_wait(scratch, launcher), 75, "stopped and saved at step 2");
    assert_false(scratch_has(scratch, "run/previews/latest.png") || scratch_has(scratch, "run/STOP"));
}

static void a_stop_file_cuts_a_validation_short(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    scratch_text(scratch, "run/STOP", "");
    assert_failed(FTRAIN(scratch, TINY, "data.val_path=data.safetensors", "validate.every=1"), 75, "saved at step 1");
    assert_int_equal(read_metric(scratch, "run", "val_loss").count, 0);
}

static void a_stalled_rank_ends_the_job_and_the_wait_is_named(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const pid_t launcher =
        mpirun_start_any(scratch, ARGUMENTS(KNOWN_RANKS(scratch, "2"), "train", "tiny.yaml", "train.steps=1e9",
                                            "checkpoint.every=0", "preview.every=0", "run.stall_limit=1s"));
    await_file(scratch, launcher, "run/metrics.jsonl", 1);
    kill(rank_process(scratch, 1), SIGSTOP);
    const Outcome outcome = command_wait(scratch, launcher);
    assert_said_once(outcome, 1, "has stalled at step ", "run.stall_limit");
    assert_true(strstr(outcome.err, "for rank 1 in all_reduce") || strstr(outcome.err, "between the hosts"));
}

static void a_checksum_is_the_same_in_any_parts_and_follows_the_order(void **state)
{
    (void)state;
    static const char text[] = "one two six ten.!", swapped[] = "two one six ten.!";
    const uint64_t whole = checksum_part(0, text, 17);
    assert_int_equal(checksum_part(8, text + 8, 9) + checksum_part(0, text, 8), whole);
    assert_int_not_equal(checksum_part(0, swapped, 17), whole);
    /* Worked out in Python from the formula in docs/checkpoints.md. Stored checkpoints depend on it. */
    assert_int_equal(whole, 0x4454127b43abfc45U);
}

static void flip_bit(Scratch *scratch, const char *name, int64_t place)
{
    int64_t size = 0;
    char *bytes = scratch_read(scratch, scratch_path(scratch, name), &size);
    bytes[place % size] ^= 1;
    scratch_bytes(scratch, name, bytes, size);
}

static void a_flipped_bit_in_any_file_is_noticed_and_the_run_falls_back(void **state)
{
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    tiny_setup(scratch, "cond");
    FTRAIN_OK(scratch, TINY, "run.dir=whole");
    FTRAIN_OK(scratch, TINY);
    NameList files;
    Error error;
    assert_ok(folder_list(&files, arena, scratch_path(scratch, "run/checkpoints/latest"), &error), error);
    assert_int_equal(files.count, 7);
    for (int64_t i = 0; i < files.count; i++) {
        const char *name = files.items[i];
        flip_bit(scratch, path_join(arena, "run/checkpoints/step_000006", name), 9973 + i);
        assert_failed(FTRAIN(scratch, "sample", "run"), 2, "step_000006 is damaged", name);
        assert_failed(FTRAIN(scratch, "eval", "run"), 2, "step_000006 is damaged", name);
        assert_failed(FTRAIN(scratch, TINY, "run.dir=new", "--from", "run"), 2, "step_000006 is damaged", name);
        assert_failed(FTRAIN(scratch, TINY), 0, name, "falling back to step 4", "resuming from step 4");
        assert_as_if_unbroken(scratch);
    }
    assert_contains(listing(scratch, "run/checkpoints"), "step_000006, step_000006_damaged, step_000006_damaged_2");
    remove_path(scratch, "run/checkpoints/step_000006/ema.safetensors");
    flip_bit(scratch, "run/checkpoints/step_000004/model.safetensors", 9973);
    assert_said_once(MPIRUN(scratch, 2, TINY), 0, "falling back to step 4", "resuming from step 2");
}

static void kill_runs(Scratch *scratch, int ranks, int64_t usual_count)
{
    const char *asked = getenv("KILLED_RUNS");
    const char *const *alone = ARGUMENTS(TINY, "train.steps=20", "preview.every=7");
    const char *const *job =
        ARGUMENTS(KNOWN_RANKS(scratch, "4"), TINY, "train.steps=20", "preview.every=7", "parallel={data: fsdp, tp: 2}");
#define LAUNCH() (ranks == 1 ? command_start(scratch, alone) : mpirun_start_any(scratch, job))
    tiny_setup(scratch, "labels");
    edit_text(scratch, "tiny.yaml", "sample:", "preview: {count: 2, samplers: [{steps: 2}]}\nsample:");
    assert_failed(command_wait(scratch, LAUNCH()), 0, "");
    assert_int_equal(rename(scratch_path(scratch, "run"), scratch_path(scratch, "whole")), 0);
    const int64_t logged = (int64_t)strlen(text_of(scratch, "whole/metrics.jsonl"));
    unsigned seed = 1;
    /* A run that finishes before the signal comes does not count. */
    for (int64_t left = asked ? strtol(asked, NULL, 10) : usual_count; left > 0; remove_path(scratch, "run")) {
        const pid_t launch = LAUNCH();
        await_file(scratch, launch, "run/metrics.jsonl", rand_r(&seed) % logged);
        usleep((useconds_t)(rand_r(&seed) % 5000));
        if (!process_has_ended(launch))
            kill(ranks == 1 ? launch : rank_process(scratch, rand_r(&seed) % ranks), SIGKILL);
        left -= command_wait(scratch, launch).status != 0;
        const Outcome resumed = assert_failed(command_wait(scratch, LAUNCH()), 0, "");
        assert_null(strstr(resumed.err, "damaged"));
        assert_as_if_unbroken(scratch);
    }
#undef LAUNCH
}

static void a_run_killed_at_any_moment_ends_as_an_unbroken_one(void **state)
{
    kill_runs(*state, 1, 5);
}

static void so_does_one_killed_on_four_ranks(void **state)
{
    kill_runs(*state, 4, 1);
}

static void one_ranks_infinite_gradient_skips_the_update_on_all(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    float images[4 * TINY_PIXELS] = {0};
    images[3 * TINY_PIXELS] = 3e38F; /* the second rank's row of the second batch */
    scratch_tensors(scratch, "data.safetensors",
                    &(StoredTensor){"images", DTYPE_F32, SHAPE(4, 3, TINY_SIDE, TINY_SIDE), images}, 1);
    assert_said_once(MPIRUN(scratch, 2, TINY, "train={batch: 2, steps: 3}", "data.shuffle=false", "parallel.data=fsdp",
                            "checkpoint.every=1"),
                     0, "step 2 was skipped");
    static const char *const files[] = {"model.safetensors", "optimizer.safetensors", "ema.safetensors"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        const char *second = path_join(&scratch->arena, "run/checkpoints/step_000002", files[i]);
        assert_true(same_bytes(scratch, path_join(&scratch->arena, "run/checkpoints/step_000001", files[i]), second));
        assert_false(same_bytes(scratch, path_join(&scratch->arena, "run/checkpoints/step_000003", files[i]), second));
    }
    assert_true(isfinite(read_metric(scratch, "run", "loss").items[2]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_time_limit_and_a_stop_file_each_end_a_launch),
        SCRATCH_TEST(a_stop_file_cuts_a_preview_short_on_all_ranks),
        SCRATCH_TEST(a_stop_file_cuts_a_validation_short),
        SCRATCH_TEST(a_stalled_rank_ends_the_job_and_the_wait_is_named),
        cmocka_unit_test(a_checksum_is_the_same_in_any_parts_and_follows_the_order),
        SCRATCH_TEST(a_flipped_bit_in_any_file_is_noticed_and_the_run_falls_back),
        SCRATCH_TEST(a_run_killed_at_any_moment_ends_as_an_unbroken_one),
        SCRATCH_TEST(so_does_one_killed_on_four_ranks),
        SCRATCH_TEST(one_ranks_infinite_gradient_skips_the_update_on_all),
    };
    if (getenv("KILLED_RUNS"))
        cmocka_set_test_filter("*killed*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
