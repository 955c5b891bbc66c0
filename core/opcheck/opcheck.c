/* Laying operands out between guards, launching a kernel on them, and reading them back. */
#include "core/opcheck/opcheck.h"

#include "core/base/integer.h"

#include <string.h>

/* These bytes are NaN in both real types, so a kernel that uses what it should not read spoils its own result. */
enum { POISON = 0xff, GUARD_BYTES = BUFFER_ALIGNMENT };

static bool may_take(const Problem *problem, int output, int input)
{
    const Tensor *out = &problem->out[output], *in = &problem->in[input];
    return op_descriptor(problem->op)->in_place[output] >> input & 1 && out->dtype != DTYPE_NONE &&
           out->dtype == in->dtype && shape_equal(out->shape, in->shape);
}

/* That pair, and as many others as can join it. */
static Arrangement in_place_from(const Problem *problem, int first_output, int first_input)
{
    Arrangement arrangement = {0};
    uint32_t taken = arrangement.in_place[first_output] = 1U << first_input;
    for (int output = 0; output < OP_MAX_OUTPUTS; output++)
        for (int input = 0; input < OP_MAX_INPUTS && !arrangement.in_place[output]; input++)
            if (!(taken >> input & 1) && may_take(problem, output, input))
                taken |= arrangement.in_place[output] = 1U << input;
    return arrangement;
}

Arrangements arrangements_of(const Problem *problem, Arena *arena)
{
    Arrangements list = {0};
    LIST_PUSH(arena, list, (Arrangement){0});
    /* Neighbouring sums get opposite bits, so that a kernel must read each one's own. */
    const uint32_t even = problem->sums & 0x55555555U, odd = problem->sums & ~even;
    LIST_PUSH(arena, list, (Arrangement){.strided = true, .accumulate = odd});
    if (even)
        LIST_PUSH(arena, list, (Arrangement){.accumulate = even});
    for (int output = 0; output < OP_MAX_OUTPUTS; output++)
        for (int input = 0; input < OP_MAX_INPUTS; input++)
            if (may_take(problem, output, input))
                LIST_PUSH(arena, list, in_place_from(problem, output, input));
    return list;
}

const char *arrangement_text(const Arrangement *arrangement, Arena *arena)
{
    const char *text =
        text_format(arena, "%s, accumulate %#x", arrangement->strided ? "strided" : "dense", arrangement->accumulate);
    for (int output = 0; output < OP_MAX_OUTPUTS; output++)
        if (arrangement->in_place[output])
            text =
                text_format(arena, "%s, out %d over in %d", text, output, __builtin_ctz(arrangement->in_place[output]));
    return text;
}

Operands operands_at(const KernelSpec *spec, char *base, const int64_t *offset, int64_t workspace)
{
    Operands operands = {0};
    operands.workspace = base + workspace;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (operand_spec(spec, slot).dtype != DTYPE_NONE)
            *(slot < OP_MAX_INPUTS ? &operands.in[slot] : &operands.out[slot - OP_MAX_INPUTS]) = base + offset[slot];
    return operands;
}

static void place_operand(OpCheck *check, const Arrangement *arrangement, int slot)
{
    const OpDescriptor *descriptor = op_descriptor(check->spec.op);
    const Tensor *tensor = &check->problem->slot[slot];
    const int output = slot - OP_MAX_INPUTS;
    TensorSpec *operand = output < 0 ? &check->spec.in[slot] : &check->spec.out[output];
    *operand = tensor_dense(tensor->dtype, tensor->shape);
    if (output >= 0 && arrangement->in_place[output]) {
        check->offset[slot] = check->offset[__builtin_ctz(arrangement->in_place[output])];
        return;
    }
    /* No two operands have the same stride, so that a kernel must use each one's own. */
    if (arrangement->strided && (descriptor->strided_in | descriptor->strided_out << OP_MAX_INPUTS) >> slot & 1)
        operand->stride += 1 + slot;
    check->offset[slot] = check->bytes + (arrangement->strided ? dtype_bytes(tensor->dtype) : 0);
    check->bytes = round_up(check->offset[slot] + tensor_bytes(operand) + GUARD_BYTES, BUFFER_ALIGNMENT);
}

static void store_operand(char *image, const OpCheck *check, int slot)
{
    const TensorSpec operand = operand_spec(&check->spec, slot);
    const int64_t rows = shape_rows(operand.shape), width = shape_width(operand.shape);
    const double *value = check->problem->slot[slot].value;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < width; i++)
            element_store(operand.dtype, image + check->offset[slot], row * operand.stride + i, value[row * width + i]);
}

OpCheck opcheck_new(const Problem *problem, const Arrangement *arrangement, Arena *arena)
{
    OpCheck check = {.problem = problem, .bytes = GUARD_BYTES};
    check.spec.op = problem->op;
    check.spec.attributes = problem->attributes;
    check.spec.accumulate = arrangement->accumulate;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (problem->slot[slot].dtype != DTYPE_NONE)
            place_operand(&check, arrangement, slot);

    char *image = memset(ARENA_NEW(arena, char, check.bytes), POISON, (size_t)check.bytes);
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const bool is_read = slot < OP_MAX_INPUTS || arrangement->accumulate >> (slot - OP_MAX_INPUTS) & 1;
        if (is_read && problem->slot[slot].dtype != DTYPE_NONE)
            store_operand(image, &check, slot);
    }
    check.image = image;
    return check;
}

/* Reads a result, and puts back what its bytes held, so that only stray writes are left to differ from the image. */
static void take_result(Tensor *result, char *after, const OpCheck *check, int slot)
{
    const TensorSpec operand = operand_spec(&check->spec, slot);
    const int64_t rows = shape_rows(operand.shape), width = shape_width(operand.shape),
                  size = dtype_bytes(operand.dtype);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t start = check->offset[slot] + row * operand.stride * size;
        for (int64_t i = 0; i < width; i++)
            result->value[row * width + i] = dtype_get(operand.dtype, after + start, i);
        memcpy(after + start, check->image + start, (size_t)(width * size));
    }
}

/* The device holds the image, the workspace and a last guard. The host holds all that, and the image once more. */
typedef struct {
    char *device, *host;
    int64_t bytes;
} Memory;

/* A collective has a stream of its own, which the host puts in order with the copies. */
static bool launch_in_turn(const OpCheck *check, Backend *backend, const Kernel *kernel, const Operands *operands,
                           Error *error)
{
    const Stream stream = stream_for(check->spec.op);
    if (stream != STREAM_COMPUTE && !backend->finish(backend, error))
        return false;
    backend->launch(backend, stream, kernel, operands);
    return stream == STREAM_COMPUTE || backend->finish(backend, error);
}

static bool launch_twice(const OpCheck *check, Backend *backend, const Memory *memory, Error *error)
{
    Kernel *kernel = NULL;
    if (!backend->prepare(backend, &check->spec, &kernel, error))
        return false;
    const Operands operands = operands_at(&check->spec, memory->device, check->offset, check->bytes);

    memcpy(memory->host, check->image, (size_t)check->bytes);
    memset(memory->host + check->bytes, POISON, (size_t)(memory->bytes - check->bytes));
    backend->copy(backend, STREAM_COMPUTE, memory->device, memory->host, memory->bytes);
    if (!launch_in_turn(check, backend, kernel, &operands, error))
        return false;
    backend->copy(backend, STREAM_COMPUTE, memory->host + memory->bytes, memory->device, check->bytes);
    /* The second launch finds the workspace as the first left it. */
    backend->copy(backend, STREAM_COMPUTE, memory->device, memory->host, check->bytes);
    if (!launch_in_turn(check, backend, kernel, &operands, error))
        return false;
    backend->copy(backend, STREAM_COMPUTE, memory->host, memory->device, memory->bytes);
    return backend->finish(backend, error);
}

static bool read_results(Problem *results, const OpCheck *check, const Memory *memory, Error *error)
{
    char *after = memory->host;
    if (memcmp(after, after + memory->bytes, (size_t)check->bytes) != 0)
        return error_system(error, "a second launch gave other bits");
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (problem_writes(check->problem, slot))
            take_result(&results->slot[slot], after, check, slot);
    if (memcmp(after, check->image, (size_t)check->bytes) != 0)
        return error_system(error, "the kernel wrote outside its outputs");
    if (memcmp(after + memory->bytes - GUARD_BYTES, check->image, GUARD_BYTES) != 0)
        return error_system(error, "the kernel wrote past its workspace");
    return true;
}

bool opcheck_run(Problem *results, const OpCheck *check, Backend *backend, Error *error)
{
    const int64_t bytes = check->bytes + backend->workspace_bytes(backend, &check->spec) + GUARD_BYTES;
    void *device = NULL, *host = NULL;
    if (!backend->allocate(backend, MEMORY_DEVICE, bytes, &device, error))
        return false;
    bool ok = backend->allocate(backend, MEMORY_HOST, bytes + check->bytes, &host, error);
    if (ok) {
        const Memory memory = {device, host, bytes};
        ok = launch_twice(check, backend, &memory, error) && read_results(results, check, &memory, error);
        backend->release(backend, MEMORY_HOST, host, bytes + check->bytes);
    }
    backend->release(backend, MEMORY_DEVICE, device, bytes);
    return ok;
}
