/* The passes that join and fuse nodes, against the graphs that they were given. */
#include "core/graph/component.h"
#include "core/graph/passes.h"
#include "models/nn.h"
#include "tests/support/plans.h"
#include "tests/support/test.h"

/* Each sample's loss, and then any gradients. */
typedef struct {
    LIST(float) numbers;
    int64_t nodes, ops[OP_COUNT];
} Outcome;

/* Without `rules` it takes no gradient. */
static Outcome run_graph(Rig *rig, Graph *graph, const UpdateRule *rules, bool fuse)
{
    if (fuse) {
        const Optimizer *optimizer = rules ? &(Optimizer){.kind = OPTIMIZER_SGD} : NULL;
        join_linears(graph, state_new(&rig->arena, graph->parameters, DTYPE_F32, optimizer, rules, NULL));
        fuse_forward(graph);
    }
    if (rules)
        add_gradients(graph, graph_output(graph, PORT_LOSS), 1, rules);
    if (fuse)
        (rules ? fuse_backward : fuse_inference)(graph);
    chunk_heads(graph);
    Executable *executable = NULL;
    Runtime *runtime = rig_load(&executable, rig, graph, BATCH, rules);
    rig_fill_weights(rig, runtime);
    rig_fill_ports(runtime, executable, 0);
    rig_run(runtime, executable);

    Outcome outcome = {0};
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        outcome.ops[graph->nodes.items[i].op]++;
        outcome.nodes += graph->nodes.items[i].op > OP_TRANSFER;
    }
    for (int i = 0; i < BATCH; i++)
        LIST_PUSH(&rig->arena, outcome.numbers, ((const float *)runtime_port(runtime, executable, PORT_LOSS))[i]);
    for (int p = 0; rules && p < graph->parameters->count; p++) {
        if (rules[p].frozen || parameter_is_frozen(&graph->parameters->items[p]))
            continue;
        const float *gradient = rig_read(rig, runtime, p, ROLE_GRADIENT);
        for (int64_t i = 0; i < shape_count(graph->parameters->items[p].shape); i++)
            LIST_PUSH(&rig->arena, outcome.numbers, gradient[i]);
    }
    runtime_close(runtime);
    return outcome;
}

static void assert_same_numbers(const Outcome *fused, const Outcome *plain, const char *name)
{
    double mean = 0; /* of the gradients */
    for (int64_t i = BATCH; i < plain->numbers.count; i++)
        mean += fabsf(plain->numbers.items[i]) / (double)plain->numbers.count;
    assert_true(plain->numbers.items[0] != 0 && (mean > 0 || plain->numbers.count == BATCH));
    for (int64_t i = 0; i < plain->numbers.count; i++) {
        const double a = fused->numbers.items[i], b = plain->numbers.items[i];
        if (!(fabs(a - b) <= 2e-5 * (fabs(b) + mean)))
            fail_msg("number %d of %s is %.8g fused, and %.8g unfused", (int)i, name, a, b);
    }
}

static Outcome run_objective(Rig *rig, const Model *model, bool backward, bool fuse)
{
    Graph *graph = model_objective(model, &rig->arena, DTYPE_F32, BATCH, 1);
    return run_graph(rig, graph, backward ? rig_rules(rig, graph->parameters) : NULL, fuse);
}

static void fused_and_unfused_graphs_agree_for_every_model(void **state)
{
    for (const ModelKind *const *kind = rig_kinds(); *kind; kind++) {
        const Model *model = rig_small_model(*state, (*kind)->name);
        for (int backward = 0; backward < 2; backward++) {
            const Outcome plain = run_objective(*state, model, backward, false);
            const Outcome fused = run_objective(*state, model, backward, true);
            /* The models that sample are the transformers, and the others have nothing to fuse. */
            assert_int_equal(fused.nodes < plain.nodes, (*kind)->sampler != NULL);
            assert_same_numbers(&fused, &plain, (*kind)->name);
        }
    }
}

static void a_dit_without_a_gradient_gates_and_modulates_within_its_norms(void **state)
{
    const Model *model = rig_model(*state, "dit", "{dim: 8, layers: 2, heads: 2, classes: 4}", SHAPE(1, 4, 4));
    const Outcome plain = run_objective(*state, model, false, false), fused = run_objective(*state, model, false, true);
    assert_int_equal(plain.ops[OP_AFFINE] - fused.ops[OP_AFFINE], 2 * 4 + 1);
    assert_same_numbers(&fused, &plain, "dit");
}

/* ---- Siblings ---- */

typedef struct {
    const char *name;
    int64_t width;    /* of all three */
    bool unbiased;    /* the second */
    bool frozen;      /* the second's weight */
    bool read_again;  /* the last */
    int64_t products; /* that are left of the linears */
} Siblings;

static Outcome run_siblings(Rig *rig, const Siblings *how, bool fuse)
{
    Graph *graph = graph_new(&rig->arena, DTYPE_F32, ARENA_NEW(&rig->arena, Parameters, 1));
    const Value given = input(graph, "x", DTYPE_F32, SHAPE(BATCH, 3, how->width));
    const Linear biased = {.out = how->width, .bias = true};
    const Value x = linear(child(root(graph), "in"), given, biased);
    const Value a = linear(child(root(graph), "a"), x, biased);
    const Value b = linear(child(root(graph), "b"), x, (Linear){.out = how->width, .bias = !how->unbiased});
    Value y = add(multiply(a, b), linear(child(root(graph), "c"), x, biased));
    if (how->read_again)
        y = linear(child(root(graph), "c"), y, biased);
    graph_add_output(graph, PORT_LOSS, squared_error(y, given));
    UpdateRule *rules = rig_rules(rig, graph->parameters);
    rules[parameters_find(graph->parameters, "b.weight")].frozen = how->frozen;
    return run_graph(rig, graph, rules, fuse);
}

static void linears_are_joined_only_where_their_parameters_lie_side_by_side(void **state)
{
    static const Siblings cases[] = {
        {"alike", UPDATE_GRAIN, .products = 2},
        {"with padding between the biases", UPDATE_GRAIN / 2, .products = 4},
        {"one without a bias", UPDATE_GRAIN, .unbiased = true, .products = 4},
        {"one frozen", UPDATE_GRAIN, .frozen = true, .products = 4},
        {"one read twice", UPDATE_GRAIN, .read_again = true, .products = 4},
    };
    for (const Siblings *how = cases; how < cases + COUNT_OF(cases); how++) {
        const Outcome plain = run_siblings(*state, how, false), joined = run_siblings(*state, how, true);
        assert_int_equal(joined.ops[OP_LINEAR], how->products);
        assert_same_numbers(&joined, &plain, how->name);
    }
}

/* ---- Variables ---- */

/* Each chance to fuse or join has a change of its operand in the middle. */
static Outcome run_with_assignments(Rig *rig, bool fuse)
{
    Graph *graph = graph_new(&rig->arena, DTYPE_F32, ARENA_NEW(&rig->arena, Parameters, 1));
    const Value x = input(graph, "x", DTYPE_F32, SHAPE(BATCH, 3, UPDATE_GRAIN));
    const Value m = input(graph, "m", DTYPE_F32, SHAPE(BATCH, UPDATE_GRAIN));
    const Value kept = variable(graph, "kept", DTYPE_F32, value_shape(x));
    const Norm how = {.kind = NORM_RMS, .epsilon = 1e-5};
    assign(kept, x);
    const Value normed = normalise(kept, how);
    assign(kept, multiply(x, x));
    Value y = modulate(normed, m, m);
    const Value gated = add_gated(kept, m, y);
    assign(kept, x);
    y = normalise(gated, how);
    const Value sum = add(kept, y);
    assign(kept, multiply(x, x));
    y = normalise(sum, how);
    const Value first = linear(child(root(graph), "a"), kept, (Linear){.out = UPDATE_GRAIN});
    assign(kept, y);
    const Value second = linear(child(root(graph), "b"), kept, (Linear){.out = UPDATE_GRAIN});
    graph_add_output(graph, PORT_LOSS, squared_error(first, second));
    return run_graph(rig, graph, NULL, fuse);
}

static void no_work_moves_past_a_change_of_a_variable(void **state)
{
    const Outcome plain = run_with_assignments(*state, false), fused = run_with_assignments(*state, true);
    assert_same_numbers(&fused, &plain, "the graph with assignments");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(fused_and_unfused_graphs_agree_for_every_model),
        RIG_TEST(a_dit_without_a_gradient_gates_and_modulates_within_its_norms),
        RIG_TEST(linears_are_joined_only_where_their_parameters_lie_side_by_side),
        RIG_TEST(no_work_moves_past_a_change_of_a_variable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
