/* Classes and attributes go by their names between training, validation, a resume, eval, sampling and fine-tuning. */
#include "core/base/integer.h"
#include "tests/support/photos.h"
#include "tests/support/tiny.h"

#include <string.h>

#define FLOW "model={kind: flow_dit, dim: 16, layers: 1, heads: 2, patch: 1}", "preview.every=0"

/* Three pictures, of the shades 0, 100 and 200, with a column of labels or of two or three attributes. */
static void write_set(Scratch *scratch, const char *name, const char *names, StoredTensor condition)
{
    uint8_t pixels[3][4];
    for (int row = 0; row < 3; row++)
        memset(pixels[row], 100 * row, sizeof *pixels);
    const StoredTensor tensors[] = {{"images", DTYPE_U8, SHAPE(3, 1, 2, 2), pixels}, condition};
    const Metadatum note = {text_equal(condition.name, "labels") ? "class_names" : "attribute_names", names};
    Error error;
    assert_ok(safetensors_save(scratch_path(scratch, name), (Contents){tensors, 2, &note, names != NULL}, &error),
              error);
    scratch_text(scratch, "t.yaml",
                 "run: {threads: 1, device: cpu, precision: fp32, dir: run}\n"
                 "model: {kind: logistic, relu: false}\n"
                 "data: {kind: tensors, path: set.safetensors}\n"
                 "optim: {lr: 0.1}\n"
                 "train: {batch: 3, steps: 4}\n");
}

#define LABELS(...) ((StoredTensor){"labels", DTYPE_U8, SHAPE(3), (uint8_t[]){__VA_ARGS__}})
#define COND(width, ...) ((StoredTensor){"cond", DTYPE_U8, SHAPE(3, width), (uint8_t[]){__VA_ARGS__}})

static const char *score(Scratch *scratch, const char *names, StoredTensor condition)
{
    write_set(scratch, "held.safetensors", names, condition);
    return FTRAIN_OK(scratch, "eval", "run", "data.val_path=held.safetensors").out;
}

static void assert_same_losses(Scratch *scratch, const char *run, const char *other)
{
    const Series got = read_metric(scratch, run, "loss"), wanted = read_metric(scratch, other, "loss");
    assert_true(got.count > 0 && got.count == wanted.count);
    assert_memory_equal(got.items, wanted.items, (size_t)got.count * sizeof(double));
}

static void a_validation_set_is_numbered_as_the_run_is(void **state)
{
    Scratch *scratch = *state;
    write_set(scratch, "set.safetensors", "[\"ant\", \"caf\u00E9\", \"sea cow\"]", LABELS(0, 1, 2));
    FTRAIN_OK(scratch, "train", "t.yaml");
    const char *right = score(scratch, NULL, LABELS(1, 1, 2));
    assert_string_not_equal(score(scratch, NULL, LABELS(0, 0, 1)), right);
    assert_string_equal(score(scratch, "[\"caf\u00E9\", \"sea cow\"]", LABELS(0, 0, 1)), right);
    assert_string_equal(score(scratch, "[\"Sea_Cow \", \"unused\", \"cafe\u0301\"]", LABELS(2, 2, 0)), right);
    write_set(scratch, "held.safetensors", "[\"ant\", \"emu\"]", LABELS(0, 0, 1));
    assert_failed(FTRAIN(scratch, "eval", "run", "data.val_path=held.safetensors"), 2, "has the class 'emu'");
    assert_failed(FTRAIN(scratch, "plan", "t.yaml", "data.val_path=held.safetensors", "validate.every=1"), 2, "'emu'");
    edit_text(scratch, "run/checkpoints/latest/checkpoint.json", "\"data_rules\": 2,", "");
    assert_failed(FTRAIN(scratch, "eval", "run", "data.val_path=held.safetensors"), 0, "'emu'",
                  "as when this run began");
}

static void attributes_are_put_in_the_order_of_the_run(void **state)
{
    Scratch *scratch = *state;
    write_set(scratch, "set.safetensors", "[\"Bald\", \"Young\"]", COND(2, 1, 0, 0, 0, 1, 1));
    FTRAIN_OK(scratch, "train", "t.yaml", FLOW);
    const char *right = score(scratch, NULL, COND(2, 1, 0, 0, 0, 1, 1));
    assert_string_not_equal(score(scratch, NULL, COND(2, 0, 1, 0, 0, 1, 1)), right);
    assert_string_equal(score(scratch, "[\"young\", \"Hat\", \"Bald\"]", COND(3, 0, 1, 1, 0, 1, 0, 1, 0, 1)), right);
    write_set(scratch, "held.safetensors", "[\"Bald\", \"Hat\"]", COND(2, 1, 0, 0, 0, 1, 1));
    assert_failed(FTRAIN(scratch, "eval", "run", "data.val_path=held.safetensors"), 2, "'Hat'", "lacks 'Young'");

    FTRAIN_OK(scratch, "train", "t.yaml", FLOW, "run.dir=whole", "train.steps=6");
    write_set(scratch, "set.safetensors", "[\"Young\", \"Bald\"]", COND(2, 0, 1, 0, 0, 1, 1));
    FTRAIN_OK(scratch, "train", "t.yaml", FLOW, "train.steps=6", "--resume");
    assert_same_losses(scratch, "run", "whole");
}

static void a_resume_follows_the_names_and_takes_new_ones_only_when_told(void **state)
{
    Scratch *scratch = *state;
    write_set(scratch, "set.safetensors", "[\"cat\", \"dog\"]", LABELS(0, 0, 1));
    FTRAIN_OK(scratch, "train", "t.yaml", "run.dir=whole");
    assert_failed(FTRAIN(scratch, "train", "t.yaml", "run.time_limit=0.000001s"), 75, "");
    write_set(scratch, "set.safetensors", "[\"dog\", \"tabby\"]", LABELS(1, 1, 0));
    assert_failed(FTRAIN(scratch, "train", "t.yaml"), 2, "has the class 'tabby'", "lacks 'cat'", "--resume");
    assert_failed(FTRAIN(scratch, "train", "t.yaml", "--resume", "run.time_limit=0.000001s"), 75,
                  "'tabby' goes on from what was learnt of 'cat'");
    assert_failed(FTRAIN(scratch, "train", "t.yaml"), 0, "\nclasses tabby and dog\n");
    assert_same_losses(scratch, "run", "whole");
    write_set(scratch, "set.safetensors", "[\"dog\", \"emu\", \"tabby\"]", LABELS(2, 1, 0));
    assert_failed(FTRAIN(scratch, "train", "t.yaml", "--resume", "train.steps=9"), 2, "has the class 'emu'");
    write_set(scratch, "set.safetensors", "[\"dog\"]", LABELS(0, 0, 0));
    assert_failed(FTRAIN(scratch, "train", "t.yaml", "--resume", "train.steps=9", "data.val_fraction=0.3"), 0,
                  "lacks the class 'tabby'");
}

static void fine_tuning_keeps_each_class_on_its_own_row(void **state)
{
    Scratch *scratch = *state;
    write_set(scratch, "set.safetensors", "[\"ant\", \"bee\", \"cow\"]", LABELS(0, 1, 2));
    FTRAIN_OK(scratch, "train", "t.yaml", FLOW, "run.dir=base");
    FTRAIN_OK(scratch, "export", "base", "export.safetensors");
    write_set(scratch, "set.safetensors", NULL, LABELS(2, 1, 2));
    FTRAIN_OK(scratch, "train", "t.yaml", FLOW, "train.init=base", "run.dir=right");

    write_set(scratch, "set.safetensors", "[\"bee\", \"cow\"]", LABELS(1, 0, 1));
    for (const char *const *init = ARGUMENTS("train.init=base", "train.init=base/checkpoints/latest/model.safetensors",
                                             "train.init=export.safetensors");
         *init; init++) {
        assert_failed(FTRAIN(scratch, "train", "t.yaml", FLOW, *init), 0, "\nclasses ant, bee and cow\n");
        assert_same_losses(scratch, "run", "right");
        FTRAIN_OK(scratch, "train", "t.yaml", FLOW, *init, "train.steps=5", "--resume");
        remove_path(scratch, "run");
    }
    assert_failed(FTRAIN(scratch, "train", "t.yaml", FLOW, "train.init=base", "train.init_skip=class_embed.*"), 0,
                  "\nclasses bee and cow\n");
    write_set(scratch, "set.safetensors", "[\"bee\", \"cow\", \"emu\"]", LABELS(1, 0, 2));
    assert_failed(FTRAIN(scratch, "train", "t.yaml", FLOW, "train.init=base", "run.dir=other"), 0,
                  "'emu' goes on from what was learnt of 'ant'", "\nclasses emu, bee and cow\n");
}

static void held_out_rows_that_have_moved_are_pointed_out(void **state)
{
    Scratch *scratch = *state;
    add_pictures(scratch, "photos", "cat/1.png cat/2.png dog/1.png dog/2.png");
    FTRAIN_OK(scratch, "train", "a.yaml", "data.val_fraction=0.5");
    assert_null(strstr(FTRAIN_OK(scratch, "eval", "runs/a").err, "warning"));
    SHELL_OK(scratch, "mv photos/cat/1.png photos/cat/3.png");
    assert_failed(FTRAIN(scratch, "eval", "runs/a"), 0, "it left 2 rows to train on, and now 2 others");
    add_pictures(scratch, "photos", "cat/4.png cat/5.png");
    assert_failed(FTRAIN(scratch, "eval", "runs/a"), 0, "and now 3.");
    assert_failed(FTRAIN(scratch, "train", "a.yaml", "data.val_fraction=0.5", "train.steps=3", "--resume"), 0,
                  "may now hold out some that were trained on");
}

static void samples_are_asked_for_by_name_however_it_is_spelled(void **state)
{
    Scratch *scratch = *state;
    write_set(scratch, "set.safetensors", "[\"1\", \"2\", \"cafe\u0301\"]", LABELS(0, 1, 2));
    FTRAIN_OK(scratch, "train", "t.yaml", FLOW);
    assert_failed(
        FTRAIN(scratch, "sample", "run", "--class", "0,1,CAF\u00C9", "--count", "3", "--steps", "1", "--out", "drawn/"),
        0, "no class is called '0', so that is taken as a number, which is the class called '1'");
    assert_contains(text_of(scratch, "drawn/labels.csv"), "000001.png,0,1,0,euler,1,1,,,,\n000002.png,2,cafe");

    write_set(scratch, "given.safetensors", "[\"2\", \"1\"]", LABELS(0, 1, 0));
    FTRAIN_OK(scratch, "sample", "run", "--inputs", "given.safetensors", "--steps", "1", "--out", "given/");
    assert_contains(text_of(scratch, "given/labels.csv"), "000000.png,1,2,0,euler,1,1,,,,\n000001.png,0,1,");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_validation_set_is_numbered_as_the_run_is),
        SCRATCH_TEST(attributes_are_put_in_the_order_of_the_run),
        SCRATCH_TEST(a_resume_follows_the_names_and_takes_new_ones_only_when_told),
        SCRATCH_TEST(fine_tuning_keeps_each_class_on_its_own_row),
        SCRATCH_TEST(held_out_rows_that_have_moved_are_pointed_out),
        SCRATCH_TEST(samples_are_asked_for_by_name_however_it_is_spelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
