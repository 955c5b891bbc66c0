/* Writes the examples' graphs. */
#include "tests/ops/examples.h"

#include "core/base/integer.h"
#include "core/ops/functional.h"
#include "tests/ops/reference.h"
#include "tests/support/test.h"

enum { BATCH = EXAMPLE_BATCH, TOKENS = 3, WIDTH = 8, HEAD = 4 };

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
    return graph_add_value(graph, (ValueInfo){.dtype = role == ROLE_MASTER ? DTYPE_F32 : DTYPE_BF16,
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

static Value adjacent_rotation_of_rows(Graph *graph)
{
    const Value x = normalised(source(graph, "a", WIDTH), 0);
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
    EXAMPLE(adjacent_rotation_of_rows),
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

static bool has_gradient(const OpRow *row)
{
    const bool biased = row->op == OP_ATTENTION && row->in[ATTENTION_BIAS].typing != TYPING_ABSENT;
    const bool modulated = row->op == OP_NORM && row->settings->attributes.norm.rows.tokens;
    return op_descriptor(row->op)->gradient && !biased && !modulated;
}

/* A row that asks for a rounded result repeats another in all else. */
static bool is_in_fp32(const Variant *variant)
{
    return variant_spec(variant).out[0].dtype != DTYPE_BF16;
}

/* At each row's first setting, with all its options. A loss has only the first, since the rest make it its gradient. */
static void add_op_cases(Examples *all, Arena *arena)
{
    for (const OpRow *row = op_rows; row < op_rows + op_row_count; row++) {
        Variant variant = variant_full(row, row->settings, DTYPE_F32);
        variant.options &= row->out[0].option ? 1U : ~0U;
        if (has_gradient(row) && is_learned(&variant, 0) && is_in_fp32(&variant) && !row->settings->large)
            LIST_PUSH(arena, *all,
                      (Example){text_format(arena, "%s, row %d", op_descriptor(row->op)->name, (int)(row - op_rows)),
                                .variant = variant});
    }
}

Examples all_examples(Arena *arena)
{
    Examples all = {0};
    for (int i = 0; i < COUNT_OF(examples); i++)
        LIST_PUSH(arena, all, examples[i]);
    add_op_cases(&all, arena);
    return all;
}

Graph *example_graph(Rig *rig, const Example *example, DType precision)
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
