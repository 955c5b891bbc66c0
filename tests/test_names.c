/* Names of any bytes are taken, and stay text wherever they are shown; numbers of any size get an answer. */
#include "core/base/escape.h"
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <string.h>

#define PHOTOS "tiny.yaml", "data={kind: images, path: photos, size: 4, cache: cache}"

static void escaping_leaves_text_and_spells_out_the_rest(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const char *name = "caf\xC3\xA9 caf\xE9\n\x1B[2J\xC2\x9B\xE2\x80\xAE\xE2\x80\xAC";
    assert_string_equal(escape_line(arena, name), "caf\xC3\xA9 caf\\xE9\\x0A\\x1B[2J\\x9B\\u202E\\u202C");
    assert_string_equal(escape_lines(arena, "a\r\nb"), "a\\x0D\nb");
    assert_string_equal(escape_bytes(arena, "\xE9\t\xF0\x9F\xA6"), "\\xE9\t\\xF0\\x9F\\xA6");
}

static void class_names_stay_text_in_terminals_and_csv(void **state)
{
    static const char *const classes[] = {"-1", "=1+1", "@a,\"b\"", "caf\xE9", "dog\x1B[2J", "two\nlines"};
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    FTRAIN_OK(scratch, "data", "tiny.yaml", "--out", "drawn/");
    int64_t size = 0;
    const char *picture = scratch_read(scratch, scratch_path(scratch, "drawn/000000.png"), &size);
    for (int i = 0; i < COUNT_OF(classes); i++)
        scratch_bytes(scratch, text_format(&scratch->arena, "photos/%s/a.png", classes[i]), picture, size);
    scratch_text(scratch, "photos/-1/\x1B[31m.png", "no picture");
    const Outcome outcomes[] = {FTRAIN_OK(scratch, "data", PHOTOS),
                                FTRAIN_OK(scratch, "train", PHOTOS, "data.val_path=photos", "validate.every=6"),
                                FTRAIN(scratch, "sample", "run", "--class", "bird")};
    for (int i = 0; i < COUNT_OF(outcomes); i++) {
        const char *said = text_format(&scratch->arena, "%s%s", outcomes[i].out, outcomes[i].err);
        assert_null(strpbrk(said, "\x1B\xE9"));
        assert_contains(said, "\\x1B[");
    }
    FTRAIN_OK(scratch, "sample", "run", "--out", "out/");
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file,label,name" SETTINGS_HEADER "000000.png,0,-1" TINY_SETTINGS
                        "000001.png,1,'=1+1" TINY_SETTINGS "000002.png,2,\"'@a,\"\"b\"\"\"" TINY_SETTINGS
                        "000003.png,3,caf\\xE9" TINY_SETTINGS "000004.png,4,dog\\x1B[2J" TINY_SETTINGS
                        "000005.png,5,two\\x0Alines" TINY_SETTINGS);
}

static void a_run_folder_may_have_any_name(void **state)
{
    static const char *const names[] = {"a #1", "#2", "&b c", "!d", "<b>"};
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    for (int i = 0; i < COUNT_OF(names); i++) {
        FTRAIN_OK(scratch, "train", "tiny.yaml", text_format(&scratch->arena, "run.dir=%s", names[i]));
        assert_failed(FTRAIN(scratch, "train", path_join(&scratch->arena, names[i], "config.yaml")), 0,
                      "already finished");
    }
    assert_contains(text_of(scratch, "<b>/report.html"), "\"name\": \"\\u003cb>\"");
    scratch_text(scratch, "caf\xE9\xC2\x85.yaml", "base: tiny.yaml\n");
    assert_string_equal(FTRAIN_OK(scratch, "train", "caf\xE9\xC2\x85.yaml").out,
                        "runs/caf\xE9\xC2\x85/checkpoints/step_000006\n");
    assert_failed(FTRAIN(scratch, "train", "runs/caf\xE9\xC2\x85/config.yaml"), 0, "already finished");
    assert_null(strchr(text_of(scratch, "runs/caf\xE9\xC2\x85/report.html"), '\xE9'));
}

static void sizes_past_a_limit_are_refused_and_others_are_used(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.micro_batch=9223372036854775807"), 0, "micro-batch 4");
    assert_failed(FTRAIN(scratch, "plan", "tiny.yaml", "model={layers: 200, dim: 65536}"), 2,
                  "parameters, and the limit is");
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.dir=large", "model={layers: 80, dim: 65536}"), 2,
                  "the weights alone take");
    assert_failed(FTRAIN(scratch, "plan", "tiny.yaml", "data={kind: synthetic, shape: [3, 4096, 4096]}"), 2,
                  "tokens, and the limit is");
    assert_failed(FTRAIN(scratch, "sample", "run", "--count", "4000000", "--out", "grid.png"), 2, "at most 3728270");
    scratch_text(scratch, "out/999999999.png", "the last");
    assert_failed(FTRAIN(scratch, "sample", "run", "--count", "1e9", "--out", "out/"), 2, "999999999.png exists");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(escaping_leaves_text_and_spells_out_the_rest),
        SCRATCH_TEST(class_names_stay_text_in_terminals_and_csv),
        SCRATCH_TEST(a_run_folder_may_have_any_name),
        SCRATCH_TEST(sizes_past_a_limit_are_refused_and_others_are_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
