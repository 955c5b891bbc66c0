/* Names values, and lists a program's instructions. */
#include "core/graph/print.h"

#include <string.h>

static const char *const role_names[ROLE_COUNT] = {"weights",      "bf16_weights",  "gradient",
                                                   "first_moment", "second_moment", "ema"};

static const char *placement_text(const Parameter *parameter, Role role)
{
    if (parameter->placement == PARAMETER_SPLIT)
        return parameter->split == SPLIT_IN ? " (split in)" : " (split out)";
    return parameter->placement == PARAMETER_PARTIAL && role == ROLE_GRADIENT ? " (partial)" : "";
}

/* A plus follows one that is joined to those after it. */
static const char *parameter_name(const State *state, const ValueInfo *value)
{
    const int index = parameters_find(state->parameters, value->name);
    const Parameter *parameter = &state->parameters->items[index];
    return text_format(state->arena, "%s%s%s%s", parameter->name, value->role == ROLE_GRADIENT ? ".grad" : "",
                       shape_count(value->shape) > state->slots[index].count ? "+" : "",
                       placement_text(parameter, value->role));
}

const char *value_name(const State *state, const ValueInfo *value)
{
    switch (value->source) {
    case SOURCE_NODE: return NULL;
    case SOURCE_CONSTANT: return "constant";
    case SOURCE_UPDATES: return "updates";
    case SOURCE_SCALE: return "scale";
    case SOURCE_BUCKET:
        return text_format(state->arena, "bucket_%d.%s", value->index,
                           value->dtype == DTYPE_F8_E4M3 ? "fp8_weights" : role_names[value->role]);
    case SOURCE_PARAMETER:
    case SOURCE_GRADIENT:
    case SOURCE_WITHIN: return value->name ? parameter_name(state, value) : NULL;
    default: return text_copy(state->arena, value->name);
    }
}

/* What the names of the block's parameters have in common, as whole words: "blocks.3". */
static void print_heading(FILE *out, const State *state, const Instruction *instruction)
{
    const char *first = NULL;
    int length = 0;
    for (int64_t i = 0; i < state->parameters->count; i++) {
        const Parameter *parameter = &state->parameters->items[i];
        if (parameter->block != instruction->block)
            continue;
        length = first ? length : (int)strlen(parameter->name);
        first = first ? first : parameter->name;
        while (length > 0 && !(strncmp(first, parameter->name, (size_t)length + 1) == 0 && first[length] &&
                               strchr("./", first[length])))
            length--;
    }
    fprintf(out, "  block %d%s%.*s, %s\n", instruction->block, length ? ", " : "", length, length ? first : "",
            instruction->backward ? "backward" : "forward");
}

/* A temporary goes by the number of its buffer, which its views share. Returns how many there are. */
static int print_operands(FILE *out, const Address *addresses, const TensorSpec *tensors, const char *const *names,
                          int slots)
{
    int printed = 0;
    for (int slot = 0; slot < slots; slot++) {
        if (!tensors[slot].dtype)
            continue;
        fputs(printed++ ? ", " : "", out);
        if (addresses[slot].space == SPACE_TEMPORARIES)
            fprintf(out, "%%%d ", addresses[slot].buffer);
        if (names[slot])
            fprintf(out, "%s ", names[slot]);
        fprintf(out, "%s %s", dtype_name(tensors[slot].dtype), shape_text(tensors[slot].shape).text);
    }
    return printed;
}

static void print_remark(FILE *out, const Instruction *instruction, const KernelSpec *spec)
{
    const Collective *collective = &spec->attributes.collective;
    if (instruction->stream == STREAM_COMMUNICATION)
        fprintf(out, " among %d %s ranks", collective->group.size, mesh_axis_name(collective->group.axis));
    if (instruction->stream == STREAM_COMMUNICATION && collective->inserted)
        fprintf(out, "  <- inserted gather: %s cannot take its operand as it is split",
                op_descriptor(collective->needed_by)->name);
    if (spec->op == OP_TRANSFER)
        fputs(instruction->stream == STREAM_UPLOAD ? " to the device" : " to the host", out);
    if (instruction->stream == STREAM_HOST)
        fputs(" on the host", out);
    if (spec->accumulate)
        fputs(", accumulating", out);
}

void program_print(FILE *out, const Program *program, const State *state)
{
    const Instruction *headed = NULL;
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Instruction *at = &program->instructions.items[i];
        const KernelSpec *spec = &program->kernels.items[at->kernel];
        /* The first weights are fetched before any block begins. */
        if (headed ? at->block != headed->block || at->backward != headed->backward : !at->backward)
            print_heading(out, state, headed = at);
        fputs("    ", out);
        const int outputs = print_operands(out, at->out, spec->out, program->names.items[i].out, OP_MAX_OUTPUTS);
        fprintf(out, "%s%s(", outputs ? " = " : "", op_descriptor(spec->op)->name);
        print_operands(out, at->in, spec->in, program->names.items[i].in, OP_MAX_INPUTS);
        fputs(")", out);
        print_remark(out, at, spec);
        fputs("\n", out);
    }
}
