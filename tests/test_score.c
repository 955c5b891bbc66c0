/* ftrain score, and scores during training. */
#include "core/base/integer.h"
#include "tests/support/mpirun.h"
#include "tests/support/networks.h"

#include <string.h>

#define SCORE(scratch, ...) FTRAIN(scratch, "score", __VA_ARGS__, SCORE_KEYS)
#define SCORE_OK(scratch, ...) FTRAIN_OK(scratch, "score", __VA_ARGS__, SCORE_KEYS)

static bool learns_reference(Outcome outcome)
{
    return strstr(outcome.err, "reference picture");
}

static void scores_match_transformers_and_few_samples_are_warned_of(void **state)
{
    write_scored_pictures(*state);
    const Outcome outcome = SCORE_OK(*state, "made", "real");
    check_scores(*state, outcome.out, 1e-4);
    assert_contains(outcome.out, "\"samples\": 8, \"reference_samples\": 11, \"encoder\": \"dinov2\"}\n");
    assert_contains(outcome.err, "8 samples against 11 are too few for fd to mean much");
}

static void any_number_of_ranks_prints_one_score(void **state)
{
    write_scored_pictures(*state);
    const Outcome outcome = MPIRUN_OK(*state, 3, "score", "made", "real", SCORE_KEYS);
    check_scores(*state, outcome.out, 1e-4);
    assert_said_once(outcome, 0, "too few for fd");
}

static void a_side_may_be_an_archive_a_tensors_file_or_a_config(void **state)
{
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    SHELL_OK(scratch, "tar czf made.tgz made && sed 's/photos/real/' latent.yaml >real.YML");
    FTRAIN_OK(scratch, "data", "latent.yaml", "data={path: made, vae: null}", "--out", "made.safetensors");
    check_scores(scratch, SCORE_OK(scratch, "made.tgz", "real/").out, 1e-4);
    check_scores(scratch, SCORE_OK(scratch, "made.safetensors", "real.YML").out, 1e-4);
}

static void the_references_features_are_cached_until_anything_changes(void **state)
{
    static const char *const changes[] = {
        "cp made/00.png real/08.png", "rm real/09.png", "truncate -s 99 cache/features-*",
        "printf '\\1\\1' | dd conv=notrunc bs=1 seek=20000 of=dinov2/model.safetensors"};
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    const Outcome first = SCORE_OK(scratch, "made", "real"), again = SCORE_OK(scratch, "made", "real");
    assert_true(learns_reference(first) && !learns_reference(again));
    assert_string_equal(again.out, first.out);
    for (int i = 0; i < COUNT_OF(changes); i++) {
        SHELL_OK(scratch, changes[i]);
        if (!learns_reference(SCORE_OK(scratch, "made", "real")))
            fail_msg("the cache was trusted after: %s", changes[i]);
    }
}

static void a_picture_that_cannot_be_read_is_named_and_left_out_if_allowed(void **state)
{
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    scratch_text(scratch, "made/03b.png", "not a picture");
    assert_failed(SCORE(scratch, "made", "real", "data.max_skipped=0.1"), 2, "made/03b.png", "1 of the 9 pictures",
                  "data.max_skipped");
    check_scores(scratch, SCORE_OK(scratch, "made", "real").out, 1e-4);
}

static void counts_limit_each_side(void **state)
{
    write_scored_pictures(*state);
    assert_contains(SCORE_OK(*state, "made", "real", "--count", "6", "--reference-count", "7").out,
                    "\"samples\": 6, \"reference_samples\": 7");
    assert_failed(SCORE(*state, "made", "real", "--count", "60"), 0, "made has only 8 pictures");
}

static void what_cannot_be_scored_is_refused(void **state)
{
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    assert_failed(SCORE(scratch, "made"), 2, "needs a REFERENCE");
    assert_failed(SCORE(scratch, "made", "nowhere"), 2, "nowhere");
    assert_failed(SCORE(scratch, "photos", "real"), 2, "at least 6 pictures", "photos gives 3");
    assert_failed(SCORE(scratch, "made", "real", "--cfg", "2"), 2, "--cfg is for a run");
    assert_failed(SCORE(scratch, "sd_vae/encoded.safetensors", "real"), 2, "a score needs pictures");
    assert_failed(FTRAIN(scratch, "score", "made", "real"), 2, "hf download facebook/dinov2-large");
    assert_failed(FTRAIN(scratch, "train", "latent.yaml", "score.every=2", "model={kind: logistic}",
                         "data={kind: synthetic, vae: null, shape: [1, 4, 4]}"),
                  2, "cannot be scored");
}

/* ---- Runs ---- */

#define TRAIN_SCORED "train", "latent.yaml", "data.path=real", "score={every: 3, count: 7}"

static void a_run_scores_as_the_files_of_its_samples_do_and_as_training_said(void **state)
{
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    assert_contains(FTRAIN_OK(scratch, TRAIN_SCORED).err, "step 3 scores fd");
    const Series logged = read_metric(scratch, "run", "fd");
    assert_int_equal(logged.count, 2);
    assert_contains(text_of(scratch, "run/report.html"), "\"kd\":");

    const Outcome scored = FTRAIN_OK(scratch, "score", "run");
    assert_false(learns_reference(scored));
    assert_contains(text_of(scratch, "run/metrics.jsonl"), scored.out);
    FTRAIN_OK(scratch, "sample", "run", "--count", "7", "--out", "drawn.npz");
    assert_float_equal(json_number_at(SCORE_OK(scratch, "drawn.npz", "real").out, "fd"), logged.items[1], 1e-4);
    assert_contains(FTRAIN_OK(scratch, "score", "drawn.npz", "run").out,
                    "\"reference_samples\": 11, \"encoder\": \"dinov2");
    FTRAIN_OK(scratch, "sample", "run", "--out", "raw.safetensors");
    assert_failed(SCORE(scratch, "raw.safetensors", "real"), 2, "name their run");
    assert_true(json_number_at(FTRAIN_OK(scratch, "score", "run", "--seed", "1").out, "fd") != logged.items[1]);
}

static void classes_of_unequal_sizes_are_warned_of(void **state)
{
    Scratch *scratch = *state;
    write_recorded_pictures(scratch, "pets/a", 0, 5);
    write_recorded_pictures(scratch, "pets/b", 5, 2);
    FTRAIN_OK(scratch, "train", "latent.yaml", "data.path=pets");
    assert_contains(FTRAIN_OK(scratch, "score", "run").err, "differ in size");
    assert_null(strstr(FTRAIN_OK(scratch, "score", "run", "--class", "a,a,b").err, "differ in size"));
    write_recorded_pictures(scratch, "pets/b", 7, 2);
    assert_null(strstr(FTRAIN_OK(scratch, "score", "run").err, "differ in size"));
}

static void scoring_leaves_training_as_it_was_and_is_not_repeated_on_resuming(void **state)
{
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    FTRAIN_OK(scratch, "train", "latent.yaml", "data.path=real", "run.dir=whole");
    FTRAIN_OK(scratch, TRAIN_SCORED, "train.steps=3");
    FTRAIN_OK(scratch, TRAIN_SCORED, "--resume");
    assert_int_equal(read_metric(scratch, "run", "fd").count, 2);
    assert_true(
        same_bytes(scratch, "run/checkpoints/latest/model.safetensors", "whole/checkpoints/latest/model.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NETWORKS_TEST(scores_match_transformers_and_few_samples_are_warned_of),
        NETWORKS_TEST(any_number_of_ranks_prints_one_score),
        NETWORKS_TEST(a_side_may_be_an_archive_a_tensors_file_or_a_config),
        NETWORKS_TEST(the_references_features_are_cached_until_anything_changes),
        NETWORKS_TEST(a_picture_that_cannot_be_read_is_named_and_left_out_if_allowed),
        NETWORKS_TEST(counts_limit_each_side),
        NETWORKS_TEST(what_cannot_be_scored_is_refused),
        NETWORKS_TEST(a_run_scores_as_the_files_of_its_samples_do_and_as_training_said),
        NETWORKS_TEST(classes_of_unequal_sizes_are_warned_of),
        NETWORKS_TEST(scoring_leaves_training_as_it_was_and_is_not_repeated_on_resuming),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
