/* The tensor pass on arrangements of split linears that no shipped model has: each gives one rank's loss and gradients.
 */
#include "core/cpu/cpu.h"
#include "models/layers.h"
#include "tests/support/layouts.h"
#include "tests/support/ranks.h"

#include <math.h>

enum { RANKS = 3, BATCH = 2, TOKENS = 5, DIM = 12 };

static Value product(Scope scope, const char *name, Value x, Split split, int64_t sections)
{
    const int64_t out = split == SPLIT_OUT ? sections * DIM : DIM;
    return linear(child(scope, name), x, (Linear){.out = out, .bias = true, .split = split, .sections = sections});
}

static Value silu(Value x)
{
    return activate(ACTIVATION_SILU, x, (Value){0});
}

static Value norm_across_columns(Scope scope, Value x)
{
    const Value hidden = normalise(product(scope, "up", x, SPLIT_OUT, 2), (Norm){.kind = NORM_LAYER, .epsilon = 1e-5});
    return product(scope, "down", hidden, SPLIT_IN, 1);
}

static Value whole_into_split_inputs(Scope scope, Value x)
{
    return product(scope, "down", CONCAT(-1, x, silu(x)), SPLIT_IN, 2);
}

static Value split_outputs_twice(Scope scope, Value x)
{
    return product(scope, "second", silu(product(scope, "first", x, SPLIT_OUT, 1)), SPLIT_OUT, 1);
}

static Value columns_added_to_whole(Scope scope, Value x)
{
    return product(scope, "down", add(x, product(scope, "up", x, SPLIT_OUT, 1)), SPLIT_IN, 1);
}

static Value slice_across_sections(Scope scope, Value x)
{
    return product(scope, "down", slice(product(scope, "up", x, SPLIT_OUT, 2), -1, 5, DIM), SPLIT_IN, 1);
}

static Value sections_that_differ(Scope scope, Value x)
{
    return product(scope, "down", silu(product(scope, "up", x, SPLIT_OUT, 2)), SPLIT_IN, 1);
}

/* As in a block that runs attention and an MLP side by side, and projects both at once. */
static Value joined_sections(Scope scope, Value x)
{
    const Value fused = product(scope, "up", x, SPLIT_OUT, 3);
    return product(scope, "down", CONCAT(-1, silu(slice(fused, -1, DIM, 2L * DIM)), section(fused, 0, 3)), SPLIT_IN, 3);
}

static Value branch(Scope scope, const char *name, Value x)
{
    return product(child(scope, name), "down", silu(product(child(scope, name), "up", x, SPLIT_OUT, 1)), SPLIT_IN, 1);
}

static Value added_partial_sums(Scope scope, Value x)
{
    const Value a = branch(scope, "a", x), b = branch(scope, "b", x), c = branch(scope, "c", x);
    return weighted_sum(0.5, add(a, b), 2, c);
}

static Value partial_sum_used_twice(Scope scope, Value x)
{
    const Value a = branch(scope, "a", x), b = branch(scope, "b", x);
    return activate(ACTIVATION_SILU, add(a, b), b);
}

static Value clamp_on_rows_and_columns(Scope scope, Value x)
{
    const Value alpha = parameter(scope, "alpha", SHAPE(1), (Init){0});
    x = clamp_softly(x, alpha, parameter(scope, "a", SHAPE(DIM), (Init){0}),
                     parameter(scope, "b", SHAPE(DIM), (Init){0}));
    x = product(scope, "up", x, SPLIT_OUT, 1);
    x = clamp_softly(x, alpha, parameter(scope, "c", SHAPE(DIM), (Init){0}),
                     parameter(scope, "d", SHAPE(DIM), (Init){0}));
    return product(scope, "down", x, SPLIT_IN, 1);
}

/* One parameter in an op that runs on a part, and in one that runs whole. */
static Value weight_on_split_and_whole(Scope scope, Value x)
{
    const Value weight = parameter(scope, "weight", (Shape){0}, (Init){0});
    const Value hidden = product(scope, "up", mix(weight, x, weight, silu(x)), SPLIT_OUT, 1);
    return product(scope, "down", mix(weight, hidden, weight, silu(hidden)), SPLIT_IN, 1);
}

typedef struct {
    const char *name;
    Value (*layer)(Scope scope, Value x);
    int all_reduces; /* of a layer's forward pass, without sequence parallelism */
} Case;

#define CASE(layer, all_reduces)                                                                                       \
    {                                                                                                                  \
#layer, layer, all_reduces                                                                                     \
    }

static const Case cases[] = {
    CASE(norm_across_columns, 2),       CASE(whole_into_split_inputs, 1),   CASE(split_outputs_twice, 2),
    CASE(columns_added_to_whole, 1),    CASE(slice_across_sections, 2),     CASE(sections_that_differ, 2),
    CASE(joined_sections, 1),           CASE(added_partial_sums, 1),        CASE(partial_sum_used_twice, 2),
    CASE(clamp_on_rows_and_columns, 1), CASE(weight_on_split_and_whole, 1),
};

static Value objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    (void)seed;
    Value x = linear(child(root(graph), "in"), column(graph, model, "inputs", batch), (Linear){.out = DIM});
    for (int i = 0; i < 2; i++)
        x = ((const Case *)model->spec)->layer(begin_layer(root(graph), i), x);
    begin_block(root(graph));
    return squared_error(x, column(graph, model, "inputs", batch));
}

static bool configure(Model *model, Error *error)
{
    (void)error;
    model->traits = (ModelTraits){.width = DIM, .subject = "inputs", .parts = DIM, .parts_name = "its width"};
    return true;
}

static const Model *model_of(Rig *rig, const Case *c)
{
    static const ModelKind kind = {
        .name = "test", .spec_bytes = sizeof(Case), .configure = configure, .objective = objective};
    const Schema data = {
        .source = "the test", .columns = {{"inputs", DTYPE_F32, SHAPE(TOKENS, DIM), .scale = 1}}, .column_count = 1};
    Model *model = ARENA_NEW(&rig->arena, Model, 1);
    Error error;
    assert_ok(model_open(model, &rig->arena, &kind, c, &data, &error), error);
    return model;
}

static Part part_of(Rig *rig, const State *state, int parameter)
{
    return state_part(state, parameter, (Range){0, state->buckets.items[state->slots[parameter].bucket].size},
                      &rig->arena);
}

/* Each sample's loss, and then every parameter's gradient, with NaN for what other ranks have. */
static Series take_step(Rig *rig, const Plan *plan)
{
    const State *state = plan->state;
    Runtime *runtime = NULL;
    Error error;
    assert_ok(runtime_open(&runtime, rig->cpu, state, &plan->executables, &error), error);
    for (int p = 0; p < state->parameters->count; p++) {
        const Part part = part_of(rig, state, p);
        for (const Run *run = part.items; run < part.items + part.count; run++)
            for (int64_t i = 0; i < run->count; i++) {
                const float weight = rig_number((uint64_t)p, run->first + i) / 2;
                assert_ok(runtime_write(runtime, state_offset(state, p, ROLE_MASTER) + 4 * (run->local + i), &weight, 4,
                                        &error),
                          error);
            }
    }
    rig_fill_ports(runtime, plan->training->executable, 0);
    rig_run(runtime, plan->training->executable);

    Series numbers = {0};
    for (int i = 0; i < BATCH; i++)
        LIST_PUSH(&rig->arena, numbers,
                  ((const float *)runtime_port(runtime, plan->training->executable, PORT_LOSS))[i]);
    for (int p = 0; p < state->parameters->count; p++) {
        const int64_t first = numbers.count;
        for (int64_t i = 0; i < shape_count(state->parameters->items[p].shape); i++)
            LIST_PUSH(&rig->arena, numbers, NAN);
        float *own = ARENA_NEW(&rig->arena, float, state->slots[p].count);
        assert_ok(runtime_read(runtime, state_offset(state, p, ROLE_GRADIENT), own, 4 * state->slots[p].count, &error),
                  error);
        const Part part = part_of(rig, state, p);
        for (const Run *run = part.items; run < part.items + part.count; run++)
            for (int64_t i = 0; i < run->count; i++) {
                assert_true(isfinite(own[run->local + i]));
                numbers.items[first + run->first + i] = own[run->local + i];
            }
    }
    runtime_close(runtime);
    return numbers;
}

static void compare(const Case *c, Series got, Series wanted)
{
    double mean = 0;
    for (int64_t i = 0; i < wanted.count; i++)
        mean += fabs(wanted.items[i]) / (double)wanted.count;
    assert_true(mean > 0);
    for (int64_t i = 0; i < wanted.count; i++)
        if (fabs(got.items[i] - wanted.items[i]) > 2e-5 * (fabs(wanted.items[i]) + mean))
            fail_msg("number %d of %s is %.8g split, and %.8g whole", (int)i, c->name, got.items[i], wanted.items[i]);
}

static void work(World *world, const char *argument)
{
    (void)argument;
    void *state = NULL;
    rig_open(&state);
    Rig *rig = state;
    const Mesh mesh = {{[AXIS_TENSOR] = RANKS, [AXIS_SHARD] = 1, [AXIS_REPLICA] = 1, [AXIS_PIPELINE] = 1},
                       world_rank_info(world).rank};
    Error error;
    assert_ok(rig->cpu->connect(rig->cpu, &(Communicator){mesh, world, world_all_gather, world_poll}, &error), error);
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        const Model *model = model_of(rig, c);
        Plan *whole = plan_of_rank(rig, model, (Arrangement){.rows = BATCH, .micro_batch = BATCH}, 0);
        const Series wanted = take_step(rig, whole);
        for (int variant = 0; variant < 4; variant++) {
            const Arrangement arrangement = {
                {.tp = RANKS, .sequence = variant & 1}, .rows = BATCH, .micro_batch = BATCH, .recompute = variant & 2};
            Plan *split = plan_of_rank(rig, model, arrangement, mesh.rank);
            compare(c, take_step(rig, split), wanted);
            plan_free(split);
        }
        plan_free(whole);
    }
    rig_close(&state);
}

static void any_arrangement_of_split_linears_gives_the_gradients_of_one_rank(void **state)
{
    ranks_run(*state, RANKS, "all");
}

static void partial_sums_are_added_first_and_columns_made_whole_only_where_they_must_be(void **state)
{
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        Plan *plan = plan_of_rank(*state, model_of(*state, c), (Arrangement){.parallel = {.tp = RANKS}}, 0);
        const Program *program = training_program(plan);
        int count = 0;
        for (int64_t i = 0; i < program->instructions.count; i++)
            count += kernel_at(program, i)->op == OP_ALL_REDUCE && !program->instructions.items[i].backward;
        if (count != 2 * c->all_reduces)
            fail_msg("two layers of %s have %d all-reduces", c->name, count);
        plan_free(plan);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(work, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(any_arrangement_of_split_linears_gives_the_gradients_of_one_rank),
        RIG_TEST(partial_sums_are_added_first_and_columns_made_whole_only_where_they_must_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
