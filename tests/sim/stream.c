/* Streams, events and graphs. A stream is a queue whose work runs as late as it may, when the host or another stream
 * waits for it; but the one of a backend's streams that SIM_EAGER numbers runs its work at once. */
#include "core/graph/backend.h"
#include "tests/sim/memory.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STREAMS = 64 };

/* The point in a stream after its first `count` items. */
struct CUevent_st {
    cudaStream_t stream;
    int64_t count;
};

typedef struct Item {
    struct Item *next;
    struct CUevent_st after;
    void (*run)(const void *data); /* a wait has neither this nor `advance` */
    SimAdvance *advance;
    SimScope scope;
    size_t bytes;
    max_align_t data[];
} Item;

/* A graph that can be launched is a copy of one. */
struct CUgraph_st {
    Item *first, *last;
};

struct CUstream_st {
    bool live, eager;
    cudaGraph_t capture; /* that its work goes to instead; or NULL */
    Item *first, *last;
    int64_t queued, done;
};

static struct CUstream_st streams[MAX_STREAMS];

static void check_live(const struct CUstream_st *stream)
{
    if ((uintptr_t)stream - (uintptr_t)streams >= sizeof streams)
        sim_fail("work must name a stream of its own: the default streams are not simulated");
    if (!stream->live)
        sim_fail("a stream is used after it was destroyed");
}

static struct CUevent_st end_of(cudaStream_t stream)
{
    check_live(stream);
    if (stream->capture)
        sim_fail("a stream is waited for, or has an event recorded, while it is captured");
    return (struct CUevent_st){stream, stream->queued};
}

static bool is_reached(struct CUevent_st point)
{
    return !point.stream || point.stream->done >= point.count;
}

/* Returns false where it comes to work that is still waiting for other ranks. */
static bool run_items(struct CUevent_st point, bool host_blocks)
{
    while (!is_reached(point)) {
        Item *item = point.stream->first;
        assert(item);
        if (!run_items(item->after, host_blocks))
            return false;
        sim_scope = item->scope;
        if (item->run)
            item->run(item->data);
        if (item->advance && !item->advance(item->data, host_blocks))
            return false;
        point.stream->first = item->next;
        point.stream->done++;
        free(item);
    }
    return true;
}

static void reach(struct CUevent_st point, bool host_blocks)
{
    if (is_reached(point))
        return;
    const SimScope hosts = sim_scope;
    sim_memory_open(true);
    run_items(point, host_blocks);
    sim_memory_open(false);
    sim_scope = hosts;
}

static void link_copy(Item **first, Item **last, const Item *header, const void *data)
{
    Item *item = malloc(sizeof *item + header->bytes);
    if (!item)
        sim_fail("the host has no room for more queued work");
    *item = *header;
    item->next = NULL;
    memcpy(item->data, data, header->bytes);
    *(*first ? &(*last)->next : first) = item;
    *last = item;
}

static bool ends_step(const Item *item)
{
    return item->scope.op && strcmp(item->scope.op, "control") == 0;
}

static void append(cudaStream_t stream, const Item *header, const void *data)
{
    check_live(stream);
    if (stream->capture) {
        if (!header->run)
            sim_fail("waits and collectives are not simulated in a capture");
        link_copy(&stream->capture->first, &stream->capture->last, header, data);
        return;
    }
    link_copy(&stream->first, &stream->last, header, data);
    stream->queued++;
    if (ends_step(header) && sim_setting("SIM_SHOW_STEPS", 0)) {
        int steps = 0;
        for (const Item *item = stream->first; item; item = item->next)
            steps += ends_step(item);
        fprintf(stderr, "simulator: steps under way: %d\n", steps);
    }
    if (stream->eager && (header->run || header->advance))
        reach(end_of(stream), false);
}

void sim_enqueue(cudaStream_t stream, void (*run)(const void *data), const void *data, size_t bytes)
{
    append(stream, &(Item){.run = run, .scope = sim_scope, .bytes = bytes}, data);
}

void sim_enqueue_shared(cudaStream_t stream, SimAdvance *advance, const void *data, size_t bytes)
{
    append(stream, &(Item){.advance = advance, .scope = sim_scope, .bytes = bytes}, data);
}

bool sim_is_captured(cudaStream_t stream)
{
    return stream->capture != NULL;
}

void sim_drain(void)
{
    for (cudaStream_t stream = streams; stream < streams + MAX_STREAMS; stream++)
        if (stream->live)
            reach(end_of(stream), true);
}

static cudaError_t synchronize(struct CUevent_st point)
{
    reach(point, true);
    return sim_call_fails() ? sim_status(cudaErrorUnknown) : cudaSuccess;
}

/* A host that polls must see progress. */
static cudaError_t query(struct CUevent_st point)
{
    reach(point, false);
    return is_reached(point) ? synchronize(point) : sim_status(cudaErrorNotReady);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        sim_fail("only non-blocking streams are simulated");
    if (sim_call_fails())
        return sim_status(cudaErrorUnknown);
    int number = 0;
    while (number < MAX_STREAMS && streams[number].live)
        number++;
    if (number == MAX_STREAMS)
        sim_fail("%d streams are open, which must be a leak", MAX_STREAMS);
    *out = &streams[number];
    (*out)->live = true;
    (*out)->eager = number % STREAM_COUNT == sim_setting("SIM_EAGER", -1);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority)
{
    (void)priority;
    return cudaStreamCreateWithFlags(out, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    reach(end_of(stream), true);
    stream->live = false;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return synchronize(end_of(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return query(end_of(stream));
}

cudaError_t cudaDeviceSynchronize(void)
{
    sim_drain();
    return synchronize((struct CUevent_st){0});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags)
{
    (void)flags;
    if (sim_call_fails())
        return sim_status(cudaErrorUnknown);
    *out = calloc(1, sizeof **out);
    return *out ? cudaSuccess : sim_status(cudaErrorMemoryAllocation);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    if (!event)
        return sim_status(cudaErrorInvalidResourceHandle);
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (sim_call_fails())
        return sim_status(cudaErrorUnknown);
    *event = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    if (flags != cudaEventWaitDefault)
        sim_fail("cudaStreamWaitEvent's flags %#x are not simulated", flags);
    if (sim_call_fails())
        return sim_status(cudaErrorUnknown);
    append(stream, &(Item){.after = *event}, "");
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return synchronize(*event);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return query(*event);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    (void)end_of(stream);
    if (mode != cudaStreamCaptureModeThreadLocal)
        sim_fail("only a capture that is confined to its thread is simulated");
    stream->capture = calloc(1, sizeof *stream->capture);
    return stream->capture ? cudaSuccess : sim_status(cudaErrorMemoryAllocation);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    while (graph->first) {
        Item *item = graph->first;
        graph->first = item->next;
        free(item);
    }
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out)
{
    if (!stream->capture)
        sim_fail("a capture is ended that was not begun");
    *out = stream->capture;
    stream->capture = NULL;
    if (sim_setting("SIM_SPOILED_CAPTURES", 0) == 0)
        return cudaSuccess;
    cudaGraphDestroy(*out);
    *out = NULL;
    return sim_status(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags)
{
    if (flags != 0)
        sim_fail("a graph's flags %#llx are not simulated", flags);
    cudaGraph_t copy = calloc(1, sizeof *copy);
    for (const Item *item = graph->first; copy && item; item = item->next)
        link_copy(&copy->first, &copy->last, item, item->data);
    *out = (cudaGraphExec_t)copy;
    return copy ? cudaSuccess : sim_status(cudaErrorMemoryAllocation);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream)
{
    (void)end_of(stream);
    return graph ? cudaSuccess : sim_status(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph)
{
    return cudaGraphDestroy((cudaGraph_t)graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    if (sim_call_fails())
        return sim_status(cudaErrorUnknown);
    int count = 0;
    for (const Item *item = ((cudaGraph_t)graph)->first; item; item = item->next, count++)
        append(stream, item, item->data);
    if (sim_setting("SIM_SHOW_GRAPHS", 0))
        fprintf(stderr, "simulator: a graph of %d kernels\n", count);
    return cudaSuccess;
}
