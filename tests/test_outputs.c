/* The rule for outputs: what each command replaces, and what it leaves unless it is forced. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <string.h>

/* Each writes the file whose name follows. */
static const struct {
    const char *command, *ending;
    int kind;
} writers[] = {
    {"export run ", ".safetensors", 0},
    {"sample run --out ", ".safetensors", 1},
    {"data tiny.yaml --out ", ".safetensors", 2},
    {"sample run --out ", ".png", 3},
    {"sample run --count 1 --out ", ".png", 3},
    {"data tiny.yaml --out ", ".png", 3},
    {"sample run --out ", ".jpg", 4},
    {"sample run --count 1 --out ", ".jpg", 4},
};

static Scratch *trained(void **state)
{
    tiny_setup(*state, "labels");
    FTRAIN_OK(*state, "train", "tiny.yaml");
    return *state;
}

static Outcome write_with(Scratch *scratch, int writer, const char *stem, const char *flags)
{
    return SHELL(scratch, text_format(&scratch->arena, "$ftrain %s%s%s %s", writers[writer].command, stem,
                                      writers[writer].ending, flags));
}

/* The command is refused for this reason, and the path is as it was. */
static void assert_spares(Scratch *scratch, const char *command, const char *path, const char *reason)
{
    const char *before = fingerprint(scratch, path);
    assert_failed(SHELL(scratch, text_format(&scratch->arena, "$ftrain %s", command)), 2, reason, "--force");
    assert_string_equal(fingerprint(scratch, path), before);
}

static void each_replaces_its_own_kind_and_no_other(void **state)
{
    Scratch *scratch = trained(state);
    for (int first = 0; first < COUNT_OF(writers); first++) {
        for (int second = 0; second < COUNT_OF(writers); second++) {
            if (!text_equal(writers[first].ending, writers[second].ending))
                continue;
            assert_failed(write_with(scratch, first, "out", "--force"), 0, "");
            assert_failed(write_with(scratch, second, "out", ""), writers[first].kind == writers[second].kind ? 0 : 2,
                          "");
        }
    }
}

static void a_strangers_file_goes_only_by_force_and_a_pipe_never(void **state)
{
    Scratch *scratch = trained(state);
    for (int i = 0; i < COUNT_OF(writers); i++) {
        const char *name = text_format(&scratch->arena, "out%s", writers[i].ending);
        const char *download = text_format(&scratch->arena, "%s.partial", name);
        scratch_text(scratch, name, "a year's work");
        scratch_text(scratch, download, "a download");
        assert_failed(write_with(scratch, i, "out", ""), 2, name, "exists, and is not", "--force");
        assert_string_equal(text_of(scratch, name), "a year's work");
        assert_failed(write_with(scratch, i, "out", "--force"), 0, "");
        assert_string_not_equal(text_of(scratch, name), "a year's work");
        assert_string_equal(text_of(scratch, download), "a download");
        scratch_text(scratch, name, "");
        assert_failed(write_with(scratch, i, "out", ""), 0, "");
        SHELL_OK(scratch, text_format(&scratch->arena, "rm -f pipe.*; mkfifo pipe%s", writers[i].ending));
        assert_failed(write_with(scratch, i, "pipe", "--force"), 2, "a pipe or a device");
        SHELL_OK(scratch, "test -p pipe.*");
    }
}

static void inputs_and_checkpoints_are_spared_under_any_name(void **state)
{
    Scratch *scratch = trained(state);
    assert_spares(scratch, "export run ./data.safetensors", "data.safetensors", "is an input");
    assert_spares(scratch, "export run run/checkpoints/latest/ema.safetensors", "run", "a part of a checkpoint");
    SHELL_OK(scratch, "ln -s run/checkpoints/latest/model.safetensors link.safetensors");
    assert_spares(scratch, "export run link.safetensors", "run", "is in a checkpoint");
    SHELL_OK(scratch,
             "$ftrain export run base.safetensors; $ftrain train tiny.yaml run.dir=tuned train.init=base.safetensors");
    assert_spares(scratch, "export tuned base.safetensors", "base.safetensors", "is an input");
    assert_spares(scratch, "export run new/../data.safetensors", "data.safetensors", "is an input");
    assert_spares(scratch, "export run new/./a/../../link.safetensors", "run", "is in a checkpoint");
    SHELL_OK(scratch,
             "$ftrain sample run --out drawn/; for set in a b; do $ftrain data tiny.yaml --out $set.safetensors; done");
    assert_spares(scratch, "sample run --out new/../drawn/", "drawn", "exists already");
    assert_spares(scratch, "data tiny.yaml data.path=a.safetensors data.val_path=b.safetensors --out b.safetensors",
                  "b.safetensors", "is an input");
    assert_spares(scratch, "doctor --quick --describe tiny.yaml", "tiny.yaml", "not a description");
}

static void a_picture_of_a_set_is_no_grid_whoever_drew_it(void **state)
{
    Scratch *scratch = trained(state);
    SHELL_OK(scratch, "$ftrain sample run --out drawn/; mkdir -p photos/cat; cp drawn/000000.png photos/cat/a.png");
    assert_spares(scratch, "sample run --count 1 --out drawn/000001.png", "drawn", "not a grid");
    SHELL_OK(scratch, "$ftrain sample run --count 1 --out photo.jpg");
    assert_spares(scratch, "data tiny.yaml data.size=2 --out photo.jpg", "photo.jpg", "not a grid");
#define ON_PHOTOS "data tiny.yaml 'data={kind: images, path: photos, size: 4}'"
    assert_spares(scratch, ON_PHOTOS " --out photos/cat/a.png", "photos", "not a grid");
    SHELL_OK(scratch,
             "cp drawn/*.png photos/cat; for i in 1 2; do $ftrain " ON_PHOTOS " --out photos/cat/sheet.png; done");
#undef ON_PHOTOS
}

static void a_link_is_written_through(void **state)
{
    Scratch *scratch = trained(state);
    SHELL_OK(scratch,
             "$ftrain export run real.safetensors --dtype bf16; ln -s real.safetensors link.safetensors;"
             "$ftrain export run link.safetensors; $ftrain export run plain.safetensors; test -L link.safetensors");
    assert_true(same_bytes(scratch, "real.safetensors", "plain.safetensors"));
    assert_failed(SHELL(scratch, "rm real.safetensors; $ftrain export run link.safetensors"), 2, "leads nowhere");
    SHELL_OK(scratch, "$ftrain export run link.safetensors --force; test -L link.safetensors");
    assert_true(same_bytes(scratch, "real.safetensors", "plain.safetensors"));
}

static void a_name_may_be_as_long_as_the_disk_allows(void **state)
{
    Scratch *scratch = trained(state);
    const char *name = text_format(&scratch->arena, "%0251d.png", 0);
    FTRAIN_OK(scratch, "sample", "run", "--out", name);
    assert_true(scratch_has(scratch, name));
}

static void samplers_at_the_same_time_lose_no_row_and_no_grid(void **state)
{
    Scratch *scratch = trained(state);
    SHELL_OK(scratch, "for first in 0 40 80; do $ftrain sample run --count 40 --first $first --out same/ &"
                      "$ftrain sample run --steps 200 --seed $first & done; wait");
    assert_string_equal(SHELL_OK(scratch, "tail -n +2 same/labels.csv | cut -d, -f1 | sort"),
                        SHELL_OK(scratch, "ls -A same | grep -vx labels.csv"));
    assert_string_equal(SHELL_OK(scratch, "cksum run/samples*.png | cut -d' ' -f1 | sort -u | wc -l"), "3\n");
}

static void a_last_row_without_a_newline_is_kept(void **state)
{
    Scratch *scratch = trained(state);
    scratch_text(scratch, "out/labels.csv", "file,label\nmine.png,2");
    FTRAIN_OK(scratch, "sample", "run", "--count", "1", "--out", "out/");
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file,label" SETTINGS_HEADER "mine.png,2,,,,,,,,\n000000.png,0" TINY_SETTINGS);
}

static void closed_streams_take_no_files_place(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    SHELL_OK(scratch, "$ftrain train tiny.yaml <&- >&- 2>&-; $ftrain sample run --count 2 --out out/ >&- 2>&-");
    assert_int_equal(read_metric(scratch, "run", "loss").count, 6);
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file" SETTINGS_HEADER "000000.png" TINY_SETTINGS "000001.png" TINY_SETTINGS);
    SHELL_OK(scratch, "{ $ftrain sample run --steps 100 --out late.png 2>&1; echo $? >status; } | true");
    assert_string_equal(text_of(scratch, "status"), "0\n");
    assert_failed(SHELL(scratch, "$ftrain plan tiny.yaml >/dev/full"), 1, "cannot write to stdout");
    assert_failed(SHELL(scratch, "$ftrain help config >/dev/full"), 1, "cannot write to stdout");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_replaces_its_own_kind_and_no_other),
        SCRATCH_TEST(a_strangers_file_goes_only_by_force_and_a_pipe_never),
        SCRATCH_TEST(inputs_and_checkpoints_are_spared_under_any_name),
        SCRATCH_TEST(a_picture_of_a_set_is_no_grid_whoever_drew_it),
        SCRATCH_TEST(a_link_is_written_through),
        SCRATCH_TEST(a_name_may_be_as_long_as_the_disk_allows),
        SCRATCH_TEST(samplers_at_the_same_time_lose_no_row_and_no_grid),
        SCRATCH_TEST(a_last_row_without_a_newline_is_kept),
        SCRATCH_TEST(closed_streams_take_no_files_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
