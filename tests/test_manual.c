/* What is derived from the binary's help: the page of keys, the manual page and bash's completion. */
#include "tests/support/command.h"

static const char *output_of(Scratch *scratch, const char *const *program)
{
    const Outcome outcome = command_wait(scratch, process_start(scratch, program, ARGUMENTS(command_binary(scratch))));
    assert_int_equal(outcome.status, 0);
    return outcome.out;
}

static void the_page_of_keys_is_not_stale(void **state)
{
    const char *page = output_of(*state, ARGUMENTS(repository_path(*state, "scripts/keys_page.sh")));
    assert_contains(page, "| `optim.lr` | `2.0e-4` | the learning rate | a number");
    if (!text_equal(page, scratch_read(*state, "docs/keys.md", NULL)))
        fail_msg("docs/keys.md differs from the option tables; run 'make docs'");
}

static void the_manual_page_has_the_commands_flags_and_keys(void **state)
{
    const char *page = output_of(*state, ARGUMENTS(repository_path(*state, "packaging/man_page.sh")));
    assert_contains(page, ".SS ftrain export SOURCE OUT\n");
    assert_contains(page, ".SS ftrain doctor\n");
    assert_contains(page, ".SS ftrain compare RUN...\n");
    assert_contains(page, ".TP\n.B \\-\\-nodes N");
    assert_contains(page, ".TP\n.B \\-\\-cfg\\-interval A,B");
    assert_contains(page, ".TP\n.B \\-\\-top\\-k N");
    assert_contains(page, ".TP\n\\fBoptim.lr: 2.0e\\-4\\fR\nthe learning rate\n");
}

/* `words` are the line as bash breaks it up. */
static const char *completions(Scratch *scratch, const char *line, const char *words)
{
    scratch_text(scratch, "tests", "");
    const char *script =
        text_format(&scratch->arena,
                    "source '%s'; COMP_LINE='%s'; COMP_POINT=${#COMP_LINE}; COMP_WORDS=(%s);"
                    "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _ftrain \"$0\"; printf %%s \"${COMPREPLY[*]}\"",
                    repository_path(scratch, "packaging/completion.bash"), line, words);
    return output_of(scratch, ARGUMENTS("bash", "-c", script));
}

static void bash_completes_commands_flags_keys_and_choices_and_leaves_files_alone(void **state)
{
    assert_string_equal(completions(*state, "ftrain e", "ftrain e"), "eval export");
    assert_string_equal(completions(*state, "ftrain help c", "ftrain help c"), "compare config");
    assert_string_equal(completions(*state, "ftrain plan a --n", "ftrain plan a --n"), "--nodes");
    assert_string_equal(completions(*state, "ftrain plan a --hardware h", "ftrain plan a --hardware h"), "h100 h200");
    assert_string_equal(completions(*state, "ftrain score a --solver h", "ftrain score a --solver h"), "heun");
    assert_string_equal(completions(*state, "ftrain sample a --force run.th", "ftrain sample a --force run.th"),
                        "run.threads=");
    assert_string_equal(completions(*state, "ftrain compare a run", "ftrain compare a run"), "");
    assert_string_equal(completions(*state, "ftrain export a mo", "ftrain export a mo"), "");
    assert_string_equal(completions(*state, "ftrain score a tes", "ftrain score a tes"), "tests");
    assert_string_equal(completions(*state, "ftrain sample run --tr", "ftrain sample run --tr"), "--trajectory");
    assert_string_equal(completions(*state, "ftrain train a model.di", "ftrain train a model.di"), "model.dim=");
    assert_string_equal(completions(*state, "ftrain train a parallel.data=z", "ftrain train a parallel.data = z"),
                        "zero1 zero2");
    assert_string_equal(completions(*state, "ftrain train run", "ftrain train run"), "");
    assert_string_equal(completions(*state, "ftrain sample a --out sam", "ftrain sample a --out sam"), "");
    assert_string_equal(completions(*state, "ftrain train a data.path=d", "ftrain train a data.path = d"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_page_of_keys_is_not_stale),
        SCRATCH_TEST(the_manual_page_has_the_commands_flags_and_keys),
        SCRATCH_TEST(bash_completes_commands_flags_keys_and_choices_and_leaves_files_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
