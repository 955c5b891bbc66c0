/* A backend is a table of functions: memory, streams and events, and kernels prepared for given shapes.
 * Work is queued on a stream and runs in order there. Only events order one stream against another. */
#pragma once

#include "core/ops/op.h"
#include "core/world/world.h"

/* Copies to the device and from it have a stream each, since the link carries both at once. All collectives
 * share one, which gives them one order. */
typedef enum { STREAM_COMPUTE, STREAM_UPLOAD, STREAM_DOWNLOAD, STREAM_COMMUNICATION, STREAM_COUNT } Stream;

/* Host memory from a backend is of the kind that its copies are fastest from. */
typedef enum { MEMORY_DEVICE, MEMORY_HOST } MemoryKind;

/* Of every allocation, and of every buffer planned within one. */
enum { BUFFER_ALIGNMENT = 256 };

typedef struct Backend Backend;
typedef struct Kernel Kernel;
typedef struct Event Event;
typedef struct Capture Capture;

/* The addresses for one launch. An absent operand is NULL. */
typedef struct {
    void *in[OP_MAX_INPUTS], *out[OP_MAX_OUTPUTS];
    void *workspace;
} Operands;

/* What collectives need. A backend that is a library of its own cannot call core/world, so it is handed the functions.
 */
typedef struct {
    Mesh mesh;
    World *world;
    void (*gather)(World *world, const void *mine, int64_t size, void *all);
    bool (*poll)(World *world); /* to be called now and then during any wait that depends on other ranks */
} Communicator;

struct Backend {
    const char *name;     /* "cpu" */
    Label description;    /* for the start-up banner */
    bool fast_bf16;       /* the hardware multiplies bf16 */
    bool asynchronous;    /* the host is free while queued work runs */
    bool lacks_bf16;      /* it has no bf16 matmul or attention, not even a slow one */
    bool tf32;            /* its fp32 products round their operands to TF32 */
    int64_t total_bytes;  /* of the device; for a CPU, of the machine */
    int64_t memory_bytes; /* the most that a plan may take */
    int64_t ample_bytes;  /* the most that it should take, when less would do nearly as well */
    int64_t ample_rows;   /* in an fp32 matrix product, beyond which more are no faster; 0 if more always are */

    Backend *host;         /* runs the kernels whose operands are in host memory; itself, if that is all its memory */
    int64_t bytes_sent;    /* by its collectives so far */
    double seconds_waited; /* by the host for those, so far; not counted if `asynchronous` */

    void (*close)(Backend *backend);
    /* All ranks call it together, once, before a collective is prepared. */
    bool (*connect)(Backend *backend, const Communicator *communicator, Error *error);
    /* All ranks call it together, when their work has gone well. Closing without it waits for no rank, and gives up the
     * collectives under way; so does releasing memory before they are finished. */
    bool (*disconnect)(Backend *backend, Error *error);

    /* Zeroed. */
    bool (*allocate)(Backend *backend, MemoryKind kind, int64_t bytes, void **out, Error *error);
    void (*release)(Backend *backend, MemoryKind kind, void *memory, int64_t bytes);
    /* On the upload stream from the host to the device, and on the download stream back. The source is read when the
     * copy runs, not when it is queued. */
    void (*copy)(Backend *backend, Stream stream, void *to, const void *from, int64_t bytes);

    /* The scratch memory that a kernel needs while it runs. It follows from the shapes alone. */
    int64_t (*workspace_bytes)(const Backend *backend, const KernelSpec *spec);
    /* The kernel lasts until the backend is closed. */
    bool (*prepare)(Backend *backend, const KernelSpec *spec, Kernel **out, Error *error);
    void (*launch)(Backend *backend, Stream stream, const Kernel *kernel, const Operands *operands);

    /* All three are NULL where launches are cheap. Launches on the compute stream between the first two do not run, but
     * are kept, to be replayed as one. Each must have run before, with the same operands, and nothing else may come
     * between. The capture lasts until the backend is closed. It is NULL if it could not be made, which is no failure.
     */
    bool (*begin_capture)(Backend *backend);
    Capture *(*end_capture)(Backend *backend);
    void (*replay)(Backend *backend, Capture *capture);

    /* The event lasts until the backend is closed. */
    bool (*new_event)(Backend *backend, Event **out, Error *error);
    void (*record)(Backend *backend, Stream stream, Event *event);
    /* Holds the stream's later work until what came before the event's latest record is done. */
    void (*wait)(Backend *backend, Stream stream, Event *event);
    /* Blocks the host until then. This too reports any failure so far. */
    bool (*await)(Backend *backend, Event *event, Error *error);
    /* Blocks until all streams are idle, and reports the first failure of any work that was queued. */
    bool (*finish)(Backend *backend, Error *error);
};
