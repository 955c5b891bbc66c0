/* Lowering: gives each of a graph's values an address, and turns its nodes into instructions.
 * Reshapes and slices become aliases, and the parts of a concatenation are computed straight into their places, so an
 * arrangement costs a copy only where rows would not lie evenly apart. */
#include "core/base/integer.h"
#include "core/graph/passes.h"
#include "core/graph/print.h"

#include <assert.h>
#include <string.h>

/* A value in memory. */
typedef struct {
    Address address;
    TensorSpec tensor;
    const char *name; /* as in OperandNames */
} View;

/* Where a value is to be computed: `start` along an axis of a concatenation. */
typedef struct {
    Value whole;
    int64_t axis, start;
} Home;

typedef struct {
    Arena *arena;
    State *state;
    Executable *executable;
    Program *program;
    int64_t rows;
    bool *has_gradient; /* by parameter, so far */
    View *views;        /* by value id; in SPACE_NONE until it is first needed */
    Home *homes;
    const Node *node; /* the one at hand */
} Lowering;

/* ---- Instructions ---- */

static void copy_fields(TensorSpec *to, const TensorSpec *from, int count)
{
    for (int i = 0; i < count; i++) {
        to[i].dtype = from[i].dtype;
        to[i].shape = from[i].shape;
        to[i].stride = from[i].stride;
    }
}

/* Kernels are compared as bytes, so the operands' padding is cleared. Should that of the attributes ever differ, a
 * kernel is merely prepared twice. */
static int intern_kernel(Lowering *lowering, const KernelSpec *wanted)
{
    Program *program = lowering->program;
    KernelSpec spec;
    memset(&spec, 0, sizeof spec);
    spec.op = wanted->op;
    spec.accumulate = wanted->accumulate;
    spec.attributes = wanted->attributes;
    copy_fields(spec.in, wanted->in, OP_MAX_INPUTS);
    copy_fields(spec.out, wanted->out, OP_MAX_OUTPUTS);
    for (int i = 0; i < program->kernels.count; i++)
        if (memcmp((const char *)&program->kernels.items[i], (const char *)&spec, sizeof spec) == 0)
            return i;
    LIST_PUSH(lowering->arena, program->kernels, spec);
    return (int)program->kernels.count - 1;
}

static Stream stream_of(OpKind op, Address first_input)
{
    const bool host = address_memory(first_input) == MEMORY_HOST;
    if (op == OP_TRANSFER)
        return host ? STREAM_UPLOAD : STREAM_DOWNLOAD;
    return host ? STREAM_HOST : op_descriptor(op)->traffic ? STREAM_COMMUNICATION : STREAM_COMPUTE;
}

static void emit(Lowering *lowering, const KernelSpec *spec, Instruction instruction, OperandNames names)
{
    instruction.kernel = intern_kernel(lowering, spec);
    instruction.stream = stream_of(spec->op, instruction.in[0]);
    instruction.block = lowering->node->block;
    instruction.backward = lowering->node->backward;
    LIST_PUSH(lowering->arena, lowering->program->instructions, instruction);
    if (lowering->executable->named)
        LIST_PUSH(lowering->arena, lowering->program->names, names);
}

/* `op` is OP_CONVERT within the device, and OP_TRANSFER to or from the host. */
static void emit_copy(Lowering *lowering, OpKind op, View to, View from)
{
    const KernelSpec spec = {.op = op, .attributes.convert = {.scale = 1}, .in = {from.tensor}, .out = {to.tensor}};
    emit(lowering, &spec, (Instruction){.in = {from.address}, .out = {to.address}},
         (OperandNames){{from.name}, {to.name}});
}

/* ---- Views ---- */

static View new_temporary(Lowering *lowering, DType dtype, Shape shape)
{
    Program *program = lowering->program;
    LIST_PUSH(lowering->arena, program->buffers, round_up(shape_count(shape) * dtype_bytes(dtype), BUFFER_ALIGNMENT));
    return (View){{SPACE_TEMPORARIES, (int)program->buffers.count - 1, 0}, tensor_dense(dtype, shape), NULL};
}

static View dense_view(Lowering *lowering, View view)
{
    if (tensor_is_dense(&view.tensor))
        return (View){view.address, tensor_dense(view.tensor.dtype, view.tensor.shape), view.name};
    const View copy = new_temporary(lowering, view.tensor.dtype, view.tensor.shape);
    emit_copy(lowering, OP_CONVERT, copy, view);
    return copy;
}

static View reshape_view(Lowering *lowering, View view, Shape shape)
{
    if (shape_width(shape) != shape_width(view.tensor.shape))
        return (View){dense_view(lowering, view).address, tensor_dense(view.tensor.dtype, shape), view.name};
    view.tensor.shape = shape;
    return view;
}

/* Whether a part of this axis is one unbroken stretch of rows. */
static bool is_outermost(Shape shape, int64_t axis)
{
    return shape_span(shape, 0, axis) == 1;
}

/* The part of `whole` that has `shape` and begins at `start` on `axis`. If the axis is neither the last nor the
 * outermost, the part's rows lie unevenly; it is then given as a matrix whose rows span all axes from that one on. */
static View part_view(Lowering *lowering, View whole, int64_t axis, int64_t start, Shape shape)
{
    if (axis == shape.rank - 1 || is_outermost(shape, axis)) {
        const int64_t step =
            axis == shape.rank - 1 ? 1 : shape_span(shape, axis + 1, shape.rank - 1) * whole.tensor.stride;
        whole.address.offset += start * step * dtype_bytes(whole.tensor.dtype);
        whole.tensor.shape = shape;
        return whole;
    }
    const int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape.rank);
    const View matrix = reshape_view(lowering, whole, SHAPE(outer, whole.tensor.shape.dim[axis] * inner));
    return part_view(lowering, matrix, 1, start * inner, SHAPE(outer, shape.dim[axis] * inner));
}

static View port_view(Lowering *lowering, const char *name, TensorSpec tensor, int64_t first_row)
{
    const Shape shape = tensor.shape, whole = shape_with(shape, 0, int_max(lowering->rows, shape.dim[0]));
    const NamedTensor port = named_intern(&lowering->executable->ports, lowering->arena, name, tensor.dtype, whole);
    const int64_t skipped = first_row * shape_span(shape, 1, shape.rank) * dtype_bytes(tensor.dtype);
    return (View){{SPACE_PORTS, 0, port.offset + skipped}, tensor, port.name};
}

static int64_t offset_in_state(const Lowering *lowering, const ValueInfo *value)
{
    State *state = lowering->state;
    switch (value->source) {
    case SOURCE_CONSTANT:
        return state_add_constant(state, value->host ? MEMORY_HOST : MEMORY_DEVICE, value->data,
                                  shape_count(value->shape) * dtype_bytes(value->dtype));
    case SOURCE_GRADIENT: return state_offset(state, value->index, ROLE_GRADIENT);
    case SOURCE_BUCKET: return bucket_offset(&state->buckets.items[value->index], value->role, value->start);
    case SOURCE_UPDATES: return state->updates_offset;
    case SOURCE_SCALE: return state_scale_offset(state, value->index);
    default: return state_offset(state, value->index, value->dtype == DTYPE_BF16 ? ROLE_LOW_PRECISION : value->role);
    }
}

static View view_of(Lowering *lowering, Value value);

static View place_value(Lowering *lowering, Value value)
{
    const ValueInfo *info = value_info(value);
    const TensorSpec dense = tensor_dense(info->dtype, info->shape);
    const Home home = lowering->homes[value.id];
    if (value_exists(home.whole))
        return part_view(lowering, view_of(lowering, home.whole), home.axis, home.start, info->shape);
    if (info->source == SOURCE_NODE)
        return new_temporary(lowering, info->dtype, info->shape);
    if (info->source == SOURCE_INPUT) {
        const View upload = new_temporary(lowering, info->dtype, info->shape);
        emit_copy(lowering, OP_TRANSFER, upload, port_view(lowering, info->name, dense, info->start));
        return upload;
    }
    if (info->source == SOURCE_PORT)
        return port_view(lowering, info->name, dense, info->start);
    if (info->source == SOURCE_WITHIN) {
        View view = view_of(lowering, (Value){value.graph, info->index});
        view.address.offset += info->start * dtype_bytes(info->dtype);
        return (View){view.address, dense, view.name};
    }
    if (info->source == SOURCE_VARIABLE) {
        const NamedTensor kept =
            named_intern(&lowering->executable->variables, lowering->arena, info->name, info->dtype, info->shape);
        return (View){{SPACE_VARIABLES, 0, kept.offset}, dense, NULL};
    }
    const int64_t offset = offset_in_state(lowering, info);
    assert(offset != NOT_KEPT);
    return (View){{SPACE_STATE, 0, offset}, dense, NULL};
}

static View view_of(Lowering *lowering, Value value)
{
    View *view = &lowering->views[value.id];
    if (view->address.space == SPACE_NONE) {
        *view = place_value(lowering, value);
        const char *name = lowering->executable->named ? value_name(lowering->state, value_info(value)) : NULL;
        view->name = name ? name : view->name;
    }
    return *view;
}

/* ---- Concatenation in place ---- */

static bool op_is_alias(OpKind op)
{
    return op == OP_RESHAPE || op == OP_SLICE || op == OP_HAND_OVER || op == OP_FAN_OUT || op == OP_OWN_ROWS;
}

static bool can_write_part(const Node *producer, Value part, int64_t axis)
{
    const Shape shape = value_shape(part);
    if (op_is_alias(producer->op))
        return false;
    int slot = 0;
    while (producer->out[slot].id != part.id)
        slot++;
    return is_outermost(shape, axis) ||
           (axis == shape.rank - 1 && op_descriptor(producer->op)->strided_out >> slot & 1);
}

static void find_homes(Lowering *lowering, const Graph *graph)
{
    const Uses uses = graph_uses(graph);
    for (int64_t i = 0; i < graph->nodes.count; i++) {
        const Node *node = &graph->nodes.items[i];
        if (node->op != OP_CONCAT)
            continue;
        Home home = {node->out[0], node->attributes.part.axis, 0};
        for (int slot = 0; slot < OP_MAX_INPUTS && value_exists(node->in[slot]); slot++) {
            const Value part = node->in[slot];
            const int producer = uses.producer[part.id];
            if (producer >= 0 && value_info(part)->source == SOURCE_NODE &&
                !value_exists(lowering->homes[part.id].whole) && value_dtype(part) == value_dtype(home.whole) &&
                can_write_part(&graph->nodes.items[producer], part, home.axis))
                lowering->homes[part.id] = home;
            home.start += value_extent(part, home.axis);
        }
    }
}

/* ---- Nodes ---- */

static void lower_slice(Lowering *lowering, const Node *node, int64_t axis, int64_t start)
{
    const Shape shape = value_shape(node->out[0]);
    const View part = part_view(lowering, view_of(lowering, node->in[0]), axis, start, shape);
    lowering->views[node->out[0].id] = reshape_view(lowering, part, shape);
}

static void lower_concat(Lowering *lowering, const Node *node)
{
    const int64_t axis = node->attributes.part.axis;
    int64_t start = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS && value_exists(node->in[slot]); slot++) {
        const Value part = node->in[slot];
        const Home home = lowering->homes[part.id];
        const View to = part_view(lowering, view_of(lowering, node->out[0]), axis, start, value_shape(part));
        if (home.whole.id != node->out[0].id || home.start != start)
            emit_copy(lowering, OP_CONVERT, to, reshape_view(lowering, view_of(lowering, part), to.tensor.shape));
        start += value_extent(part, axis);
    }
}

static View operand_view(Lowering *lowering, Value value, bool strided)
{
    const View view = view_of(lowering, value);
    return strided ? view : dense_view(lowering, view);
}

static void lower_kernel(Lowering *lowering, const Node *node)
{
    const OpDescriptor *op = op_descriptor(node->op);
    KernelSpec spec = {.op = node->op, .accumulate = node->accumulate, .attributes = node->attributes};
    Instruction instruction = {0};
    OperandNames names = {0};
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
        if (!value_exists(node->in[slot]))
            continue;
        const View view = operand_view(lowering, node->in[slot], op->strided_in >> slot & 1);
        spec.in[slot] = view.tensor;
        instruction.in[slot] = view.address;
        names.in[slot] = view.name;
    }
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        if (!value_exists(node->out[slot]))
            continue;
        const View view = operand_view(lowering, node->out[slot], op->strided_out >> slot & 1);
        spec.out[slot] = view.tensor;
        instruction.out[slot] = view.address;
        names.out[slot] = view.name;
        const ValueInfo *out = value_info(node->out[slot]);
        if (out->source == SOURCE_GRADIENT)
            spec.accumulate |= (uint32_t)state_mark_gradient(lowering->state, out, lowering->has_gradient) << slot;
    }
    emit(lowering, &spec, instruction, names);
}

static void lower_node(Lowering *lowering, const Node *node)
{
    lowering->node = node;
    switch (node->op) {
    case OP_HAND_OVER:
    case OP_FAN_OUT:
    case OP_RESHAPE:
        lowering->views[node->out[0].id] =
            reshape_view(lowering, view_of(lowering, node->in[0]), value_shape(node->out[0]));
        break;
    case OP_SLICE: lower_slice(lowering, node, node->attributes.part.axis, node->attributes.part.start); break;
    case OP_OWN_ROWS:
        lower_slice(lowering, node, 0, node->attributes.collective.group.index * value_extent(node->out[0], 0));
        break;
    case OP_CONCAT: lower_concat(lowering, node); break;
    case OP_ASSIGN: {
        const View from = view_of(lowering, node->in[1]);
        emit_copy(lowering, OP_CONVERT, view_of(lowering, node->in[0]), from);
        break;
    }
    default: lower_kernel(lowering, node);
    }
}

Program *lower(Executable *executable, State *state, const Graph *graph, int64_t rows)
{
    Arena scratch = {0};
    Program *program = ARENA_NEW(state->arena, Program, 1);
    program->repeats = 1;
    Lowering lowering = {.arena = state->arena,
                         .state = state,
                         .executable = executable,
                         .program = program,
                         .rows = rows,
                         .has_gradient = ARENA_NEW(&scratch, bool, state->parameters->count),
                         .views = ARENA_NEW(&scratch, View, graph->values.count),
                         .homes = ARENA_NEW(&scratch, Home, graph->values.count),
                         .node = &(Node){0}};
    find_homes(&lowering, graph);
    for (int64_t i = 0; i < graph->nodes.count; i++)
        lower_node(&lowering, &graph->nodes.items[i]);
    for (int64_t i = 0; i < graph->outputs.count; i++) {
        const Output output = graph->outputs.items[i];
        const View from = dense_view(&lowering, view_of(&lowering, output.value));
        emit_copy(&lowering, OP_TRANSFER, port_view(&lowering, output.name, from.tensor, 0), from);
    }
    plan_memory(program, &scratch);
    place_events(program, &scratch);
    arena_free(&scratch);
    LIST_PUSH(state->arena, executable->programs, program);
    return program;
}
