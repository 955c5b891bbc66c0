/* ftrain doctor on the simulator, sound and with planted faults. */
#include "core/opcheck/cases.h"
#include "tests/cuda/environment.h"
#include "tests/support/mpirun.h"
#include "tests/support/report.h"

#include <stdlib.h>

static Scratch *simulated(void **state, const char *library)
{
    setenv("STAND_IN_SOUND", built_path(*state, "libftrain-cuda-sim.so"), 1);
    setenv("FTRAIN_CUDA_LIB", built_path(*state, library), 1);
    return *state;
}

static void it_describes_a_gpu_and_times_its_kernels(void **state)
{
    Scratch *scratch = simulated(state, "libftrain-cuda-sim.so");
    const char *report = FTRAIN_OK(scratch, "doctor", "--op", "control", "run.threads=1").out;
    assert_verdict(scratch, report, "device", "cuda (Simulated GPU, sm_90, 16.0 GiB, driver for CUDA");
    assert_verdict(scratch, report, "start-up", "ok");
    assert_contains(report_line(scratch, report, "control"), "GB/s");
}

static void it_names_each_fault_and_carries_on(void **state)
{
    Scratch *scratch = simulated(state, "tests/cuda/faulty.so");
    const char *report = assert_failed(FTRAIN(scratch, "doctor", "--quick", "run.threads=1"), 1, "4 of ").out;
    assert_verdict(scratch, report, "start-up", "FAILED");
    for (int op = FIRST_KERNEL; op < FIRST_COLLECTIVE; op++)
        assert_verdict(scratch, report, op_descriptor(op)->name,
                       op == OP_ADD || op == OP_LERP || op == OP_ATTENTION ? "FAILED" : "ok");
    assert_contains(report, "    add, in 0 F32 [2, 3, 23]");
    assert_contains(report, "the device has failed");
}

static void it_finds_a_faulty_collective_among_sound_ones(void **state)
{
    Scratch *scratch = simulated(state, "tests/cuda/faulty.so");
    const Outcome outcome =
        MPIRUN(scratch, 4, "doctor", "--quick", "--op", "all_*,reduce_scatter,exchange", "run.threads=1");
    for (int op = FIRST_COLLECTIVE; op < OP_COUNT; op++)
        assert_verdict(scratch, outcome.out, op_descriptor(op)->name,
                       op == OP_ALL_GATHER ? "FAILED on rank 0, 1, 2, 3" : "ok");
    assert_failed(outcome, 1, "checks failed");
}

static void a_gpu_that_cannot_be_opened_is_a_failure(void **state)
{
    Scratch *scratch = simulated(state, "libftrain-cuda-sim.so");
    setenv("SIM_CAPABILITY", "61", 1);
    const char *report = assert_failed(FTRAIN(scratch, "doctor", "--quick", "--op", "add"), 1, "1 of 2").out;
    assert_contains(report, "is too old");
    assert_verdict(scratch, report, "add", "ok");
    assert_failed(FTRAIN(scratch, "doctor", "run.device=cuda"), 2, "is too old");
    FTRAIN_OK(scratch, "doctor", "--quick", "--op", "add", "run.device=cpu");
}

static void a_gpu_without_bf16_is_checked_in_fp32(void **state)
{
    Scratch *scratch = simulated(state, "libftrain-cuda-sim.so");
    setenv("SIM_CAPABILITY", "75", 1);
    const char *report = FTRAIN_OK(scratch, "doctor", "--quick", "--op", "linear,attention", "run.threads=1").out;
    assert_verdict(scratch, report, "start-up", "ok");
    assert_verdict(scratch, report, "linear", "ok");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ENVIRONMENT_TEST(it_describes_a_gpu_and_times_its_kernels),
        ENVIRONMENT_TEST(it_names_each_fault_and_carries_on),
        ENVIRONMENT_TEST(it_finds_a_faulty_collective_among_sound_ones),
        ENVIRONMENT_TEST(a_gpu_that_cannot_be_opened_is_a_failure),
        ENVIRONMENT_TEST(a_gpu_without_bf16_is_checked_in_fp32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
