/* A launch takes a host some 10 microseconds, so what counts is the work that a large GPU does in twice that. */
#include "core/graph/stretch.h"

static const double QUICK_BYTES = 64e6, QUICK_FLOPS = 10e9;

enum { FEWEST_KERNELS = 4 };

static bool waits(const Instruction *instruction)
{
    for (int stream = 0; stream < PROGRAM_STREAMS; stream++)
        if (instruction->wait[stream])
            return true;
    return false;
}

Stretch stretch_from(const Program *program, int64_t first)
{
    const Instruction *begin = program->instructions.items + first, *at = begin;
    const Instruction *end = program->instructions.items + program->instructions.count;
    double work = 0; /* in quick kernels */
    for (; at < end && at->stream == STREAM_COMPUTE && (at == begin || (!waits(at) && !at[-1].record)); at++) {
        const KernelSpec *spec = &program->kernels.items[at->kernel];
        const OpDescriptor *op = op_descriptor(spec->op);
        work += fmax((double)kernel_bytes(spec) / QUICK_BYTES, op->flops ? op->flops(spec) / QUICK_FLOPS : 0);
    }
    const int64_t count = at - begin;
    return (Stretch){int_max(1, count), count >= FEWEST_KERNELS && work < (double)count};
}
