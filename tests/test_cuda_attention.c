/* Which of attention's two GPU paths a run takes, and what its user is told, on the simulator. */
#include "core/cuda/cuda.h"
#include "tests/cuda/environment.h"
#include "tests/support/runs.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Outcome train(Scratch *scratch, const char *run, const char *precision, const char *dim)
{
    setenv("FTRAIN_CUDA_LIB", built_path(scratch, "libftrain-cuda-sim.so"), 1);
    return FTRAIN(scratch, "train", "tiny.yaml", "run.device=cuda", "train.steps=4", precision, dim,
                  text_format(&scratch->arena, "run.dir=%s", run));
}

static void bf16_takes_cudnn_unless_it_is_switched_off(void **state)
{
    Scratch *scratch = *state;
    Outcome outcome =
        assert_failed(train(scratch, "fused", "run.precision=bf16", "model.dim=16"), 0, "simulated cuDNN");
    assert_null(strstr(outcome.err, "warning"));
    setenv("FTRAIN_CUDNN", "0", 1);
    outcome = assert_failed(train(scratch, "plain", "run.precision=bf16", "model.dim=16"), 0, "no cuDNN");
    assert_null(strstr(outcome.err, "warning"));

    /* The paths round differently, which is how one can tell that both were taken. */
    assert_false(same_bytes(scratch, "fused/checkpoints/latest/model.safetensors",
                            "plain/checkpoints/latest/model.safetensors"));
    const Series fused = read_metric(scratch, "fused", "loss"), plain = read_metric(scratch, "plain", "loss");
    assert_int_equal(fused.count, 4);
    for (int64_t i = 0; i < fused.count; i++)
        assert_true(fabs(fused.items[i] / plain.items[i] - 1) < 0x1p-7);
}

static void a_width_that_cudnn_cannot_take_is_told_once_and_only_in_bf16(void **state)
{
    const Outcome outcome = assert_failed(train(*state, "narrow", "run.precision=bf16", "model.dim=24"), 0,
                                          "slower, plain path", "a multiple of 8, not 12");
    assert_null(strstr(strstr(outcome.err, "warning") + 1, "warning"));
    assert_null(
        strstr(assert_failed(train(*state, "wide", "run.precision=fp32", "model.dim=24"), 0, "").err, "warning"));
}

static void a_plan_that_cudnn_refuses_is_told_with_its_reason(void **state)
{
    assert_failed(train(*state, "run", "run.precision=bf16", "model.dim=272"), 0, "attention's gradient on",
                  "cuDNN has no plan: the head's width");
}

static void a_missing_cudnn_costs_a_warning_in_bf16_and_never_the_gpu(void **state)
{
    setenv("SIM_NO_CUDNN", "1", 1);
    const Outcome outcome = assert_failed(train(*state, "narrow", "run.precision=bf16", "model.dim=16"), 0,
                                          "device  cuda", "no cuDNN", "slower, plain path", "cannot load cuDNN");
    assert_null(strstr(strstr(outcome.err, "warning") + 1, "warning"));
    assert_null(
        strstr(assert_failed(train(*state, "wide", "run.precision=fp32", "model.dim=16"), 0, "").err, "warning"));
}

static Outcome train_gpt(Scratch *scratch, const char *run)
{
    return FTRAIN(scratch, "train", "image_gpt.yaml", "run.device=cuda", "train.steps=1", "run.precision=bf16",
                  "model.dim=32", "model.heads=2", "preview.every=0", text_format(&scratch->arena, "run.dir=%s", run));
}

static void the_start_up_check_tries_the_runs_own_mask_and_width(void **state)
{
    write_small_configs(*state);
    setenv("SIM_FAULTY_UNMASKED", "16", 1);
    assert_failed(train(*state, "faulty", "run.precision=bf16", "model.dim=32"), 1, "the start-up check failed",
                  "FTRAIN_CUDNN=0");
    assert_failed(train(*state, "other_width", "run.precision=bf16", "model.dim=16"), 0, "");
    assert_failed(train_gpt(*state, "other_mask"), 0, "");
    setenv("SIM_FAULTY_CAUSAL", "16", 1);
    assert_failed(train_gpt(*state, "causal"), 1, "the start-up check failed");
    setenv("FTRAIN_CUDNN", "0", 1);
    assert_failed(train(*state, "faulty", "run.precision=bf16", "model.dim=32"), 0, "");
}

static KernelSpec one_head(int64_t tokens, int64_t width)
{
    const TensorSpec rows = tensor_dense(DTYPE_BF16, SHAPE(1, tokens, width));
    return (KernelSpec){OP_ATTENTION, .attributes.attention.head_width = width, .in = {rows, rows, rows},
                        .out = {rows, tensor_dense(DTYPE_F32, SHAPE(1, 1, tokens))}};
}

static const char *told_while_preparing(Scratch *scratch, KernelSpec spec)
{
    Backend *backend = NULL;
    Kernel *kernel = NULL;
    Error error;
    setenv("FTRAIN_CUDA_LIB", built_path(scratch, "libftrain-cuda-sim.so"), 1);
    assert_ok(cuda_open(&backend, (CudaOptions){0}, &error), error);
    const int terminal = dup(STDERR_FILENO);
    const int file = open(scratch_path(scratch, "told"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_true(terminal >= 0 && file >= 0);
    dup2(file, STDERR_FILENO);
    const bool prepared = backend->prepare(backend, &spec, &kernel, &error);
    dup2(terminal, STDERR_FILENO);
    close(terminal);
    close(file);
    assert_ok(prepared, error);
    backend->close(backend);
    return text_of(scratch, "told");
}

static void a_bias_or_a_very_wide_head_takes_the_plain_path_in_silence(void **state)
{
    KernelSpec spec = one_head(16, 12);
    assert_contains(told_while_preparing(*state, spec), "plain path");
    spec.in[3] = tensor_dense(DTYPE_F32, SHAPE(31, 1));
    assert_string_equal(told_while_preparing(*state, spec), "");
    assert_string_equal(told_while_preparing(*state, one_head(16, 512)), "");
}

/* These are the VAE's cells at 1024 and 2048 pixels a side. All their scores would take 1.5 and 24 GiB. */
static void the_workspace_of_one_long_head_stays_bounded(void **state)
{
    (void)state;
    const KernelSpec usual = one_head(16384, 512), large = one_head(65536, 512);
    assert_in_range(cuda_workspace_bytes(&usual), 1, 384 << 20);
    assert_in_range(cuda_workspace_bytes(&large), 1, 640 << 20);
}

static void the_switch_takes_only_0_or_1(void **state)
{
    setenv("FTRAIN_CUDNN", "off", 1);
    assert_failed(train(*state, "run", "run.precision=bf16", "model.dim=16"), 2, "FTRAIN_CUDNN is \"off\"",
                  "set it to 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENVIRONMENT_TEST(bf16_takes_cudnn_unless_it_is_switched_off),
        ENVIRONMENT_TEST(a_width_that_cudnn_cannot_take_is_told_once_and_only_in_bf16),
        ENVIRONMENT_TEST(a_plan_that_cudnn_refuses_is_told_with_its_reason),
        ENVIRONMENT_TEST(a_missing_cudnn_costs_a_warning_in_bf16_and_never_the_gpu),
        ENVIRONMENT_TEST(the_start_up_check_tries_the_runs_own_mask_and_width),
        ENVIRONMENT_TEST(a_bias_or_a_very_wide_head_takes_the_plain_path_in_silence),
        cmocka_unit_test(the_workspace_of_one_long_head_stays_bounded),
        ENVIRONMENT_TEST(the_switch_takes_only_0_or_1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
