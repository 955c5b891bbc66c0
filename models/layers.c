/* Names and declares parameters, and checks the keys that several models share. */
#include "models/layers.h"

#include "core/graph/component.h"

#include <inttypes.h>
#include <string.h>

Scope root(Graph *graph)
{
    return (Scope){graph, graph->component ? graph->component->prefix : ""};
}

Scope child(Scope scope, const char *name)
{
    const bool is_root = !*scope.path || text_ends_with(scope.path, "/");
    return (Scope){scope.graph, text_format(scope.graph->arena, "%s%s%s", scope.path, is_root ? "" : ".", name)};
}

void begin_block(Scope scope)
{
    scope.graph->block++;
    scope.graph->layer = NULL;
}

Scope begin_layer(Scope scope, int64_t index)
{
    begin_block(scope);
    const Scope layer = child(scope, text_format(scope.graph->arena, "%" PRId64, index));
    scope.graph->layer = layer.path;
    return layer;
}

static bool is_of_component(Graph *graph, const char *name)
{
    const char *prefix = root(graph).path;
    return !graph->component || graph->component->alone ||
           (text_starts_with(name, prefix) && !strchr(name + strlen(prefix), '/'));
}

/* `seen` is the shape in which ops read it. */
static Value declare(Scope scope, Parameter wanted, Shape seen)
{
    Graph *graph = scope.graph;
    wanted.name = child(scope, wanted.name).path;
    wanted.block = graph->block;
    wanted.component = graph->component;
    if (!is_of_component(graph, wanted.name))
        graph_refuse(graph, "%s is declared while another component is entered", wanted.name);
    /* A model's graphs mostly ask for its parameters in the same order. */
    const int next = graph->parameters_declared;
    const bool in_order =
        next < graph->parameters->count && text_equal(graph->parameters->items[next].name, wanted.name);
    int index = in_order ? next : parameters_find(graph->parameters, wanted.name);
    if (index < 0) {
        index = (int)graph->parameters->count;
        LIST_PUSH(graph->arena, *graph->parameters, wanted);
    }
    graph->parameters_declared = index + 1;
    const Shape known = graph->parameters->items[index].shape;
    if (!shape_equal(known, wanted.shape))
        graph_refuse(graph, "%s is declared as %s and as %s: a name stands for one parameter", wanted.name,
                     shape_text(known).text, shape_text(wanted.shape).text);
    graph->latest_parameter = wanted.name;
    return graph_add_value(graph, (ValueInfo){.dtype = wanted.matrix ? graph->precision : DTYPE_F32,
                                              .shape = seen,
                                              .source = SOURCE_PARAMETER,
                                              .name = wanted.name,
                                              .index = index});
}

Value parameter(Scope scope, const char *name, Shape shape, Init init)
{
    return declare(scope, (Parameter){.name = name, .shape = shape, .init = init}, shape);
}

static Init within_root_of(int64_t inputs)
{
    return (Init){INIT_UNIFORM, 1 / sqrt((double)inputs)};
}

static Value declare_weight(Scope scope, int64_t in, Linear how)
{
    const Shape matrix = SHAPE(how.out, in);
    const Init uniform = how.xavier ? (Init){INIT_UNIFORM, sqrt(6 / (double)(in + how.out))} : within_root_of(in);
    const Init random = how.std != 0 ? (Init){INIT_NORMAL, how.std} : uniform;
    return declare(scope,
                   (Parameter){.name = "weight",
                               .shape = how.filter.rank ? shape_prepend(how.out, how.filter) : matrix,
                               .init = how.start == START_RANDOM ? random : (Init){0},
                               .matrix = !how.precise,
                               .linear = true,
                               .split = how.split,
                               .sections = how.sections},
                   matrix);
}

Value linear_weight(Scope scope, int64_t in, Linear how)
{
    const Value weight = declare_weight(scope, in, how);
    scope.graph->parameters->items[value_info(weight)->index].bare = true;
    return weight;
}

/* A LoRA's A or B. Tensor parallelism cuts the one that shares the cut axis with the layer's own weight. */
static Value lora_matrix(Scope scope, const Lora *lora, Shape shape, Init init, Split split, Linear how)
{
    return declare(scope,
                   (Parameter){.name = lora->ending,
                               .shape = shape,
                               .init = init,
                               .matrix = !how.precise,
                               .linear = true,
                               .split = how.split == split ? split : SPLIT_NONE,
                               .sections = how.split == split ? how.sections : 0,
                               .lora = lora},
                   shape);
}

static Value add_lora(Scope scope, const Lora *lora, Value x, Value y, Linear how)
{
    const int64_t rank = lora_rank(lora, scope.path), in = value_extent(x, -1);
    if (rank == 0)
        return y;
    const Value down = lora_matrix(child(scope, LORA_DOWN), lora, SHAPE(rank, in), within_root_of(in), SPLIT_IN, how);
    const Value up = lora_matrix(child(scope, LORA_UP), lora, SHAPE(how.out, rank), (Init){0}, SPLIT_OUT, how);
    Value narrow = matrix_product(x, down, (Value){0}, value_dtype(down));
    if (lora->scale != 1)
        narrow = convert(narrow, value_dtype(narrow), lora->scale, 0);
    return add(y, matrix_product(narrow, up, (Value){0}, value_dtype(y)));
}

Value linear(Scope scope, Value x, Linear how)
{
    const int64_t in = value_extent(x, -1);
    const Value weight = declare_weight(scope, in, how);
    const Init start = how.start == START_ZERO || how.xavier ? (Init){0} : within_root_of(in);
    const Value bias = how.bias ? parameter(scope, "bias", SHAPE(how.out), start) : (Value){0};
    x = cast(x, value_dtype(weight));
    Value y = matrix_product(x, weight, bias, how.wide ? DTYPE_F32 : value_dtype(weight));
    const Component *component = scope.graph->component;
    for (int64_t i = 0; component && i < component->loras.count; i++)
        y = add_lora(scope, component->loras.items[i], x, y, how);
    return y;
}

Value table(Scope scope, Table how)
{
    const Shape shape = SHAPE(how.rows + how.null_row, how.width);
    return declare(
        scope,
        (Parameter){
            .name = "weight", .shape = shape, .init = {INIT_NORMAL, how.std}, .matrix = true, .null_row = how.null_row},
        shape);
}

Value filter(Scope scope, int64_t out, int64_t in)
{
    const Shape shape = SHAPE(out, in, 3, 3);
    return declare(scope, (Parameter){.name = "weight", .shape = shape, .init = within_root_of(9 * in), .matrix = true},
                   shape);
}

Value rotations(Graph *graph, const double *angles, int64_t tokens, int64_t half)
{
    float *numbers = ARENA_NEW(graph->arena, float, tokens * 2 * half);
    for (int64_t token = 0; token < tokens; token++) {
        for (int64_t i = 0; i < half; i++) {
            numbers[2 * token * half + i] = (float)cos(angles[token * half + i]);
            numbers[(2 * token + 1) * half + i] = (float)sin(angles[token * half + i]);
        }
    }
    return constant(graph, DTYPE_F32, SHAPE(tokens, 2, half), numbers);
}

Value guide(Value prediction, double cfg)
{
    if (cfg == 1)
        return prediction;
    const int64_t batch = value_extent(prediction, 0) / 2;
    const Value with = slice(prediction, 0, 0, batch), without = slice(prediction, 0, batch, batch);
    return weighted_sum(cfg, with, 1 - cfg, without);
}

Value column(Graph *graph, const Model *model, const char *name, int64_t batch)
{
    const Column *found = schema_find(&model->data, name);
    if (!found)
        graph_refuse(graph, "%s has no column '%s': check for it in configure, with require_column", model->data.source,
                     name);
    const Value x = input(graph, name, found->dtype, shape_prepend(batch, found->shape));
    return found->dtype == DTYPE_U8 ? convert(x, DTYPE_F32, 2.0 / 255, -1) : x;
}

Value sample_ids(Graph *graph, int64_t batch)
{
    return input(graph, PORT_SAMPLE_IDS, DTYPE_I64, SHAPE(batch));
}

bool require_column(const Column **out, const Model *model, const char *const *names, int64_t rank, const char *form,
                    Error *error)
{
    const Schema *data = &model->data;
    int64_t count = 0;
    for (; names[count]; count++) {
        *out = schema_find(data, names[count]);
        if (!*out)
            continue;
        if (rank == ANY_RANK ? (*out)->shape.rank == 0 : (*out)->shape.rank != rank)
            return error_input(error, "%s: a row of '%s' has the shape %s, but model.kind=%s needs %s", data->source,
                               names[count], shape_text((*out)->shape).text, model->kind->name, form);
        return true;
    }
    Arena arena = {0};
    const char *present[SCHEMA_MAX_COLUMNS] = {"nothing that ftrain knows"};
    for (int i = 0; i < data->column_count; i++)
        present[i] = data->columns[i].name;
    error_input(error, "%s holds %s, but model.kind=%s needs %s: %s; check data.path and model.kind", data->source,
                text_join(&arena, present, int_max(1, data->column_count), " and "), model->kind->name,
                text_join(&arena, names, count, " or "), form);
    arena_free(&arena);
    return false;
}

bool require_labels(Model *model, int64_t classes, Error *error)
{
    const Column *labels = NULL;
    model->traits.condition = "labels";
    model->traits.classes = classes != OPTION_UNSET ? classes : model->data.classes;
    return require_column(&labels, model, (const char *[]){"labels", NULL}, 0, "a class number", error);
}

bool check_heads(int64_t dim, int64_t heads, int64_t multiple, Error *error)
{
    if (dim % multiple != 0)
        return error_input(error, "model.dim=%" PRId64 " must be a multiple of %" PRId64 ", for rotary positions", dim,
                           multiple);
    if (dim / multiple % heads == 0)
        return true;
    Arena arena = {0};
    const char *into =
        multiple > 1 ? text_format(&arena, " into heads whose width is a multiple of %" PRId64, multiple) : "";
    error_input(error, "model.heads=%" PRId64 " does not divide model.dim=%" PRId64 "%s; use %s", heads, dim, into,
                text_divisors(&arena, dim / multiple, dim / multiple));
    arena_free(&arena);
    return false;
}

bool check_patch(const Column *images, int64_t patch, Error *error)
{
    const int64_t height = images->shape.dim[1], width = images->shape.dim[2];
    enum { MOST_TOKENS = 1 << 20 };
    const int64_t tokens = (height / patch) * (width / patch);
    if (height % patch == 0 && width % patch == 0)
        return tokens <= MOST_TOKENS || error_input(error,
                                                    "model.patch=%" PRId64 " cuts a sample into %" PRId64
                                                    " tokens, and the limit is %d; raise it, or use smaller %s",
                                                    patch, tokens, MOST_TOKENS, images->name);
    Arena arena = {0};
    error_input(error, "model.patch=%" PRId64 " does not divide the %" PRId64 "x%" PRId64 " %s; use %s", patch, height,
                width, images->name, text_divisors(&arena, height, width));
    arena_free(&arena);
    return false;
}
