/* The command line as a user meets it: help, mistakes, and the shipped configs. */
#include "core/base/integer.h"
#include "tests/support/celeba.h"
#include "tests/support/tiny.h"

#include <string.h>

static void help_and_version_go_to_stdout(void **state)
{
    assert_true(text_starts_with(FTRAIN_OK(*state, "--version").out, "ftrain 0."));
    assert_contains(FTRAIN_OK(*state, "--version").out, "\ncommit  ");
    assert_contains(FTRAIN_OK(*state, "--version").out, "portable kernels, oneDNN ");
    assert_contains(FTRAIN_OK(*state, "--help").out, "sample SOURCE");
    assert_contains(FTRAIN_OK(*state, "train", "none.yaml", "--help").out, "--from CHECKPOINT");
    assert_string_equal(FTRAIN_OK(*state, "help", "sample").out, FTRAIN_OK(*state, "sample", "-h").out);
    assert_failed(command_wait(*state, command_start(*state, (const char *[]){NULL})), 2, "usage: ftrain COMMAND");
}

static void a_missing_path_is_answered_with_one_of_a_like_name(void **state)
{
    tiny_setup(*state, NULL);
    assert_failed(FTRAIN(*state, "train", "tniy.yaml"), 2, "tniy.yaml", "did you mean tiny.yaml?");
    assert_failed(FTRAIN(*state, "train", "tiny"), 2, "did you mean tiny.yaml?");
    assert_failed(FTRAIN(*state, "sample", "./tyny.yaml"), 2, "did you mean ./tiny.yaml?");
    assert_failed(FTRAIN(*state, "train", "tiny.yaml", "data.path=date.safetensors"), 2,
                  "did you mean data.safetensors?");
    FTRAIN_OK(*state, "train", "tiny.yaml", "train.steps=1", "run.dir=runs/mine");
    assert_failed(FTRAIN(*state, "sample", "runs/mien"), 2, "did you mean runs/mine?");
}

static void help_config_explains_every_key_that_a_run_records(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    FTRAIN_OK(scratch, "train", "tiny.yaml", "train.steps=1");
    const char *help = FTRAIN_OK(scratch, "help", "config").out, *section = NULL;
    assert_null(strstr(help, "(null)"));
    for (char *rest = text_of(scratch, "run/config.yaml"); *rest;) {
        char *line = strsep(&rest, "\n");
        const char *key = strsep(&line, ":");
        if (*key == ' ')
            assert_contains(help, text_format(&scratch->arena, "\n  %s.%s: ", section, key + 2));
        else
            section = key;
    }
    assert_string_equal(section, "log");
}

static void mistakes_exit_2_with_one_message_and_leave_nothing(void **state)
{
    static const struct {
        const char *arguments[6], *complaint;
    } cases[] = {
        {{"trian"}, "unknown command 'trian'; did you mean 'train'?"},
        {{"help", "confg"}, "did you mean 'config'?"},
        {{"train"}, "train needs a CONFIG"},
        {{"train", "none.yaml"}, "none.yaml: No such file"},
        {{"train", "data.safetensors"}, "data.safetensors holds tensors, and is no config"},
        {{"train", "tiny.yaml", "more.yaml"}, "unexpected argument 'more.yaml'"},
        {{"train", "tiny.yaml", "--resum"}, "did you mean --resume?"},
        {{"train", "tiny.yaml", "--resume=yes"}, "--resume takes no value"},
        {{"train", "tiny.yaml", "--from", "--resume"}, "--from needs a value"},
        {{"train", "tiny.yaml", "--from", "none"}, "none does not exist"},
        {{"train", "tiny.yaml", "--train.steps=2"}, "no dashes: train.steps=VALUE"},
        {{"train", "tiny.yaml", "lr=0.1"}, "did you mean 'optim.lr'?"},
        {{"train", "tiny.yaml", "optim.weigth_decay=0"}, "did you mean 'weight_decay'?"},
        {{"train", "tiny.yaml", "train.batch=0"}, "train.batch must be a whole number from 1"},
        {{"train", "tiny.yaml", "model.heads=3"}, "model.heads"},
        {{"train", "tiny.yaml", "run.device=cuda"}, "cannot use run.device=cuda"},
        {{"train", "tiny.yaml", "run.dir=tiny.yaml"}, "cannot use tiny.yaml as run.dir"},
        {{"train", "tiny.yaml", "data.path=none.safetensors"}, "none.safetensors"},
        {{"train", "tiny.yaml", "data.path=cut.safetensors"}, "cut.safetensors"},
        {{"train", "tiny.yaml", "train.init=cut.safetensors"}, "train.init"},
        {{"train", "tiny.yaml", "optim.groups=[{match: '*', freeze: true}]"}, "freezes every parameter"},
        {{"train", "tiny.yaml", "model.cond_dropout=0", "preview={every: 1, samplers: {cfg: 2}}"},
         "preview.samplers[0]"},
        {{"sample", "none"}, "none does not exist"},
        {{"sample", "."}, "name a run folder"},
        {{"sample", "tiny.yaml"}, "tiny.yaml has not been trained"},
    };
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    tiny_data(scratch, "cut.safetensors", NULL, TINY_ROWS, TINY_SIDE);
    cut_in_half(scratch, "cut.safetensors");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const Outcome outcome = command_wait(scratch, command_start(scratch, cases[i].arguments));
        assert_failed(outcome, 2, cases[i].complaint);
        assert_true(text_starts_with(outcome.err, "ftrain: "));
        assert_string_equal(strchr(outcome.err, '\n'), "\n");
        assert_string_equal(outcome.out, "");
        assert_false(scratch_has(scratch, "run"));
    }
}

static void a_path_with_an_equals_sign_is_no_override(void **state)
{
    tiny_setup(*state, NULL);
    FTRAIN_OK(*state, "train", "train.steps=1", "run.dir=lr=0.1", "tiny.yaml");
    assert_string_equal(FTRAIN_OK(*state, "sample", "lr=0.1", "sample.count=1").out, "lr=0.1/samples.png\n");
}

#define SMALL_MODEL "model.dim=16", "model.layers=1", "model.heads=2", "run.threads=1"

static void the_celeba_config_trains_and_samples(void **state)
{
    Scratch *scratch = *state;
    const char *config = repository_path(scratch, "configs/celeba_flow.yaml");
    assert_failed(FTRAIN(scratch, "train", config), 2, "https://");
    assert_false(scratch_has(scratch, "runs"));

    imitate_celeba(scratch, "celeba", 3);
    FTRAIN_OK(scratch, "train", config, SMALL_MODEL, "train.batch=2", "train.steps=2");
    assert_float_equal(read_metric(scratch, "runs/celeba_flow", "lr").items[0], 2e-9, 1e-15);
    FTRAIN_OK(scratch, "sample", config, "run.threads=1", "--attrs", "-attribute_0,Attribute_1", "--count", "2",
              "--steps", "1", "--out", "faces/");
    const char *labels = text_of(scratch, "faces/labels.csv");
    assert_contains(labels, "file,Attribute_0,Attribute_1,");
    assert_contains(labels, "\n000000.png,0,1,");
    assert_contains(labels, "\n000001.png,0,1,");
    assert_failed(FTRAIN(scratch, "sample", config, "--attrs", "Atribute_12"), 2, "did you mean 'Attribute_12'?");
}

static void the_fashion_config_trains_and_samples(void **state)
{
    Scratch *scratch = *state;
    const uint8_t images[16 + 2 * 28 * 28] = {0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 28, 0, 0, 0, 28};
    const uint8_t labels[] = {0, 0, 8, 1, 0, 0, 0, 2, 0, 9};
    scratch_bytes(scratch, "fashion/train-images-idx3-ubyte", images, sizeof images);
    scratch_bytes(scratch, "fashion/train-labels-idx1-ubyte", labels, sizeof labels);
    const char *config = repository_path(scratch, "configs/fashion_flow.yaml");
    FTRAIN_OK(scratch, "train", config, SMALL_MODEL, "data.path=fashion", "train.batch=2", "train.steps=2",
              "preview.every=2", "preview.count=2");
    assert_true(scratch_has(scratch, "runs/fashion_flow/previews/latest.png"));
    assert_string_equal(FTRAIN_OK(scratch, "sample", config, "--steps", "1").out, "runs/fashion_flow/samples.png\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(help_and_version_go_to_stdout),
        SCRATCH_TEST(a_missing_path_is_answered_with_one_of_a_like_name),
        SCRATCH_TEST(help_config_explains_every_key_that_a_run_records),
        SCRATCH_TEST(mistakes_exit_2_with_one_message_and_leave_nothing),
        SCRATCH_TEST(a_path_with_an_equals_sign_is_no_override),
        SCRATCH_TEST(the_celeba_config_trains_and_samples),
        SCRATCH_TEST(the_fashion_config_trains_and_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
