/* oneDNN's matrix product and convolution, for versions 2 and 3 alike, on dense operands and one thread at a time.
 * Threads that share a primitive's stream or scratchpad silently corrupt its results, so each part of a kernel has a
 * Worker of its own, which owns all that it uses. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/error.h"
#include "core/base/text.h"

/* What the processor has and DNNL_MAX_CPU_ISA allows. */
typedef struct {
    bool avx2, avx512, bf16;
} OneDnnFeatures;

OneDnnFeatures onednn_features(void);
/* "oneDNN 2.6.3" */
Label onednn_version(void);

typedef struct Worker Worker;
typedef struct Primitive Primitive;

bool worker_open(Worker **out, Error *error);
void worker_close(Worker *worker);
/* Reports the first failure of any product that the worker has run. */
bool worker_check(const Worker *worker, Error *error);

/* c [m, n] = a [m, k] * b [k, n]. A transposed matrix is stored the other way round. */
typedef struct {
    int64_t m, n, k;
    DType operands, result;
    bool a_transposed, b_transposed;
    int64_t packed_bytes; /* the room for b in oneDNN's own order; 0 to use b as it is */
} MatmulShape;

/* c [height, width, out] F32 = a [.., .., in] under the filters b [out, in, 3, 3], with no padding. */
typedef struct {
    int64_t height, width, in, out, stride;
    DType operands;
    int64_t packed_bytes; /* as above */
} ConvolutionShape;

/* Each makes one, or finds the one that the worker already has. */
bool worker_matmul(Primitive **out, Worker *worker, MatmulShape shape, Error *error);
bool worker_convolution(Primitive **out, Worker *worker, ConvolutionShape shape, Error *error);

/* Whether b, once readied for one of the two, serves the other as well. */
bool primitives_share_b(const Primitive *first, const Primitive *second);
/* Returns what to pass to primitive_run as b: `packed`, which it has filled, or b itself. */
const void *primitive_ready_b(const Primitive *primitive, const void *b, void *packed);
void primitive_run(const Primitive *primitive, void *c, const void *a, const void *b);
