/* What models are made of: ops together with the parameters that they learn, and the data's columns as values. */
#pragma once

#include "core/graph/model.h"
#include "core/ops/build.h"

/* A place in the tree of parameter names. */
typedef struct {
    Graph *graph;
    const char *path; /* at the root, "" or a component's prefix */
} Scope;

/* Of the component that the graph is in, which is the main one until another is entered: see nn.h. */
Scope root(Graph *graph);
Scope child(Scope scope, const char *name);
/* Starts the next block: the unit that is recomputed, bucketed and moved as one. A model's input is embedded in
 * block 0; each layer is a block; and one more holds the output and the loss. */
void begin_block(Scope scope);
/* Starts the next block, and returns `scope`.`index`. */
Scope begin_layer(Scope scope, int64_t index);

/* A parameter that is always read as fp32. */
Value parameter(Scope scope, const char *name, Shape shape, Init init);

typedef enum { START_RANDOM, START_ZERO_WEIGHT, START_ZERO } LinearStart;

typedef struct {
    int64_t out;
    bool bias;
    LinearStart start; /* what is not zero is uniform within 1 / sqrt(inputs), as in PyTorch */
    double std;        /* unless it is 0, a random weight is normal instead, with this deviation */
    Shape filter;      /* for a convolution over patches: the axes that the weight has in place of `in` */
    Split split;      /* how tensor parallelism cuts it. One cut by its outputs should lead to one cut by its inputs. */
    int64_t sections; /* of the axis that is cut, where that holds several things side by side */
    bool precise;     /* multiplied in fp32, whatever the run's precision */
    bool wide;        /* the result is fp32 */
    bool xavier; /* the bias starts at zero, and a random weight without `std` within sqrt(6 / (inputs + outputs)) */
} Linear;

/* Its parameters are `weight` [out, in] and `bias`. */
Value linear(Scope scope, Value x, Linear how);

/* Its `weight` [out, in] alone, for an op that multiplies by it. No LoRA can be added to such a layer. */
Value linear_weight(Scope scope, int64_t in, Linear how);

typedef struct {
    int64_t rows, width;
    double std;    /* of its first, normal, values */
    bool null_row; /* there is one row more, for the null class */
} Table;

/* The `weight` of an embedding. */
Value table(Scope scope, Table how);

/* A convolution's `weight` [out, in, 3, 3]. */
Value filter(Scope scope, int64_t out, int64_t in);

/* The constant that ROPE takes, from angles [tokens, half] in radians. */
Value rotations(Graph *graph, const double *angles, int64_t tokens, int64_t half);

/* Guidance. Unless `cfg` is 1, the batch's first half had the condition and its second half did not. */
Value guide(Value prediction, double cfg);

/* ---- Data ---- */

/* A column of the data, for a batch. Bytes of pictures come out as F32 in [-1, 1]. */
Value column(Graph *graph, const Model *model, const char *name, int64_t batch);
/* Each sample's number in its stream, which random draws are keyed by. */
Value sample_ids(Graph *graph, int64_t batch);

/* Its name in the first release. */
static inline Value places(Graph *graph, int64_t batch)
{
    return sample_ids(graph, batch);
}

enum { ANY_RANK = -1 }; /* from 1 up */

/* For `configure`. Finds the first of `names`, a list that ends with NULL, that the data has, and checks its rank.
 * `form` says in words what the model wants there. */
bool require_column(const Column **out, const Model *model, const char *const *names, int64_t rank, const char *form,
                    Error *error);
/* For `configure`. Makes `labels` the condition, with `classes` of them, or as many as the data has if that is unset.
 */
bool require_labels(Model *model, int64_t classes, Error *error);
/* For `configure`. The head count must divide `dim`, into heads whose width is a multiple of `multiple`. */
bool check_heads(int64_t dim, int64_t heads, int64_t multiple, Error *error);
/* For `configure`. The patch size must divide both sides of a column of shape [C, H, W]. */
bool check_patch(const Column *images, int64_t patch, Error *error);
