/* Data files and caches that are cut, rewritten or damaged, before a run or under it. */
#include "cmd/common/process.h"
#include "tests/support/tiny.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ENDLESS "train", "tiny.yaml", "train.steps=1e9", "preview.every=0", "checkpoint.every=0", "run.time_limit=30s"
#define PHOTOS "tiny.yaml", "model.kind=logistic", "data={kind: images, path: photos, cache: cache}"

static void a_small_set_is_in_memory_and_outlives_its_file(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    const pid_t process = command_start(scratch, ARGUMENTS(ENDLESS));
    await_file(scratch, process, "run/metrics.jsonl", 1);
    assert_int_equal(truncate(scratch_path(scratch, "data.safetensors"), 0), 0);
    await_file(scratch, process, "run/metrics.jsonl", (int64_t)strlen(text_of(scratch, "run/metrics.jsonl")) + 20000);
    kill(process, SIGTERM);
    assert_int_equal(command_wait(scratch, process).status, 75);
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=whole", "preview.every=0",
              text_format(&scratch->arena, "train.steps=%d", (int)read_metric(scratch, "run", "step").count));
    assert_true(
        same_bytes(scratch, "run/checkpoints/latest/model.safetensors", "whole/checkpoints/latest/model.safetensors"));
}

static void overwrite(Scratch *scratch, const char *name, long offset)
{
    FILE *file = fopen(scratch_path(scratch, name), "r+e");
    assert_true(file && fseek(file, offset, offset < 0 ? SEEK_END : SEEK_SET) == 0);
    fputs("damage", file);
    assert_int_equal(fclose(file), 0);
}

static void a_large_set_that_is_rewritten_ends_the_run_with_its_steps_saved(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    tiny_data(scratch, "data.safetensors", NULL, 700000, TINY_SIDE);
    const pid_t process = command_start(scratch, ARGUMENTS(ENDLESS));
    await_file(scratch, process, "run/metrics.jsonl", 1);
    overwrite(scratch, "data.safetensors", -100);
    assert_failed(command_wait(scratch, process), 2, "data.safetensors has changed since it was opened");
    assert_failed(FTRAIN(scratch, "sample", "run"), 0,
                  text_format(&scratch->arena, "step %d:", (int)read_metric(scratch, "run", "step").count));
}

static Scratch *with_photos(void **state)
{
    tiny_setup(*state, NULL);
    SHELL_OK(*state, "for class in cat dog; do $ftrain data tiny.yaml --out photos/$class/; done");
    return *state;
}

static void a_cache_that_is_damaged_anywhere_is_made_again(void **state)
{
    Scratch *scratch = with_photos(state);
    FTRAIN_OK(scratch, "data", PHOTOS, "data.size=4");
    const char *cache = path_join(&scratch->arena, "cache", listing(scratch, "cache")),
               *whole = fingerprint(scratch, "cache");
    int64_t size = 0;
    const char *bytes = scratch_read(scratch, scratch_path(scratch, cache), &size);
    for (int64_t at = strstr(bytes + 8, "cat") - bytes; at < size; at += 97) {
        char *damaged = arena_copy(&scratch->arena, bytes, (size_t)size);
        damaged[at] ^= 1;
        scratch_bytes(scratch, cache, damaged, size);
        assert_failed(FTRAIN(scratch, "data", PHOTOS, "data.size=4"), 0, "decoded again");
        assert_string_equal(fingerprint(scratch, "cache"), whole);
    }
}

static void a_large_cache_is_checked_as_it_is_read(void **state)
{
    Scratch *scratch = with_photos(state);
    FTRAIN_OK(scratch, "data", PHOTOS, "data.size=768");
    const char *cache = path_join(&scratch->arena, "cache", listing(scratch, "cache"));
    overwrite(scratch, cache, 5 * 3 * 768 * 768);
    assert_failed(FTRAIN(scratch, "train", PHOTOS, "data.size=768", "data.shuffle=false", "optim.lr=0"), 2, "row 4 of",
                  cache, "is damaged");
    assert_string_equal(listing(scratch, "run/checkpoints"), "latest, step_000001");
}

static void a_file_that_shrinks_under_a_mapping_is_named(void **state)
{
    Scratch *scratch = *state;
    const char *path = scratch_text(scratch, "weights", "soon gone");
    scratch_text(scratch, ".stdout", "");
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        Mapping file;
        process_prepare();
        const bool cut = freopen(scratch_path(scratch, ".stderr"), "w", stderr) && file_map(&file, path, &(Error){0}) &&
                         truncate(path, 0) == 0;
        setbuf(stderr, NULL);
        _exit(cut ? file.bytes[0] : 0);
    }
    assert_failed(command_wait(scratch, child), 1, "was cut short", "/weights");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_small_set_is_in_memory_and_outlives_its_file),
        SCRATCH_TEST(a_large_set_that_is_rewritten_ends_the_run_with_its_steps_saved),
        SCRATCH_TEST(a_cache_that_is_damaged_anywhere_is_made_again),
        SCRATCH_TEST(a_large_cache_is_checked_as_it_is_read),
        SCRATCH_TEST(a_file_that_shrinks_under_a_mapping_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
