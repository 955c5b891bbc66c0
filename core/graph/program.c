/* Questions about programs and executables. */
#include "core/graph/program.h"

#include "core/base/integer.h"

#include <assert.h>

const NamedTensor *named_find(const NamedSpace *space, const char *name)
{
    for (int64_t i = 0; i < space->tensors.count; i++)
        if (text_equal(space->tensors.items[i].name, name))
            return &space->tensors.items[i];
    return NULL;
}

NamedTensor named_intern(NamedSpace *space, Arena *arena, const char *name, DType dtype, Shape shape)
{
    const NamedTensor *known = named_find(space, name);
    if (known) {
        assert(known->dtype == dtype && shape_equal(known->shape, shape));
        return *known;
    }
    const NamedTensor tensor = {text_copy(arena, name), dtype, shape, space->bytes};
    LIST_PUSH(arena, space->tensors, tensor);
    space->bytes += round_up(shape_count(shape) * dtype_bytes(dtype), BUFFER_ALIGNMENT);
    return tensor;
}

int program_accesses(const Program *program, Instruction *instruction, Access out[MAX_ACCESSES])
{
    const KernelSpec *spec = &program->kernels.items[instruction->kernel];
    const uint32_t changes = op_descriptor(spec->op)->changes;
    int count = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        if (spec->in[slot].dtype)
            out[count++] = (Access){&instruction->in[slot], &spec->in[slot], changes >> slot & 1};
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (spec->out[slot].dtype)
            out[count++] = (Access){&instruction->out[slot], &spec->out[slot], true};
    return count;
}

bool program_writes_port(const Program *program, const NamedTensor *port)
{
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Address target = program->instructions.items[i].out[0];
        if (target.space == SPACE_PORTS && target.offset == port->offset)
            return true;
    }
    return false;
}

int64_t executable_bytes(const Executable *executable)
{
    int64_t temporaries = 0;
    for (int64_t i = 0; i < executable->programs.count; i++)
        temporaries = int_max(temporaries, executable->programs.items[i]->temporary_bytes);
    return executable->variables.bytes + temporaries;
}
