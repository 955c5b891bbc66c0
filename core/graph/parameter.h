/* A model's learned tensors, under the names and in the shapes of its PyTorch `state_dict`. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/shape.h"

typedef enum { INIT_CONSTANT, INIT_UNIFORM, INIT_NORMAL } InitKind;

/* Zeroed, it gives zeros. */
typedef struct {
    InitKind kind;
    double size; /* the constant, the bound of the uniform range about 0, or the standard deviation */
} Init;

/* How a parameter lies across the ranks of a tensor-parallel group. */
typedef enum {
    PARAMETER_REPLICATED, /* each has all of it, and all of its gradient */
    PARAMETER_PARTIAL,    /* each has all of it, and their gradients add up to the gradient */
    PARAMETER_SPLIT,      /* each has a part */
} ParameterPlacement;

/* Which axis of a weight [out, in] is cut, if it is split. */
typedef enum { SPLIT_NONE, SPLIT_OUT, SPLIT_IN } Split;

typedef struct {
    const char *name;
    Shape shape;
    Init init;
    bool matrix;   /* multiplied in the run's precision; the others are always read as fp32 */
    bool linear;   /* the weight of a linear layer */
    bool null_row; /* its last row stands for the null class, which the originals' files lack */
    int block;
    Split split;
    int64_t sections; /* that axis holds this many equal things side by side, and each is cut on its own; 0 means 1 */
    ParameterPlacement placement;      /* the tensor pass sets it */
    const struct Component *component; /* whose prefix begins the name; NULL outside a model */
    DType storage;                     /* of a matrix, if it is frozen; DTYPE_NONE is the run's precision */
    bool bare;               /* a linear's weight that some op reads by itself, so that no LoRA can be added to it */
    const struct Lora *lora; /* that it is an A or a B of; or NULL */
} Parameter;

typedef LIST(Parameter) Parameters;

/* -1 if there is no such parameter. */
int parameters_find(const Parameters *parameters, const char *name);
/* It shares their names. */
Parameters parameters_copy(Arena *arena, const Parameters *parameters);
/* Elements in all of them. */
int64_t parameters_size(const Parameters *parameters);
/* Elements [first, first + count) at step 0. Each depends on the seed, the name and its own index alone. */
void parameter_initialise(const Parameter *parameter, uint64_t seed, int64_t first, int64_t count, float *out);

/* How the optimizer treats one parameter. */
typedef struct {
    double rate, weight_decay;
    bool frozen;
    bool muon; /* it takes the parameter as a matrix, with a row for each index of the first axis */
} UpdateRule;
