/* Making, describing and comparing problems. */
#include "core/opcheck/problem.h"

#include "core/base/fp8.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

/* Kernels may flush what is below fp32's normal range, or stop an exponential there, before they multiply by it. */
static const double NEGLIGIBLE = 1e-30;

Tensor tensor_new(Arena *arena, DType dtype, Shape shape)
{
    const int64_t count = shape_count(shape);
    return (Tensor){dtype, shape, ARENA_NEW(arena, double, count), ARENA_NEW(arena, double, count)};
}

int64_t tensor_count(const Tensor *tensor)
{
    return tensor->dtype == DTYPE_NONE ? 0 : shape_count(tensor->shape);
}

void element_store(DType dtype, void *array, int64_t index, double number)
{
#define STORE(Type, value) memcpy((char *)array + index * (int64_t)sizeof(Type), &(Type){(Type)(value)}, sizeof(Type))
    switch (dtype) {
    case DTYPE_F32: STORE(float, number); break;
    case DTYPE_BF16: STORE(uint16_t, bf16_from_float((float)number)); break;
    case DTYPE_I32: STORE(int32_t, number); break;
    case DTYPE_I64: STORE(int64_t, number); break;
    case DTYPE_U8: STORE(uint8_t, number); break;
    case DTYPE_F8_E4M3: STORE(uint8_t, fp8_from_float((float)number)); break;
    default: assert(!"graphs have no other types");
    }
#undef STORE
}

bool problem_writes(const Problem *problem, int slot)
{
    const bool written = slot >= OP_MAX_INPUTS || op_descriptor(problem->op)->changes >> slot & 1;
    return written && problem->slot[slot].dtype != DTYPE_NONE;
}

Problem problem_blank(const Problem *problem, Arena *arena)
{
    Problem blank = *problem;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (problem_writes(problem, slot))
            blank.slot[slot] = tensor_new(arena, problem->slot[slot].dtype, problem->slot[slot].shape);
    return blank;
}

static const char *slot_text(int slot, Arena *arena)
{
    return slot < OP_MAX_INPUTS ? text_format(arena, "in %d", slot)
                                : text_format(arena, "out %d", slot - OP_MAX_INPUTS);
}

const char *problem_text(const Problem *problem, Arena *arena)
{
    const char *text = op_descriptor(problem->op)->name;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const Tensor *tensor = &problem->slot[slot];
        if (tensor->dtype != DTYPE_NONE)
            text = text_format(arena, "%s, %s %s %s", text, slot_text(slot, arena), dtype_name(tensor->dtype),
                               shape_text(tensor->shape).text);
    }
    return text;
}

/* Half the gap between the type's numbers, at this size. */
static double rounding(DType dtype, double size)
{
    const FloatBits power = {.bits = (FloatBits){.real = (float)size}.bits & 0x7f800000U};
    return power.real * (dtype == DTYPE_BF16 ? 0x1p-8 : dtype == DTYPE_F32 ? 0x1p-24 : 0);
}

bool problem_compare(const Problem *got, const Problem *expected, Error *error)
{
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        const Tensor *want = &expected->slot[slot];
        const int64_t count = problem_writes(expected, slot) ? tensor_count(want) : 0;
        for (int64_t i = 0; i < count; i++) {
            const double a = got->slot[slot].value[i], b = want->value[i], slack = want->slack[i];
            const double allowed = slack + rounding(want->dtype, fabs(b) + slack) + NEGLIGIBLE;
            if (fabs(a - b) <= allowed || (isnan(a) && isnan(b)) || isinf(slack))
                continue;
            const bool input = slot < OP_MAX_INPUTS;
            return error_system(error, "element %" PRId64 " of %s %d is %.9g, not within %.3g of %.9g", i,
                                input ? "input" : "output", input ? slot : slot - OP_MAX_INPUTS, a, allowed, b);
        }
    }
    return true;
}
