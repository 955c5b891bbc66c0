/* What the simulator's stand-ins share: settings, streams, and the checks on device memory. README.md is the manual.
 * One host thread at a time may call into the simulator. Both C and C++ include this. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "core/base/error.h"

#include <stdint.h>

/* Reports a use of CUDA that a GPU need not forgive, with the op and the thread at fault, and aborts. */
__attribute__((noreturn)) void sim_fail(const char *format, ...) PRINTF_LIKE(1);

/* The number in an environment variable, or `fallback` if it is unset or empty. */
int64_t sim_setting(const char *name, int64_t fallback);
/* The calls that may fail on a real machine each ask this once. It is true for the one that SIM_FAIL_CALL numbers. */
bool sim_call_fails(void);
/* Keeps a failure for cudaGetLastError, and returns it. */
cudaError_t sim_status(cudaError_t status);

/* Queues a call of `run` with a copy of `data`. Device memory can be touched only inside such a call. */
void sim_enqueue(cudaStream_t stream, void (*run)(const void *data), const void *data, size_t bytes);
/* Queues work that needs other ranks. `advance` is called, with the one copy of `data`, until it returns true. It is
 * told if the host is in a call that cannot return before then. */
typedef bool SimAdvance(void *data, bool host_blocks);
void sim_enqueue_shared(cudaStream_t stream, SimAdvance *advance, const void *data, size_t bytes);
bool sim_is_captured(cudaStream_t stream);
/* Runs all that is queued. */
void sim_drain(void);

typedef enum { SIM_READ, SIM_WRITE } SimAccess;

/* For queued work: fails unless the bytes are device memory that it may use so. `who` is for the message.
 * Returns whether it may also write them. */
bool sim_check(const void *address, size_t bytes, SimAccess access, const char *who);

#ifdef __cplusplus
}
#endif
