/* Gradient rules, and the passes and kernels behind them, against finite differences.
 *
 * Each small graph is interpreted as its author wrote it, by the ops' references in double precision, where
 * differences are good to many digits. The same graph then goes through the passes and runs on the CPU. */
#include "core/base/integer.h"
#include "core/graph/passes.h"
#include "tests/ops/examples.h"
#include "tests/ops/reference.h"
#include "tests/support/test.h"

/* ---- The interpreter ---- */

static const double LOSS_SCALE = 0.75;

typedef struct {
    const Graph *graph;
    Tensor *values;  /* by id */
    Tensor *weights; /* by parameter; the values that stand for one share its numbers */
} Interpreter;

static Tensor tensor_from(Arena *arena, DType dtype, Shape shape, const void *array)
{
    const Tensor tensor = tensor_new(arena, dtype, shape);
    for (int64_t i = 0; i < shape_count(shape); i++)
        tensor.value[i] = dtype_get(dtype, array, i);
    return tensor;
}

/* Takes the weights and the inputs from a runtime that has them. */
static Interpreter interpreter_new(Rig *rig, const Graph *graph, Runtime *runtime, const Executable *executable)
{
    Arena *arena = &rig->arena;
    const Interpreter interpreter = {graph, ARENA_NEW(arena, Tensor, graph->values.count),
                                     ARENA_NEW(arena, Tensor, graph->parameters->count)};
    for (int p = 0; p < graph->parameters->count; p++)
        interpreter.weights[p] =
            tensor_from(arena, DTYPE_F32, graph->parameters->items[p].shape, rig_read(rig, runtime, p, ROLE_MASTER));
    for (int64_t id = 1; id < graph->values.count; id++) {
        const ValueInfo *info = &graph->values.items[id];
        const void *data = info->source == SOURCE_INPUT ? runtime_port(runtime, executable, info->name) : info->data;
        interpreter.values[id] = info->source == SOURCE_PARAMETER ? interpreter.weights[info->index]
                                 : data                           ? tensor_from(arena, info->dtype, info->shape, data)
                                        : (Tensor){.dtype = info->dtype, .shape = info->shape};
        interpreter.values[id].shape = info->shape; /* a convolution's filter is read as a matrix */
    }
    return interpreter;
}

static double interpret_loss(const Interpreter *interpreter)
{
    const Graph *graph = interpreter->graph;
    Arena scratch = {0};
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++) {
        Problem problem = {.op = node->op, .attributes = node->attributes};
        for (int i = 0; i < OP_MAX_INPUTS; i++)
            problem.in[i] = interpreter->values[node->in[i].id];
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            problem.out[i] = interpreter->values[node->out[i].id];
        const Problem solution = reference_solve(&problem, &scratch);
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            interpreter->values[node->out[i].id] = solution.out[i];
    }
    double sum = 0;
    for (int i = 0; i < EXAMPLE_BATCH; i++)
        sum += interpreter->values[graph_output(graph, PORT_LOSS).id].value[i];
    arena_free(&scratch);
    return sum;
}

typedef struct {
    double loss;
    double **gradients; /* by parameter */
} Truth;

static Truth differentiate(Rig *rig, const Example *example)
{
    const Graph *graph = example_graph(rig, example, DTYPE_F32);
    Graph *loaded = example_graph(rig, example, DTYPE_F32);
    chunk_heads(loaded);
    Executable *executable = NULL;
    Runtime *runtime = rig_load(&executable, rig, loaded, EXAMPLE_BATCH, NULL);
    rig_fill_weights(rig, runtime);
    rig_fill_ports(runtime, executable, 0);
    const Interpreter interpreter = interpreter_new(rig, graph, runtime, executable);
    runtime_close(runtime);

    const double step = 0x1p-26;
    const Truth truth = {interpret_loss(&interpreter), ARENA_NEW(&rig->arena, double *, graph->parameters->count)};
    for (int p = 0; p < graph->parameters->count; p++) {
        const Tensor *weight = &interpreter.weights[p];
        truth.gradients[p] = ARENA_NEW(&rig->arena, double, tensor_count(weight));
        for (int64_t i = 0; i < tensor_count(weight); i++) {
            weight->value[i] += step;
            truth.gradients[p][i] = LOSS_SCALE * (interpret_loss(&interpreter) - truth.loss) / step;
            weight->value[i] -= step;
        }
    }
    return truth;
}

/* ---- The comparison ---- */

typedef struct {
    DType precision;
    bool fuse, recompute;
    int frozen_parity; /* parameters whose number has this remainder by 2 are frozen; -1 freezes none */
} Way;

static Runtime *run_backward(Executable **executable, Rig *rig, Graph *graph, Way way, UpdateRule *rules)
{
    if (way.fuse)
        fuse_forward(graph);
    add_gradients(graph, graph_output(graph, PORT_LOSS), LOSS_SCALE, rules);
    if (way.recompute)
        recompute_blocks(graph, 0, INT32_MAX);
    if (way.fuse)
        fuse_backward(graph);
    chunk_heads(graph);
    Runtime *runtime = rig_load(executable, rig, graph, EXAMPLE_BATCH, rules);
    rig_fill_weights(rig, runtime);
    rig_fill_ports(runtime, *executable, 0);
    /* The second run finds the first one's gradients, and its temporaries, still in memory. */
    rig_run(runtime, *executable);
    rig_run(runtime, *executable);
    return runtime;
}

static double largest_gradient(const Truth *truth, const Parameters *parameters, int p)
{
    double largest = 0;
    for (int64_t i = 0; i < shape_count(parameters->items[p].shape); i++)
        largest = fmax(largest, fabs(truth->gradients[p][i]));
    return largest;
}

static void check_way(Rig *rig, const Example *example, const Truth *truth, Way way)
{
    Graph *graph = example_graph(rig, example, way.precision);
    const Parameters *parameters = graph->parameters;
    UpdateRule *rules = rig_rules(rig, parameters);
    double overall = 0;
    for (int p = 0; p < parameters->count; p++) {
        rules[p].frozen = p % 2 == way.frozen_parity;
        overall = fmax(overall, largest_gradient(truth, parameters, p));
    }
    Executable *executable = NULL;
    Runtime *runtime = run_backward(&executable, rig, graph, way, rules);

    /* Sixteen roundings in bf16; in fp32, what the differences themselves are good to. A gradient that is small
     * because its terms cancel keeps their errors, so a little of the largest in the graph counts too. */
    const double tolerance = way.precision == DTYPE_BF16 ? 16 * 0x1p-9 : 2e-5;
    const float *loss = runtime_port(runtime, executable, PORT_LOSS);
    const char *title = text_format(&rig->arena, "%s in %s, fuse %d, recompute %d, frozen %d", example->name,
                                    dtype_name(way.precision), way.fuse, way.recompute, way.frozen_parity);
    if (!(fabs(loss[0] + loss[1] - truth->loss) <= tolerance * truth->loss))
        fail_msg("%s: the loss is %.7g, not %.7g", title, loss[0] + loss[1], truth->loss);
    for (int p = 0; p < parameters->count; p++) {
        if (rules[p].frozen) {
            assert_int_equal(state_offset(runtime_state(runtime), p, ROLE_GRADIENT), NOT_KEPT);
            continue;
        }
        const float *gradient = rig_read(rig, runtime, p, ROLE_GRADIENT);
        const double allowed = tolerance * (largest_gradient(truth, parameters, p) + overall / 16);
        for (int i = 0; i < shape_count(parameters->items[p].shape); i++)
            if (!(fabs(gradient[i] - truth->gradients[p][i]) <= allowed))
                fail_msg("%s: %s[%d] has gradient %.7g, not %.7g", title, parameters->items[p].name, i, gradient[i],
                         truth->gradients[p][i]);
    }
    runtime_close(runtime);
}

static void gradients_match_finite_differences(void **state)
{
    const Example *example = *state;
    void *rig = NULL;
    rig_open(&rig);
    const Truth truth = differentiate(rig, example);
    for (int choices = 0; choices < 8; choices++)
        for (int parity = -1; parity < 2; parity++)
            check_way(rig, example, &truth,
                      (Way){choices & 4 ? DTYPE_BF16 : DTYPE_F32, choices & 1, choices & 2, parity});
    rig_close(&rig);
}

static void every_gradient_rule_has_an_example(void **state)
{
    bool seen[OP_COUNT] = {0};
    const Examples all = all_examples(&((Rig *)*state)->arena);
    for (int i = 0; i < all.count; i++) {
        const Graph *graph = example_graph(*state, &all.items[i], DTYPE_F32);
        /* A rule runs only where a parameter lies upstream. */
        bool *learns = ARENA_NEW(graph->arena, bool, graph->values.count);
        for (int64_t id = 1; id < graph->values.count; id++)
            learns[id] = graph->values.items[id].source == SOURCE_PARAMETER;
        for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++)
            for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
                if (learns[node->in[slot].id])
                    seen[node->op] = learns[node->out[0].id] = true;
    }
    /* Those that pass values between ranks are tested on several, against one. */
    seen[OP_HAND_OVER] = seen[OP_FAN_OUT] = seen[OP_OWN_ROWS] = true;
    for (OpKind op = 0; op < OP_COUNT; op++)
        if (op_descriptor(op)->gradient && !op_descriptor(op)->traffic && !seen[op])
            fail_msg("no example takes a gradient through %s", op_descriptor(op)->name);
}

static int ropes_after_fusion(Rig *rig, const char *name)
{
    const Example *example = all_examples(&rig->arena).items;
    while (!text_equal(example->name, name))
        example++;
    Graph *graph = example_graph(rig, example, DTYPE_F32);
    fuse_forward(graph);
    int ropes = 0;
    for (int64_t i = 0; i < graph->nodes.count; i++)
        ropes += graph->nodes.items[i].op == OP_ROPE;
    return ropes;
}

static void a_norm_absorbs_a_rope_unless_adjacent_pairs_span_its_heads(void **state)
{
    assert_int_equal(ropes_after_fusion(*state, "layer_norms"), 0);
    assert_int_equal(ropes_after_fusion(*state, "adjacent_rotation"), 0);
    assert_int_equal(ropes_after_fusion(*state, "adjacent_rotation_of_rows"), 1);
}

int main(void)
{
    Arena arena = {0};
    const Examples all = all_examples(&arena);
    struct CMUnitTest tests[2 + all.count];
    tests[0] = (struct CMUnitTest)RIG_TEST(every_gradient_rule_has_an_example);
    tests[1] = (struct CMUnitTest)RIG_TEST(a_norm_absorbs_a_rope_unless_adjacent_pairs_span_its_heads);
    for (int i = 0; i < all.count; i++)
        tests[2 + i] = (struct CMUnitTest){
            .name = all.items[i].name, .test_func = gradients_match_finite_differences, .initial_state = &all.items[i]};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
