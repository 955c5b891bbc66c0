/* Sums numbers that tell the ranks apart, through the backend's table, so that a wrong member shows too. */
#include "core/cuda/nccl/check.h"

enum { NUMBERS = 1000, BYTES = NUMBERS * sizeof(float) };

/* Whole and small, so that a sum is exact in any order. */
static float number_of(int rank, int index)
{
    return (float)((rank + 1) * (index + 1) % 251);
}

static bool check_group(Backend *backend, Group group, void *device, Error *error)
{
    const TensorSpec tensor = tensor_dense(DTYPE_F32, SHAPE(NUMBERS));
    const KernelSpec spec = {OP_ALL_REDUCE, .in = {tensor}, .out = {tensor}, .attributes.collective.group = group};
    Kernel *kernel = NULL;
    if (!backend->prepare(backend, &spec, &kernel, error))
        return false;
    float numbers[NUMBERS];
    for (int i = 0; i < NUMBERS; i++)
        numbers[i] = number_of(group_rank(&group, group.index), i);
    backend->copy(backend, STREAM_COMMUNICATION, device, numbers, BYTES);
    backend->launch(backend, STREAM_COMMUNICATION, kernel, &(Operands){.in = {device}, .out = {device}});
    /* A copy to memory that is not pinned would wait in the driver. */
    if (!backend->finish(backend, error))
        return false;
    backend->copy(backend, STREAM_COMMUNICATION, numbers, device, BYTES);
    if (!backend->finish(backend, error))
        return false;
    for (int i = 0; i < NUMBERS; i++) {
        float sum = 0;
        for (int member = 0; member < group.size; member++)
            sum += number_of(group_rank(&group, member), i);
        if (numbers[i] != sum)
            return error_system(error,
                                "an all-reduce over %d ranks gave %g in place of %g; try NCCL_P2P_DISABLE=1, or other "
                                "versions of the driver and NCCL",
                                group.size, numbers[i], sum);
    }
    return true;
}

bool collectives_check(Backend *backend, const Mesh *mesh, Error *error)
{
    void *device = NULL;
    if (!backend->allocate(backend, MEMORY_DEVICE, BYTES, &device, error))
        return false;
    bool ok = true;
    for (Axis axis = 0; ok && axis < AXIS_COUNT; axis++)
        ok = mesh_group(mesh, axis).size == 1 || check_group(backend, mesh_group(mesh, axis), device, error);
    backend->release(backend, MEMORY_DEVICE, device, BYTES);
    return ok || error_context(error, "the start-up check failed");
}
