/* Safetensors files: eight bytes of header length, a JSON header, then every tensor's elements, row-major.
 * Reading maps the file, so a tensor costs nothing until it is touched. Writing fixes the header first, so the
 * elements may then come in pieces of any size and in any order. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/file.h"
#include "core/base/shape.h"

typedef struct {
    const char *name;
    DType dtype;
    Shape shape;
    const void *data; /* in a file it may be misaligned: read it with memcpy, dtype_get or dtype_to_floats */
} StoredTensor;

typedef struct {
    const char *key, *value;
} Metadatum;

/* What a file holds. */
typedef struct {
    const StoredTensor *tensors;
    int64_t count;
    const Metadatum *metadata;
    int64_t metadata_count;
} Contents;

int64_t stored_bytes(const StoredTensor *tensor);

/* An open file. All that it points to lasts until it is closed. Any number of threads may read it. */
typedef struct {
    const char *path;
    Contents contents; /* tensors in byte order of their names */
    Contents unread; /* those of a type that has no DType, such as fp4, each as its bytes; with that type as metadata */
    Mapping mapping;
    Arena arena;
} Safetensors;

/* Checks the whole header against the file's size. Errors name the file. On failure there is nothing to close. */
bool safetensors_open(Safetensors *out, const char *path, Error *error);
/* The same, but it puts a tensor of an unknown type in `unread`, where that one refuses the file. */
bool safetensors_open_any(Safetensors *out, const char *path, Error *error);
/* Why an unread tensor is so. */
const char *safetensors_problem(Arena *arena, const Safetensors *file, int64_t unread);
/* Does nothing to one that is zeroed or already closed. */
void safetensors_close(Safetensors *file);
/* Both give NULL if there is none. */
const StoredTensor *safetensors_find(const Safetensors *file, const char *name);
const char *safetensors_metadata(const Safetensors *file, const char *key);

/* A file being written. It appears under its name only when committed. The same contents give the same bytes. */
typedef struct {
    NewFile file;
    struct TensorPlace *places;
    int64_t count;
    const char *header;
    int64_t body, size; /* where the header ends, and where the file does */
    Arena arena;
} SafetensorsWriter;

/* Writes the header. Names are distinct, `data` is ignored, and `contents` need not outlive the call.
 * On failure there is nothing to discard. */
bool safetensors_create(SafetensorsWriter *out, const char *path, Contents contents, Error *error);
/* Only works out the header and the places, for a file that is written in another way. Discard it afterwards. */
bool safetensors_lay_out(SafetensorsWriter *out, const char *path, Contents contents, Error *error);
/* Where in the file an element of tensor number `index` lies. */
int64_t safetensors_offset(const SafetensorsWriter *writer, int64_t index, int64_t element);
/* Writes elements [first, first + count) of tensor number `index` in the contents, from `elements`, which have that
 * tensor's type. */
bool safetensors_write(const SafetensorsWriter *writer, int64_t index, int64_t first, int64_t count,
                       const void *elements, Error *error);
/* Once every element is written. It releases the writer, whether it succeeds or not. */
bool safetensors_commit(SafetensorsWriter *writer, Error *error);
/* Drops an unfinished file. Does nothing to a writer that is zeroed or committed. */
void safetensors_discard(SafetensorsWriter *writer);

/* Creates, writes each tensor's `data`, and commits. */
bool safetensors_save(const char *path, Contents contents, Error *error);
