/* Stopping and carrying on, and the refusals that keep a run from being overwritten or turned into another. */
#include "cmd/train/stop.h"
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRAIN(scratch, ...) FTRAIN(scratch, "train", "tiny.yaml", __VA_ARGS__)
#define TRAIN_OK(scratch, ...) FTRAIN_OK(scratch, "train", "tiny.yaml", __VA_ARGS__)
/* All that a checkpoint has to carry: the place in the data, flips, moments, the EMA and its warm-up. */
#define STATEFUL "data.flip=true", "optim={ema: 0.9, clip: 1}", "schedule.warmup=3", "checkpoint.every=2"

static void the_same_command_resumes_mid_epoch_to_the_same_bytes(void **state)
{
    static const char *const variants[] = {"run.precision=fp32", "run.precision=bf16", "train.micro_batch=3",
                                           "optim={kind: sgd, momentum: 0.9}"};
    Scratch *scratch = *state;
    tiny_setup(scratch, "cond");
    for (int i = 0; i < COUNT_OF(variants); i++) {
        TRAIN_OK(scratch, STATEFUL, variants[i], "schedule.warmdown=3", "run.dir=whole");
        TRAIN_OK(scratch, STATEFUL, variants[i], "schedule.warmdown=3");
        /* What a crash in the last save leaves: half a folder, a stale link, and metrics that run ahead. */
        remove_path(scratch, "run/checkpoints/step_000006");
        scratch_text(scratch, "run/checkpoints/.partial/model.safetensors.partial", "half");
        scratch_text(scratch, "run/metrics.jsonl",
                     text_format(&scratch->arena, "%s{\"step\": ", text_of(scratch, "run/metrics.jsonl")));
        assert_failed(TRAIN(scratch, STATEFUL, variants[i], "schedule.warmdown=3"), 0, "resuming from step 4");
        assert_as_if_unbroken(scratch);
        assert_string_equal(listing(scratch, "run/checkpoints"), listing(scratch, "whole/checkpoints"));
        remove_path(scratch, "run");
        remove_path(scratch, "whole");
    }
}

/* Starts a run that would never end, and waits until it has saved. */
static pid_t start_endless(Scratch *scratch)
{
    const pid_t process = command_start(scratch, ARGUMENTS("train", "tiny.yaml", STATEFUL, "train.steps=1e9"));
    while (!scratch_has(scratch, "run/checkpoints/latest")) {
        assert_int_equal(waitpid(process, NULL, WNOHANG), 0);
        usleep(500);
    }
    return process;
}

static void a_signalled_or_killed_run_resumes_to_the_same_bytes(void **state)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGKILL};
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    for (int i = 0; i < COUNT_OF(signals); i++) {
        const pid_t process = start_endless(scratch);
        kill(process, signals[i]);
        const Outcome outcome = command_wait(scratch, process);
        const int64_t logged = read_metric(scratch, "run", "step").count;
        assert_int_equal(outcome.status, signals[i] == SIGKILL ? 128 + SIGKILL : 75);
        if (signals[i] != SIGKILL)
            assert_string_equal(outcome.out,
                                text_format(&scratch->arena, "run/checkpoints/step_%06" PRId64 "\n", logged));
        const char *steps = text_format(&scratch->arena, "train.steps=%" PRId64, logged + 3);
        TRAIN_OK(scratch, STATEFUL, steps, "--resume");
        TRAIN_OK(scratch, STATEFUL, steps, "run.dir=whole");
        assert_as_if_unbroken(scratch);
        remove_path(scratch, "run");
        remove_path(scratch, "whole");
    }
}

static void a_later_signal_quits_at_once(void **state)
{
    (void)state;
    const pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        stop_listen();
        kill(getpid(), SIGINT);
        for (int i = 0; i < 1000; i++) {
            usleep(20000);
            if (stop_requested())
                kill(getpid(), SIGTERM);
        }
        _exit(0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static void two_launches_cannot_share_a_folder(void **state)
{
    tiny_setup(*state, NULL);
    const pid_t first = start_endless(*state);
    const Outcome second = TRAIN(*state, "--resume");
    kill(first, SIGKILL);
    command_wait(*state, first);
    assert_failed(second, 2, "another ftrain is training in run");
}

static void a_finished_run_says_so_and_stays_as_it_is(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN_OK(*state, "--resume");
    const char *metrics = text_of(*state, "run/metrics.jsonl");
    assert_failed(TRAIN(*state, "optim.lr=2e-2", "data.path=./data.safetensors"), 0, "already finished, at step 6");
    assert_failed(FTRAIN(*state, "train", "run/config.yaml"), 0, "already finished");
    assert_failed(TRAIN(*state, "--resume", "train.steps=2"), 0, "already finished");
    assert_string_equal(text_of(*state, "run/metrics.jsonl"), metrics);
}

static void settings_that_change_the_result_need_resume(void **state)
{
    static const struct {
        const char *override, *listed;
    } cases[] = {{"optim.lr=0.5", "optim.lr: 0.02 -> 0.5"},        {"data.shuffle=no", "data.shuffle: true -> false"},
                 {"schedule.warmup=1", "schedule.warmup: 0 -> 1"}, {"run.seed=1", "run.seed: 0 -> 1"},
                 {"train.batch=2", "train.batch: 4 -> 2"},         {"train.steps=8", "train.steps: 6 -> 8"},
                 {"train.epochs=8", "train.epochs: null -> 8.0"},  {"train.init=other", "train.init: null -> other"}};
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    TRAIN_OK(scratch, "checkpoint.every=4");
    remove_path(scratch, "run/checkpoints/step_000006");
    const char *config = text_of(scratch, "run/config.yaml"), *metrics = text_of(scratch, "run/metrics.jsonl");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_failed(TRAIN(scratch, cases[i].override), 2, cases[i].listed, "new run.dir", "--resume");
    assert_failed(TRAIN(scratch, "model.rope_base=7", "--resume"), 2, "different model", "model.rope_base");
    assert_string_equal(text_of(scratch, "run/config.yaml"), config);
    assert_string_equal(text_of(scratch, "run/metrics.jsonl"), metrics);

    TRAIN_OK(scratch, "run={precision: bf16, threads: 2}", "train={micro_batch: 1, recompute: block}",
             "preview.every=5");
    TRAIN_OK(scratch, "--resume", "train.steps=8", "optim={kind: sgd, lr: 0.5, ema: 0.5}");
    assert_true(read_metric(scratch, "run", "lr").items[7] == 0.5);
}

static void a_run_without_a_checkpoint_is_still_protected(void **state)
{
    tiny_setup(*state, NULL);
    TRAIN_OK(*state, "train.steps=3");
    remove_path(*state, "run/checkpoints");
    assert_failed(TRAIN(*state, "train.steps=2"), 2, "train.steps: 3 -> 2");
    TRAIN_OK(*state, "train.steps=2", "--resume");
    assert_int_equal(read_metric(*state, "run", "step").count, 2);
}

static void a_folder_of_other_files_is_not_taken_over(void **state)
{
    tiny_setup(*state, NULL);
    scratch_text(*state, "run/config.yaml", "# someone's own\n");
    assert_failed(TRAIN(*state, "--resume"), 2, "run is not a run folder");
    assert_string_equal(listing(*state, "run"), "config.yaml");
    remove_path(*state, "run/config.yaml");
    TRAIN_OK(*state, "train.steps=1");
}

static void data_that_has_changed_is_refused(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    TRAIN_OK(scratch, "train.steps=6");
    tiny_data(scratch, "data.safetensors", "labels", TINY_ROWS, 6);
    assert_failed(TRAIN(scratch, "--resume", "train.steps=8"), 2, "[3, 6, 6]", "[3, 4, 4]");
    tiny_data(scratch, "data.safetensors", "labels", 2, TINY_SIDE);
    assert_failed(TRAIN(scratch, "--resume", "train.steps=8"), 2, "2 classes");
    tiny_data(scratch, "data.safetensors", "labels", 12, TINY_SIDE);
    assert_failed(TRAIN(scratch, "train.steps=6"), 2, "has 12 rows, but had 10", "--resume");
    TRAIN_OK(scratch, "--resume", "train.steps=8");
}

static void a_resume_keeps_what_auto_chose_on_the_same_hardware(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    assert_failed(TRAIN(scratch, "train.steps=1"), 0, "micro-batch 4");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"micro_batch\": 4", "\"micro_batch\": 2");
    assert_failed(TRAIN(scratch, "train.steps=2", "--resume"), 0, "micro-batch 2");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"cores\": ", "\"cores\": 1000");
    assert_failed(TRAIN(scratch, "train.steps=3", "--resume"), 0, "micro-batch 4");
}

static void from_carries_a_checkpoint_on_in_a_new_folder(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "cond");
    TRAIN_OK(scratch, STATEFUL, "run.dir=whole");
    TRAIN_OK(scratch, STATEFUL, "--from", "whole/checkpoints/step_000002");
    assert_same_files(scratch, "run/checkpoints/latest", "whole/checkpoints/latest");
    assert_int_equal(read_metric(scratch, "run", "step").items[0], 3);
    assert_failed(TRAIN(scratch, STATEFUL, "--from=whole/checkpoints/step_000002"), 0, "already finished");
    assert_failed(TRAIN(scratch, STATEFUL, "--from", "run/checkpoints/step_000004"), 2, "give a new run.dir");
    assert_failed(TRAIN(scratch, "--from", "whole", "run.dir=new"), 2, "raise train.steps");
    assert_failed(TRAIN(scratch, "--from", "whole", "run.dir=new", "model.dim=32"), 2, "model.dim: 16 -> 32");
    assert_false(scratch_has(scratch, "new"));
}

static void a_damaged_or_newer_checkpoint_is_refused(void **state)
{
    static const char *const files[] = {"model.safetensors", "optimizer.safetensors", "ema.safetensors",
                                        "attributes.safetensors", "checkpoint.json"};
    Scratch *scratch = *state;
    tiny_setup(scratch, "cond");
    for (int i = 0; i < COUNT_OF(files); i++) {
        TRAIN_OK(scratch, STATEFUL, "train.steps=1");
        cut_in_half(scratch, path_join(&scratch->arena, "run/checkpoints/step_000001", files[i]));
        assert_failed(TRAIN(scratch, STATEFUL, "--resume"), 2, "step_000001", files[i]);
        assert_contains(text_of(scratch, "run/config.yaml"), "  steps: 1\n");
        remove_path(scratch, "run");
    }
    TRAIN_OK(scratch, "train.steps=1");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"rows\": 10", "\"rows\": -1");
    assert_failed(FTRAIN(scratch, "sample", "run"), 2, "impossible value");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"format\": 1", "\"format\": 99");
    assert_failed(TRAIN(scratch, "--resume"), 2, "format version 99", "newer ftrain");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_same_command_resumes_mid_epoch_to_the_same_bytes),
        SCRATCH_TEST(a_signalled_or_killed_run_resumes_to_the_same_bytes),
        SCRATCH_TEST(a_later_signal_quits_at_once),
        SCRATCH_TEST(two_launches_cannot_share_a_folder),
        SCRATCH_TEST(a_finished_run_says_so_and_stays_as_it_is),
        SCRATCH_TEST(settings_that_change_the_result_need_resume),
        SCRATCH_TEST(a_run_without_a_checkpoint_is_still_protected),
        SCRATCH_TEST(a_folder_of_other_files_is_not_taken_over),
        SCRATCH_TEST(data_that_has_changed_is_refused),
        SCRATCH_TEST(a_resume_keeps_what_auto_chose_on_the_same_hardware),
        SCRATCH_TEST(from_carries_a_checkpoint_on_in_a_new_folder),
        SCRATCH_TEST(a_damaged_or_newer_checkpoint_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
