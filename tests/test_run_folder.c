/* What people do to a run folder: copy, move and restore it, rename its checkpoints, and keep their own files in it. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <signal.h>
#include <string.h>

#define TINY "train", "tiny.yaml", "checkpoint.every=2"
#define LONGER "--resume", "train.steps=12"

/* "run" has finished at step 6, and "whole" is the same run carried on to 12. */
static Scratch *set_up(void **state)
{
    tiny_setup(*state, "labels");
    FTRAIN_OK(*state, TINY);
    FTRAIN_OK(*state, TINY, LONGER, "run.dir=whole");
    return *state;
}

static void a_copys_config_stands_for_the_copy(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "cp -a run copy");
    const char *original = fingerprint(scratch, "run");
    assert_failed(FTRAIN(scratch, "train", "copy/config.yaml", LONGER), 0, "run.dir is copy", "resuming from step 6");
    assert_string_equal(fingerprint(scratch, "run"), original);
    assert_same_files(scratch, "copy/checkpoints/latest", "whole/checkpoints/latest");
    assert_failed(FTRAIN(scratch, "sample", "copy/checkpoints/step_000010/config.yaml"), 0, "step 10");
    SHELL_OK(scratch, "rm -r copy; mv whole moved");
    assert_failed(FTRAIN(scratch, "sample", "moved/config.yaml"), 0, "step 12");
    assert_failed(FTRAIN(scratch, "train", "moved/config.yaml", "run.dir=new"), 0, "step 1/12");
}

static void so_does_a_link_to_it_or_a_variant_but_not_one_whose_dir_was_edited(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "cp -a run copy; ln -s copy/config.yaml link.yaml; cp copy/config.yaml copy/longer.yaml");
    const char *original = fingerprint(scratch, "run");
    assert_failed(FTRAIN(scratch, "train", "link.yaml", "--resume", "train.steps=8"), 0, "resuming from step 6");
    assert_failed(FTRAIN(scratch, "train", "copy/longer.yaml", LONGER), 0, "resuming from step 8");
    edit_text(scratch, "copy/config.yaml", "  dir: copy", "  dir: another");
    assert_contains(FTRAIN_OK(scratch, "train", "copy/config.yaml").out, "another/checkpoints/step_000012");
    assert_string_equal(fingerprint(scratch, "run"), original);
}

static void a_copy_that_shares_linked_checkpoints_is_refused(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "mv run/checkpoints large; ln -s ../large run/checkpoints");
    FTRAIN_OK(scratch, TINY, "--resume", "train.steps=8");
    SHELL_OK(scratch, "cp -a run copy; cp -rL run deep");
    assert_failed(FTRAIN(scratch, TINY, LONGER, "run.dir=copy"), 2, "copy shares its checkpoints with", "cp -rL");
    FTRAIN_OK(scratch, TINY, LONGER, "run.dir=deep");
    SHELL_OK(scratch, "mv run moved");
    assert_failed(FTRAIN(scratch, TINY, LONGER, "run.dir=moved"), 0, "resuming from step 8");
}

static void a_renamed_checkpoint_carries_the_run_on_and_stays(void **state)
{
    static const char *const changes[] = {"mv step_000006 best", "mv step_000006 best; rm -r latest step_*",
                                          "mv step_000006 best; ln -sfn its_last_name latest"};
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "mv run finished");
    for (int i = 0; i < COUNT_OF(changes); i++) {
        SHELL_OK(scratch,
                 text_format(&scratch->arena, "rm -rf run; cp -a finished run; cd run/checkpoints; %s", changes[i]));
        assert_failed(FTRAIN(scratch, TINY), 0, "already finished");
        assert_failed(FTRAIN(scratch, "sample", "run"), 0, "step 6");
        assert_failed(FTRAIN(scratch, TINY, LONGER), 0, "resuming from step 6, in best");
        assert_as_if_unbroken(scratch);
        assert_same_files(scratch, "run/checkpoints/best", "finished/checkpoints/latest");
    }
}

static void another_runs_checkpoint_is_not_taken_for_the_newest(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "cp -r whole/checkpoints/step_000010 run/checkpoints/pretrained");
    assert_failed(FTRAIN(scratch, TINY), 0, "already finished, at step 6", "pretrained holds a later step, 10");
    assert_failed(FTRAIN(scratch, "sample", "run"), 0, "step 6", "pretrained holds a later step, 10");
    SHELL_OK(scratch, "mv run/checkpoints/step_000004 run/checkpoints/step_000100");
    assert_failed(FTRAIN(scratch, TINY, LONGER), 2, "step_000100 holds step 4; rename it");
}

static void a_backup_that_followed_links_resumes_and_loses_nothing(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "mv run finished; cp -rL finished run");
    FTRAIN_OK(scratch, TINY, LONGER);
    assert_as_if_unbroken(scratch);
    assert_same_files(scratch, "run/checkpoints/latest_copy", "finished/checkpoints/latest");
    SHELL_OK(scratch, "rm -r run; cp -rL finished run; rm -r run/checkpoints/step_000006");
    assert_failed(FTRAIN(scratch, TINY, LONGER), 0, "resuming from step 6");
    assert_as_if_unbroken(scratch);
    assert_same_files(scratch, "run/checkpoints/step_000006", "finished/checkpoints/latest");
}

static void lines_of_steps_that_are_done_again_are_kept(void **state)
{
    Scratch *scratch = set_up(state);
    const char *last_two = SHELL_OK(scratch, "tail -n 2 run/metrics.jsonl; rm -r run/checkpoints/step_000006");
    FTRAIN_OK(scratch, TINY);
    const char *all = SHELL_OK(scratch, "cat run/metrics.jsonl; rm -r run/checkpoints");
    FTRAIN_OK(scratch, TINY);
    assert_string_equal(text_of(scratch, "run/metrics_dropped.jsonl"),
                        text_format(&scratch->arena, "%s%s", last_two, all));
    assert_int_equal(read_metric(scratch, "run", "loss").count, 6);
}

static void pruning_deletes_only_what_ftrain_wrote(void **state)
{
    Scratch *scratch = set_up(state);
    SHELL_OK(scratch, "$ftrain export run run/checkpoints/step_000004/best.safetensors; cd run/checkpoints;"
                      "mv step_000002 ../../elsewhere; ln -s ../../elsewhere step_000002; mkdir step_000008;"
                      "echo mine >step_000008/notes");
    FTRAIN_OK(scratch, TINY, LONGER);
    assert_as_if_unbroken(scratch);
    assert_string_equal(listing(scratch, "run/checkpoints/step_000004_rest"), "best.safetensors");
    assert_string_equal(listing(scratch, "run/checkpoints/step_000008_old"), "notes");
    FTRAIN_OK(scratch, "sample", "run/checkpoints/step_000002");
}

static void a_persons_config_is_never_lost(void **state)
{
    Scratch *scratch = set_up(state);
    const char *edited = SHELL_OK(scratch, "echo '# lr 0.1 diverged' >>run/config.yaml; cat run/config.yaml");
    FTRAIN_OK(scratch, "train", "run/config.yaml", LONGER);
    assert_string_equal(text_of(scratch, "run/config_edited.yaml"), edited);
    SHELL_OK(scratch, "mkdir -p project/checkpoints; cp tiny.yaml project/config.yaml; echo {} >project/metrics.jsonl");
    const char *project = fingerprint(scratch, "project");
    assert_failed(FTRAIN(scratch, TINY, "run.dir=project"), 2, "project is not a run folder");
    assert_string_equal(fingerprint(scratch, "project"), project);
    SHELL_OK(scratch, "cp whole/config.yaml project; mv project/metrics.jsonl project/report.html");
    project = fingerprint(scratch, "project");
    assert_contains(FTRAIN_OK(scratch, "train", "project/config.yaml").out, "whole/checkpoints");
    assert_string_equal(fingerprint(scratch, "project"), project);
    FTRAIN_OK(scratch, TINY, "run.dir=run \"#2\"");
    FTRAIN_OK(scratch, TINY, "run.dir=run \"#2\"", LONGER);
    assert_false(scratch_has(scratch, "run \"#2\"/config_edited.yaml"));
}

static pid_t start_endless(Scratch *scratch, const char *saving)
{
    tiny_setup(scratch, NULL);
    const pid_t process =
        command_start(scratch, ARGUMENTS("train", "tiny.yaml", "train.steps=1e9", "preview.every=20", saving));
    await_file(scratch, process, "run/metrics.jsonl", 2000);
    return process;
}

static void a_live_run_follows_its_folder_and_leaves_its_successor(void **state)
{
    Scratch *scratch = *state;
    const pid_t first = start_endless(scratch, "checkpoint.every=1");
    const Outcome second = SHELL(scratch, "mv run moved; $ftrain train tiny.yaml; cp -a run before; touch moved/STOP");
    if (second.status != 0)
        kill(first, SIGKILL);
    assert_int_equal(command_wait(scratch, first).status, 75);
    SHELL_OK(scratch, "diff -r run before");
    assert_failed(FTRAIN(scratch, "sample", "moved"), 0,
                  text_format(&scratch->arena, "step %d:", (int)read_metric(scratch, "moved", "step").count));
}

static void metrics_go_on_in_a_file_that_an_editor_has_saved(void **state)
{
    Scratch *scratch = *state;
    const pid_t run = start_endless(scratch, "checkpoint.every=0");
    SHELL_OK(scratch, "sed -i d run/metrics.jsonl");
    await_file(scratch, run, "run/metrics.jsonl", 1);
    kill(run, SIGTERM);
    assert_int_equal(command_wait(scratch, run).status, 75);
    const Series steps = read_metric(scratch, "run", "step");
    assert_failed(FTRAIN(scratch, "sample", "run"), 0,
                  text_format(&scratch->arena, "step %.0f:", steps.items[steps.count - 1]));
}

static void a_run_that_has_lost_its_lock_saves_nothing_over_its_rival(void **state)
{
    Scratch *scratch = *state;
    const pid_t first = start_endless(scratch, "checkpoint.every=0");
    remove_path(scratch, "run/.ftrain-lock");
    scratch_text(scratch, "run/.ftrain-lock", "process 1 on another");
    kill(first, SIGTERM);
    assert_failed(command_wait(scratch, first), 1, "has taken run over, as process 1 on another");
    assert_string_equal(listing(scratch, "run/checkpoints"), "");
    assert_true(scratch_has(scratch, "run/.ftrain-lock"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_copys_config_stands_for_the_copy),
        SCRATCH_TEST(so_does_a_link_to_it_or_a_variant_but_not_one_whose_dir_was_edited),
        SCRATCH_TEST(a_copy_that_shares_linked_checkpoints_is_refused),
        SCRATCH_TEST(a_renamed_checkpoint_carries_the_run_on_and_stays),
        SCRATCH_TEST(another_runs_checkpoint_is_not_taken_for_the_newest),
        SCRATCH_TEST(a_backup_that_followed_links_resumes_and_loses_nothing),
        SCRATCH_TEST(lines_of_steps_that_are_done_again_are_kept),
        SCRATCH_TEST(pruning_deletes_only_what_ftrain_wrote),
        SCRATCH_TEST(a_persons_config_is_never_lost),
        SCRATCH_TEST(a_live_run_follows_its_folder_and_leaves_its_successor),
        SCRATCH_TEST(metrics_go_on_in_a_file_that_an_editor_has_saved),
        SCRATCH_TEST(a_run_that_has_lost_its_lock_saves_nothing_over_its_rival),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
