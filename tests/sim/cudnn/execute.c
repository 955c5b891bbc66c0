/* Takes the place of cudnnBackendExecute, through the linker's --wrap. It asks the real plan for the graph that cuDNN
 * understood, and works that out in host memory at the addresses that the real frontend gave. So an operand in the
 * wrong role, or a wrong stride, scale or mask, gives wrong numbers. */
#include "core/base/integer.h"
#include "core/base/text.h"
#include "core/opcheck/problem.h"
#include "tests/support/test.h"

#include <cudnn.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RANK = 4, MOST_TENSORS = 64 };

/* The latest variant pack, which cuDNN does not let anyone read back. */
static struct {
    int64_t count, uids[MOST_TENSORS];
    void *addresses[MOST_TENSORS];
} pack;

typedef struct {
    int64_t dim[RANK], stride[RANK];
    DType dtype;
    void *address;  /* NULL if it is virtual */
    double *values; /* dense */
} Array;

typedef struct {
    Arena arena;
    Array arrays[MOST_TENSORS]; /* by uid */
    const json_t *node;
} Machine;

typedef struct {
    int64_t at[RANK];
} Index;

static int64_t count_of(const Array *array)
{
    return array->dim[0] * array->dim[1] * array->dim[2] * array->dim[3];
}

static Index index_of(const Array *array, int64_t number)
{
    Index index;
    for (int axis = RANK - 1; axis >= 0; number /= array->dim[axis--])
        index.at[axis] = number % array->dim[axis];
    return index;
}

/* An axis of extent 1 stands for every place along it. */
static double *element(const Array *array, Index index)
{
    int64_t number = 0;
    for (int axis = 0; axis < RANK; axis++)
        number = number * array->dim[axis] + index.at[axis] % array->dim[axis];
    return &array->values[number];
}

static Index with(Index index, int axis, int64_t place)
{
    index.at[axis] = place;
    return index;
}

static int64_t offset_of(const Array *array, int64_t number)
{
    const Index index = index_of(array, number);
    int64_t offset = 0;
    for (int axis = 0; axis < RANK; axis++)
        offset += index.at[axis] * array->stride[axis];
    return offset;
}

static bool says(const json_t *object, const char *key, const char *ending)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text && text_ends_with(text, ending);
}

static Array *array_named(Machine *machine, const json_t *object, const char *key)
{
    const char *name = json_string_value(json_object_get(object, key));
    const int64_t uid = name ? strtoll(name, NULL, 10) : 0;
    assert_in_range(uid, 1, MOST_TENSORS - 1);
    return &machine->arrays[uid];
}

static void declare(Machine *machine, const json_t *tensor)
{
    Array *array = array_named(machine, tensor, "name");
    for (size_t axis = 0; axis < RANK; axis++) {
        array->dim[axis] = int_max(1, json_integer_value(json_array_get(json_object_get(tensor, "dim"), axis)));
        array->stride[axis] = json_integer_value(json_array_get(json_object_get(tensor, "stride"), axis));
    }
    array->dtype = says(tensor, "dataType", "BFLOAT16") ? DTYPE_BF16 : DTYPE_F32;
    array->values = ARENA_NEW(&machine->arena, double, count_of(array));
    for (int64_t i = 0; i < pack.count; i++)
        if (pack.uids[i] == array - machine->arrays)
            array->address = pack.addresses[i];
    assert_int_equal(!array->address, json_is_true(json_object_get(tensor, "isVirtual")));
    if (!json_is_true(json_object_get(tensor, "isByValue")))
        assert_int_equal((uintptr_t)array->address % json_integer_value(json_object_get(tensor, "ptrAlignment")), 0);
    for (int64_t i = 0; array->address && i < count_of(array); i++)
        array->values[i] = dtype_get(array->dtype, array->address, offset_of(array, i));
}

static Array *operand(Machine *machine, const char *key)
{
    return array_named(machine, machine->node, key);
}

/* ---- One element of a node's result ---- */

static double row_product(const Array *a, Index a_row, const Array *b, Index b_line, int b_axis)
{
    double sum = 0;
    for (int64_t i = 0; i < a->dim[3]; i++)
        sum += *element(a, with(a_row, 3, i)) * *element(b, with(b_line, b_axis, i));
    return sum;
}

static double product(Machine *machine, Index index)
{
    return row_product(operand(machine, "matA"), index, operand(machine, "matB"), index, 2);
}

/* Attention reshapes only to swap the last two axes. */
static double transposed(Machine *machine, Index index)
{
    return *element(operand(machine, "X"), with(with(index, 2, index.at[3]), 3, index.at[2]));
}

static double reduced(Machine *machine, Index index)
{
    const Array *x = operand(machine, "X");
    const bool largest = says(machine->node, "reductionOp", "_MAX");
    double result = largest ? -INFINITY : 0;
    for (int64_t i = 0; i < x->dim[3]; i++)
        result = largest ? fmax(result, *element(x, with(index, 3, i))) : result + *element(x, with(index, 3, i));
    return result;
}

static double pointwise(Machine *machine, Index index)
{
    const json_t *node = machine->node;
    const double x = *element(operand(machine, "X"), index);
    const double b = json_object_get(node, "B") ? *element(operand(machine, "B"), index) : NAN;
    const double t = json_object_get(node, "T") ? *element(operand(machine, "T"), index) : NAN;
    const struct {
        const char *mode;
        double value;
    } modes[] = {{"_ADD", x + b},
                 {"_SUB", x - b},
                 {"_MUL", x * b},
                 {"_DIV", x / b},
                 {"_EXP", exp(x)},
                 {"_LOG", log(x)},
                 {"_CMP_GE", x >= b},
                 {"_BINARY_SELECT", t != 0 ? x : b},
                 {"_GEN_INDEX", (double)index.at[json_integer_value(json_object_get(node, "axis"))]}};
    for (int i = 0; i < COUNT_OF(modes); i++)
        if (says(node, "pointwiseMode", modes[i].mode))
            return modes[i].value;
    fail_msg("this cuDNN uses %s, which is new here", json_string_value(json_object_get(node, "pointwiseMode")));
    return NAN;
}

/* Attention without a mask is a single node. */
static double exp_score(Machine *machine, Index query, int64_t key)
{
    const double score = row_product(operand(machine, "Q"), query, operand(machine, "K"), with(query, 2, key), 3);
    return exp(score * operand(machine, "scale")->values[0]);
}

static double log_sum(Machine *machine, Index index)
{
    double sum = 0;
    for (int64_t key = 0; key < operand(machine, "K")->dim[2]; key++)
        sum += exp_score(machine, index, key);
    return log(sum);
}

static double attended(Machine *machine, Index index)
{
    double sum = 0;
    for (int64_t key = 0; key < operand(machine, "K")->dim[2]; key++)
        sum += exp_score(machine, index, key) * *element(operand(machine, "V"), with(index, 2, key));
    return sum / exp(*element(operand(machine, "stats"), index));
}

static const struct {
    const char *operation, *result;
    double (*compute)(Machine *machine, Index index);
} rules[] = {
    {"MATMUL_DESCRIPTOR", "matC", product},    {"RESHAPE_DESCRIPTOR", "Y", transposed},
    {"REDUCTION_DESCRIPTOR", "Y", reduced},    {"POINTWISE_DESCRIPTOR", "Y", pointwise},
    {"SDPA_FWD_DESCRIPTOR", "stats", log_sum}, {"SDPA_FWD_DESCRIPTOR", "O", attended},
};

static void run_node(Machine *machine)
{
    bool known = false;
    for (int rule = 0; rule < COUNT_OF(rules); rule++) {
        if (!says(machine->node, "operation", rules[rule].operation))
            continue;
        known = true;
        const Array *result = operand(machine, rules[rule].result);
        for (int64_t i = 0; i < count_of(result); i++) {
            result->values[i] = rules[rule].compute(machine, index_of(result, i));
            if (result->address)
                element_store(result->dtype, result->address, offset_of(result, i), result->values[i]);
        }
    }
    if (!known)
        fail_msg("this cuDNN uses %s, which is new here",
                 json_string_value(json_object_get(machine->node, "operation")));
}

static json_t *plan_json(cudnnBackendDescriptor_t plan, Arena *arena)
{
    const cudnnBackendAttributeName_t name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
    int64_t size = 0;
    assert_int_equal(cudnnBackendGetAttribute(plan, name, CUDNN_TYPE_CHAR, 0, &size, NULL), CUDNN_STATUS_SUCCESS);
    char *text = ARENA_NEW(arena, char, size + 1);
    assert_int_equal(cudnnBackendGetAttribute(plan, name, CUDNN_TYPE_CHAR, size, &size, text), CUDNN_STATUS_SUCCESS);
    /* Only the graph is parsed: the kernels that follow it are large. */
    json_t *graph = json_loads(strchr(strstr(text, "\"operationGraph\""), '{'), JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(graph);
    return graph;
}

/* The engine may leave anything in the workspace that it asked for. */
static void spoil_workspace(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t variants)
{
    void *workspace = NULL;
    int64_t bytes = 0, count = 0;
    assert_int_equal(
        cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes),
        CUDNN_STATUS_SUCCESS);
    assert_int_equal(cudnnBackendGetAttribute(variants, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                                              &count, &workspace),
                     CUDNN_STATUS_SUCCESS);
    memset(workspace, 0xff, (size_t)bytes);
}

cudnnStatus_t __wrap_cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                         cudnnBackendDescriptor_t variants)
{
    (void)handle;
    Machine machine = {0};
    spoil_workspace(plan, variants);
    json_t *graph = plan_json(plan, &machine.arena);
    const json_t *tensors = json_object_get(graph, "tensors"), *nodes = json_object_get(graph, "nodes");
    for (size_t i = 0; i < json_array_size(tensors); i++)
        declare(&machine, json_array_get(tensors, i));
    for (size_t i = 0; (machine.node = json_array_get(nodes, i)); i++)
        run_node(&machine);
    json_decref(graph);
    arena_free(&machine.arena);
    return CUDNN_STATUS_SUCCESS;
}

__typeof__(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;

cudnnStatus_t __wrap_cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS || name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) {
        assert_in_range(count, 1, MOST_TENSORS);
        pack.count = count;
        if (name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)
            memcpy(pack.uids, values, (size_t)count * sizeof *pack.uids);
        else
            memcpy(pack.addresses, values, (size_t)count * sizeof *pack.addresses);
    }
    return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}

/* Without a device there is no handle to hold a stream. */
cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
    (void)handle, (void)stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream)
{
    (void)handle;
    *stream = NULL;
    return CUDNN_STATUS_SUCCESS;
}
