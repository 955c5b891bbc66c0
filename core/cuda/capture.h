/* CUDA graphs, made by capturing a stream. */
#pragma once

#include "core/cuda/task.h"

typedef struct {
    bool wanted; /* FTRAIN_CUDA_GRAPHS is not 0, and no capture has failed */
    LIST(cudaGraphExec_t) made;
} GpuGraphs;

bool gpu_graphs_open(GpuGraphs *out, Error *error);
void gpu_graphs_close(const GpuGraphs *graphs);

/* A run loses only time without graphs. So these warn of a failure, and no more are tried. */
bool gpu_graphs_begin(GpuGraphs *graphs, cudaStream_t stream);
/* `failure` is NULL, or that of a launch since the beginning. */
cudaGraphExec_t gpu_graphs_end(GpuGraphs *graphs, Arena *arena, cudaStream_t stream, const Error *failure);
