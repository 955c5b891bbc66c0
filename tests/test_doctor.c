/* ftrain doctor on the CPU, and the timing that it rests on. */
#include "core/base/host.h"
#include "core/cpu/cpu.h"
#include "core/opcheck/variants.h"
#include "tests/support/mpirun.h"
#include "tests/support/plan_json.h"
#include "tests/support/report.h"
#include "tests/support/tiny.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void it_describes_the_machine_and_passes_every_kernel(void **state)
{
    Scratch *scratch = *state;
    setenv("FTRAIN_CUDNN", "0", 1);
    setenv("FTRAIN_PASSWORD", "swordfish", 1);
    const char *report = FTRAIN_OK(scratch, "doctor", "--quick", "run.threads=2").out;
    assert_contains(report_line(scratch, report, "device"), "oneDNN");
    assert_contains(report_line(scratch, report, "ranks"), "2 threads");
    assert_contains(report, "libdnnl.so");
    assert_contains(report, "FTRAIN_CUDNN=0");
    assert_null(strstr(report, "swordfish"));
    for (int op = FIRST_KERNEL; op < FIRST_COLLECTIVE; op++)
        assert_verdict(scratch, report, op_descriptor(op)->name, "ok");
    assert_contains(report, text_format(&scratch->arena, "\n%d passed, 0 failed\n", FIRST_COLLECTIVE - FIRST_KERNEL));
}

/* Whatever the time was, the rate must be the op's work over it. */
static void assert_rate(Scratch *scratch, const char *report, const char *op, double bytes)
{
    char *rest = strchr(report_line(scratch, report, op), '%') + 1;
    const double milliseconds = strtod(rest, &rest), rate = strtod(rest + strlen(" ms"), &rest);
    assert_true(text_starts_with(rest, " GB/s"));
    assert_true((milliseconds - 0.001) * (rate - 0.1) < bytes / 1e6 &&
                bytes / 1e6 < (milliseconds + 0.001) * (rate + 0.1));
}

static void a_kernels_speed_is_its_bytes_over_its_time(void **state)
{
    const char *report = FTRAIN_OK(*state, "doctor", "--op", "add", "run.threads=1").out;
    assert_contains(report, "B8 T258 D768\n\n1 passed");
    assert_rate(*state, report, "add", 3 * 4 * 8 * 258 * 768);
}

static void under_mpirun_it_passes_every_collective(void **state)
{
    const char *report =
        MPIRUN_OK(*state, 4, "doctor", "--quick", "--op", "all_*,reduce_scatter,exchange", "run.threads=1").out;
    for (int op = FIRST_COLLECTIVE; op < OP_COUNT; op++)
        assert_verdict(*state, report, op_descriptor(op)->name, "ok");
    assert_null(strstr(strstr(report, "passed") + 1, "passed"));
    report = MPIRUN_OK(*state, 2, "doctor", "--op", "all_gather", "run.threads=1").out;
    assert_rate(*state, report, "all_gather", 4 << 22);
}

static void its_description_of_the_machine_is_one_that_plan_takes(void **state)
{
    Scratch *scratch = *state;
    const Outcome outcome =
        FTRAIN_OK(scratch, "doctor", "--describe", "here.yaml", "--quick", "run.device=cpu", "run.threads=1");
    assert_string_equal(outcome.out, text_of(scratch, "here.yaml"));
    assert_contains(outcome.out, "links between ranks are assumed");
    tiny_setup(scratch, "labels");
    json_t *described = PLAN(scratch, " tiny.yaml run.precision=auto --hardware here.yaml"),
           *plain = PLAN(scratch, " tiny.yaml run.precision=auto run.device=cpu");
    assert_true(real_at(described, "estimated_step_ms") > 0);
    assert_int_equal(whole_at(described, "allowance_bytes"), host_memory() - host_memory() / 10 * 9);
    assert_true(json_equal(value_at(described, "precision"), value_at(plain, "precision")));
    assert_true(json_equal(value_at(described, "memory"), value_at(plain, "memory")));
    json_decref(described);
    json_decref(plain);
}

static void bad_arguments_are_refused(void **state)
{
    assert_failed(FTRAIN(*state, "doctor", "--op", "linaer"), 2, "matches no op", "linear");
    assert_failed(FTRAIN(*state, "doctor", "--op", "all_*"), 2, "mpirun");
    assert_failed(FTRAIN(*state, "doctor", "linear"), 2, "unexpected argument 'linear'");
    assert_failed(FTRAIN(*state, "doctor", "run.devise=cpu"), 2, "device");
    assert_failed(FTRAIN(*state, "doctor", "--describe", "a.yaml", "--op", "add"), 2, "leave out --op");
    scratch_text(*state, "file", "");
    assert_failed(FTRAIN(*state, "doctor", "--describe", "file/a.yaml"), 1, "file");
}

static void every_op_has_a_typical_setting_that_gives_all_its_axes(void **state)
{
    (void)state;
    for (int op = FIRST_KERNEL; op < FIRST_COLLECTIVE; op++) {
        const OpRow *row = op_typical_row(op);
        const Variant variant = variant_full(row, &row->typical, DTYPE_F32);
        const KernelSpec spec = variant_spec(&variant);
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            if (row->in[slot].typing && !row->in[slot].option && !spec.in[slot].dtype && op != OP_RANDOM)
                fail_msg("%s lacks input %d", op_descriptor(op)->name, slot);
        assert_true(!row->out[0].typing || spec.out[0].dtype);
    }
}

static int launches;

static void launch_and_look(Backend *backend, Stream stream, const Kernel *kernel, const Operands *operands)
{
    (void)backend, (void)stream, (void)kernel;
    const float *given = operands->in[0], *noise = operands->in[1];
    for (int i = 0; i < 10000; i++)
        assert_true(given[i] == (float)(i % 3 + 5) && noise[i] > 0 && noise[i] < 1);
    launches++;
}

static void a_timed_kernel_gets_its_patterns_over_and_over(void **state)
{
    (void)state;
    Backend *backend = NULL;
    Error error;
    assert_ok(cpu_open(&backend, (CpuOptions){.threads = 1}, &error), error);
    backend->launch = launch_and_look;
    const TensorSpec tensor = tensor_dense(DTYPE_F32, SHAPE(10000));
    const Pattern patterns[OP_MAX_INPUTS] = {{(const double[]){5, 6, 7}, 3}};
    double seconds = 0;
    assert_ok(timing_measure(&seconds, backend, &(KernelSpec){OP_ADD, .in = {tensor, tensor}, .out = {tensor}},
                             patterns, &error),
              error);
    assert_true(launches >= 2);
    backend->close(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_describes_the_machine_and_passes_every_kernel),
        SCRATCH_TEST(a_kernels_speed_is_its_bytes_over_its_time),
        SCRATCH_TEST(under_mpirun_it_passes_every_collective),
        SCRATCH_TEST(its_description_of_the_machine_is_one_that_plan_takes),
        SCRATCH_TEST(bad_arguments_are_refused),
        cmocka_unit_test(every_op_has_a_typical_setting_that_gives_all_its_axes),
        cmocka_unit_test(a_timed_kernel_gets_its_patterns_over_and_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
