/* Every kernel of every backend against its reference, in all the ways that the table and the descriptors allow. */
#include "core/base/integer.h"
#include "core/cpu/cpu.h"
#include "core/cuda/cuda.h"
#include "core/opcheck/opcheck.h"
#include "core/opcheck/variants.h"
#include "tests/ops/reference.h"
#include "tests/support/test.h"

#include <stdlib.h>

/* A set that the machine lacks gives way to the next. */
static const CpuOptions backend_options[] = {
    {.threads = 1, .widest = ISA_AVX512},   {.threads = 3, .widest = ISA_AVX512},
    {.threads = 1, .widest = ISA_AVX2},     {.threads = 3, .widest = ISA_AVX2},
    {.threads = 1, .widest = ISA_PORTABLE}, {.threads = 3, .widest = ISA_PORTABLE},
    {.threads = 1, .never_widen = true},    {.threads = 3, .never_widen = true},
};

enum { BACKEND_COUNT = COUNT_OF(backend_options) };

#ifdef __SANITIZE_ADDRESS__
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

typedef struct {
    OpKind op;
    bool cuda; /* FTRAIN_CUDA_LIB names a CUDA backend, which is tried in place of the CPU's */
    int count;
    Backend *backends[BACKEND_COUNT];
} Bench;

static int open_backends(void **state)
{
    Bench *bench = *state;
    Error error;
    bench->cuda = getenv("FTRAIN_CUDA_LIB") != NULL;
    /* A check uses one stream, which the simulator makes lazy in the first backend and eager in the second. */
    bench->count = bench->cuda ? 2 : BACKEND_COUNT;
    for (int i = 0; i < bench->count; i++) {
        setenv("SIM_EAGER", i == 0 ? "" : "0", 1);
        assert_ok(bench->cuda ? cuda_open(&bench->backends[i], (CudaOptions){0}, &error)
                              : cpu_open(&bench->backends[i], backend_options[i], &error),
                  error);
    }
    return 0;
}

static int close_backends(void **state)
{
    const Bench *bench = *state;
    for (int i = 0; i < bench->count; i++)
        bench->backends[i]->close(bench->backends[i]);
    return 0;
}

/* The solution, with what the accumulated outputs held beforehand added to them. */
static Problem expected_results(const Problem *problem, Problem solution, uint32_t accumulate, Arena *arena)
{
    for (int output = 0; output < OP_MAX_OUTPUTS; output++) {
        if (!(accumulate >> output & 1))
            continue;
        const Tensor fresh = solution.out[output];
        solution.out[output] = tensor_new(arena, fresh.dtype, fresh.shape);
        for (int64_t i = 0; i < tensor_count(&fresh); i++)
            put(&solution.out[output], i,
                plus((Number){fresh.value[i], fresh.slack[i]}, rounded(problem->out[output].value[i])));
    }
    return solution;
}

static bool check_variant(const Bench *bench, const Variant *variant, Arena *arena, Error *error)
{
    Problem problem;
    if (!variant_problem(&problem, variant, bench->backends[0], arena, error))
        return false;
    const Problem solution = reference_solve(&problem, arena);
    Problem results = problem_blank(&problem, arena);
    const Arrangements arrangements = arrangements_of(&problem, arena);
    for (int64_t a = 0; a < arrangements.count; a++) {
        const Arrangement *arrangement = &arrangements.items[a];
        const OpCheck check = opcheck_new(&problem, arrangement, arena);
        const Problem expected = expected_results(&problem, solution, arrangement->accumulate, arena);
        /* Where checks are dear, the backends take the arrangements by turns. */
        const bool dear = variant->setting->large || bench->cuda || SANITIZED;
        const int64_t step = dear ? int_min(arrangements.count, bench->count) : 1;
        for (int64_t b = a % step; b < bench->count; b += step)
            if (!opcheck_run(&results, &check, bench->backends[b], error) ||
                !problem_compare(&results, &expected, error))
                return error_context(error, "%s; %s; on %s%s", problem_text(&problem, arena),
                                     arrangement_text(arrangement, arena), bench->backends[b]->description.text,
                                     backend_options[b].never_widen ? ", never widening" : "");
    }
    return true;
}

/* Large settings take most of the time, so AddressSanitizer sees each in its last types only. */
static bool is_left_to_plain_build(const Variants *variants, int64_t index)
{
    return SANITIZED && variants->items[index].setting->large && index + 1 < variants->count &&
           variants->items[index + 1].setting == variants->items[index].setting;
}

static bool check_row(const Bench *bench, const OpRow *row, Error *error)
{
    Arena arena = {0};
    const Variants variants = variants_of(row, &arena);
    bool ok = variants.count > 0 || error_system(error, "the row gives nothing to try");
    for (int64_t i = 0; ok && i < variants.count; i++) {
        if (is_left_to_plain_build(&variants, i))
            continue;
        const Variant *variant = &variants.items[i];
        Arena scratch = {0};
        ok = check_variant(bench, variant, &scratch, error) ||
             error_context(error, "at %s%s%s", variant->setting->sizes, variant->loud ? ", with large numbers" : "",
                           variant->spoiled ? ", with a NaN" : "");
        arena_free(&scratch);
    }
    arena_free(&arena);
    return ok;
}

static void kernel_matches_its_reference(void **state)
{
    const Bench *bench = *state;
    int rows = 0;
    Error error;
    for (const OpRow *row = op_rows; row < op_rows + op_row_count; row++)
        if (row->op == bench->op) {
            assert_ok(check_row(bench, row, &error), error);
            rows++;
        }
    if (rows == 0)
        fail_msg("this op has no row in core/opcheck/cases.c");
}

/* There is a test for each op, under its name. An argument such as "norm*" picks some. */
int main(int count, char **arguments)
{
    Bench benches[FIRST_COLLECTIVE - FIRST_KERNEL];
    struct CMUnitTest tests[COUNT_OF(benches)];
    for (int i = 0; i < COUNT_OF(benches); i++) {
        benches[i] = (Bench){.op = FIRST_KERNEL + i};
        tests[i] = (struct CMUnitTest){op_descriptor(benches[i].op)->name, kernel_matches_its_reference, open_backends,
                                       close_backends, &benches[i]};
    }
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
