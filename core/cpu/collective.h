/* The CPU backend's communication stream: collectives that run in order, in the background of the kernels.
 * MPI only moves the bytes. Sums are taken here, in the order of the ranks, which is faster than MPI's non-blocking
 * reductions and gives the same bits every time. */
#pragma once

#include "core/cpu/task.h"

typedef struct {
    const KernelSpec *spec;
    Operands operands;
} Pending;

typedef struct {
    Arena *arena;
    World *world; /* NULL until the backend is connected */
    const KernelSet *kernels;
    int64_t *bytes_sent;
    LIST(Pending) queue;
    int64_t next;    /* in the queue: the one under way */
    int64_t round;   /* of messages that it has posted */
    int64_t retired; /* collectives that came before the queue's first */
} Collectives;

int64_t collective_workspace_bytes(const KernelSpec *spec);
/* The spec must last until it is done. */
void collectives_queue(Collectives *collectives, const KernelSpec *spec, const Operands *operands);
/* How many have ever been queued. */
int64_t collectives_count(const Collectives *collectives);
/* Takes them as far as they go without waiting, and then, if need be, waits until the first `count` are done. */
void collectives_advance(Collectives *collectives, int64_t count);
