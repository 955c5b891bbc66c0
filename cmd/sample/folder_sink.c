/* Samples as a folder of numbered pictures, with their conditions in labels.csv. Both are written as they come. */
#include "cmd/sample/labels.h"
#include "cmd/sample/sink.h"

typedef struct {
    Sink sink;
    const char *labels;
    LabelsHeader header;
    bool begun;
} FolderSink;

static Range numbers_of(const SinkRequest *request)
{
    return (Range){request->first, request->first + request->count};
}

static bool folder_begin(Sink *sink, Error *error)
{
    FolderSink *self = (FolderSink *)sink;
    self->begun = folder_create(sink->request.path, error);
    return self->begun && labels_begin(self->labels, &self->header, numbers_of(&sink->request), error);
}

static bool folder_write(Sink *sink, const Batch *given, const void *samples, Error *error)
{
    const SinkRequest *request = &sink->request;
    bool written = true;
    for (int64_t row = 0; written && row < given->count; row++) {
        Arena arena = {0};
        written =
            sink_write_picture(sink, picture_from_row(&arena, &request->subject, samples, row),
                               path_join(&arena, request->path, picture_name(given->first + row).text),
                               given->first + row, 1, error) &&
            labels_add(((FolderSink *)sink)->labels, given, row,
                       request->cells ? request->cells(request->context, &arena, given->first + row) : NULL, error);
        arena_free(&arena);
    }
    return written;
}

static bool folder_finish(Sink *sink, Error *error)
{
    (void)sink, (void)error;
    return true;
}

static void folder_close(Sink *sink)
{
    const FolderSink *self = (FolderSink *)sink;
    if (self->begun)
        labels_end(self->labels);
}

/* Hours of sampling may lie behind a folder's pictures, so even ftrain's own are replaced only by force. */
static bool check_pictures(const SinkRequest *request, Error *error)
{
    Arena arena = {0};
    NameList names;
    Error no_folder;
    folder_list(&names, &arena, path_resolve(&arena, request->path), &no_folder);
    const Range numbers = numbers_of(request);
    bool clear = true;
    for (int64_t i = 0; clear && i < names.count; i++) {
        const int64_t number = picture_number(names.items[i]);
        const char *unused = NULL;
        if (number >= numbers.begin && number < numbers.end)
            clear = output_check(
                &unused, &arena, &request->rule,
                (OutputFile){"--out", .path = path_join(&arena, request->path, picture_name(number).text)}, error);
    }
    arena_free(&arena);
    return clear;
}

bool folder_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error)
{
    FolderSink *self = ARENA_NEW(arena, FolderSink, 1);
    self->sink = (Sink){request, arena, folder_begin, folder_write, .finish = folder_finish, .close = folder_close};
    self->header = labels_header(arena, request.conditions, request.cells);
    const OutputFile labels = {"--out", path_join(arena, request.path, LABELS_FILE), "a list with the same columns",
                               labels_has_header, &self->header};
    path_refresh(request.path);
    if (!check_pictures(&request, error) || !output_check(&self->labels, arena, &request.rule, labels, error))
        return false;
    *out = &self->sink;
    return true;
}
