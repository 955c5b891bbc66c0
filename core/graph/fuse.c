/* The fusion passes. Between matrix products a step is bound by memory, so each rule here saves a trip through it by
 * moving one node's work into an empty slot of its neighbour. The node left without work is then pruned. */
#include "core/base/integer.h"
#include "core/graph/passes.h"

typedef struct {
    Node *nodes;
    Uses uses;
} Fusion;

enum { AFFINE_X, AFFINE_SCALE, AFFINE_SHIFT, AFFINE_BASE };

typedef void Rule(const Fusion *fusion, Node *node);

/* The node that computes `value`, if it is an `op`. */
static Node *producer(const Fusion *fusion, Value value, OpKind op)
{
    const int index = fusion->uses.producer[value.id];
    return index >= 0 && fusion->nodes[index].op == op ? &fusion->nodes[index] : NULL;
}

bool changes_between(const Node *after, const Node *before)
{
    for (const Node *node = after + 1; node < before; node++)
        if (op_descriptor(node->op)->changes)
            return true;
    return false;
}

/* Whether the work of `early`, of which `result` is an output or is absent, can wait until just before `late`. */
static bool can_wait(const Node *early, const Node *late, Value result)
{
    for (const Node *node = early + 1; node < late && value_exists(result); node++)
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            if (node->in[slot].id == result.id)
                return false;
    return !changes_between(early, late);
}

/* Whether `last` needs the first output of `first`, by way of any nodes between them. */
static bool depends_on(const Node *last, const Node *first)
{
    const Graph *graph = first->in[0].graph;
    bool *needs = ARENA_NEW(graph->arena, bool, graph->values.count), found = false;
    needs[first->out[0].id] = true;
    for (const Node *node = first + 1; node <= last; node++) {
        found = false;
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
            found |= value_exists(node->in[slot]) && needs[node->in[slot].id];
        for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
            needs[node->out[slot].id] = found;
    }
    return found;
}

/* Hands a node's first output to a slot of another, which computes it from now on. */
static void move_output(const Fusion *fusion, Node *from, Node *to, int slot)
{
    to->out[slot] = from->out[0];
    fusion->uses.producer[from->out[0].id] = (int)(to - fusion->nodes);
    from->out[0] = (Value){0};
}

static void residual_into_norm(const Fusion *fusion, Node *norm)
{
    if (norm->op != OP_NORM || value_exists(norm->in[NORM_ADDEND]))
        return;
    const Value total = norm->in[NORM_X];
    Node *add = producer(fusion, total, OP_ADD);
    if (!add || add->attributes.add.weight_a != 1 || add->attributes.add.weight_b != 1 ||
        value_dtype(add->in[0]) != DTYPE_F32 || !can_wait(add, norm, total))
        return;
    norm->in[NORM_X] = add->in[0];
    norm->in[NORM_ADDEND] = add->in[1];
    move_output(fusion, add, norm, NORM_TOTAL);
}

/* The norm whose result is the node's first operand, if nothing else reads that, and it has not been turned. */
static Node *norm_before(const Fusion *fusion, const Node *node)
{
    const Value y = node->in[0];
    Node *norm = producer(fusion, y, OP_NORM);
    const bool is_own = norm && norm->out[NORM_Y].id == y.id && fusion->uses.readers[y.id] == 1;
    return is_own && !value_exists(norm->in[NORM_ANGLES]) ? norm : NULL;
}

static void rope_into_norm(const Fusion *fusion, Node *rope)
{
    Node *norm = rope->op == OP_ROPE ? norm_before(fusion, rope) : NULL;
    if (!norm || fusion->uses.producer[rope->in[1].id] > norm - fusion->nodes || changes_between(norm, rope))
        return;
    const int64_t group = norm->attributes.norm.group, head = rope->attributes.rope.head_width;
    if (rope->attributes.rope.adjacent ? group != head : group % head != 0)
        return;
    norm->in[NORM_ANGLES] = rope->in[1];
    norm->attributes.norm.rope = rope->attributes.rope;
    move_output(fusion, rope, norm, NORM_Y);
}

/* A norm has one account of which sample a row is of. Has it take that of an AFFINE, unless it has another. */
static bool adopt_rows(Node *norm, const Node *affine)
{
    AffineRows *own = &norm->attributes.norm.rows;
    const AffineRows wanted = affine->attributes.affine;
    if (norm->attributes.norm.kind == NORM_CLAMP || value_dtype(affine->in[AFFINE_SCALE]) != DTYPE_F32 ||
        (own->tokens && (own->tokens != wanted.tokens || own->first_row != wanted.first_row)))
        return false;
    *own = wanted;
    return true;
}

static void gate_into_norm(const Fusion *fusion, Node *norm)
{
    if (norm->op != OP_NORM || value_exists(norm->in[NORM_ADDEND]))
        return;
    const Value total = norm->in[NORM_X];
    Node *gate = producer(fusion, total, OP_AFFINE);
    if (!gate || !value_exists(gate->in[AFFINE_BASE]) || value_exists(gate->in[AFFINE_SHIFT]) ||
        gate->attributes.affine.offset != 0 || value_dtype(total) != DTYPE_F32 || !can_wait(gate, norm, total) ||
        !adopt_rows(norm, gate))
        return;
    norm->in[NORM_X] = gate->in[AFFINE_BASE];
    norm->in[NORM_ADDEND] = gate->in[AFFINE_X];
    norm->in[NORM_GATE] = gate->in[AFFINE_SCALE];
    move_output(fusion, gate, norm, NORM_TOTAL);
}

/* The scale and the shift may be made after the norm, so it is the norm that moves. */
static void norm_into_modulation(const Fusion *fusion, Node *affine)
{
    Node *norm = affine->op == OP_AFFINE && !value_exists(affine->in[AFFINE_BASE]) ? norm_before(fusion, affine) : NULL;
    if (!norm || norm->block != affine->block || value_exists(norm->in[NORM_SCALE]))
        return;
    const Value total = norm->out[NORM_TOTAL], shift = affine->in[AFFINE_SHIFT];
    if (!can_wait(norm, affine + 1, total) || (value_exists(shift) && value_dtype(shift) != DTYPE_F32) ||
        !adopt_rows(norm, affine))
        return;
    norm->in[NORM_SCALE] = affine->in[AFFINE_SCALE];
    norm->in[NORM_SHIFT] = shift;
    norm->out[NORM_Y] = affine->out[0];
    *affine = *norm;
    norm->out[NORM_Y] = norm->out[NORM_TOTAL] = (Value){0};
    if (value_exists(total))
        fusion->uses.producer[total.id] = (int)(affine - fusion->nodes);
}

/* The gradient of a bias on the residual stream is the column sum of what the next norm's gradient has just made. */
static void bias_into_norm_gradient(const Fusion *fusion, Node *sum)
{
    Node *norm = sum->op == OP_COLUMN_SUM ? producer(fusion, sum->in[0], OP_NORM_GRADIENT) : NULL;
    if (norm && !value_exists(norm->out[NORM_DBIAS]) &&
        (norm->out[NORM_DX].id == sum->in[0].id || norm->out[NORM_DADDEND].id == sum->in[0].id))
        move_output(fusion, sum, norm, NORM_DBIAS);
}

/* A head's gradient has to make the logits again, so it may as well be the only one to make them, unless it needs the
 * loss first. */
static void head_loss_into_gradient(const Fusion *fusion, Node *gradient)
{
    if (gradient->op != OP_HEAD_LOSS || !gradient->backward || value_exists(gradient->out[0]))
        return;
    for (Node *head = fusion->nodes; head < gradient; head++)
        if (head->op == OP_HEAD_LOSS && !head->backward && head->in[0].id == gradient->in[0].id &&
            head->in[1].id == gradient->in[1].id && head->in[2].id == gradient->in[2].id && !depends_on(gradient, head))
            move_output(fusion, head, gradient, 0);
}

/* Where a rule has moved an output to a later node, the nodes that read it follow that one. */
static void restore_order(Graph *graph, const int *producer)
{
    const NodeList nodes = graph_take_nodes(graph);
    int *after = ARENA_NEW(graph->arena, int, nodes.count); /* the node that each comes with: itself, or a later one */
    LIST(int) delayed = {0};
    for (int i = 0; i < nodes.count; i++) {
        after[i] = i;
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
            const int source = producer[nodes.items[i].in[slot].id];
            after[i] = (int)int_max(after[i], source < 0 || source > i ? source : after[source]);
        }
        if (after[i] > i) {
            LIST_PUSH(graph->arena, delayed, i);
            continue;
        }
        graph_follow(graph, &nodes.items[i]);
        graph_add_node(graph, nodes.items[i]);
        for (int64_t d = 0; d < delayed.count; d++)
            if (after[delayed.items[d]] == i)
                graph_add_node(graph, nodes.items[delayed.items[d]]);
    }
}

static void apply_rules(Graph *graph, Rule *const *rules, int count)
{
    const Fusion fusion = {graph->nodes.items, graph_uses(graph)};
    for (int64_t i = 0; i < graph->nodes.count; i++)
        for (int rule = 0; rule < count; rule++)
            rules[rule](&fusion, &fusion.nodes[i]);
    restore_order(graph, fusion.uses.producer);
    graph_prune(graph);
}

void fuse_forward(Graph *graph)
{
    static Rule *const rules[] = {residual_into_norm, rope_into_norm};
    apply_rules(graph, rules, COUNT_OF(rules));
}

void fuse_inference(Graph *graph)
{
    static Rule *const rules[] = {gate_into_norm, norm_into_modulation};
    apply_rules(graph, rules, COUNT_OF(rules));
}

void fuse_backward(Graph *graph)
{
    static Rule *const rules[] = {bias_into_norm_gradient, head_loss_into_gradient};
    apply_rules(graph, rules, COUNT_OF(rules));
}
