/* The weights in the pickle that torch.save writes: each a strided view of a storage that lies outside the pickle. */
#pragma once

#include "core/io/pickle.h"
#include "core/io/safetensors.h"

enum { STATE_DICT_MAX_TENSORS = 50000, STATE_DICT_MAX_NAME = 500, STATE_DICT_MAX_DEPTH = 64 };

typedef struct {
    StoredTensor tensor; /* without data; named within its dict */
    const char *key;     /* of that dict within the checkpoint, as in "state.ema."; "" at the top */
    bool is_usual;       /* that dict is the one under "model" or the like, or else the top one */
    const char *problem; /* why it cannot be read, and then nothing below is set; or NULL */
    const char *storage; /* its key */
    /* In elements. The view lies within the storage. */
    int64_t storage_count, offset, stride[SHAPE_MAX_RANK];
} TensorView;

typedef LIST(TensorView) TensorViews;

/* Finds the tensors anywhere in a checkpoint: in dicts, lists and objects, and so in a whole pickled module. */
bool state_dict_find(TensorViews *out, Arena *arena, const Pickled *checkpoint, Error *error);

/* The view's elements in row-major order: within `storage` if they lie so there, and otherwise in the arena. */
const void *view_elements(Arena *arena, const TensorView *view, const uint8_t *storage);
