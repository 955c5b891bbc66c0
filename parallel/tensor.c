/* The tensor pass. A model marks a linear as split by its outputs or by its inputs, and all else follows: the pass
 * works out how each value lies across the ranks, and puts in a collective wherever an op needs it to lie another way.
 * The backward pass needs nothing more, since each collective's gradient is its dual. */
#include "core/graph/component.h"
#include "core/ops/build.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

#include <assert.h>

typedef enum {
    PLACEMENT_WHOLE,   /* every rank has all of it */
    PLACEMENT_FANNED,  /* the same, for a use that gives each rank a part of its gradient */
    PLACEMENT_COLUMNS, /* each has its part of every section of the last axis */
    PLACEMENT_PARTIAL, /* it is the sum of what they have */
    PLACEMENT_ROWS,    /* each has its part of the rows, as a matrix, with zeros to pad the last */
    PLACEMENT_COUNT
} Placement;

/* One of the original graph's values. */
typedef struct {
    Placement placement;           /* as it was made */
    int64_t sections;              /* of PLACEMENT_COLUMNS */
    Value as[PLACEMENT_COUNT];     /* what this rank has of it, in each placement that has been needed */
    int block_as[PLACEMENT_COUNT]; /* where */
} Placed;

typedef struct {
    Graph *graph;
    Parameters *parameters;
    Group group;
    bool sequence;
    Placed *values; /* by id */
    int *reads;     /* by parameter */
} Splitting;

static Shape divided(const Splitting *splitting, Shape shape, int64_t axis)
{
    const int64_t extent = shape.dim[axis < 0 ? shape.rank + axis : axis];
    if (extent % splitting->group.size != 0)
        graph_refuse(splitting->graph,
                     "%s cannot be split among %d ranks: `parts` must divide every axis that is marked as split",
                     shape_text(shape).text, splitting->group.size);
    return shape_with(shape, axis, extent / splitting->group.size);
}

static Shape own_rows_shape(const Splitting *splitting, Shape whole)
{
    return SHAPE(divide_up(shape_rows(whole), splitting->group.size), shape_width(whole));
}

/* ---- From one placement to another ---- */

static Value apply_collective(const Splitting *splitting, OpKind op, Value x, Shape shape, bool fans_out)
{
    const Node node = {.op = op, .attributes.collective = {splitting->group, .fans_out = fans_out}, .in = {x}};
    return graph_apply(splitting->graph, node, value_dtype(x), shape);
}

/* `op` is OWN_ROWS for a whole value, and REDUCE_SCATTER for a partial one. */
static Value take_rows(const Splitting *splitting, OpKind op, Value x)
{
    const Shape own = own_rows_shape(splitting, value_shape(x));
    const int64_t rows = shape_rows(value_shape(x)), padding = own.dim[0] * splitting->group.size - rows;
    x = reshape(x, SHAPE(rows, own.dim[1]));
    if (padding > 0)
        x = CONCAT(0, x, fill(splitting->graph, value_dtype(x), SHAPE(padding, own.dim[1]), 0));
    return apply_collective(splitting, op, x, own, false);
}

static Value gather_rows(const Splitting *splitting, Value x, Shape whole, bool fans_out)
{
    const Shape padded = shape_with(value_shape(x), 0, value_extent(x, 0) * splitting->group.size);
    return reshape(slice(apply_collective(splitting, OP_ALL_GATHER, x, padded, fans_out), 0, 0, shape_rows(whole)),
                   whole);
}

static Value take_columns(const Splitting *splitting, Value x, int64_t sections)
{
    Value *parts = ARENA_NEW(splitting->graph->arena, Value, sections);
    for (int64_t i = 0; i < sections; i++)
        parts[i] = section(x, i * splitting->group.size + splitting->group.index, sections * splitting->group.size);
    return concat(-1, parts, sections);
}

/* With zeros in place of the other ranks' columns, the whole is their sum. */
static Value pad_columns(const Splitting *splitting, Value x, int64_t sections)
{
    const int64_t count = sections * splitting->group.size;
    Value *parts = ARENA_NEW(splitting->graph->arena, Value, count);
    for (int64_t i = 0; i < count; i++) {
        parts[i] = section(x, i / splitting->group.size, sections);
        if (i % splitting->group.size != splitting->group.index)
            parts[i] = fill(splitting->graph, value_dtype(x), value_shape(parts[i]), 0);
    }
    return concat(-1, parts, count);
}

static Value placed_as(const Splitting *splitting, Value original, Placement placement);

static Value redistribute(const Splitting *splitting, Value original, Placement placement)
{
    const Placed *placed = &splitting->values[original.id];
    const Value made = placed->as[placed->placement];
    const Shape whole = value_shape(original);
    if (placed->placement == PLACEMENT_ROWS)
        return gather_rows(splitting, made, whole, placement == PLACEMENT_FANNED);
    if (placement == PLACEMENT_FANNED)
        return apply_collective(splitting, OP_FAN_OUT, placed_as(splitting, original, PLACEMENT_WHOLE), whole, false);
    if (placed->placement == PLACEMENT_WHOLE)
        return take_rows(splitting, OP_OWN_ROWS, made);
    const Value partial =
        placed->placement == PLACEMENT_COLUMNS ? pad_columns(splitting, made, placed->sections) : made;
    const Value sum = placement == PLACEMENT_ROWS ? take_rows(splitting, OP_REDUCE_SCATTER, partial)
                                                  : apply_collective(splitting, OP_ALL_REDUCE, partial, whole, false);
    const NodeList *nodes = &splitting->graph->nodes;
    nodes->items[nodes->count - 1].attributes.collective.inserted = placed->placement == PLACEMENT_COLUMNS;
    return sum;
}

/* Uses in one block share a placement, so their gradients are added before they are reduced. A later block makes its
 * own, and only the placement in which the value was made has to be kept for it, or sent to it. */
static Value placed_as(const Splitting *splitting, Value original, Placement placement)
{
    Placed *placed = &splitting->values[original.id];
    if (!value_exists(original) || placement == placed->placement)
        return placed->as[placement];
    if (!value_exists(placed->as[placement]) || placed->block_as[placement] != splitting->graph->block) {
        placed->as[placement] = redistribute(splitting, original, placement);
        placed->block_as[placement] = splitting->graph->block;
    }
    return placed->as[placement];
}

static Value in_columns(const Splitting *splitting, Value original, int64_t sections)
{
    const Placed *placed = &splitting->values[original.id];
    if (!value_exists(original) || (placed->placement == PLACEMENT_COLUMNS && placed->sections == sections))
        return placed->as[PLACEMENT_COLUMNS];
    return take_columns(splitting, placed_as(splitting, original, PLACEMENT_FANNED), sections);
}

/* ---- Parameters, and other operands that are not activations ---- */

static Parameter *parameter_of(const Splitting *splitting, Value value)
{
    return value_exists(value) && value_info(value)->source == SOURCE_PARAMETER
               ? &splitting->parameters->items[value_info(value)->index]
               : NULL;
}

/* The weight of a linear that is split; NULL for any other node. */
static const Parameter *split_weight(const Splitting *splitting, const Node *node)
{
    const Parameter *weight = node->op == OP_LINEAR ? parameter_of(splitting, node->in[1]) : NULL;
    const Component *of = weight ? weight->component : NULL;
    return weight && weight->split && !(of && of->may_run_whole && of->parts % splitting->group.size != 0) ? weight
                                                                                                           : NULL;
}

/* An operand that is the same on all ranks, of an op whose other operands are not. A parameter needs no collective of
 * its own, as its bucket's gradient is summed once a step; unless it has other uses, whose gradient may be whole. */
static Value shared_operand(const Splitting *splitting, Value value)
{
    Parameter *parameter = parameter_of(splitting, value);
    if (!parameter)
        return value_exists(value) && value_info(value)->source != SOURCE_NODE
                   ? value
                   : placed_as(splitting, value, PLACEMENT_FANNED);
    if (splitting->reads[value_info(value)->index] > 1)
        return placed_as(splitting, value, PLACEMENT_FANNED);
    parameter->placement = PARAMETER_PARTIAL;
    return value;
}

/* This rank's part of a weight, or of a vector with an element for each column. */
static Value split_operand(const Splitting *splitting, Value value, Split split, int64_t sections)
{
    Parameter *parameter = parameter_of(splitting, value);
    if (!parameter)
        return in_columns(splitting, value, sections);
    assert(parameter->placement != PARAMETER_PARTIAL);
    parameter->placement = PARAMETER_SPLIT;
    parameter->split = split;
    parameter->sections = sections;
    ValueInfo part = *value_info(value);
    part.shape = divided(splitting, part.shape, split == SPLIT_IN);
    return graph_add_value(splitting->graph, part);
}

/* ---- Nodes ---- */

static void place(const Splitting *splitting, Value original, Value local, Placement placement, int64_t sections)
{
    Placed *placed = &splitting->values[original.id];
    *placed = (Placed){.placement = placement, .sections = sections};
    placed->as[placement] = local;
}

/* Adds a node whose inputs have been set, with its outputs in a placement. Attention's second has heads on axis 1. */
static void add_placed(const Splitting *splitting, Node node, Placement placement, int64_t sections)
{
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        const Value out = node.out[slot];
        if (!value_exists(out))
            continue;
        Shape shape = value_shape(out);
        if (placement == PLACEMENT_COLUMNS)
            shape = divided(splitting, shape, node.op == OP_ATTENTION && slot == 1 ? 1 : -1);
        node.out[slot] = graph_new_value(splitting->graph, value_dtype(out),
                                         placement == PLACEMENT_ROWS ? own_rows_shape(splitting, shape) : shape);
        place(splitting, out, node.out[slot], placement, sections);
    }
    graph_add_node(splitting->graph, node);
}

static void split_linear(const Splitting *splitting, Node node, const Parameter *weight)
{
    const int64_t sections = int_max(1, weight->sections);
    const Split split = weight->split;
    node.in[1] = split_operand(splitting, node.in[1], split, sections);
    if (split == SPLIT_OUT) {
        node.in[0] = placed_as(splitting, node.in[0], PLACEMENT_FANNED);
        node.in[2] = split_operand(splitting, node.in[2], SPLIT_OUT, sections);
        add_placed(splitting, node, PLACEMENT_COLUMNS, sections);
        return;
    }
    /* Each rank adds its share of the bias, so the sum has it once and no rank's program differs. */
    node.in[0] = in_columns(splitting, node.in[0], sections);
    if (value_exists(node.in[2]))
        node.in[2] = convert(shared_operand(splitting, node.in[2]), DTYPE_F32, 1.0 / splitting->group.size, 0);
    add_placed(splitting, node, PLACEMENT_PARTIAL, 0);
}

/* The head's weight stays whole, and each rank scores its own rows. */
static void split_head(const Splitting *splitting, Node node)
{
    const Value loss = node.out[0];
    const int64_t rows = shape_count(value_shape(loss));
    const Value targets =
        take_rows(splitting, OP_OWN_ROWS, reshape(placed_as(splitting, node.in[2], PLACEMENT_WHOLE), SHAPE(rows, 1)));
    const Shape own = SHAPE(value_extent(targets, 0));
    const Value x = placed_as(splitting, node.in[0], PLACEMENT_ROWS);
    const Value losses = head_loss(x, shared_operand(splitting, node.in[1]), reshape(targets, own));
    const Value all = gather_rows(splitting, reshape(losses, value_shape(targets)), SHAPE(rows, 1), false);
    place(splitting, loss, reshape(all, value_shape(loss)), PLACEMENT_WHOLE, 0);
}

/* Slices and joins of whole rows, or of whole sections, stay split. Returns false for any other. */
static bool split_sections(const Splitting *splitting, Node node)
{
    const Placed *first = &splitting->values[node.in[0].id];
    if (node.attributes.part.axis != value_shape(node.in[0]).rank - 1) {
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            node.in[slot] = in_columns(splitting, node.in[slot], first->sections);
        add_placed(splitting, node, PLACEMENT_COLUMNS, first->sections);
        return true;
    }
    const int64_t section_width = value_extent(node.in[0], -1) / first->sections, width = value_extent(node.out[0], -1);
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (value_exists(node.in[slot]) && value_extent(node.in[slot], -1) % section_width != 0)
            return false;
    if (node.attributes.part.start % section_width != 0 || width % section_width != 0)
        return false;
    for (int slot = 0; slot < OP_MAX_INPUTS && value_exists(node.in[slot]); slot++)
        node.in[slot] = in_columns(splitting, node.in[slot], value_extent(node.in[slot], -1) / section_width);
    node.attributes.part.start /= splitting->group.size;
    add_placed(splitting, node, PLACEMENT_COLUMNS, width / section_width);
    return true;
}

/* Whether the op can work on this rank's columns alone: one at a time, or in groups that are not cut. */
static bool works_on_columns(const Splitting *splitting, const Node *node, int64_t sections)
{
    const int64_t width = value_extent(node->in[0], -1) / sections;
    const int64_t group = op_descriptor(node->op)->split_rule.column_group(&node->attributes);
    return group > 0 && width / splitting->group.size % group == 0;
}

/* Runs an op on a part of its activations, as its descriptor allows. */
static void split_by(const Splitting *splitting, Node node, Placement placement, int64_t sections)
{
    const SplitRule *split_rule = &op_descriptor(node.op)->split_rule;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
        Value *in = &node.in[slot];
        if (!value_exists(*in))
            continue;
        if (split_rule->like_output >> slot & 1)
            *in = placement == PLACEMENT_COLUMNS ? in_columns(splitting, *in, sections)
                                                 : placed_as(splitting, *in, placement);
        else if (split_rule->per_column >> slot & 1 && placement == PLACEMENT_COLUMNS)
            *in = split_operand(splitting, *in, SPLIT_OUT, sections);
        else if (split_rule->per_head >> slot & 1) /* a variable, which only this op reads */
            splitting->graph->values.items[in->id].shape = divided(splitting, value_shape(*in), 1);
        else
            *in = shared_operand(splitting, *in);
    }
    if (placement == PLACEMENT_ROWS && split_rule->start_at)
        split_rule->start_at(&node.attributes, splitting->group.index * value_extent(node.in[0], 0));
    add_placed(splitting, node, placement, sections);
}

/* The first of the op's activations that lies in a placement, or NULL. */
static const Placed *find_placed(const Splitting *splitting, const Node *node, uint32_t slots, Placement placement)
{
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (slots >> slot & 1 && value_exists(node->in[slot]) &&
            splitting->values[node->in[slot].id].placement == placement)
            return &splitting->values[node->in[slot].id];
    return NULL;
}

/* Returns false if the op has to run whole. */
static bool split_node(const Splitting *splitting, const Node *node)
{
    const OpDescriptor *op = op_descriptor(node->op);
    const Parameter *weight = split_weight(splitting, node);
    const Placed *columns = find_placed(splitting, node, op->split_rule.like_output, PLACEMENT_COLUMNS);
    if (node->op == OP_SLICE || node->op == OP_CONCAT)
        return find_placed(splitting, node, 1, PLACEMENT_COLUMNS) && split_sections(splitting, *node);
    if (weight)
        split_linear(splitting, *node, weight);
    else if (node->op == OP_HEAD_LOSS)
        split_head(splitting, *node);
    else if (node->op == OP_ADD && find_placed(splitting, node, 1, PLACEMENT_PARTIAL) &&
             find_placed(splitting, node, 2, PLACEMENT_PARTIAL))
        split_by(splitting, *node, PLACEMENT_PARTIAL, 0);
    else if (columns && op->split_rule.column_group && works_on_columns(splitting, node, columns->sections))
        split_by(splitting, *node, PLACEMENT_COLUMNS, columns->sections);
    else if (op->split_rule.by_rows && find_placed(splitting, node, op->split_rule.like_output, PLACEMENT_ROWS))
        split_by(splitting, *node, PLACEMENT_ROWS, 0);
    else
        return false;
    return true;
}

/* Whether a value is a partial sum or, if it is made after node `index`, will be. */
static bool is_partial(const Splitting *splitting, const NodeList *nodes, const Uses *uses, int64_t index, Value value)
{
    if (uses->producer[value.id] <= index)
        return splitting->values[value.id].placement == PLACEMENT_PARTIAL;
    const Node *maker = &nodes->items[uses->producer[value.id]];
    if (maker->op == OP_ADD)
        return is_partial(splitting, nodes, uses, index, maker->in[0]) &&
               is_partial(splitting, nodes, uses, index, maker->in[1]);
    const Parameter *weight = split_weight(splitting, maker);
    return weight && weight->split == SPLIT_IN;
}

/* A partial sum is reduced at once, in its own block, unless it is about to be added to another. Under sequence
 * parallelism each rank gets only its rows, unless the sum is about to be sliced, which needs all of them. */
static void settle_partial(const Splitting *splitting, const NodeList *nodes, const Uses *uses, int64_t index)
{
    const Value sum = nodes->items[index].out[0];
    if (splitting->values[sum.id].placement != PLACEMENT_PARTIAL)
        return;
    for (int64_t i = index + 1;
         i < nodes->count && nodes->items[i].block == nodes->items[index].block && uses->readers[sum.id] == 1; i++) {
        const Node *add = &nodes->items[i];
        if (add->op == OP_ADD && (add->in[0].id == sum.id || add->in[1].id == sum.id) &&
            is_partial(splitting, nodes, uses, index, add->out[0]))
            return;
    }
    const Node *next = index + 1 < nodes->count ? &nodes->items[index + 1] : NULL;
    const bool sliced = next && next->op == OP_SLICE && next->in[0].id == sum.id;
    const Placement placement = splitting->sequence && !sliced ? PLACEMENT_ROWS : PLACEMENT_WHOLE;
    place(splitting, sum, placed_as(splitting, sum, placement), placement, 0);
}

/* Of the collectives from node `first` on, which give an op its operands. If it runs whole, each is one too many. */
static void mark_inserted(Graph *graph, int64_t first, OpKind op, bool runs_whole)
{
    for (Node *node = graph->nodes.items + first; node < graph->nodes.items + graph->nodes.count; node++) {
        Collective *how = &node->attributes.collective;
        if (op_descriptor(node->op)->traffic && (runs_whole || how->inserted)) {
            how->inserted = true;
            how->needed_by = op;
        }
    }
}

/* By parameter: how many operands read it, through values whose ids are below `limit`. */
static int *count_reads(const Graph *graph, int64_t limit)
{
    int *reads = ARENA_NEW(graph->arena, int, graph->parameters->count);
    const Uses uses = graph_uses(graph);
    for (int64_t id = 1; id < limit; id++)
        if (graph->values.items[id].source == SOURCE_PARAMETER)
            reads[graph->values.items[id].index] += uses.readers[id];
    return reads;
}

void split_tensors(Graph *graph, Parameters *parameters, Group group, bool sequence)
{
    if (group.size == 1)
        return;
    const int64_t originals = graph->values.count;
    const Splitting splitting = {
        graph, parameters, group, sequence, ARENA_NEW(graph->arena, Placed, originals), count_reads(graph, originals)};
    for (int id = 1; id < originals; id++)
        splitting.values[id].as[PLACEMENT_WHOLE] = (Value){graph, id};
    const Uses uses = graph_uses(graph);
    const int last_block = graph->block;
    const NodeList nodes = graph_take_nodes(graph);
    for (int64_t i = 0; i < nodes.count; i++) {
        Node node = nodes.items[i];
        graph_follow(graph, &node);
        const int64_t first = graph->nodes.count;
        const bool runs_whole = !split_node(&splitting, &node);
        if (runs_whole) {
            for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
                node.in[slot] = placed_as(&splitting, node.in[slot], PLACEMENT_WHOLE);
            graph_add_node(graph, node);
        }
        mark_inserted(graph, first, node.op, runs_whole);
        settle_partial(&splitting, &nodes, &uses, i);
    }
    graph->block = last_block;
    const int64_t first = graph->nodes.count;
    for (int64_t i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].value = placed_as(&splitting, graph->outputs.items[i].value, PLACEMENT_WHOLE);
    mark_inserted(graph, first, OP_TRANSFER, false);
    graph_prune(graph);
    /* No rank has all of a split parameter, so a model may not also use it whole. */
    const int *whole_reads = count_reads(graph, originals);
    for (int64_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].placement == PARAMETER_SPLIT && whole_reads[i] > 0)
            graph_refuse(graph, "%s is split, but an op also reads it whole", parameters->items[i].name);
}
