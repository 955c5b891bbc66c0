/* Chooses a sink by the ending of its path. */
#include "cmd/sample/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool sink_check_target(Sink *sink, OutputFile output, Error *error)
{
    const SinkRequest *request = &sink->request;
    output.flag = "--out";
    output.path = sink->target = request->path;
    return request->is_default || output_check(&sink->target, sink->arena, &request->rule, output, error);
}

/* Of samplers that end together, only one can create a file of each name. */
bool sink_take_name(Sink *sink, Error *error)
{
    SinkRequest *request = &sink->request;
    const char *ending = strrchr(request->path, '.');
    const char *stem = text_format(sink->arena, "%.*s", (int)(ending - request->path), request->path);
    while (request->is_default) {
        path_refresh(stem);
        sink->target = request->path = path_unused(sink->arena, stem, ending);
        const int file = open(request->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file < 0 && errno != EEXIST)
            return error_system(error, "cannot write %s: %s", request->path, strerror(errno));
        request->is_default = file < 0;
        if (file >= 0)
            close(file);
    }
    return true;
}

bool sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error)
{
    const char *path = request.path;
    if (!text_ends_with(path, "/") && path_is_folder(path))
        return error_input(error, "--out %s is a folder; to fill it with pictures, write %s/", path, path);
    if (text_ends_with(path, ".safetensors"))
        return tensor_sink_open(out, arena, request, error);
    if (request.frames)
        return error_input(error, "--trajectory is written as tensors; end --out in .safetensors");
    if (text_ends_with(path, "/"))
        return folder_sink_open(out, arena, request, error);
    if (text_ends_with(path, ".npz"))
        return npz_sink_open(out, arena, request, error);
    if (picture_can_write(path))
        return grid_sink_open(out, arena, request, error);
    return error_input(error, "--out %s must end in .png or .jpg for a grid, / for a folder, .npz or .safetensors",
                       path);
}

bool sink_write_picture(const Sink *sink, Picture picture, const char *path, int64_t first, int64_t count, Error *error)
{
    Arena arena = {0};
    const SinkRequest *request = &sink->request;
    const char *const *captions = request->caption ? request->caption(request->context, &arena, first, count) : NULL;
    const bool written = picture_write_captioned(picture, captions, path, error);
    arena_free(&arena);
    return written;
}
