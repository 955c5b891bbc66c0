/* Runs a variant on two backends, and judges the difference. */
#include "core/opcheck/compare.h"

#include "core/opcheck/opcheck.h"

/* As shares of a result's largest element. Matrix products in BF16 or TF32 may round what they pass on. */
static const double FP32_LIMIT = 1e-4, BF16_PRODUCT_LIMIT = 2e-2;
/* Inputs are of about 1, so a result that is smaller than this may be all that is left of terms that cancel. */
static const double LEAST_SIZE = 0.1;

static double share_allowed(const Problem *problem, const Backend *subject)
{
    /* Its angles reach thousands of radians, and so lose three digits. */
    if (problem->op == OP_SINUSOID)
        return 20 * FP32_LIMIT;
    const bool rounds = problem->in[0].dtype == DTYPE_BF16 || subject->tf32;
    return op_descriptor(problem->op)->flops && rounds ? BF16_PRODUCT_LIMIT : FP32_LIMIT;
}

/* Two results that are close can round to neighbours. Returns the largest difference beyond that, as a share of what is
 * allowed. */
static double give_slack(Tensor *expected, const Tensor *got, double share)
{
    double size = LEAST_SIZE, worst = 0;
    for (int64_t i = 0; i < tensor_count(expected); i++)
        size = isfinite(expected->value[i]) ? fmax(size, fabs(expected->value[i])) : size;
    for (int64_t i = 0; i < tensor_count(expected); i++) {
        const double value = expected->value[i], step = expected->dtype == DTYPE_BF16 ? 0x1p-7 * fabs(value) : 0;
        expected->slack[i] = isfinite(value) ? share * size + step : 0;
        worst = fmax(worst, fabs(got->value[i] - value) - step);
    }
    return worst / (share * size);
}

/* Integers get no slack. */
static bool judge(Comparison *comparison, const Problem *got, Problem *expected, Error *error)
{
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (problem_writes(expected, slot) && dtype_is_float(expected->slot[slot].dtype))
            comparison->worst = fmax(comparison->worst, give_slack(&expected->slot[slot], &got->slot[slot],
                                                                   share_allowed(expected, comparison->subject)));
    return problem_compare(got, expected, error);
}

static bool compare_problem(Comparison *comparison, const Problem *problem, Arena *arena, Error *error)
{
    Problem got = problem_blank(problem, arena), expected = problem_blank(problem, arena);
    const Arrangements arrangements = arrangements_of(problem, arena);
    for (int64_t i = 0; i < arrangements.count; i++) {
        if (comparison->dense && arrangements.items[i].strided)
            continue;
        comparison->checks++;
        const OpCheck check = opcheck_new(problem, &arrangements.items[i], arena);
        if (!opcheck_run(&expected, &check, comparison->reference, error))
            return error_context(error, "on the reference, %s", comparison->reference->description.text);
        if (!opcheck_run(&got, &check, comparison->subject, error) || !judge(comparison, &got, &expected, error))
            return error_context(error, "%s; %s", problem_text(problem, arena),
                                 arrangement_text(&arrangements.items[i], arena));
    }
    return true;
}

bool compare_variant(Comparison *comparison, const Variant *variant, Error *error)
{
    if (!variant_suits(variant, comparison->subject))
        return true;
    Arena arena = {0};
    Problem problem;
    const bool ok = variant_problem(&problem, variant, comparison->reference, &arena, error) &&
                    compare_problem(comparison, &problem, &arena, error);
    arena_free(&arena);
    return ok;
}
