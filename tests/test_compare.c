/* ftrain compare: its tables, and what its page is given. */
#include "tests/support/networks.h"
#include "tests/support/plan_json.h"

#include <math.h>
#include <string.h>

static void train_two(Scratch *scratch)
{
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=runs/lr=0.02", "preview={every: 4, count: 1}");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=runs/long", "optim.lr=1e-3", "train.steps=30",
              "preview={every: 0, count: 1}");
}

static json_t *parse(const char *text)
{
    json_t *value = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(value);
    return value;
}

static void it_gives_the_settings_that_differ_and_the_metrics_own_figures(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    const char *text = FTRAIN_OK(scratch, "compare", "runs/long/", "runs/lr=0.02").out;
    assert_contains(text, "setting        runs/long  runs/lr=0.02\n"
                          "optim.lr       0.001      0.02\n"
                          "train.steps    30         6\n"
                          "preview.every  0          4\n\nrun ");
    assert_contains(text, "\ncompare.html\n");
    assert_string_equal(FTRAIN_OK(scratch, "compare", "runs").out, text);
    assert_string_equal(FTRAIN_OK(scratch, "compare", "runs/long/config.yaml", "runs", "compare.html").out, text);

    json_t *all = parse(FTRAIN_OK(scratch, "compare", "runs", "--json").out);
    const Series loss = read_metric(scratch, "runs/long", "loss"), ms = read_metric(scratch, "runs/long", "step_ms");
    double seconds = 0;
    for (int64_t i = 0; i < ms.count; i++)
        seconds += ms.items[i] / 1000;
    assert_true(real_at(all, "runs.0.loss") == loss.items[29]);
    assert_true(fabs(real_at(all, "runs.0.mean_loss") - (loss.items[27] + loss.items[28] + loss.items[29]) / 3) < 1e-7);
    assert_true(fabs(real_at(all, "runs.0.seconds") - seconds) < 1e-7);
    assert_true(json_is_null(value_at(all, "runs.0.fd")) && json_is_true(value_at(all, "runs.1.finished")));
    assert_int_equal(whole_at(all, "runs.1.step"), 6);
    json_decref(all);
}

static void the_page_holds_each_runs_curves_and_previews_and_no_markup_of_theirs(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    SHELL_OK(scratch, "mkdir '<' && mv runs/long '</script>'");
    FTRAIN_OK(scratch, "compare", "runs", "</script>", "--out", "pages/a.html");
    const char *page = text_of(scratch, "pages/a.html");
    assert_int_equal(occurrences(page, "</script>"), occurrences(page, "<script"));
    assert_null(strstr(page, "src=\""));
    json_t *data = parse(strchr(strstr(page, "id=\"comparison\""), '{'));
    assert_string_equal(json_string_value(value_at(data, "runs.1.name")), "</script>");
    assert_int_equal(json_array_size(value_at(data, "runs.1.curves.loss.points")), 30);
    assert_int_equal(json_array_size(value_at(data, "runs.1.previews")), 0);
    assert_int_equal(whole_at(data, "runs.0.previews.1.step"), 6);
    assert_string_equal(json_string_value(value_at(data, "runs.0.previews.1.png")),
                        SHELL_OK(scratch, "base64 -w0 runs/lr=0.02/previews/latest.png"));
    json_decref(data);
}

static void a_run_that_is_training_or_of_the_first_release_is_read_as_it_is(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    SHELL_OK(scratch, "head -n 9 runs/long/metrics.jsonl | head -c -20 >cut && mv cut runs/long/metrics.jsonl");
    const char *before = fingerprint(scratch, "runs"), *text = FTRAIN_OK(scratch, "compare", "runs").out;
    assert_contains(text, "runs/long     8 ");
    assert_contains(text, "runs/long has not finished.");
    assert_string_equal(fingerprint(scratch, "runs"), before);
    copy_in(scratch, "tests/format_1/pictures.tar.gz", "old.tar.gz");
    SHELL_OK(scratch, "tar xzf old.tar.gz");
    assert_contains(FTRAIN_OK(scratch, "compare", "runs/long", "run").out, "\nrun        2 ");
    assert_contains(FTRAIN_OK(scratch, "compare", "runs/long", "run").out, "The losses may not be comparable");
}

static void scores_are_kept_and_those_taken_otherwise_are_pointed_out(void **state)
{
    Scratch *scratch = *state;
    networks_setup(scratch);
    write_recorded_pictures(scratch, "photos", 3, 4);
    FTRAIN_OK(scratch, "train", "latent.yaml", "run.dir=a", "score.every=4");
    FTRAIN_OK(scratch, "train", "latent.yaml", "run.dir=b", "optim.lr=0.01");
    const double fd = json_number_at(FTRAIN_OK(scratch, "score", "b").out, "fd");
    json_t *all = parse(FTRAIN_OK(scratch, "compare", "a", "b", "--json").out);
    assert_true(real_at(all, "runs.0.fd") == read_metric(scratch, "a", "fd").items[0] &&
                real_at(all, "runs.1.fd") == fd);
    json_decref(all);
    assert_null(strstr(FTRAIN_OK(scratch, "compare", "a", "b").out, "scored"));
    FTRAIN_OK(scratch, "score", "b", "--steps", "1");
    assert_contains(FTRAIN_OK(scratch, "compare", "a", "b").out,
                    "b was scored otherwise (dinov2, 7 samples against 7, sample.steps=1)");
    remove_path(scratch, "b/checkpoints");
    FTRAIN_OK(scratch, "train", "latent.yaml", "run.dir=b", "--resume");
    all = parse(FTRAIN_OK(scratch, "compare", "b", "--json").out);
    assert_true(json_is_null(value_at(all, "runs.0.fd")));
    json_decref(all);
}

static void what_is_no_run_or_no_comparison_is_refused(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    assert_failed(FTRAIN(scratch, "compare"), 2, "compare needs a RUN;");
    assert_failed(FTRAIN(scratch, "compare", "runs/long", "runs/lnog"), 2, "runs/lnog does not exist", "runs/long");
    assert_failed(FTRAIN(scratch, "compare", "runs/long/checkpoints/latest"), 2, "a checkpoint");
    assert_failed(FTRAIN(scratch, "compare", "tiny.yaml"), 2, "has not been trained");
    assert_failed(FTRAIN(scratch, "compare", "runs", "--out", "a.png"), 2, ".html");
    assert_failed(FTRAIN(scratch, "compare", "runs", "--out", "runs/long/report.html"), 2, "is not a comparison");
    assert_false(scratch_has(scratch, "compare.html"));
    FTRAIN_OK(scratch, "compare", "runs", "--out", "runs/long/report.html", "--force");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_gives_the_settings_that_differ_and_the_metrics_own_figures),
        SCRATCH_TEST(the_page_holds_each_runs_curves_and_previews_and_no_markup_of_theirs),
        SCRATCH_TEST(a_run_that_is_training_or_of_the_first_release_is_read_as_it_is),
        SCRATCH_TEST(scores_are_kept_and_those_taken_otherwise_are_pointed_out),
        SCRATCH_TEST(what_is_no_run_or_no_comparison_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
