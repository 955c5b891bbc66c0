/* Capture is confined to the backend's thread, since NCCL's threads go on calling into CUDA meanwhile. */
#include "core/cuda/capture.h"

bool gpu_graphs_open(GpuGraphs *out, Error *error)
{
    *out = (GpuGraphs){0};
    return gpu_read_switch(&out->wanted, "FTRAIN_CUDA_GRAPHS", "CUDA graphs", error);
}

void gpu_graphs_close(const GpuGraphs *graphs)
{
    for (int64_t i = 0; i < graphs->made.count; i++)
        (void)cudaGraphExecDestroy(graphs->made.items[i]);
}

static void give_up(GpuGraphs *graphs, const Error *failure)
{
    warning("kernels are launched one by one, since a CUDA graph could not be made: %s", failure->message);
    graphs->wanted = false;
}

bool gpu_graphs_begin(GpuGraphs *graphs, cudaStream_t stream)
{
    Error error;
    if (graphs->wanted && !GPU_CALL(&error, cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal))
        give_up(graphs, &error);
    return graphs->wanted;
}

cudaGraphExec_t gpu_graphs_end(GpuGraphs *graphs, Arena *arena, cudaStream_t stream, const Error *failure)
{
    Error error;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    /* Uploading takes the memory that the first launch would. */
    const bool made = GPU_CALL(&error, cudaStreamEndCapture, stream, &graph) && !failure &&
                      GPU_CALL(&error, cudaGraphInstantiateWithFlags, &runnable, graph, 0) &&
                      GPU_CALL(&error, cudaGraphUpload, runnable, stream);
    if (graph)
        (void)cudaGraphDestroy(graph);
    if (runnable)
        LIST_PUSH(arena, graphs->made, runnable);
    if (!made)
        give_up(graphs, failure ? failure : &error);
    return made ? runnable : NULL;
}
