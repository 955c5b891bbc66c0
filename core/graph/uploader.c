/* Fills one piece while the other is sent. */
#include "core/graph/uploader.h"

#include "core/base/integer.h"

#include <string.h>

enum { MOST_PIECE_BYTES = 16 << 20 };

int64_t uploader_bytes(const Backend *backend, int64_t state_bytes)
{
    return backend->asynchronous ? 2 * int_min(MOST_PIECE_BYTES, round_up(state_bytes / 16 + 1, BUFFER_ALIGNMENT)) : 0;
}

bool uploader_open(Uploader *out, Backend *backend, void *memory, int64_t bytes, Error *error)
{
    *out = (Uploader){.backend = backend, .pieces = memory, .piece_bytes = bytes / 2};
    return backend->new_event(backend, &out->sent[0], error) && backend->new_event(backend, &out->sent[1], error);
}

static char *piece_at(const Uploader *uploader, int64_t offset)
{
    return uploader->pieces + uploader->piece * uploader->piece_bytes + offset;
}

bool uploader_flush(Uploader *uploader)
{
    const int64_t bytes = uploader->filled - uploader->queued;
    if (bytes > 0)
        uploader->backend->copy(uploader->backend, STREAM_UPLOAD, uploader->to, piece_at(uploader, uploader->queued),
                                bytes);
    uploader->queued = uploader->filled;
    return bytes > 0;
}

static bool take_other_piece(Uploader *uploader, Error *error)
{
    Backend *backend = uploader->backend;
    uploader_flush(uploader);
    backend->record(backend, STREAM_UPLOAD, uploader->sent[uploader->piece]);
    uploader->piece ^= 1;
    uploader->queued = uploader->filled = 0;
    return backend->await(backend, uploader->sent[uploader->piece], error);
}

bool uploader_put(Uploader *uploader, void *to, const void *from, int64_t bytes, Error *error)
{
    if (uploader->piece_bytes == 0) {
        uploader->backend->copy(uploader->backend, STREAM_UPLOAD, to, from, bytes);
        return true;
    }
    for (int64_t done = 0; done < bytes;) {
        if (uploader->filled == uploader->piece_bytes && !take_other_piece(uploader, error))
            return false;
        const int64_t waiting = uploader->filled - uploader->queued;
        if (waiting == 0 || uploader->to + waiting != (char *)to + done) {
            uploader_flush(uploader);
            uploader->to = (char *)to + done;
        }
        const int64_t some = int_min(bytes - done, uploader->piece_bytes - uploader->filled);
        memcpy(piece_at(uploader, uploader->filled), (const char *)from + done, (size_t)some);
        uploader->filled += some;
        done += some;
    }
    return true;
}
