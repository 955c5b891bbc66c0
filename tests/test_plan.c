/* What the planner chooses, and what the training steps that it plans do when they run. */
#include "core/base/integer.h"
#include "tests/support/plans.h"
#include "tests/support/test.h"

#include <string.h>

/* On the CPU, host memory counts against the same limit. */
static PlanMemory memory_with_host(const Plan *plan)
{
    PlanMemory memory = plan->memory;
    memory.total += memory.host;
    return memory;
}

static PlanMemory memory_for(Rig *rig, Choice choice)
{
    rig->cpu->memory_bytes = rig->cpu->ample_bytes = INT64_MAX / 2;
    Plan *plan = plan_for(rig, rig->cpu, choice);
    const PlanMemory memory = memory_with_host(plan);
    plan_free(plan);
    return memory;
}

static Runtime *start_training(Rig *rig, Backend *backend, const Plan *plan)
{
    Runtime *runtime = NULL;
    Error error;
    assert_ok(runtime_open(&runtime, backend, plan->state, &plan->executables, &error), error);
    rig_fill_weights(rig, runtime);
    rig_fill_ports(runtime, plan->training->executable, 0);
    *(float *)runtime_port(runtime, plan->training->executable, PORT_RATE) = 1;
    return runtime;
}

static char *read_state(Rig *rig, Runtime *runtime)
{
    char *bytes = ARENA_NEW(&rig->arena, char, runtime_state(runtime)->bytes);
    Error error;
    assert_ok(runtime_read(runtime, 0, bytes, runtime_state(runtime)->bytes, &error), error);
    return bytes;
}

/* ---- Recompute and micro-batches ---- */

static void recompute_saves_memory_and_changes_no_bit(void **state)
{
    Rig *rig = *state;
    const int64_t amounts[] = {RECOMPUTE_NONE, 3, RECOMPUTE_ALL};
    for (DType precision = DTYPE_F32; precision <= DTYPE_BF16; precision++) {
        const char *kept = NULL;
        int64_t activations = INT64_MAX;
        for (int i = 0; i < COUNT_OF(amounts); i++) {
            Plan *plan = plan_for(rig, rig->cpu, (Choice){precision, 4, amounts[i]});
            assert_true(plan->memory.activations < activations);
            activations = plan->memory.activations;
            Runtime *runtime = start_training(rig, rig->cpu, plan);
            rig_run(runtime, plan->training->executable);
            rig_run(runtime, plan->training->executable);
            const char *bytes = read_state(rig, runtime);
            assert_true(!kept || memcmp(bytes, kept, (size_t)plan->state->bytes) == 0);
            kept = bytes;
            runtime_close(runtime);
            plan_free(plan);
        }
    }
}

static void micro_batches_change_only_the_order_of_sums(void **state)
{
    Rig *rig = *state;
    Plan *whole = plan_for(rig, rig->cpu, (Choice){DTYPE_F32, BATCH, RECOMPUTE_NONE});
    Plan *parts = plan_for(rig, rig->cpu, (Choice){DTYPE_F32, 3, RECOMPUTE_NONE});
    Runtime *one = start_training(rig, rig->cpu, whole), *several = start_training(rig, rig->cpu, parts);
    rig_run(one, whole->training->executable);
    rig_run(several, parts->training->executable);
    const float norm = ((const float *)runtime_port(one, whole->training->executable, PORT_CONTROL))[CONTROL_NORM];
    double squares = 0, squared_differences = 0;
    for (int p = 0; p < whole->state->parameters->count; p++) {
        const float *a = rig_read(rig, one, p, ROLE_GRADIENT), *b = rig_read(rig, several, p, ROLE_GRADIENT);
        for (int64_t i = 0; i < shape_count(whole->state->parameters->items[p].shape); i++) {
            squares += (double)a[i] * a[i];
            squared_differences += pow(a[i] - b[i], 2);
        }
    }
    assert_true(norm > 0 && fabs(sqrt(squares) - norm) < 1e-5 * norm);
    assert_true(sqrt(squared_differences) < 1e-5 * norm);
    runtime_close(one);
    runtime_close(several);
    plan_free(whole);
    plan_free(parts);
}

/* ---- The planner ---- */

static Backend *with_memory(const Rig *rig, int64_t most, int64_t ample)
{
    rig->cpu->memory_bytes = most;
    rig->cpu->ample_bytes = ample;
    return rig->cpu;
}

static void auto_fits_any_memory_that_some_setting_fits(void **state)
{
    Rig *rig = *state;
    const int64_t least = memory_for(rig, (Choice){DTYPE_F32, 1, RECOMPUTE_ALL}).total;
    const int64_t single = memory_for(rig, (Choice){DTYPE_F32, 1, RECOMPUTE_NONE}).total;
    const int64_t most = memory_for(rig, (Choice){DTYPE_F32, BATCH, RECOMPUTE_NONE}).total;
    const int64_t limits[] = {least, single - 1, single, (single + most) / 2, most - 1, most};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        const Backend *backend = with_memory(rig, limits[i], limits[i]);
        Plan *plan = plan_for(rig, backend, (Choice){DTYPE_F32, OPTION_AUTO, OPTION_AUTO});
        assert_in_range(memory_with_host(plan).total, least, limits[i]);
        assert_int_equal(memory_with_host(plan).total,
                         memory_for(rig, (Choice){DTYPE_F32, plan->micro_batch, plan->recompute}).total);
        assert_int_equal(plan->micro_batch == BATCH, limits[i] == most);
        assert_int_equal(plan->recompute == RECOMPUTE_NONE, limits[i] >= single);
        plan_free(plan);
    }
}

static void ample_memory_shrinks_the_micro_batch_but_never_forces_recompute(void **state)
{
    Rig *rig = *state;
    const int64_t most = memory_for(rig, (Choice){DTYPE_F32, BATCH, RECOMPUTE_NONE}).total;
    const Backend *backend = with_memory(rig, most, 1);
    Plan *plan = plan_for(rig, backend, (Choice){DTYPE_F32, OPTION_AUTO, OPTION_AUTO});
    assert_in_range(plan->micro_batch, 1, BATCH - 1);
    assert_int_equal(plan->recompute, RECOMPUTE_NONE);
    plan_free(plan);
}

static void auto_takes_no_more_rows_than_are_ample_unless_each_micro_batch_costs_traffic(void **state)
{
    Rig *rig = *state;
    const Model *model = rig_flow(rig, "{dim: 8, layers: 1, heads: 2, patch: 1}", SHAPE(1, 2, 4));
    assert_int_equal(model->rows, 10);
    const Backend backend = {.ample_rows = 35};
    Parallel parallel = NOT_PARALLEL;
    PlanRequest request = {
        .model = model, .precision = DTYPE_F32, .training = &(Training){.batch = 18}, .parallel = &parallel};
    assert_int_equal(plan_largest_micro_batch(&backend, &request), 5);
    assert_int_equal(plan_largest_micro_batch(&(Backend){0}, &request), 18);
    request.model = rig_flow(rig, "{dim: 512, layers: 1, heads: 2, patch: 1}", SHAPE(1, 2, 4));
    assert_int_equal(plan_largest_micro_batch(&backend, &request), 2);
    request.model = model;
    request.precision = DTYPE_BF16;
    assert_int_equal(plan_largest_micro_batch(&backend, &request), 9);
    parallel.data = SHARD_GRADIENTS;
    assert_int_equal(plan_largest_micro_batch(&backend, &request), 9);
    request.ranks = 2;
    request.training = &(Training){.batch = 36};
    assert_int_equal(plan_largest_micro_batch(&backend, &request), 18);
}

static void auto_recomputes_no_more_than_it_must(void **state)
{
    Rig *rig = *state;
    int64_t totals[LAYERS + 2];
    for (int blocks = 0; blocks < COUNT_OF(totals); blocks++) {
        totals[blocks] = memory_for(rig, (Choice){DTYPE_BF16, BATCH, blocks}).total;
        int fewest = 0;
        while (totals[fewest] > totals[blocks])
            fewest++;
        const Backend *backend = with_memory(rig, totals[blocks], totals[blocks]);
        Plan *plan = plan_for(rig, backend, (Choice){DTYPE_BF16, BATCH, OPTION_AUTO});
        assert_int_equal(plan->micro_batch, BATCH);
        assert_int_equal(plan->recompute, fewest);
        plan_free(plan);
    }
}

static void what_cannot_fit_is_refused(void **state)
{
    Rig *rig = *state;
    Plan *plan = NULL;
    Error error;
    const Choice named = {DTYPE_F32, BATCH, RECOMPUTE_NONE}, automatic = {DTYPE_F32, OPTION_AUTO, OPTION_AUTO};
    const PlanMemory memory = memory_for(rig, named);
    const Backend *backend = with_memory(rig, memory.total - 1, memory.total - 1);
    assert_refused(try_plan(&plan, rig, backend, named, &error), error, "memory", "train.micro_batch");
    backend = with_memory(rig, memory.weights, memory.weights);
    assert_refused(try_plan(&plan, rig, backend, automatic, &error), error, "memory");
}

static void a_large_vocabulary_never_has_all_its_logits(void **state)
{
    Rig *rig = *state;
    enum { VOCAB = 67968, SIDE = 32, SAMPLES = 256 };
    const Model *model = rig_model(rig, "image_gpt", "{dim: 8, layers: 1, heads: 2, vocab: 67968}", SHAPE(SIDE, SIDE));
    const Backend *backend = with_memory(rig, INT64_MAX / 2, INT64_MAX / 2);
    for (int64_t recompute = RECOMPUTE_NONE; recompute <= RECOMPUTE_ALL; recompute += RECOMPUTE_ALL) {
        const Training training = {.batch = SAMPLES,
                                   .micro_batch = SAMPLES,
                                   .recompute = recompute,
                                   .rules = rig_rules(rig, &model->parameters)};
        const PlanRequest request = {model, DTYPE_F32, &training, .evaluation = &(Evaluation){.count = SAMPLES}};
        Plan *plan = NULL;
        Error error;
        assert_ok(plan_make(&plan, backend, &request, &error), error);
        assert_in_range(plan->memory.total, 1, (int64_t)sizeof(float) * SAMPLES * SIDE * SIDE * VOCAB / 40);
        plan_free(plan);
    }
}

/* ---- Steps ---- */

typedef struct {
    Backend real;
    int64_t calls, device_bytes;
} Counts;

static bool counting_allocate(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error)
{
    Counts *counts = mock_ptr_type(Counts *); /* NOLINT(performance-no-int-to-ptr): cmocka keeps it as a number */
    counts->calls++;
    counts->device_bytes += kind == MEMORY_DEVICE ? bytes : 0;
    return counts->real.allocate(backend, kind, bytes, out, error);
}

static bool counting_prepare(Backend *backend, const KernelSpec *spec, Kernel **out, Error *error)
{
    Counts *counts = mock_ptr_type(Counts *); /* NOLINT(performance-no-int-to-ptr): cmocka keeps it as a number */
    counts->calls++;
    return counts->real.prepare(backend, spec, out, error);
}

static void the_plan_is_what_is_allocated_and_a_step_adds_nothing(void **state)
{
    Rig *rig = *state;
    Counts counted = {.real = *rig->cpu};
    will_return_always(counting_allocate, &counted);
    will_return_always(counting_prepare, &counted);
    rig->cpu->allocate = counting_allocate;
    rig->cpu->prepare = counting_prepare;
    for (int i = 0; i < COUNT_OF(plan_choices); i++) {
        counted.calls = counted.device_bytes = 0;
        Plan *plan = plan_for(rig, rig->cpu, plan_choices[i]);
        const PlanMemory memory = plan->memory;
        assert_int_equal(counted.calls, 0);
        assert_int_equal(memory.total,
                         memory.weights + memory.gradients + memory.optimizer + memory.activations + memory.buffers);
        Runtime *runtime = start_training(rig, rig->cpu, plan);
        assert_int_equal(counted.device_bytes, memory.total);
        counted.calls = 0;
        rig_run(runtime, plan->training->executable);
        assert_int_equal(counted.calls, 0);
        runtime_close(runtime);
        plan_free(plan);
    }
}

/* Whether all that is kept for the parameters, but for their gradients, is the same. So is the count of updates. */
static bool same_but_for_gradients(const State *state, const char *a, const char *b)
{
    bool same = memcmp(a + state->updates_offset, b + state->updates_offset, sizeof(int64_t)) == 0;
    for (const Bucket *bucket = state->buckets.items; bucket < state->buckets.items + state->buckets.count; bucket++)
        for (Role role = 0; role < ROLE_COUNT; role++)
            if (role != ROLE_GRADIENT && bucket->offset[role] != NOT_KEPT)
                same &= memcmp(a + bucket->offset[role], b + bucket->offset[role],
                               (size_t)(bucket->size * dtype_bytes(bucket_dtype(bucket, role)))) == 0;
    return same;
}

static void a_non_finite_gradient_leaves_no_trace(void **state)
{
    Rig *rig = *state;
    Plan *plan = plan_for(rig, rig->cpu, (Choice){DTYPE_BF16, 4, RECOMPUTE_NONE});
    Runtime *runtime = start_training(rig, rig->cpu, plan), *unharmed = start_training(rig, rig->cpu, plan);
    float *images = runtime_port(runtime, plan->training->executable, "images");
    const float *control = runtime_port(runtime, plan->training->executable, PORT_CONTROL);
    rig_run(runtime, plan->training->executable);
    const char *before = read_state(rig, runtime);

    const float pixel = images[0], troubles[] = {NAN, INFINITY, 1e30F};
    for (int i = 0; i < COUNT_OF(troubles); i++) {
        images[0] = troubles[i];
        rig_run(runtime, plan->training->executable);
        assert_true(control[CONTROL_SKIP] == 1);
        assert_true(same_but_for_gradients(plan->state, before, read_state(rig, runtime)));
    }

    images[0] = pixel;
    rig_run(runtime, plan->training->executable);
    rig_run(unharmed, plan->training->executable);
    rig_run(unharmed, plan->training->executable);
    assert_false(same_but_for_gradients(plan->state, before, read_state(rig, runtime)));
    assert_true(same_but_for_gradients(plan->state, read_state(rig, unharmed), read_state(rig, runtime)));
    runtime_close(runtime);
    runtime_close(unharmed);
    plan_free(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(recompute_saves_memory_and_changes_no_bit),
        RIG_TEST(micro_batches_change_only_the_order_of_sums),
        RIG_TEST(auto_fits_any_memory_that_some_setting_fits),
        RIG_TEST(ample_memory_shrinks_the_micro_batch_but_never_forces_recompute),
        RIG_TEST(auto_takes_no_more_rows_than_are_ample_unless_each_micro_batch_costs_traffic),
        RIG_TEST(auto_recomputes_no_more_than_it_must),
        RIG_TEST(what_cannot_fit_is_refused),
        RIG_TEST(a_large_vocabulary_never_has_all_its_logits),
        RIG_TEST(the_plan_is_what_is_allocated_and_a_step_adds_nothing),
        RIG_TEST(a_non_finite_gradient_leaves_no_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
