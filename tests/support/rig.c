/* The steps between a graph and its numbers. */
#include "tests/support/rig.h"

#include "core/base/column.h"
#include "core/base/integer.h"
#include "core/cpu/cpu.h"
#include "core/graph/passes.h"
#include "models/models.h"
#include "tests/support/test.h"

int rig_open(void **state)
{
    Arena arena = {0};
    Rig *rig = ARENA_NEW(&arena, Rig, 1);
    rig->arena = arena;
    *state = rig;
    Error error;
    assert_ok(cpu_open(&rig->cpu, (CpuOptions){.threads = 1}, &error), error);
    return 0;
}

int rig_close(void **state)
{
    Rig *rig = *state;
    rig->cpu->close(rig->cpu);
    arena_free(&rig->arena);
    return 0;
}

const ModelKind *const *rig_kinds(void)
{
    extern const ModelKind distilled_dit_kind;
    static const ModelKind *kinds[64] = {&distilled_dit_kind};
    for (int i = 0; model_kinds[i] && !model_kinds[i]->pretrained; i++) {
        assert_true(i + 2 < COUNT_OF(kinds));
        kinds[i + 1] = model_kinds[i];
    }
    return kinds;
}

static const ModelKind *find_kind(const char *name)
{
    const ModelKind *const *kind = rig_kinds();
    while (kind[1] && !text_equal((*kind)->name, name))
        kind++;
    assert_string_equal((*kind)->name, name);
    return *kind;
}

static Model *open_model(Rig *rig, const ModelKind *kind, const char *keys, const Schema *data)
{
    Error error;
    Branch map = {.key = "model", .origin = {.source = data->source}};
    void *spec = arena_alloc(&rig->arena, 1, kind->spec_bytes);
    assert_ok(tree_parse(&map.value, &rig->arena, keys, map.origin.source, &error), error);
    assert_ok(options_read(spec, kind->options, map, &rig->arena, &error), error);
    Model *model = ARENA_NEW(&rig->arena, Model, 1);
    assert_ok(model_open(model, &rig->arena, kind, spec, data, &error), error);
    return model;
}

Model *rig_flow(Rig *rig, const char *keys, Shape image)
{
    const Schema data = {
        .source = "the test",
        .columns = {{"images", DTYPE_F32, image, .scale = 1}, {"cond", DTYPE_F32, SHAPE(RIG_ATTRIBUTES), .scale = 1}},
        .column_count = 2,
    };
    return open_model(rig, find_kind("flow_dit"), keys, &data);
}

Model *rig_model(Rig *rig, const char *name, const char *keys, Shape sample)
{
    const ModelKind *kind = find_kind(name);
    Schema data = {.source = "the test", .classes = RIG_CLASSES};
    for (const char *const *column = kind->columns; *column; column++) {
        const bool labels = text_equal(*column, "labels"), whole = labels || text_equal(*column, "indices");
        data.columns[data.column_count++] =
            (Column){*column, whole ? DTYPE_I32 : DTYPE_F32, labels ? (Shape){0} : sample, .scale = 1};
    }
    for (const ColumnSpec *own = kind->own_columns; own && own->name; own++)
        data.columns[data.column_count++] =
            (Column){own->name, own->dtype, column_form_shape(own->form, sample), .scale = 1};
    return open_model(rig, kind, keys, &data);
}

Model *rig_small_model(Rig *rig, const char *name)
{
    static const struct {
        const char *name, *keys;
        Shape sample;
    } small[] = {
        {"flow_dit", "{dim: 8, layers: 2, heads: 2, expansion: 1}", {3, {1, 2, 4}}},
        {"image_gpt", "{dim: 8, layers: 2, heads: 2, vocab: 7, value_residual: true, token_noise: 0.3}", {2, {2, 3}}},
        /* Uniform times are exact in fp32. The rounding of others grows a thousandfold in the sinusoids. */
        {"latent_dit", "{dim: 8, layers: 2, heads: 2, value_residual: true, t_dist: uniform}", {3, {1, 2, 4}}},
        {"dit",
         "{dim: 4, layers: 5, heads: 1, expansion: 1, qk_norm: true, rope: true, value_residual: true, predict: data, "
         "token_drop: 0.5, learn_sigma: true}",
         {3, {1, 2, 6}}},
        {"logistic", "{relu: true}", {3, {1, 2, 4}}},
        {"mlp", "{dim: 5, layers: 2, expansion: 2}", {2, {3, 5}}},
    };
    for (int i = 0; i < COUNT_OF(small); i++)
        if (text_equal(small[i].name, name))
            return rig_model(rig, name, small[i].keys, small[i].sample);
    /* Any other is shrunk by those of the usual keys that it has. */
    static const char *const usual[][2] = {{"dim", "8"}, {"layers", "2"}, {"heads", "2"}, {"patch", "2"}};
    const char *keys = "";
    for (int i = 0; i < COUNT_OF(usual); i++)
        if (options_find(find_kind(name)->options, usual[i][0]))
            keys = text_format(&rig->arena, "%s%s: %s, ", keys, usual[i][0], usual[i][1]);
    return rig_model(rig, name, text_format(&rig->arena, "{%s}", keys), SHAPE(1, 2, 4));
}

UpdateRule *rig_rules(Rig *rig, const Parameters *parameters)
{
    UpdateRule *rules = ARENA_NEW(&rig->arena, UpdateRule, parameters->count);
    for (int64_t i = 0; i < parameters->count; i++)
        rules[i] = (UpdateRule){.rate = 0.01, .weight_decay = 0.1};
    return rules;
}

Runtime *rig_load(Executable **executable, Rig *rig, const Graph *graph, int64_t rows, const UpdateRule *rules)
{
    static const Optimizer optimizer = {.kind = OPTIMIZER_SGD};
    State *state = state_new(&rig->arena, graph->parameters, graph->precision, rules ? &optimizer : NULL, rules, NULL);
    *executable = ARENA_NEW(&rig->arena, Executable, 1);
    lower(*executable, state, graph, rows);

    ExecutableList *executables = ARENA_NEW(&rig->arena, ExecutableList, 1);
    LIST_PUSH(&rig->arena, *executables, *executable);
    Runtime *runtime = NULL;
    Error error;
    assert_ok(runtime_open(&runtime, rig->cpu, state, executables, &error), error);
    return runtime;
}

void rig_run(Runtime *runtime, const Executable *executable)
{
    Error error;
    runtime_launch(runtime, executable, 0);
    assert_ok(runtime_finish(runtime, &error), error);
}

float rig_number(uint64_t sequence, int64_t index)
{
    const uint32_t word = philox_draw(sequence, PURPOSE_WEIGHT, (uint64_t)index, 0).word[0];
    return bf16_to_float(bf16_from_float(2 * philox_uniform(word) - 1));
}

void rig_fill_ports(Runtime *runtime, const Executable *executable, int64_t first)
{
    for (int64_t p = 0; p < executable->ports.tensors.count; p++) {
        const NamedTensor *port = &executable->ports.tensors.items[p];
        void *memory = runtime_port(runtime, executable, port->name);
        const int64_t count = shape_count(port->shape);
        for (int64_t i = 0; i < count; i++)
            if (text_equal(port->name, PORT_SAMPLE_IDS))
                ((int64_t *)memory)[i] = first + i;
            else if (port->dtype == DTYPE_I32)
                ((int32_t *)memory)[i] = (int32_t)((i + i / 7) % RIG_CLASSES);
            else if (port->dtype == DTYPE_F32)
                ((float *)memory)[i] = rig_number((uint64_t)port->name[0] << 32, i);
            else if (port->dtype == DTYPE_BF16)
                ((uint16_t *)memory)[i] = bf16_from_float(rig_number((uint64_t)port->name[0] << 32, i));
    }
}

void rig_fill_weights(Rig *rig, Runtime *runtime)
{
    const State *state = runtime_state(runtime);
    Error error;
    for (int p = 0; p < state->parameters->count; p++) {
        const int64_t count = shape_count(state->parameters->items[p].shape);
        float *weights = ARENA_NEW(&rig->arena, float, count);
        uint16_t *rounded = ARENA_NEW(&rig->arena, uint16_t, count);
        for (int64_t i = 0; i < count; i++) {
            weights[i] = rig_number((uint64_t)p, i) / 2;
            rounded[i] = bf16_from_float(weights[i]);
        }
        const int64_t rounded_offset = state_offset(state, p, ROLE_LOW_PRECISION);
        assert_ok(runtime_write(runtime, state_offset(state, p, ROLE_MASTER), weights, 4 * count, &error), error);
        if (rounded_offset != NOT_KEPT)
            assert_ok(runtime_write(runtime, rounded_offset, rounded, 2 * count, &error), error);
    }
}

float *rig_read(Rig *rig, Runtime *runtime, int parameter, Role role)
{
    const State *state = runtime_state(runtime);
    const int64_t count = shape_count(state->parameters->items[parameter].shape);
    const int64_t offset = state_offset(state, parameter, role);
    assert_int_not_equal(offset, NOT_KEPT);
    float *numbers = ARENA_NEW(&rig->arena, float, count);
    Error error;
    assert_ok(runtime_read(runtime, offset, numbers, 4 * count, &error), error);
    return numbers;
}
