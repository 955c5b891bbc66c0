/* Gradient rules, and the passes and kernels behind them, against finite differences.
 *
 * Each small graph is interpreted as its author wrote it, by the ops' references in double precision, where
 * differences are good to many digits. The same graph then goes through the passes and runs on the CPU.
 *
 * Each row of the table of op cases gives such a graph too, so a new op's gradient needs nothing here. */
#include "core/base/integer.h"
#include "core/graph/passes.h"
#include "core/opcheck/variants.h"
#include "core/ops/functional.h"
#include "tests/ops/reference.h"
#include "tests/support/rig.h"
#include "tests/support/test.h"

enum { BATCH = 2, TOKENS = 3, WIDTH = 8, HEAD = 4 };

/* ---- Pieces of graphs ---- */

static Value use_parameter(Graph *graph, Parameter parameter)
{
    int index = parameters_find(graph->parameters, parameter.name);
    if (index < 0) {
        index = (int)graph->parameters->count;
        parameter.block = graph->block;
        LIST_PUSH(graph->arena, *graph->parameters, parameter);
    }
    const Role role = parameter.matrix && graph->precision == DTYPE_BF16 ? ROLE_LOW_PRECISION : ROLE_MASTER;
    return graph_add_value(graph, (ValueInfo){.dtype = role_dtype(role),
                                              .shape = parameter.shape,
                                              .source = SOURCE_PARAMETER,
                                              .name = parameter.name,
                                              .index = index,
                                              .role = role});
}

static Value learned(Graph *graph, const char *name, const char *part, Shape shape, bool matrix)
{
    const char *whole_name = text_format(graph->arena, "%s.%s", name, part);
    return use_parameter(graph, (Parameter){.name = whole_name, .shape = shape, .matrix = matrix});
}

static Value fixed(Graph *graph, Shape shape)
{
    /* Counting constants alone gives the same numbers in both precisions, whose graphs differ in their casts. */
    uint64_t sequence = 1000;
    for (int64_t id = 0; id < graph->values.count; id++)
        sequence += graph->values.items[id].source == SOURCE_CONSTANT;
    float *numbers = ARENA_NEW(graph->arena, float, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        numbers[i] = rig_number(sequence, i);
    return constant(graph, DTYPE_F32, shape, numbers);
}

/* Numbers below `limit`, with repeats and gaps. */
static Value fixed_ids(Graph *graph, Shape shape, int64_t limit)
{
    int32_t *ids = ARENA_NEW(graph->arena, int32_t, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        ids[i] = (int32_t)((i * i + i / 7) % limit);
    return constant(graph, DTYPE_I32, shape, ids);
}

static Value dense(const char *name, Value x, int64_t width)
{
    const Value weight = learned(x.graph, name, "weight", SHAPE(width, value_extent(x, -1)), true);
    return matrix_product(x, weight, learned(x.graph, name, "bias", SHAPE(width), false), x.graph->precision);
}

/* An activation. Its input has as many columns as rows, so an error in any element's gradient reaches the weight. */
static Value source(Graph *graph, const char *name, int64_t width)
{
    return dense(name, fixed(graph, SHAPE(BATCH, TOKENS, BATCH * TOKENS)), width);
}

static Value clamped(const char *name, Value x)
{
    const Shape row = SHAPE(value_extent(x, -1));
    const Value alpha = learned(x.graph, name, "alpha", SHAPE(1), false);
    const Value scale = learned(x.graph, name, "scale", row, false);
    return clamp_softly(x, alpha, scale, learned(x.graph, name, "shift", row, false));
}

static Value normalised(Value x, int64_t group)
{
    return normalise(x, (Norm){.kind = NORM_LAYER, .group = group, .epsilon = 1e-2});
}

static Value turned(Value x, bool inverse)
{
    return rope(x, fixed(x.graph, SHAPE(TOKENS, 2, HEAD / 2)), (Rope){.head_width = HEAD, .inverse = inverse});
}

static Value silu(Value x)
{
    return activate(ACTIVATION_SILU, x, (Value){0});
}

/* ---- The graphs. Each returns what is then compared with a target, or else each sample's loss. ---- */

static Value linears(Graph *graph)
{
    const Value x = dense("b", source(graph, "a", WIDTH), 5);
    return matrix_product(x, learned(graph, "c", "weight", SHAPE(3, 5), true), (Value){0}, DTYPE_F32);
}

static Value conversions(Graph *graph)
{
    return convert(cast(source(graph, "a", WIDTH), DTYPE_F32), graph->precision, -0.7, 0.3);
}

static Value sums(Graph *graph)
{
    const Value a = source(graph, "a", WIDTH), b = source(graph, "b", WIDTH);
    return add(silu(weighted_sum(0.3, a, -1.7, b)), cast(b, DTYPE_F32));
}

static Value activations(Graph *graph)
{
    const Value a = source(graph, "a", WIDTH), b = source(graph, "b", WIDTH);
    return activate(ACTIVATION_SILU, activate(ACTIVATION_SILU, silu(a), b), fixed(graph, value_shape(a)));
}

static Value rectifiers(Graph *graph)
{
    const Value a = source(graph, "a", WIDTH), b = source(graph, "b", WIDTH);
    return add(activate(ACTIVATION_RELU, a, b), activate(ACTIVATION_RELU_SQUARED, b, (Value){0}));
}

static Value gelus(Graph *graph)
{
    const Value a = source(graph, "a", WIDTH), b = source(graph, "b", WIDTH);
    return add(activate(ACTIVATION_GELU, a, b), activate(ACTIVATION_QUICK_GELU, b, (Value){0}));
}

/* The first mixes a value with itself, as the first layer's value residual does. */
static Value mixtures(Graph *graph)
{
    const Value a = source(graph, "a", WIDTH), b = source(graph, "b", WIDTH);
    const Value own = learned(graph, "c", "own", (Shape){0}, false),
                first = learned(graph, "c", "first", (Shape){0}, false);
    return add(silu(mix(own, a, first, a)), mix(first, b, learned(graph, "d", "first", (Shape){0}, false), a));
}

static Value table_read_twice(Graph *graph)
{
    const Value table = learned(graph, "a", "weight", SHAPE(5, WIDTH), false);
    const Value first = embedding(table, fixed_ids(graph, SHAPE(BATCH, 1), 5));
    return dense("b", CONCAT(1, silu(first), embedding(table, fixed_ids(graph, SHAPE(BATCH, TOKENS), 5))), 3);
}

static Value repeats_and_pools(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return add(silu(repeat(silu(pool(x)), TOKENS)), repeat(slice(x, 1, 0, 1), TOKENS));
}

static Value patches(Graph *graph)
{
    const Value image = unpatchify(source(graph, "a", WIDTH), 2, SHAPE(2, 2, 6));
    return patchify(silu(image), 1);
}

static Value rotations(Graph *graph)
{
    return turned(silu(turned(source(graph, "a", WIDTH), false)), true);
}

static Value adjacent_rotation(Graph *graph)
{
    const Value x = normalised(source(graph, "a", WIDTH), HEAD);
    return rope(x, fixed(graph, SHAPE(TOKENS, 2, HEAD / 2)), (Rope){.head_width = HEAD, .adjacent = true});
}

static Value layer_norms(Graph *graph)
{
    return turned(normalised(silu(normalised(source(graph, "a", WIDTH), 0)), HEAD), false);
}

static Value rms_norms(Graph *graph)
{
    const Value x = normalise_wide(source(graph, "a", WIDTH), (Norm){.kind = NORM_RMS, .epsilon = 1e-2});
    return turned(normalise(silu(x), (Norm){.kind = NORM_RMS, .group = HEAD, .epsilon = 1e-2}), true);
}

static Value weighted_norms(Graph *graph)
{
    const Value weight = learned(graph, "b", "weight", SHAPE(WIDTH), false),
                bias = learned(graph, "b", "bias", SHAPE(WIDTH), false);
    const Value x =
        normalise_weighted(source(graph, "a", WIDTH), weight, bias, (Norm){.kind = NORM_LAYER, .epsilon = 1e-2});
    return turned(
        normalise_weighted(silu(x), weight, (Value){0}, (Norm){.kind = NORM_RMS, .group = HEAD, .epsilon = 1e-2}),
        false);
}

/* As a block of the standard DiT, with one linear for the shift, the scale and the gate. */
static Value adaptive_norm(Graph *graph)
{
    const Value x = cast(source(graph, "a", WIDTH), DTYPE_F32);
    const Value vectors = dense("b", fixed(graph, SHAPE(BATCH, 1, BATCH)), 3 * WIDTH);
    const Value h = modulate(normalised(x, 0), section(vectors, 0, 3), section(vectors, 1, 3));
    return add_gated(x, section(vectors, 2, 3), dense("c", h, WIDTH));
}

static Value clamps(Graph *graph)
{
    return turned(clamped("c", clamped("b", source(graph, "a", WIDTH))), true);
}

static Value attention_on_sections(Graph *graph)
{
    const Value qkv = source(graph, "qkv", 3 * WIDTH);
    return attention(section(qkv, 0, 3), section(qkv, 1, 3), section(qkv, 2, 3), (Attention){.head_width = HEAD});
}

static Value causal_attention(Graph *graph)
{
    const Value q = source(graph, "q", WIDTH), k = source(graph, "k", WIDTH);
    return attention(q, k, source(graph, "v", WIDTH), (Attention){.head_width = HEAD, .causal = true});
}

static Value cross_entropies(Graph *graph)
{
    return cross_entropy(source(graph, "a", WIDTH), fixed_ids(graph, SHAPE(BATCH, TOKENS), WIDTH), NULL);
}

static Value scored(const char *name, Value x)
{
    const Value weight = learned(x.graph, name, "weight", SHAPE(5, value_extent(x, -1)), true);
    return head_loss(x, weight, fixed_ids(x.graph, SHAPE(BATCH, value_extent(x, 1)), 5));
}

/* The second has nothing to pass a gradient back to. */
static Value heads(Graph *graph)
{
    const Value first = scored("b", source(graph, "a", WIDTH));
    return add(first, scored("c", fixed(graph, SHAPE(BATCH, TOKENS, WIDTH))));
}

static Value head_in_three_chunks(Graph *graph)
{
    return scored("b", dense("a", fixed(graph, SHAPE(BATCH, 551, 2)), 3));
}

/* Its gradient does not need its loss, and so the two fuse. */
static Value summed_head_in_three_chunks(Graph *graph)
{
    const Value losses = head_in_three_chunks(graph);
    return reshape(pool(reshape(losses, SHAPE(BATCH, value_extent(losses, 1), 1))), SHAPE(BATCH));
}

static Value value_used_three_times(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return attention(x, x, x, (Attention){.head_width = HEAD});
}

static Value value_added_to_itself(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return add(add(x, x), activate(ACTIVATION_SILU, x, x));
}

static Value parameters_used_twice(Graph *graph)
{
    const Value once = clamped("c", dense("b", source(graph, "a", WIDTH), WIDTH));
    return clamped("c", dense("b", once, WIDTH));
}

static Value overlapping_slices(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return activate(ACTIVATION_SILU, slice(x, -1, 0, 5), slice(x, -1, 3, 5));
}

static Value gapped_slices(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return activate(ACTIVATION_SILU, slice(x, -1, 5, 2), slice(x, -1, 1, 2));
}

static Value slices_of_slices(Graph *graph)
{
    const Value x = slice(slice(source(graph, "a", WIDTH), -1, 1, 6), 1, 1, 2);
    return silu(CONCAT(0, slice(slice(x, 0, 1, 1), -1, 2, 3), slice(slice(x, 0, 0, 1), -1, 0, 3)));
}

static Value slice_beside_its_whole(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return add(dense("b", x, 3), dense("c", slice(x, -1, 2, 4), 3));
}

static Value concatenations(Graph *graph)
{
    const Value a = source(graph, "a", 3), b = source(graph, "b", 4);
    const Value wide = CONCAT(-1, a, fixed(graph, SHAPE(BATCH, TOKENS, 2)), silu(b), a);
    return silu(CONCAT(1, slice(wide, 1, 2, 1), wide));
}

static Value sections_put_back(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH);
    return dense("b", CONCAT(-1, section(x, 1, 2), section(x, 0, 2)), 3);
}

static Value reshaped_slices(Graph *graph)
{
    const Value x = source(graph, "a", WIDTH), part = reshape(slice(x, -1, 2, 4), SHAPE(BATCH, 2, 6));
    return CONCAT(1, silu(part), slice(reshape(x, SHAPE(BATCH, 4, 6)), 1, 1, 2));
}

/* The shape that the fusion passes look for, with a value that skips a block. */
static Value residual_blocks(Graph *graph)
{
    const Value first = cast(source(graph, "a", WIDTH), DTYPE_F32);
    Value x = first;
    for (int i = 0; i < 3; i++) {
        graph->block++;
        const Value h = i == 1 ? normalised(x, 0) : clamped(text_format(graph->arena, "norm%d", i), x);
        x = add(x, dense(text_format(graph->arena, "out%d", i), silu(h), WIDTH));
    }
    graph->block++;
    return normalised(add(x, first), 0);
}

typedef struct {
    const char *name;
    Value (*build)(Graph *graph); /* NULL for the model of that name, or for an op's case */
    Variant variant;
} Example;

#define EXAMPLE(function)                                                                                              \
    {                                                                                                                  \
#function, .build = function                                                                                   \
    }

static const Example examples[] = {
    EXAMPLE(linears),
    EXAMPLE(conversions),
    EXAMPLE(sums),
    EXAMPLE(activations),
    EXAMPLE(rectifiers),
    EXAMPLE(gelus),
    EXAMPLE(mixtures),
    EXAMPLE(table_read_twice),
    EXAMPLE(repeats_and_pools),
    EXAMPLE(patches),
    EXAMPLE(rotations),
    EXAMPLE(adjacent_rotation),
    EXAMPLE(layer_norms),
    EXAMPLE(rms_norms),
    EXAMPLE(weighted_norms),
    EXAMPLE(adaptive_norm),
    EXAMPLE(clamps),
    EXAMPLE(attention_on_sections),
    EXAMPLE(causal_attention),
    EXAMPLE(cross_entropies),
    EXAMPLE(heads),
    EXAMPLE(head_in_three_chunks),
    EXAMPLE(summed_head_in_three_chunks),
    EXAMPLE(value_used_three_times),
    EXAMPLE(value_added_to_itself),
    EXAMPLE(parameters_used_twice),
    EXAMPLE(overlapping_slices),
    EXAMPLE(gapped_slices),
    EXAMPLE(slices_of_slices),
    EXAMPLE(slice_beside_its_whole),
    EXAMPLE(concatenations),
    EXAMPLE(sections_put_back),
    EXAMPLE(reshaped_slices),
    EXAMPLE(residual_blocks),
    {.name = "flow_dit"},
    {.name = "image_gpt"},
    {.name = "latent_dit"},
    {.name = "logistic"},
    {.name = "mlp"},
};

/* ---- The graph of an op's case: its free reals are parameters, and its other inputs constants. ---- */

static bool is_learned(const Variant *variant, int slot)
{
    return dtype_is_float(variant_spec(variant).in[slot].dtype) && !variant->row->in[slot].content;
}

static Value case_constant(Graph *graph, TensorSpec tensor, Pattern pattern)
{
    void *data = arena_alloc(graph->arena, (size_t)pattern.count, (size_t)dtype_bytes(tensor.dtype));
    for (int64_t i = 0; i < pattern.count; i++)
        element_store(tensor.dtype, data, i, pattern.values[i]);
    return constant(graph, tensor.dtype, tensor.shape, data);
}

static Value op_case(Graph *graph, const Variant *variant)
{
    const KernelSpec spec = variant_spec(variant);
    Pattern patterns[OP_MAX_INPUTS];
    variant_patterns(patterns, variant, graph->arena);
    Node node = {.op = spec.op, .attributes = spec.attributes};
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (is_learned(variant, slot))
            node.in[slot] = learned(graph, "in", text_format(graph->arena, "%d", slot), spec.in[slot].shape, false);
        else if (spec.in[slot].dtype)
            node.in[slot] = case_constant(graph, spec.in[slot], patterns[slot]);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (spec.out[slot].dtype)
            node.out[slot] = graph_new_value(graph, spec.out[slot].dtype, spec.out[slot].shape);
    graph_add_node(graph, node);
    /* A mean over so many elements would leave each one's gradient no larger than the noise of the differences. */
    const Shape row = SHAPE(1, shape_count(spec.out[0].shape));
    const Value sum = matrix_product(reshape(node.out[0], row), fixed(graph, row), (Value){0}, DTYPE_F32);
    return CONCAT(0, sum, sum);
}

typedef LIST(Example) Examples;

/* At each row's first setting, with all its options. A loss has only the first, since the rest make it its gradient. */
static void add_op_cases(Examples *all, Arena *arena)
{
    for (const OpRow *row = op_rows; row < op_rows + op_row_count; row++) {
        Variant variant = variant_full(row, row->settings, DTYPE_F32);
        variant.options &= row->out[0].option ? 1U : ~0U;
        const bool biased = row->op == OP_ATTENTION && row->in[ATTENTION_BIAS].typing != TYPING_ABSENT;
        if (op_descriptor(row->op)->gradient && is_learned(&variant, 0) && !biased && !row->settings->large)
            LIST_PUSH(arena, *all,
                      (Example){text_format(arena, "%s, row %d", op_descriptor(row->op)->name, (int)(row - op_rows)),
                                .variant = variant});
    }
}

static Examples all_examples(Arena *arena)
{
    Examples all = {0};
    for (int i = 0; i < COUNT_OF(examples); i++)
        LIST_PUSH(arena, all, examples[i]);
    add_op_cases(&all, arena);
    return all;
}

static Graph *example_graph(Rig *rig, const Example *example, DType precision)
{
    if (!example->build && !example->variant.row) {
        const Model *model = rig_small_model(rig, example->name);
        return model_objective(model, &rig->arena, precision, BATCH, 1);
    }
    Graph *graph = graph_new(&rig->arena, precision, ARENA_NEW(&rig->arena, Parameters, 1));
    const Value y = example->build ? example->build(graph) : op_case(graph, &example->variant);
    graph_add_output(graph, PORT_LOSS, value_shape(y).rank == 1 ? y : squared_error(y, fixed(graph, value_shape(y))));
    return graph;
}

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
    for (int i = 0; i < BATCH; i++)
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
    Runtime *runtime = rig_load(&executable, rig, loaded, BATCH, NULL);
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
    Runtime *runtime = rig_load(executable, rig, graph, BATCH, rules);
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

static int ropes_after_fusion(Rig *rig, Example example)
{
    Graph *graph = example_graph(rig, &example, DTYPE_F32);
    fuse_forward(graph);
    int ropes = 0;
    for (int64_t i = 0; i < graph->nodes.count; i++)
        ropes += graph->nodes.items[i].op == OP_ROPE;
    return ropes;
}

static void a_norm_absorbs_a_rope_unless_its_pairs_are_adjacent(void **state)
{
    assert_int_equal(ropes_after_fusion(*state, (Example)EXAMPLE(layer_norms)), 0);
    assert_int_equal(ropes_after_fusion(*state, (Example)EXAMPLE(adjacent_rotation)), 1);
}

int main(void)
{
    Arena arena = {0};
    const Examples all = all_examples(&arena);
    struct CMUnitTest tests[2 + all.count];
    tests[0] = (struct CMUnitTest)RIG_TEST(every_gradient_rule_has_an_example);
    tests[1] = (struct CMUnitTest)RIG_TEST(a_norm_absorbs_a_rope_unless_its_pairs_are_adjacent);
    for (int i = 0; i < all.count; i++)
        tests[2 + i] = (struct CMUnitTest){
            .name = all.items[i].name, .test_func = gradients_match_finite_differences, .initial_state = &all.items[i]};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    arena_free(&arena);
    return failed;
}
