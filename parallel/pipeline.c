/* The pipeline pass: where to cut, and what crosses each cut.
 * A crossing is two HAND_OVER nodes, one at the end of the earlier stage and one in the later, with the wire between
 * them. Each is its own gradient, so the backward pass crosses at the same place, and nothing is fused across. */
#include "core/graph/component.h"
#include "core/ops/build.h"
#include "parallel/buckets.h"
#include "parallel/passes.h"

#include <assert.h>

/* ---- Balancing ---- */

/* The block of the main component, counted from its first, that a block of any component stays with. */
static int64_t within_main(Range main, int64_t block)
{
    return int_min(int_max(block, main.begin), main.end - 1) - main.begin;
}

/* [b] is the cost of its blocks before b. */
static double *running_costs(const Graph *graph, Range main)
{
    const int64_t blocks = range_length(main);
    double *before = ARENA_NEW(graph->arena, double, blocks + 1);
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++)
        before[within_main(main, node->block) + 1] += node_flops(node);
    for (int block = 0; block < blocks; block++)
        before[block + 1] += before[block];
    return before;
}

/* The stage of each of the main component's blocks. */
static const int *balance(const Graph *graph, Range main, int count)
{
    const int blocks = (int)range_length(main);
    const double *before = running_costs(graph, main);
    /* cost[s][b] is the least sum of squares, which evens all stages out and not just the costliest, of stages 0 to s
     * over the blocks before b. start[s][b] is where stage s then starts. Block 0 and the last are not layers. */
    double *cost = ARENA_NEW(graph->arena, double, (int64_t)count *(blocks + 1));
    int *start = ARENA_NEW(graph->arena, int, (int64_t)count *(blocks + 1));
    for (int end = 0; end <= blocks; end++)
        cost[end] = before[end] * before[end];
    for (int stage = 1; stage < count; stage++) {
        double *row = cost + (int64_t)stage * (blocks + 1);
        for (int end = stage + 2; end <= blocks; end++) {
            row[end] = INFINITY;
            for (int begin = stage + 1; begin < int_min(end, blocks - 1); begin++) {
                const double total = row[begin - (blocks + 1)] + pow(before[end] - before[begin], 2);
                if (total < row[end]) {
                    row[end] = total;
                    start[(int64_t)stage * (blocks + 1) + end] = begin;
                }
            }
        }
    }
    int *stage_of = ARENA_NEW(graph->arena, int, blocks);
    for (int stage = count - 1, end = blocks; stage > 0; stage--)
        for (const int begin = start[(int64_t)stage * (blocks + 1) + end]; end > begin;)
            stage_of[--end] = stage;
    return stage_of;
}

Stages balance_stages(const Graph *graph, const Model *model, int count)
{
    const Stages stages = {count, model->blocks, ARENA_NEW(graph->arena, int, model->blocks + 1), model_layers(model)};
    const int *stage_of = balance(graph, model->main->blocks, count);
    for (int block = 0; block < stages.blocks; block++)
        stages.of_block[block] = stage_of[within_main(model->main->blocks, block)];
    stages.of_block[stages.blocks] = EVERY_STAGE;
    return stages;
}

int stages_layers(const Stages *stages, int rank, int ranks)
{
    int layers = 0;
    for (int64_t block = stages->layers.begin; block < stages->layers.end; block++)
        layers += stages->of_block[block] % ranks == rank;
    return layers;
}

/* ---- Cutting ---- */

typedef struct {
    Graph *graph;
    const Stages *stages;
    Group group;
    NodeList nodes;
    int *producer;
    int64_t value_count;
    bool *learned;      /* by value id: it depends on a parameter */
    int64_t *last_read; /* by value id: the last node that reads it */
    Value *here;        /* by value id: what stands for it in the stage at hand, if anything does yet */
} Cutting;

static bool is_learned(const Cutting *cutting, const Node *node)
{
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (cutting->learned[node->in[slot].id])
            return true;
    return false;
}

/* Returns the last node that reads a parameter, or -1. */
static int64_t trace_values(const Cutting *cutting)
{
    int64_t last = -1;
    for (int64_t id = 1; id < cutting->value_count; id++)
        cutting->learned[id] = cutting->graph->values.items[id].source == SOURCE_PARAMETER;
    for (int64_t i = 0; i < cutting->nodes.count; i++) {
        const Node *node = &cutting->nodes.items[i];
        for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
            cutting->last_read[node->in[slot].id] = i;
            last = cutting->graph->values.items[node->in[slot].id].source == SOURCE_PARAMETER ? i : last;
        }
        for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
            cutting->learned[node->out[slot].id] = value_exists(node->out[slot]) && is_learned(cutting, node);
    }
    for (int64_t i = 0; i < cutting->graph->outputs.count; i++)
        cutting->last_read[cutting->graph->outputs.items[i].value.id] = cutting->nodes.count;
    return last;
}

static void add_copy(const Cutting *cutting, Node node);

static Value value_here(const Cutting *cutting, Value value)
{
    const int producer = cutting->producer[value.id];
    if (producer < 0)
        return value;
    if (!value_exists(cutting->here[value.id])) {
        assert(!cutting->learned[value.id]);
        add_copy(cutting, cutting->nodes.items[producer]);
    }
    return cutting->here[value.id];
}

static void add_copy(const Cutting *cutting, Node node)
{
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        node.in[slot] = value_here(cutting, node.in[slot]);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++) {
        const Value out = node.out[slot];
        if (value_exists(out))
            node.out[slot] = cutting->here[out.id] =
                graph_new_value(cutting->graph, value_dtype(out), value_shape(out));
    }
    graph_add_node(cutting->graph, node);
}

static Value hand_over(Value x)
{
    return graph_apply(x.graph, (Node){.op = OP_HAND_OVER, .in = {x}}, value_dtype(x), value_shape(x));
}

/* Ends the stage at hand before node `next`, and starts the one that begins with `block`. The result is shared by a
 * sum, to which the ranks that did not make it give zeros. */
static void cross(const Cutting *cutting, int64_t next, int block)
{
    const bool shared = cutting->stages->of_block[block] == EVERY_STAGE;
    for (int64_t id = 1; id < cutting->value_count; id++) {
        Value *value = &cutting->here[id];
        if (!cutting->learned[id] || cutting->last_read[id] < next)
            *value = (Value){0};
        else if (value_exists(*value) && !shared)
            *value = hand_over(*value);
    }
    cutting->graph->block = block;
    for (int64_t id = 1; id < cutting->value_count; id++)
        if (value_exists(cutting->here[id]))
            cutting->here[id] = shared ? collective(OP_ALL_REDUCE, (Value){0}, cutting->here[id], cutting->group)
                                       : hand_over(cutting->here[id]);
}

/* Goes on to a block, through every cut on the way. Only within a stage can it go back. */
static void enter_block(const Cutting *cutting, int64_t next, int block)
{
    Graph *graph = cutting->graph;
    const int *stage_of = cutting->stages->of_block;
    while (stage_of[graph->block] != stage_of[block]) {
        assert(graph->block < block);
        if (stage_of[graph->block + 1] != stage_of[graph->block])
            cross(cutting, next, graph->block + 1);
        else
            graph->block++;
    }
    graph->block = block;
}

void cut_stages(Graph *graph, const Stages *stages, Group group, bool share_result)
{
    if (stages->count == 1)
        return;
    Arena *arena = graph->arena;
    const int64_t count = graph->values.count;
    Cutting cutting = {graph,
                       stages,
                       group,
                       .producer = graph_uses(graph).producer,
                       count,
                       ARENA_NEW(arena, bool, count),
                       ARENA_NEW(arena, int64_t, count),
                       ARENA_NEW(arena, Value, count)};
    cutting.nodes = graph_take_nodes(graph);
    const int64_t last_learner = trace_values(&cutting);
    graph->block = 0;
    for (int64_t i = 0; i < cutting.nodes.count; i++) {
        const Node *node = &cutting.nodes.items[i];
        enter_block(&cutting, i, share_result && i > last_learner ? stages->blocks : node->block);
        /* In its own place, too, a node that depends on no parameter is added. It is pruned if nothing there reads it.
         */
        add_copy(&cutting, *node);
    }
    if (share_result)
        enter_block(&cutting, cutting.nodes.count, stages->blocks);
    for (int64_t i = 0; i < graph->outputs.count; i++)
        graph->outputs.items[i].value = value_here(&cutting, graph->outputs.items[i].value);
    graph_prune(graph);
}
