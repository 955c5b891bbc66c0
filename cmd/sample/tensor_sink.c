/* Samples, and their trajectories, as a safetensors file in the scale of the training data. */
#include "cmd/sample/sink.h"

#include "core/io/safetensors.h"

enum { TENSOR_SAMPLES, TENSOR_TRAJECTORY };

typedef struct {
    Sink sink;
    SafetensorsWriter writer;
    float *scaled; /* one sample */
} TensorSink;

static bool tensor_begin(Sink *sink, Error *error)
{
    const SinkRequest *request = &sink->request;
    const Shape shape = shape_prepend(request->count, request->subject.shape);
    const StoredTensor tensors[] = {
        [TENSOR_SAMPLES] = {"samples", request->subject.dtype, shape, NULL},
        [TENSOR_TRAJECTORY] = {"trajectory", request->subject.dtype, shape_prepend(request->frames, shape), NULL}};
    const Contents contents = {.tensors = tensors, .count = request->frames ? 2 : 1};
    return folder_create(path_parent(sink->arena, request->path), error) &&
           safetensors_create(&((TensorSink *)sink)->writer, sink->target, contents, error);
}

static bool write_rows(TensorSink *self, int tensor, int64_t frame, const Batch *given, const void *samples,
                       Error *error)
{
    const SinkRequest *request = &self->sink.request;
    const int64_t size = shape_count(request->subject.shape);
    const int64_t first_row = frame * request->count + given->first - request->first;
    if (request->subject.dtype == DTYPE_I32)
        return safetensors_write(&self->writer, tensor, first_row * size, given->count * size, samples, error);
    const float *reals = samples;
    for (int64_t row = 0; row < given->count; row++) {
        for (int64_t i = 0; i < size; i++)
            self->scaled[i] = (float)(reals[row * size + i] * request->subject.scale + request->subject.shift);
        if (!safetensors_write(&self->writer, tensor, (first_row + row) * size, size, self->scaled, error))
            return false;
    }
    return true;
}

static bool tensor_write(Sink *sink, const Batch *given, const void *samples, Error *error)
{
    return write_rows((TensorSink *)sink, TENSOR_SAMPLES, 0, given, samples, error);
}

static bool tensor_write_frame(Sink *sink, const Batch *given, int64_t frame, const void *samples, Error *error)
{
    return write_rows((TensorSink *)sink, TENSOR_TRAJECTORY, frame, given, samples, error);
}

static bool tensor_finish(Sink *sink, Error *error)
{
    SafetensorsWriter *writer = &((TensorSink *)sink)->writer;
    if (!sink_take_name(sink, error))
        return false;
    writer->file.path = sink->target;
    return safetensors_commit(writer, error);
}

static void tensor_close(Sink *sink)
{
    safetensors_discard(&((TensorSink *)sink)->writer);
}

/* Earlier samples can be made again. Weights and data sets, which have the same ending, cannot. */
static bool holds_samples(const char *path, const void *context)
{
    (void)context;
    Safetensors file;
    Error unreadable;
    const bool holds = safetensors_open(&file, path, &unreadable) && safetensors_find(&file, "samples") &&
                       file.contents.count == 1 + (safetensors_find(&file, "trajectory") != NULL);
    safetensors_close(&file);
    return holds;
}

bool tensor_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error)
{
    TensorSink *self = ARENA_NEW(arena, TensorSink, 1);
    self->sink =
        (Sink){request, arena, tensor_begin, tensor_write, tensor_write_frame, tensor_finish, .close = tensor_close};
    self->scaled = ARENA_NEW(arena, float, shape_count(request.subject.shape));
    *out = &self->sink;
    return sink_check_target(*out, (OutputFile){.kind = "a file of samples", .is_same_kind = holds_samples}, error);
}
