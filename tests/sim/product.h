/* Matrix products as cuBLASLt defines them, column-major, computed from the addresses, strides and types given. */
#pragma once

#include "tests/sim/sim.h"

#include <library_types.h>

typedef struct {
    cudaDataType type;
    int32_t batch;
    int64_t rows, columns, leading, batch_stride;
} SimMatrix;

enum { SIM_A, SIM_B, SIM_C, SIM_D, SIM_MATRICES };

/* D = alpha * A * B + beta * C + bias, where a transposed A or B is stored the other way round. */
typedef struct {
    SimMatrix matrix[SIM_MATRICES];
    const void *address[SIM_MATRICES], *bias;
    bool transposed[2], tf32;
    float alpha, beta;
    void *workspace;
    size_t workspace_bytes;
} SimProduct;

static inline int64_t sim_element_bytes(cudaDataType type)
{
    return type == CUDA_R_32F ? 4 : 2;
}

/* For sim_enqueue, with a SimProduct. */
void sim_product_run(const void *data);
