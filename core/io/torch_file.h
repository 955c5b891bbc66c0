/* The files that torch.save writes: a zip that holds a pickle, and each storage's bytes beside it. Nothing in one is
 * ever run. Only the storages that are asked for are read, one at a time, and each is compared with its checksum. */
#pragma once

#include "core/io/state_dict.h"

/* For one thread at a time. */
typedef struct {
    Arena arena;
    const char *path;
    TensorViews views;
    struct zip *zip;
    const char *folder; /* in the zip, with its slash */
    /* What was read last, since the next view may well be of the same storage. */
    Arena held, gathered;
    const char *held_key;
    Mapping held_bytes;
} TorchFile;

/* By its first bytes, since .pt, .pth, .ckpt and .bin are all in use. */
bool is_torch_file(const char *path);

/* Errors name the file. On failure there is nothing to close. */
bool torch_file_open(TorchFile *out, const char *path, Error *error);
/* The elements of one of the file's views, in row-major order. They last until the next call. */
bool torch_file_read(const void **out, TorchFile *file, const TensorView *view, Error *error);
/* Gives back the memory of what was read last. */
void torch_file_forget(TorchFile *file);
/* Does nothing to one that is zeroed or already closed. */
void torch_file_close(TorchFile *file);
