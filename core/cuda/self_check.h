/* The only check that runs on the user's own GPU, driver and libraries: the ops that rest on those, against the CPU's.
 */
#pragma once

#include "core/graph/runtime.h"

/* Tiny linear layers, forward and backward, in each precision that the backend has. */
bool self_check_matmuls(Backend *backend, Error *error);
/* Each kind of attention that the executables have. cuDNN has other kernels for every mask and every width of a head.
 */
bool self_check_attention(Backend *backend, const ExecutableList *executables, Error *error);
/* For a caller with no executables: the matmuls, and the commonest attention both unmasked and causal. */
bool self_check(Backend *backend, Error *error);
