/* Samples as OpenAI's evaluator reads them: an .npz whose `arr_0` is uint8 [N, H, W, 3]. */
#include "cmd/sample/sink.h"

#include "core/base/integer.h"

#include <archive.h>
#include <archive_entry.h>
#include <inttypes.h>
#include <string.h>

/* In the array's header, where NumPy sees only a comment. */
#define SIGNATURE "# ftrain"

enum { HEADER_BYTES = 128, HEADER_START = 10 };

typedef struct {
    Sink sink;
    NewFile file;
    struct archive *zip;
} NpzSink;

static bool check(const NpzSink *self, bool written, Error *error)
{
    return written || error_system(error, "cannot write %s: %s", self->sink.target,
                                   archive_errno(self->zip) > 0 ? strerror(archive_errno(self->zip))
                                                                : archive_error_string(self->zip));
}

static bool put(const NpzSink *self, const void *bytes, int64_t size, Error *error)
{
    return check(self, archive_write_data(self->zip, bytes, (size_t)size) == size, error);
}

static bool npz_begin(Sink *sink, Error *error)
{
    NpzSink *self = (NpzSink *)sink;
    const int64_t *dim = sink->request.subject.shape.dim, count = sink->request.count;
    if (!folder_create(path_parent(sink->arena, sink->target), error) ||
        !file_create(&self->file, sink->arena, sink->target, error))
        return false;
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, "arr_0.npy");
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, HEADER_BYTES + count * dim[1] * dim[2] * 3);
    self->zip = archive_write_new();
    const bool begun = archive_write_set_format_zip(self->zip) == ARCHIVE_OK &&
                       archive_write_zip_set_compression_store(self->zip) == ARCHIVE_OK &&
                       archive_write_open_fd(self->zip, self->file.descriptor) == ARCHIVE_OK &&
                       archive_write_header(self->zip, entry) == ARCHIVE_OK;
    archive_entry_free(entry);
    const char *fields = text_format(sink->arena,
                                     "{'descr': '|u1', 'fortran_order': False, 'shape': (%" PRId64 ", %" PRId64
                                     ", %" PRId64 ", 3), } " SIGNATURE,
                                     count, dim[1], dim[2]);
    const char *padded = text_format(sink->arena, "%-*s\n", HEADER_BYTES - HEADER_START - 1, fields);
    const uint8_t start[HEADER_START] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - HEADER_START, 0};
    return check(self, begun, error) && put(self, start, HEADER_START, error) &&
           put(self, padded, HEADER_BYTES - HEADER_START, error);
}

static bool npz_write(Sink *sink, const Batch *given, const void *samples, Error *error)
{
    bool written = true;
    for (int64_t i = 0; written && i < given->count; i++) {
        Arena arena = {0};
        const Picture picture = picture_from_row(&arena, &sink->request.subject, samples, i);
        const int64_t area = picture.height * picture.width;
        uint8_t *pixels = ARENA_NEW(&arena, uint8_t, 3 * area);
        for (int64_t at = 0; at < 3 * area; at++)
            pixels[at] = picture.pixels[at % 3 % picture.channels * area + at / 3];
        written = put((NpzSink *)sink, pixels, 3 * area, error);
        arena_free(&arena);
    }
    return written;
}

static bool npz_finish(Sink *sink, Error *error)
{
    NpzSink *self = (NpzSink *)sink;
    return check(self, archive_write_close(self->zip) == ARCHIVE_OK, error) && file_commit(&self->file, error);
}

static void npz_close(Sink *sink)
{
    NpzSink *self = (NpzSink *)sink;
    if (self->zip) {
        /* Otherwise it would fill the rest of the array with zeros. */
        archive_write_fail(self->zip);
        archive_write_free(self->zip);
    }
    file_discard(&self->file);
}

/* Earlier samples can be made again. A data set, or a reference batch with its statistics, cannot. */
static bool holds_samples(const char *path, const void *context)
{
    (void)context;
    enum { NEAR_THE_START = 512 };
    Mapping file;
    Error unreadable;
    const bool holds = file_map(&file, path, &unreadable) && file.size > 0 &&
                       memmem(file.bytes, (size_t)int_min(file.size, NEAR_THE_START), SIGNATURE, strlen(SIGNATURE));
    file_unmap(&file);
    return holds;
}

bool npz_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error)
{
    if (!text_equal(request.subject.name, "images"))
        return error_input(error, "--out %s is for pictures, and this model draws %s; %send it in .safetensors",
                           request.path, request.subject.name,
                           text_equal(request.subject.name, "latents") ? "name their decoder in data.vae, or " : "");
    NpzSink *self = ARENA_NEW(arena, NpzSink, 1);
    self->sink = (Sink){request, arena, npz_begin, npz_write, .finish = npz_finish, npz_close};
    *out = &self->sink;
    return sink_check_target(*out, (OutputFile){.kind = "a file of samples", .is_same_kind = holds_samples}, error);
}
