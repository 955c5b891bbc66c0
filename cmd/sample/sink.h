/* Where samples go: a grid, a folder of pictures, an .npz or a tensor file, by the ending of the path. Each has its own
 * file in this folder. Only the grid holds samples in memory. */
#pragma once

#include "cmd/common/outputs.h"
#include "data/picture.h"

typedef struct {
    const char *path;
    bool is_default;          /* nobody chose the path, so it gains a number if that is needed to replace nothing */
    Column subject;           /* what samples are like */
    const Schema *conditions; /* of the batches that they are given */
    int64_t first, count;     /* the samples' numbers */
    int64_t period;           /* of their classes, or 0 */
    int64_t frames;           /* points in each one's trajectory, or 0 */
    OutputRule rule;
    /* May be NULL. Gives what picture_write_captioned takes, for a picture of some of the samples. */
    const char *const *(*caption)(const void *context, Arena *arena, int64_t first, int64_t count);
    /* May be NULL. Gives one sample's value of each of labels_settings. */
    const char *const *(*cells)(const void *context, Arena *arena, int64_t number);
    const void *context;
} SinkRequest;

typedef struct Sink Sink;

/* Samples have the subject's type and the model's scale, and come in order. */
struct Sink {
    SinkRequest request;
    Arena *arena;
    /* Until this is called, nothing on disk has changed. */
    bool (*begin)(Sink *sink, Error *error);
    bool (*write)(Sink *sink, const Batch *given, const void *samples, Error *error);
    /* NULL where a trajectory cannot be stored. */
    bool (*write_frame)(Sink *sink, const Batch *given, int64_t frame, const void *samples, Error *error);
    bool (*finish)(Sink *sink, Error *error);
    /* At any stage. NULL if there is nothing to release. */
    void (*close)(Sink *sink);
    const char *target; /* of a sink that writes one file */
};

/* Checks the request, by its rule too. The sink lives in `arena`. Its path is final once it has finished. */
bool sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error);

/* ---- For sink.c, and for the sinks ---- */

/* For a sink that writes one file: finds its target when it opens; and takes that name when it is about to finish. */
bool sink_check_target(Sink *sink, OutputFile output, Error *error);
bool sink_take_name(Sink *sink, Error *error);
bool sink_write_picture(const Sink *sink, Picture picture, const char *path, int64_t first, int64_t count,
                        Error *error);
bool grid_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error);
bool folder_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error);
bool npz_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error);
bool tensor_sink_open(Sink **out, Arena *arena, SinkRequest request, Error *error);
