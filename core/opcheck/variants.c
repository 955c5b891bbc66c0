/* Multiplying a row out, and filling in the operands. */
#include "core/opcheck/variants.h"

#include "core/base/integer.h"
#include "core/opcheck/opcheck.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LOUDNESS = 30, LONGEST_PATTERN = 1 << 16 };

static const OperandRule *slot_rule(const OpRow *row, int slot)
{
    return slot < OP_MAX_INPUTS ? &row->in[slot] : &row->out[slot - OP_MAX_INPUTS];
}

/* 0 if the sizes do not give it. */
static int64_t axis_extent(const Setting *setting, char axis)
{
    if (isdigit((unsigned char)axis))
        return axis - '0';
    const char *found = strchr(setting->sizes, axis);
    return found ? strtoll(found + 1, NULL, 10) : 0;
}

static Shape slot_shape(const Variant *variant, int slot)
{
    Shape shape = {0};
    for (const char *axis = slot_rule(variant->row, slot)->axes; *axis; axis++)
        shape.dim[shape.rank++] = axis_extent(variant->setting, *axis);
    return shape;
}

static bool is_present(const Variant *variant, int slot)
{
    const OperandRule *rule = slot_rule(variant->row, slot);
    return rule->typing != TYPING_ABSENT && (!rule->option || variant->options >> (rule->option - 1) & 1) &&
           shape_count(slot_shape(variant, slot)) > 0;
}

static uint32_t present_slots(const Variant *variant)
{
    uint32_t slots = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        slots |= (uint32_t)is_present(variant, slot) << slot;
    return slots;
}

static uint32_t slots_typed(const OpRow *row, Typing typing)
{
    uint32_t slots = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        slots |= (uint32_t)(slot_rule(row, slot)->typing == typing) << slot;
    return slots;
}

static bool is_free(const OperandRule *rule)
{
    return !rule->content && !rule->from_forward;
}

/* All of the choices or none; or if thorough, also just one or all but one. */
static bool is_worth_trying(uint32_t chosen, uint32_t choices, bool thorough)
{
    const int limit = thorough ? 1 : 0;
    return !(chosen & ~choices) &&
           (__builtin_popcount(chosen) <= limit || __builtin_popcount(choices & ~chosen) <= limit);
}

static void add_troubles(Variants *list, Variant variant, Arena *arena)
{
    variant.loud = true;
    LIST_PUSH(arena, *list, variant);
    variant.loud = false;
    for (int slot = 0; slot < OP_MAX_INPUTS && !variant.setting->masked; slot++) {
        variant.spoiled = 1U << slot;
        if (is_present(&variant, slot) && is_free(&variant.row->in[slot]))
            LIST_PUSH(arena, *list, variant);
    }
}

static uint32_t choosable_slots(const Variant *variant)
{
    return present_slots(variant) & ~slots_typed(variant->row, TYPING_FIXED);
}

static void add_types(Variants *list, Variant variant, bool thorough, bool troubled, Arena *arena)
{
    const uint32_t shared = slots_typed(variant.row, TYPING_SHARED);
    const uint32_t followers = slots_typed(variant.row, TYPING_SHARED_OR_F32);
    const uint32_t choices = choosable_slots(&variant);
    for (variant.narrow = 0; variant.narrow <= choices; variant.narrow++) {
        const bool splits_shared = variant.narrow & (shared | followers) && (variant.narrow & shared) != shared;
        if (splits_shared || !is_worth_trying(variant.narrow, choices, thorough))
            continue;
        LIST_PUSH(arena, *list, variant);
        if (troubled && is_worth_trying(variant.narrow, choices, false))
            add_troubles(list, variant, arena);
    }
}

static uint32_t all_options(const OpRow *row)
{
    uint32_t options = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        options |= 1U << slot_rule(row, slot)->option >> 1;
    return options;
}

Variant variant_full(const OpRow *row, const Setting *setting, DType precision)
{
    Variant variant = {row, setting, .options = all_options(row)};
    variant.narrow = precision == DTYPE_BF16 ? choosable_slots(&variant) : 0;
    return variant;
}

Variants variants_of(const OpRow *row, Arena *arena)
{
    const uint32_t options = all_options(row);
    Variants list = {0};
    for (int i = 0; i < MAX_SETTINGS && row->settings[i].sizes; i++) {
        Variant variant = {.row = row, .setting = &row->settings[i]};
        for (variant.options = variant.setting->large ? options : 0; variant.options <= options; variant.options++) {
            const bool has_effect = present_slots(&variant) >> OP_MAX_INPUTS || op_descriptor(row->op)->changes;
            if (has_effect && is_worth_trying(variant.options, options, i == 0))
                add_types(&list, variant, i == 0, i == 0 && variant.options == options, arena);
        }
    }
    return list;
}

/* Steele, Lea and Flood's SplitMix64, so that the operands owe nothing to the generator under test. */
static double next_uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static TensorSpec slot_spec(const Variant *variant, int slot)
{
    if (!is_present(variant, slot))
        return (TensorSpec){0};
    const OperandRule *rule = slot_rule(variant->row, slot);
    const DType real = variant->narrow >> slot & 1 ? DTYPE_BF16 : DTYPE_F32;
    return tensor_dense(rule->typing == TYPING_FIXED ? rule->dtype : real, slot_shape(variant, slot));
}

/* Its first `count` elements. */
static void fill_operand(double *values, int64_t count, const Variant *variant, int slot)
{
    const TensorSpec tensor = slot_spec(variant, slot);
    const OperandRule *rule = slot_rule(variant->row, slot);
    const double size = variant->loud ? 2 * LOUDNESS : 2;
    Element element = {
        .count = shape_count(tensor.shape), .shape = tensor.shape, .n = axis_extent(variant->setting, 'N')};
    uint64_t state = (uint64_t)(element.count * SLOT_COUNT + slot);
    for (; element.index < count; element.index++) {
        element.uniform = next_uniform(&state);
        const double number =
            rule->content ? rule->content(element) : size * (2 * element.uniform - 1) + variant->setting->offset;
        int64_t stored = 0;
        element_store(tensor.dtype, &stored, 0, number);
        values[element.index] = dtype_get(tensor.dtype, &stored, 0);
    }
    if (variant->spoiled >> slot & 1)
        values[count / 3] = NAN;
}

KernelSpec variant_spec(const Variant *variant)
{
    KernelSpec spec = {variant->row->op, .attributes = variant->setting->attributes};
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        *(slot < OP_MAX_INPUTS ? &spec.in[slot] : &spec.out[slot - OP_MAX_INPUTS]) = slot_spec(variant, slot);
    return spec;
}

void variant_patterns(Pattern out[OP_MAX_INPUTS], const Variant *variant, Arena *arena)
{
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++) {
        out[slot] = (Pattern){0};
        if (!is_present(variant, slot))
            continue;
        const int64_t count = int_min(shape_count(slot_shape(variant, slot)), LONGEST_PATTERN);
        double *values = ARENA_NEW(arena, double, count);
        fill_operand(values, count, variant, slot);
        out[slot] = (Pattern){values, count};
    }
}

static bool run_forward(const Problem *problem, const OpRow *row, Backend *backend, Arena *arena, Error *error)
{
    Problem forward = {.op = row->forward, .attributes = problem->attributes};
    int outputs = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (row->in[slot].from_forward)
            forward.out[outputs++] = problem->in[slot];
        else if (outputs == 0)
            forward.in[slot] = problem->in[slot];
    if (outputs == 0)
        return true;
    const OpCheck check = opcheck_new(&forward, &(Arrangement){0}, arena);
    return opcheck_run(&forward, &check, backend, error);
}

bool variant_problem(Problem *out, const Variant *variant, Backend *backend, Arena *arena, Error *error)
{
    *out = (Problem){.op = variant->row->op, .attributes = variant->setting->attributes};
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        if (!is_present(variant, slot))
            continue;
        const OperandRule *rule = slot_rule(variant->row, slot);
        const TensorSpec tensor = slot_spec(variant, slot);
        out->slot[slot] = tensor_new(arena, tensor.dtype, tensor.shape);
        if (slot < OP_MAX_INPUTS || rule->sum)
            fill_operand(out->slot[slot].value, shape_count(tensor.shape), variant, slot);
        if (slot >= OP_MAX_INPUTS && rule->sum)
            out->sums |= 1U << (slot - OP_MAX_INPUTS);
    }
    return run_forward(out, variant->row, backend, arena, error);
}

bool variant_suits(const Variant *variant, const Backend *backend)
{
    const KernelSpec spec = variant_spec(variant);
    return !backend->lacks_bf16 || !op_descriptor(spec.op)->flops || spec.in[0].dtype != DTYPE_BF16;
}
