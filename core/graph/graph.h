/* The graph: what one device computes for one micro-batch, as ops over immutable values. It knows nothing of buffers.
 * Models build one through core/ops/build.h, and passes rewrite it by replacing its list of nodes. */
#pragma once

#include "core/graph/parameter.h"
#include "core/ops/op.h"

typedef struct Graph Graph;

/* A handle on a value. Zeroed, it is an absent operand. */
typedef struct {
    Graph *graph;
    int id;
} Value;

/* What is kept for each parameter. */
typedef enum {
    ROLE_MASTER,        /* fp32 */
    ROLE_LOW_PRECISION, /* the bf16 copy that matrix products read; or a frozen matrix's only one, which may be fp8 */
    ROLE_GRADIENT,      /* fp32, as are the rest */
    ROLE_FIRST,         /* Adam's first moment, or the momentum of SGD or Muon */
    ROLE_SECOND,
    ROLE_EMA,
    ROLE_COUNT
} Role;

typedef enum {
    SOURCE_NODE,      /* computed, and gone once it has been used */
    SOURCE_INPUT,     /* rows of the port `name`, which the host fills, from row `start` on */
    SOURCE_PORT,      /* the same, but left where they are, in host memory */
    SOURCE_CONSTANT,  /* `data`, kept on the `host` or on the device */
    SOURCE_VARIABLE,  /* `name`, carried from one of an executable's programs to the next */
    SOURCE_PARAMETER, /* `role` of parameter number `index`; in BF16, its rounded copy */
    SOURCE_GRADIENT,  /* its gradient. Nodes add to it, and none reads it. */
    SOURCE_BUCKET,    /* `role` of bucket number `index`, from its element `start` on */
    SOURCE_WITHIN,    /* elements of the value whose id is `index`, from `start` on. Only the last passes make these. */
    SOURCE_UPDATES,   /* the optimizer's count of its updates */
    SOURCE_SCALE,     /* what parameter number `index`, which is held in fp8, is multiplied by */
} Source;

typedef struct {
    DType dtype;
    Shape shape;
    Source source;
    const char *name; /* also of a parameter, of its gradient, and of what stands for either within another value */
    const void *data;
    int index;
    Role role;
    int64_t start;
    bool host;
} ValueInfo;

typedef struct {
    OpKind op;
    Attributes attributes;
    Value in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
    int block;          /* the part of the model that it, or the node whose gradient it computes, belongs to */
    bool backward;      /* made by the gradient pass or after it */
    uint8_t accumulate; /* a bit for each "sum" output that is added to. For a SOURCE_GRADIENT, lowering decides. */
} Node;

typedef LIST(Node) NodeList;

/* A value that the host reads, from the port `name`. */
typedef struct {
    const char *name;
    Value value;
} Output;

/* A part of the loss that arises beside the objective's own. */
typedef struct {
    const char *port;
    double weight;
    Value each;
} GraphLoss;

enum { GRAPH_MOST_LOSSES = 8 };

struct Graph {
    Arena *arena;
    DType precision;        /* of matrix products and the activations around them */
    Parameters *parameters; /* shared by all of a model's graphs */
    int parameters_declared;
    LIST(ValueInfo) values; /* by id; 0 is the absent value */
    NodeList nodes;         /* in the order in which they run */
    LIST(Output) outputs;
    int block; /* for the nodes and parameters that come next */
    bool backward;
    const struct Component *component; /* that the model is in; NULL outside a model */
    LIST(GraphLoss) losses;
    bool training;                        /* it is an objective whose gradient will be taken */
    const char *layer, *latest_parameter; /* where the model has got to, for graph_refuse; either may be NULL */
};

/* The graph, and all that is later added to it, lives in `arena`. */
Graph *graph_new(Arena *arena, DType precision, Parameters *parameters);
Value graph_add_value(Graph *graph, ValueInfo info);
/* A value that a node will compute. */
Value graph_new_value(Graph *graph, DType dtype, Shape shape);
/* Appends a node, in the current block. */
void graph_add_node(Graph *graph, Node node);
/* Appends a node with one new output, and returns that. */
Value graph_apply(Graph *graph, Node node, DType dtype, Shape shape);
void graph_add_output(Graph *graph, const char *name, Value value);
/* Absent if there is none. */
Value graph_output(const Graph *graph, const char *name);

/* For a mistake in the model's code, which no setting mends. Says what it is and where the model had got to, and
 * exits 1. `graph` may be NULL. */
_Noreturn void graph_refuse(const Graph *graph, const char *format, ...) PRINTF_LIKE(2);

/* For a pass: forgets where the model had got to. The next function does so too. */
void graph_leave_model(Graph *graph);
/* For a pass: leaves the graph without nodes, and returns those that it had. */
NodeList graph_take_nodes(Graph *graph);
/* For a pass: the nodes added next belong where `node` does. */
void graph_follow(Graph *graph, const Node *node);
/* Removes the nodes on which no output, gradient or change of state depends. */
void graph_prune(Graph *graph);

/* As its op's descriptor counts them; 0 for an op that is bound by memory. */
double node_flops(const Node *node);

/* By value id: the index of the node that computes it, or -1; and how many operands and outputs read it. */
typedef struct {
    int *producer, *readers;
} Uses;

Uses graph_uses(const Graph *graph);

static inline bool value_exists(Value value)
{
    return value.id != 0;
}

/* Valid until the next value is added. */
static inline const ValueInfo *value_info(Value value)
{
    if (!value.graph)
        graph_refuse(NULL, "an op is given an absent value, (Value){0}, where it needs one");
    return &value.graph->values.items[value.id];
}

static inline DType value_dtype(Value value)
{
    return value_info(value)->dtype;
}

static inline Shape value_shape(Value value)
{
    return value_info(value)->shape;
}

/* A negative axis counts from the end. */
static inline int64_t value_extent(Value value, int64_t axis)
{
    const Shape shape = value_shape(value);
    return shape.dim[axis < 0 ? shape.rank + axis : axis];
}
