/* train.init from the files that torch.save wrote in scripts/record_pickles.py. */
#include "core/base/integer.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

#define TRAINED "run/checkpoints/latest/model.safetensors"

static const char *recorded(Scratch *scratch, const char *name)
{
    return repository_path(scratch, path_join(&scratch->arena, "tests/recorded/torch", name));
}

/* One step at rate 0, so that the checkpoint holds the weights that were loaded. */
static Outcome start_from(Scratch *scratch, const char *path, const char *override)
{
    scratch_text(scratch, "a.yaml",
                 "run: {dir: run, device: cpu, precision: fp32, threads: 1}\n"
                 "model: {kind: mlp, layers: 1, expansion: 2}\n"
                 "data: {kind: synthetic, shape: [3], count: 4}\n"
                 "optim: {kind: sgd, lr: 0, weight_decay: 0}\n"
                 "train: {batch: 2, steps: 1}\n");
    return FTRAIN(scratch, "train", "a.yaml", text_format(&scratch->arena, "train.init=%s", path), override);
}

static void every_form_gives_the_weights_that_pytorch_saved(void **state)
{
    Scratch *scratch = *state;
    static const char *const names[] = {"plain.pth",    "views.pt",       "training.pt", "wrapped.ckpt",    "module.pt",
                                        "other_key.pt", "lightning.ckpt", "listed.pt",   "model_and_ema.pt"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        assert_failed(start_from(scratch, recorded(scratch, names[i]), NULL), 0, "");
        assert_agree(compare_tensors(scratch, TRAINED, "expected.safetensors", 0));
        remove_path(scratch, "run");
    }
    assert_false(scratch_has(scratch, "made_by_the_pickle"));
}

static void what_is_no_state_dict_is_named(void **state)
{
    static const char *const cases[][2] = {{"legacy.pt", "before 1.6"},
                                           {"unread.safetensors", "the dtype C64 is not supported"},
                                           {"sparse.pt", "not a plain dense tensor"}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_failed(start_from(*state, recorded(*state, cases[i][0]), NULL), 2, cases[i][0], cases[i][1]);
}

static void assert_loads(Scratch *scratch, const char *path, const char *override, const char *said)
{
    const Outcome outcome = assert_failed(start_from(scratch, path, override), 0, said);
    assert_null(strstr(outcome.err, "warning"));
    assert_agree(compare_tensors(scratch, TRAINED, "expected.safetensors", 0));
    remove_path(scratch, "run");
}

static void what_was_taken_is_said_and_two_that_fit_equally_are_asked_about(void **state)
{
    Scratch *scratch = *state;
    assert_loads(scratch, recorded(scratch, "lightning.ckpt"), NULL,
                 "the 4 tensors under 'state_dict.model', of the 6");
    assert_loads(scratch, recorded(scratch, "model_and_ema.pt"), NULL, "train.init_key can choose those under 'ema'");
    const char *two = recorded(scratch, "two_fit.pt");
    assert_failed(start_from(scratch, two, NULL), 2, "'online' and 'ema'", "train.init_key");
    assert_failed(start_from(scratch, two, "train.init_key=emma"), 2, "no tensors under 'emma'", "'ema'");
    assert_loads(scratch, two, "train.init_key=ema", "under 'ema'");
    assert_failed(start_from(scratch, recorded(scratch, "lightning.ckpt"), "model.layers=2"), 2,
                  "'blocks.1.up.weight' is not there", "under 'state_dict.model'");
}

static void a_prefix_may_end_in_another_sign_and_be_named_by_its_last_part(void **state)
{
    Scratch *scratch = *state;
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, scratch_path(scratch, "expected.safetensors"), &error), error);
    static const float zeros[18];
    StoredTensor tensors[8];
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        tensors[i] = file.contents.tensors[i % 4];
        tensors[i].name = text_format(&scratch->arena, i < 4 ? "run.ema_%s" : "online/%s", tensors[i].name);
        tensors[i].data = i < 4 ? tensors[i].data : zeros;
    }
    assert_loads(scratch, scratch_tensors(scratch, "one.safetensors", tensors, 4), NULL, "under 'run.ema_'");
    assert_loads(scratch, scratch_tensors(scratch, "two.safetensors", tensors, 8), "train.init_key=ema_",
                 "under 'run.ema_'");
    safetensors_close(&file);
}

static void a_tensor_of_an_unread_type_may_be_skipped(void **state)
{
    assert_loads(*state, recorded(*state, "unread.pt"), "train.init_skip=[freqs, scale]", "");
    assert_loads(*state, recorded(*state, "unread.safetensors"), "train.init_skip=[freqs, scale]", "");
}

static void a_folder_gives_the_one_set_in_it_that_fits(void **state)
{
    Scratch *scratch = *state;
    copy_in(scratch, "tests/recorded/torch/sparse.pt", "hub/optimizer.pt");
    copy_in(scratch, "tests/recorded/torch/pytorch_model-00001-of-00002.bin", "hub/pytorch_model-00001-of-00002.bin");
    assert_failed(start_from(scratch, "hub", NULL), 2, "hub/pytorch_model-00002-of-00002.bin is missing");
    copy_in(scratch, "tests/recorded/torch/pytorch_model-00002-of-00002.bin", "hub/pytorch_model-00002-of-00002.bin");
    assert_loads(scratch, "hub", NULL, "hub/pytorch_model-00001-of-00002.bin");
    scratch_text(
        scratch, "hub/pytorch_model.bin.index.json",
        "{\"weight_map\": {\"a\": \"pytorch_model-00001-of-00002.bin\", \"b\": \"pytorch_model-00002-of-00002.bin\"}}");
    assert_loads(scratch, "hub", NULL, "hub/pytorch_model.bin.index.json");
    copy_in(scratch, "tests/recorded/torch/expected.safetensors", "hub/model.safetensors");
    assert_loads(scratch, "hub", NULL, "hub/model.safetensors");
    copy_in(scratch, "tests/recorded/torch/plain.pth", "hub/ema.pth");
    assert_failed(start_from(scratch, "hub", NULL), 2, "hub/ema.pth and hub/model.safetensors");

    SHELL_OK(scratch, "mkdir plain && cp hub/*1-of* plain/shard_0.pt && cp hub/*2-of* plain/shard_1.pt");
    assert_loads(scratch, "plain", NULL, "taking the weights of plain\n");
    copy_in(scratch, "tests/recorded/torch/sparse.pt", "version_0/training_args.bin");
    copy_in(scratch, "tests/recorded/torch/lightning.ckpt", "version_0/checkpoints/last.ckpt");
    assert_loads(scratch, "version_0", NULL, "version_0/checkpoints/last.ckpt");
}

static void a_nan_is_named_before_a_run_folder_is_made(void **state)
{
    Scratch *scratch = *state;
    int64_t size = 0;
    char *bytes = scratch_read(scratch, scratch_path(scratch, "expected.safetensors"), &size);
    const Floats bias = read_floats(scratch, "expected.safetensors", "blocks.0.up.bias");
    memcpy((char *)memmem(bytes, (size_t)size, bias.values, 6 * sizeof(float)) + 5 * sizeof(float), &(float){NAN},
           sizeof(float));
    assert_failed(start_from(scratch, scratch_bytes(scratch, "nan.safetensors", bytes, size), NULL), 2,
                  "nan.safetensors: 'blocks.0.up.bias' holds NaN");
    assert_false(scratch_has(scratch, "run"));
}

static void another_model_is_refused(void **state)
{
    assert_failed(start_from(*state, recorded(*state, "wrapped.ckpt"), "model.layers=2"), 2,
                  "'blocks.1.up.weight' is not there");
    assert_failed(start_from(*state, recorded(*state, "views.pt"), "model.expansion=3"), 2, "[6, 3]", "[9, 3]");
}

static void a_changed_bit_or_a_cut_is_noticed(void **state)
{
    Scratch *scratch = *state;
    int64_t size = 0;
    char *bytes = scratch_read(scratch, recorded(scratch, "plain.pth"), &size);
    assert_failed(start_from(scratch, scratch_bytes(scratch, "cut.pth", bytes, size - 30), NULL), 2, "cut.pth",
                  "truncated");

    const Floats bias = read_floats(scratch, "expected.safetensors", "blocks.0.up.bias");
    char *stored = memmem(bytes, (size_t)size, bias.values, 6 * sizeof(float));
    assert_non_null(stored);
    *stored ^= 1;
    assert_failed(start_from(scratch, scratch_bytes(scratch, "bit.pth", bytes, size), NULL), 2, "'blocks.0.up.bias'",
                  "damaged");
}

static void two_names_for_one_parameter_are_refused(void **state)
{
    const float zeros[6] = {0};
    const StoredTensor both[] = {{"blocks.0.up.bias", DTYPE_F32, SHAPE(6), zeros},
                                 {"module.blocks.0.up.bias", DTYPE_F32, SHAPE(6), zeros}};
    assert_failed(start_from(*state, scratch_tensors(*state, "both.safetensors", both, 2), NULL), 2,
                  "are both 'blocks.0.up.bias'");
}

static int setup(void **state)
{
    scratch_setup(state);
    int64_t size = 0;
    const char *expected = scratch_read(*state, recorded(*state, "expected.safetensors"), &size);
    scratch_bytes(*state, "expected.safetensors", expected, size);
    return 0;
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, setup, scratch_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_form_gives_the_weights_that_pytorch_saved),
        TEST(what_is_no_state_dict_is_named),
        TEST(what_was_taken_is_said_and_two_that_fit_equally_are_asked_about),
        TEST(a_prefix_may_end_in_another_sign_and_be_named_by_its_last_part),
        TEST(a_tensor_of_an_unread_type_may_be_skipped),
        TEST(a_folder_gives_the_one_set_in_it_that_fits),
        TEST(a_nan_is_named_before_a_run_folder_is_made),
        TEST(another_model_is_refused),
        TEST(a_changed_bit_or_a_cut_is_noticed),
        TEST(two_names_for_one_parameter_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
