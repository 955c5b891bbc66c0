/* NumPy's files: an .npy, which is one array, or an .npz, which is a zip of them. Nothing in one is unpickled. */
#pragma once

#include "core/io/safetensors.h"

enum { NPY_MAX_ARRAYS = 1000 };

typedef struct {
    StoredTensor tensor; /* named as its file is, without the ending; it has no data until it is loaded */
    const char *path;
    const char *descr;   /* NumPy's word for its type, which is all there is to go by if `tensor` has none */
    int64_t member;      /* its place in an .npz */
    int64_t header_size; /* before its elements */
    int64_t offset;      /* of those in the file, if they lie there just as a tensor has them; otherwise -1 */
    bool is_big_endian, is_column_major;
    bool is_text; /* then the tensor has one more axis, for the characters */
} NpyArray;

typedef LIST(NpyArray) NpyArrays;

/* By its first bytes. Any zip passes. */
bool is_numpy_file(const char *path);
/* Appends the arrays of one file, from their headers. Errors name it. */
bool npy_list(NpyArrays *out, Arena *arena, const char *path, Error *error);
/* Puts the elements of an array of numbers in the arena, row-major and little-endian. */
bool npy_load(NpyArray *array, Arena *arena, Error *error);
