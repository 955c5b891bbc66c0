/* Copies to a device by way of two pieces of the backend's own host memory, which is pinned. One travels while the
 * caller reads on and fills the other, and bytes that are neighbours on the device travel in one copy. */
#pragma once

#include "core/graph/backend.h"

typedef struct {
    Backend *backend;
    char *pieces;
    int64_t piece_bytes;
    Event *sent[2];         /* all that each piece held */
    int piece;              /* the one being filled */
    int64_t queued, filled; /* bytes of that */
    char *to;               /* where those between the two belong */
} Uploader;

/* The host memory to give it, for a state of so many bytes. 0 for a backend whose copies are as quick without. */
int64_t uploader_bytes(const Backend *backend, int64_t state_bytes);
bool uploader_open(Uploader *out, Backend *backend, void *memory, int64_t bytes, Error *error);
/* `from` is the caller's again when this returns. */
bool uploader_put(Uploader *uploader, void *to, const void *from, int64_t bytes, Error *error);
/* Queues all that has been put, on the upload stream. Returns whether anything was left to. */
bool uploader_flush(Uploader *uploader);
