/* The host's side of the CUDA backend, on the simulator: machines that fall short, failures, memory, biases,
 * graphs and TF32. */
#include "core/base/integer.h"
#include "core/cuda/cuda.h"
#include "core/opcheck/opcheck.h"
#include "tests/cuda/environment.h"
#include "tests/support/runs.h"

#include <stdlib.h>
#include <string.h>

static Scratch *simulated(void **state)
{
    setenv("FTRAIN_CUDA_LIB", built_path(*state, "libftrain-cuda-sim.so"), 1);
    return *state;
}

static Backend *open_gpu(void)
{
    Backend *backend = NULL;
    Error error;
    assert_ok(cuda_open(&backend, (CudaOptions){0}, &error), error);
    return backend;
}

static void auto_takes_the_gpu_and_bf16_and_sampling_follows(void **state)
{
    Scratch *scratch = simulated(state);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.precision=auto", "train.steps=1"), 0,
                  "device  cuda (Simulated GPU, sm_90, 16.0 GiB", "bf16");
    assert_failed(FTRAIN(scratch, "sample", "run", "--count", "1"), 0, "cuda, bf16");
    unsetenv("FTRAIN_CUDA_LIB");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_failed(FTRAIN(scratch, "sample", "run", "--count", "1", "--out", "cpu.png"), 0, "cpu, bf16");
}

static void a_machine_that_falls_short_is_told_the_remedy(void **state)
{
    static const struct {
        const char *setting, *value, *cause, *remedy;
    } machines[] = {
        {"SIM_DRIVER", "0", "there is no NVIDIA driver", "install one"},
        {"SIM_DRIVER", "11040", "driver goes up to CUDA 11.4", "update the driver"},
        {"SIM_DEVICES", "0", "shows no GPU", "CUDA_VISIBLE_DEVICES"},
        {"SIM_CAPABILITY", "61", "(sm_61) is too old", "choose a newer GPU"},
    };
    Scratch *scratch = simulated(state);
    for (int i = 0; i < COUNT_OF(machines); i++) {
        setenv(machines[i].setting, machines[i].value, 1);
        assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.device=cuda"), 2, machines[i].cause,
                      machines[i].remedy);
        assert_false(scratch_has(scratch, "run"));
        assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.steps=1"), 0, "warning: using the CPU",
                      machines[i].cause, "device  cpu");
        remove_path(scratch, "run");
        unsetenv(machines[i].setting);
    }
}

static void a_gpu_without_bf16_serves_in_fp32(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_CAPABILITY", "75", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.device=cuda", "run.precision=bf16"), 2,
                  "(sm_75) cannot multiply bf16", "run.precision=fp32");
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.precision=auto", "train.steps=1"), 0,
                  "device  cuda (Simulated GPU, sm_75", "fp32");
}

static void a_gpu_that_is_not_there_is_refused(void **state)
{
    simulated(state);
    setenv("SIM_DEVICES", "2", 1);
    Backend *backend = NULL;
    Error error;
    assert_refused(cuda_open(&backend, (CudaOptions){.device = 2}, &error), error, "no GPU 2 among the 2");
}

static void a_run_too_large_for_the_gpu_is_told_what_would_fit(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_MEMORY", "200000000", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.batch=100000", "train.micro_batch=100000"), 2,
                  "has 95.4 MiB for it", "would fit");
}

static void memory_that_others_hold_fails_an_allocation_but_changes_no_plan(void **state)
{
    simulated(state);
    setenv("SIM_MEMORY", "134217728", 1);
    Backend *other = open_gpu();
    void *held = NULL, *refused = NULL;
    Error error;
    assert_ok(other->allocate(other, MEMORY_DEVICE, 72 << 20, &held, &error), error);

    Backend *backend = open_gpu();
    assert_int_equal(backend->memory_bytes, 64 << 20);
    assert_false(backend->allocate(backend, MEMORY_DEVICE, backend->memory_bytes, &refused, &error));
    assert_contains(error.message, "cannot allocate 64.0 MiB on the GPU, which has 56.0 MiB of its 128 MiB free");
    assert_contains(error.message, "nvidia-smi");
    assert_ok(backend->finish(backend, &error), error);
    backend->close(backend);
    other->release(other, MEMORY_DEVICE, held, 72 << 20);
    other->close(other);

    setenv("SIM_MEMORY", "68719476736", 1);
    backend = open_gpu();
    assert_int_equal(backend->memory_bytes, (int64_t)(60.5 * (1 << 30)));
    backend->close(backend);
}

static void the_first_failure_is_kept_and_stops_the_queue(void **state)
{
    simulated(state);
    Backend *backend = open_gpu();
    const KernelSpec spec = {OP_FILL, .attributes.constant = 3, .out = {tensor_dense(DTYPE_F32, SHAPE(1))}};
    Kernel *fill = NULL;
    Event *event = NULL;
    Operands operands = {0};
    Error error;
    assert_ok(backend->prepare(backend, &spec, &fill, &error) && backend->new_event(backend, &event, &error) &&
                  backend->allocate(backend, MEMORY_DEVICE, sizeof(float), &operands.out[0], &error),
              error);
    float first = 0, second = 0;
    backend->launch(backend, STREAM_COMPUTE, fill, &operands);
    backend->copy(backend, STREAM_COMPUTE, &first, operands.out[0], sizeof first);
    backend->record(backend, STREAM_COMPUTE, event);

    setenv("SIM_FAIL_CALL", "1", 1);
    backend->launch(backend, STREAM_COMPUTE, fill, &operands);
    backend->record(backend, STREAM_COMPUTE, event);
    unsetenv("SIM_FAIL_CALL");
    backend->copy(backend, STREAM_COMPUTE, &second, operands.out[0], sizeof second);

    assert_false(backend->await(backend, event, &error));
    assert_contains(error.message, "cannot run fill");
    error = (Error){0};
    assert_false(backend->finish(backend, &error));
    assert_contains(error.message, "cannot run fill");
    assert_true(first == 3 && second == 0);
    backend->release(backend, MEMORY_DEVICE, operands.out[0], sizeof(float));
    backend->close(backend);
}

/* An opening that survives has passed the self-check, by another way to add a bias. Long after the last call that can
 * fail, all do. */
static void a_call_that_fails_while_opening_is_reported(void **state)
{
    Scratch *scratch = simulated(state);
    int failures = 0;
    for (int call = 1, last_failure = 0; call < last_failure + 100; call += call < 20 ? 1 : 13) {
        setenv("SIM_FAIL_CALL", text_format(&scratch->arena, "%d", call), 1);
        Backend *backend = NULL;
        Error error;
        if (cuda_open(&backend, (CudaOptions){0}, &error)) {
            backend->close(backend);
            continue;
        }
        assert_true(strstr(error.message, "cudaErrorUnknown") || strstr(error.message, "_STATUS_INTERNAL_ERROR"));
        last_failure = call;
        failures++;
    }
    assert_true(failures > 20);
}

/* The product is -1 and the bias is 1 + (column + 1) / 4096, so all that is left is what BF16 would lose of the bias.
 */
static void assert_bias_leaves(Scratch *scratch, Backend *backend, DType result, double share)
{
    enum { ROWS = 3, WIDTH = 5 };
    Arena *arena = &scratch->arena;
    const Problem problem = {OP_LINEAR,
                             .in = {tensor_new(arena, DTYPE_BF16, SHAPE(ROWS, 1)),
                                    tensor_new(arena, DTYPE_BF16, SHAPE(WIDTH, 1)),
                                    tensor_new(arena, DTYPE_F32, SHAPE(WIDTH))},
                             .out = {tensor_new(arena, result, SHAPE(ROWS, WIDTH))}};
    for (int i = 0; i < WIDTH; i++) {
        problem.in[0].value[i % ROWS] = 1;
        problem.in[1].value[i] = -1;
        problem.in[2].value[i] = 1 + (i + 1) / 4096.0;
    }
    for (int strided = 0; strided < 2; strided++) {
        const OpCheck check = opcheck_new(&problem, &(Arrangement){.strided = strided}, arena);
        Problem results = problem_blank(&problem, arena);
        Error error;
        assert_ok(opcheck_run(&results, &check, backend, &error), error);
        for (int i = 0; i < ROWS * WIDTH; i++)
            assert_true(results.out[0].value[i] * 4096 == share * (i % WIDTH + 1));
    }
}

static void a_bias_joins_the_sum_unrounded_whatever_algorithms_there_are(void **state)
{
    Scratch *scratch = simulated(state);
    Backend *backend = open_gpu();
    assert_bias_leaves(scratch, backend, DTYPE_F32, 1);
    assert_bias_leaves(scratch, backend, DTYPE_BF16, 1);
    setenv("SIM_NO_BROADCAST", "1", 1);
    assert_bias_leaves(scratch, backend, DTYPE_BF16, 1);
    /* Only with no epilogue at all must a BF16 result take it rounded. */
    setenv("SIM_NO_EPILOGUES", "1", 1);
    assert_bias_leaves(scratch, backend, DTYPE_F32, 1);
    assert_bias_leaves(scratch, backend, DTYPE_BF16, 0);
    backend->close(backend);
}

static void a_launch_that_cublaslt_refuses_goes_another_way(void **state)
{
    Scratch *scratch = simulated(state);
    Backend *backend = open_gpu(), *refused = NULL;
    setenv("SIM_REFUSED_ALGORITHMS", "1", 1);
    assert_bias_leaves(scratch, backend, DTYPE_BF16, 1);
    setenv("SIM_REFUSED_EPILOGUES", "1", 1);
    assert_bias_leaves(scratch, backend, DTYPE_F32, 1);
    assert_bias_leaves(scratch, backend, DTYPE_BF16, 0);
    backend->close(backend);

    setenv("SIM_REFUSED_ALGORITHMS", "2", 1);
    Error error;
    assert_false(cuda_open(&refused, (CudaOptions){0}, &error));
    assert_contains(error.message, "NOT_SUPPORTED");
}

static void training_from_graphs_gives_the_bits_of_single_launches(void **state)
{
    Scratch *scratch = simulated(state);
    setenv("SIM_SHOW_GRAPHS", "1", 1);
    assert_true(occurrences(FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=whole").err, "a graph of ") >= 5);

    setenv("FTRAIN_CUDA_GRAPHS", "0", 1);
    assert_int_equal(occurrences(FTRAIN_OK(scratch, "train", "tiny.yaml").err, "a graph of "), 0);
    assert_as_if_unbroken(scratch);
    remove_path(scratch, "run");
    setenv("FTRAIN_CUDA_GRAPHS", "no", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "run.device=cuda"), 2, "FTRAIN_CUDA_GRAPHS is \"no\"");

    unsetenv("FTRAIN_CUDA_GRAPHS");
    setenv("SIM_SPOILED_CAPTURES", "1", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml"), 0, "launched one by one", "CaptureInvalidated");
    assert_as_if_unbroken(scratch);
    remove_path(scratch, "run");
    setenv("SIM_SPOILED_CAPTURES", "2", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml"), 0, "launched one by one", "EXECUTION_FAILED");
    assert_as_if_unbroken(scratch);
}

static void a_gpt_decodes_from_graphs(void **state)
{
    Scratch *scratch = simulated(state);
    write_small_configs(scratch);
    FTRAIN_OK(scratch, "train", "image_gpt.yaml", "run.dir=run", "run.device=cpu", "train.steps=1", "preview.every=0");
    setenv("SIM_SHOW_GRAPHS", "1", 1);
    const char *said = FTRAIN_OK(scratch, "sample", "run", "run.device=cuda", "--count=1", "--out=a.safetensors").err;
    /* The network and the pick, for each of five tokens but the first. */
    assert_int_equal(occurrences(said, "a graph of "), 2 * 4);
    setenv("FTRAIN_CUDA_GRAPHS", "0", 1);
    FTRAIN_OK(scratch, "sample", "run", "run.device=cuda", "--count=1", "--out=b.safetensors");
    assert_true(same_bytes(scratch, "a.safetensors", "b.safetensors"));
}

static void tf32_rounds_only_when_it_is_asked_for_and_can_be_had(void **state)
{
    Scratch *scratch = simulated(state);
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=whole", "train.steps=2");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=rounded", "train.steps=2", "run.tf32=true");
    const char *exact = "whole/checkpoints/latest/optimizer.safetensors";
    const char *rounded = "rounded/checkpoints/latest/optimizer.safetensors";
    assert_non_null(compare_tensors(scratch, rounded, exact, 1e-4));
    assert_agree(compare_tensors(scratch, rounded, exact, 2e-2));
    setenv("SIM_CAPABILITY", "75", 1);
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "train.steps=2", "run.tf32=true"), 0, "run.tf32 has no effect");
    assert_true(same_bytes(scratch, "run/checkpoints/latest/optimizer.safetensors", exact));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENVIRONMENT_TEST(auto_takes_the_gpu_and_bf16_and_sampling_follows),
        ENVIRONMENT_TEST(a_machine_that_falls_short_is_told_the_remedy),
        ENVIRONMENT_TEST(a_gpu_without_bf16_serves_in_fp32),
        ENVIRONMENT_TEST(a_gpu_that_is_not_there_is_refused),
        ENVIRONMENT_TEST(a_run_too_large_for_the_gpu_is_told_what_would_fit),
        ENVIRONMENT_TEST(memory_that_others_hold_fails_an_allocation_but_changes_no_plan),
        ENVIRONMENT_TEST(the_first_failure_is_kept_and_stops_the_queue),
        ENVIRONMENT_TEST(a_call_that_fails_while_opening_is_reported),
        ENVIRONMENT_TEST(a_bias_joins_the_sum_unrounded_whatever_algorithms_there_are),
        ENVIRONMENT_TEST(a_launch_that_cublaslt_refuses_goes_another_way),
        ENVIRONMENT_TEST(training_from_graphs_gives_the_bits_of_single_launches),
        ENVIRONMENT_TEST(a_gpt_decodes_from_graphs),
        ENVIRONMENT_TEST(tf32_rounds_only_when_it_is_asked_for_and_can_be_had),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
