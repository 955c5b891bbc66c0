/* Jobs whose ranks are each a client of NFS with caches of its own: see tests/disk/library/nfs.c. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/tiny.h"

#include <string.h>
#include <time.h>

#define CLIENT(scratch, variable) PRELOADED(scratch, "nfs.so"), variable, command_binary(scratch)
#define SAVING "train", "tiny.yaml", "model.layers=2", "optim.ema=0.9", "checkpoint={every: 1, keep: all}"
#define ENDLESS "train", "tiny.yaml", "train.steps=1e9", "preview.every=0", "checkpoint.every=0", "run.time_limit=30s"
#define ON_TWO_CLIENTS(scratch, variable, ...)                                                                         \
    command_wait(scratch, mpirun_start_any(scratch, ARGUMENTS("-n", "2", CLIENT(scratch, variable), __VA_ARGS__)))
#define START_CLIENT(scratch, variable, ...)                                                                           \
    process_start(scratch, ARGUMENTS(CLIENT(scratch, variable)), ARGUMENTS(__VA_ARGS__))

static void assert_same_checkpoints(Scratch *scratch)
{
    assert_string_equal(listing(scratch, "run/checkpoints"), listing(scratch, "whole/checkpoints"));
    SHELL_OK(scratch, "diff -r run/checkpoints whole/checkpoints; rm -r run whole");
}

static void every_layout_stores_the_bytes_that_it_does_on_a_local_disk(void **state)
{
    static const char *const layouts[] = {"parallel.data=ddp", "parallel.data=fsdp", "parallel.tp=2", "parallel.pp=2"};
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        MPIRUN_OK(scratch, 2, SAVING, layouts[i], "run.dir=whole");
        assert_null(strstr(assert_failed(ON_TWO_CLIENTS(scratch, "NFS=1", SAVING, layouts[i]), 0, "").err, "warning"));
        assert_same_checkpoints(scratch);
    }
}

static void ranks_take_turns_where_clients_write_whole_pages(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    MPIRUN_OK(scratch, 2, SAVING, "parallel.tp=2", "checkpoint.overlap=false", "run.dir=whole");
    assert_said_once(ON_TWO_CLIENTS(scratch, "NFS_WHOLE_PAGES=1", SAVING, "parallel.tp=2", "checkpoint.overlap=false"),
                     0, "one rank at a time");
    assert_same_checkpoints(scratch);
    assert_said_once(ON_TWO_CLIENTS(scratch, "NFS_WHOLE_PAGES=1", SAVING, "parallel.tp=2", "checkpoint.keep=1"), 0,
                     "one rank at a time");
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000006");
    FTRAIN_OK(scratch, "export", "run", "out.safetensors");
}

static void another_client_is_refused_and_can_stop_the_run(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const pid_t first = START_CLIENT(scratch, "NFS=1", ENDLESS);
    await_file(scratch, first, "run/metrics.jsonl", 2000);
    const Outcome second = command_wait(scratch, START_CLIENT(scratch, "NFS=1", ENDLESS, "run.time_limit=1s"));
    scratch_text(scratch, "run/STOP", "");
    const time_t asked = time(NULL);
    assert_int_equal(command_wait(scratch, first).status, 75);
    assert_true(time(NULL) - asked < 20); /* and so not by its time limit */
    assert_failed(second, 2, text_format(&scratch->arena, "another ftrain is training in run, as process %d", first));
    assert_string_equal(listing(scratch, "run"), "checkpoints, config.yaml, metrics.jsonl, report.html");
}

static void a_checkpoint_that_a_reader_holds_open_is_pruned_later(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    const pid_t run = START_CLIENT(scratch, "NFS_IN_USE=model.safetensors", SAVING, "checkpoint.keep=1");
    assert_null(strstr(assert_failed(command_wait(scratch, run), 0, "").err, "warning"));
    assert_string_equal(listing(scratch, "run/checkpoints"), ".partial, latest, step_000006");
    FTRAIN_OK(scratch, SAVING, "--resume", "train.steps=7");
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000006, step_000007");
}

static void one_client_finds_the_cache_that_another_made(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    FTRAIN_OK(scratch, "data", "tiny.yaml", "--out", "photos/");
    assert_failed(ON_TWO_CLIENTS(scratch, "NFS=1", "train", "tiny.yaml",
                                 "data={kind: images, path: photos, size: 4, cache: new/cache}"),
                  0, "10 rows");
    assert_null(strchr(listing(scratch, "new/cache"), ','));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_layout_stores_the_bytes_that_it_does_on_a_local_disk),
        SCRATCH_TEST(ranks_take_turns_where_clients_write_whole_pages),
        SCRATCH_TEST(another_client_is_refused_and_can_stop_the_run),
        SCRATCH_TEST(a_checkpoint_that_a_reader_holds_open_is_pruned_later),
        SCRATCH_TEST(one_client_finds_the_cache_that_another_made),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
