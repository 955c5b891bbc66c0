/* Programs for two ranks that call NCCL's stand-in. With no argument, all run rightly and check their numbers. With a
 * program's name, that one runs with its fault. */
#include "core/base/integer.h"
#include "tests/sim/nccl/communicator.h"

#include <stdlib.h>
#include <string.h>

enum { COUNT = 4, ROOM = 4 * COUNT };

typedef struct {
    ncclComm_t all;
    cudaStream_t stream;
    float *device; /* ROOM numbers. Number i starts as 100 * rank + i. */
    int rank, other;
    bool faulty;
} Rank;

static void wait_for(cudaStream_t stream)
{
    while (cudaStreamQuery(stream) == cudaErrorNotReady)
        continue;
}

static void expect(const Rank *self, int index, int value)
{
    float got = 0;
    cudaMemcpyAsync(&got, self->device + index, sizeof got, cudaMemcpyDefault, self->stream);
    wait_for(self->stream);
    if (got != (float)value)
        sim_fail("wrong numbers: %g in place of %d", got, value);
}

static void sum(const Rank *self, size_t count, ncclDataType_t type)
{
    ncclAllReduce(self->device, self->device, count, type, ncclSum, self->all, self->stream);
}

static void counts(const Rank *self)
{
    sum(self, self->faulty ? COUNT + self->rank : COUNT, ncclFloat32);
    expect(self, 3, 106);
}

static void types(const Rank *self)
{
    sum(self, COUNT, self->faulty && self->rank ? NCCL_BFLOAT16 : ncclFloat32);
    expect(self, 0, 100);
}

static void order(const Rank *self)
{
    const bool sums_first = self->faulty && self->rank;
    if (sums_first)
        sum(self, COUNT, ncclFloat32);
    ncclAllGather(self->device + self->rank * COUNT, self->device, COUNT, ncclFloat32, self->all, self->stream);
    if (!sums_first)
        sum(self, COUNT, ncclFloat32);
    expect(self, 1, 2);
    expect(self, 5, 105);
}

static void in_place(const Rank *self)
{
    const int own = self->rank * COUNT;
    float *to = self->device + (self->faulty ? 0 : own);
    ncclReduceScatter(self->device, to, COUNT, ncclFloat32, ncclSum, self->all, self->stream);
    expect(self, own + 1, 100 + 2 * (own + 1));
}

static void unmatched(const Rank *self)
{
    if (self->rank == 0)
        ncclSend(self->device, COUNT, ncclFloat32, 1, self->all, self->stream);
    else if (!self->faulty)
        ncclRecv(self->device, COUNT, ncclFloat32, 0, self->all, self->stream);
    expect(self, 2, self->faulty ? 100 * self->rank + 2 : 2);
}

static void swap(const Rank *self)
{
    ncclSend(self->device, COUNT, ncclFloat32, self->other, self->all, self->stream);
    ncclRecv(self->device + COUNT, COUNT, ncclFloat32, self->other, self->all, self->stream);
}

static void ungrouped(const Rank *self)
{
    if (!self->faulty)
        ncclGroupStart();
    swap(self);
    if (!self->faulty)
        ncclGroupEnd();
    expect(self, COUNT + 1, 100 * self->other + 1);
}

static void early(const Rank *self)
{
    ncclGroupStart();
    swap(self);
    if (self->faulty)
        expect(self, COUNT, 100 * self->other);
    ncclGroupEnd();
    expect(self, COUNT, 100 * self->other);
}

static void blocking(const Rank *self)
{
    sum(self, COUNT, ncclFloat32);
    if (self->faulty)
        cudaStreamSynchronize(self->stream);
    expect(self, 0, 100);
}

static const struct {
    const char *name;
    void (*run)(const Rank *self);
} programs[] = {{"counts", counts},       {"types", types},         {"order", order}, {"in_place", in_place},
                {"unmatched", unmatched}, {"ungrouped", ungrouped}, {"early", early}, {"blocking", blocking}};

int main(int argc, char **argv)
{
    Rank self = {.faulty = argc > 1};
    setenv("NCCL_NVLS_ENABLE", "0", 1);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    self.other = 1 - self.rank;
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclCommInitRank(&self.all, 2, id, self.rank);
    cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking);
    float start[ROOM];
    for (int i = 0; i < ROOM; i++)
        start[i] = (float)(100 * self.rank + i);
    cudaMalloc((void **)&self.device, sizeof start);
    for (int i = 0; i < COUNT_OF(programs); i++) {
        cudaMemcpyAsync(self.device, start, sizeof start, cudaMemcpyDefault, self.stream);
        if (!self.faulty || strcmp(argv[1], programs[i].name) == 0)
            programs[i].run(&self);
    }
    ncclCommDestroy(self.all);
    cudaStreamDestroy(self.stream);
    cudaFree(self.device);
    MPI_Finalize();
    return 0;
}
