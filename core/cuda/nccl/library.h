/* NCCL's functions, loaded on demand. Their types are those of NCCL's own header. */
#pragma once

#include "core/base/error.h"

#include <nccl.h>

/* ncclBfloat16. Before 2.24, the header declares it only to C++. */
#define NCCL_BFLOAT16 ((ncclDataType_t)9)
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
_Static_assert(NCCL_BFLOAT16 == ncclBfloat16, "NCCL's types keep their numbers");
#endif

// clang-format off
#define NCCL_FUNCTIONS(X)                                                                                              \
    X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRank)                 \
    X(ncclCommSplit) X(ncclCommGetAsyncError) X(ncclCommDestroy) X(ncclCommAbort) X(ncclGroupStart) X(ncclGroupEnd)    \
    X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather) X(ncclSend) X(ncclRecv)
// clang-format on

typedef struct {
#define DECLARE(name) __typeof__(name) *(name);
    NCCL_FUNCTIONS(DECLARE)
#undef DECLARE
} NcclLibrary;

/* The library stays loaded. Its sums are made repeatable, unless the environment asks for others. */
bool nccl_load(NcclLibrary *out, Error *error);
