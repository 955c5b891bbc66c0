/* For the files of this folder. Each holds a family of ops, and for each op its builder, its gradient rule and its
 * descriptor, NAME_op. */
#pragma once

#include "core/base/integer.h"
#include "core/ops/functional.h"

#define SLOT(number) (1U << (number))
#define ALL_SLOTS (~0U)

/* ---- Builders ---- */

/* Unless it holds, these stop the program, as graph_refuse does. The `rule` says what the op needs. */
static inline void require_shape(bool holds, const char *op, Value x, const char *rule)
{
    if (!holds)
        graph_refuse(x.graph, "%s cannot take %s %s: %s", op, dtype_name(value_dtype(x)),
                     shape_text(value_shape(x)).text, rule);
}

static inline void require_shapes(bool holds, const char *op, Value x, Shape other, const char *rule)
{
    if (!holds)
        graph_refuse(x.graph, "%s cannot take %s and %s: %s", op, shape_text(value_shape(x)).text,
                     shape_text(other).text, rule);
}

static inline void require_alike(const char *op, Value a, Value b)
{
    require_shape(value_exists(b), op, a, "its other operand is absent");
    require_shapes(shape_equal(value_shape(a), value_shape(b)), op, a, value_shape(b), "the shapes must be equal");
}

/* Of an operand that may be absent. */
static inline void require_row(const char *op, Value x, Value row)
{
    if (value_exists(row))
        require_shapes(shape_equal(value_shape(row), SHAPE(value_extent(x, -1))), op, x, value_shape(row),
                       "the second must have an element for each column of the first");
}

static inline void require_heads(const char *op, Value x, int64_t head_width)
{
    require_shapes(value_shape(x).rank == 3 && head_width > 0 && value_extent(x, -1) % head_width == 0, op, x,
                   SHAPE(head_width), "the first must be [B, T, D], in whole heads of that width");
}

/* For an op whose result has the shape of its first input. */
Value apply(Node node, DType dtype);
/* The shape of ids, with a row of `width` in place of each. */
Shape row_for_each(const char *op, Value ids, int64_t width);

/* ---- Gradient rules ---- */

/* What a rule is given, and what it gives back. */
struct Backward {
    Graph *graph;
    Node node;                  /* the forward one */
    Value dout[OP_MAX_OUTPUTS]; /* each with its output's type and shape; absent where the loss does not depend on it */
    bool wanted[OP_MAX_INPUTS]; /* whether an input depends on a parameter that is being trained */
    Value din[OP_MAX_INPUTS];   /* for the rule to set, in any real type. Those not wanted are ignored. */
};

/* A new one of the same type and shape; absent if that is. */
Value value_like(Value value);
Value scaled(Value x, double scale);
/* Sets and returns the value that a "sum" output should be, for it to become the gradient of input `slot`. For a
 * parameter that is its gradient itself, so nothing is copied. Absent if the gradient is not wanted. */
Value backward_sum(Backward *backward, int slot);
/* A node with the forward one's attributes, whose first output is the gradient of the first input. */
Node gradient_node(Backward *backward, OpKind op);

/* ---- Descriptors ---- */

/* The `column_group` of an op whose columns are independent. */
int64_t one_column(const Attributes *attributes);
double linear_flops(const KernelSpec *spec);
