/* The files that weights are read from, checked against a model. */
#pragma once

#include "core/graph/component.h"
#include "core/io/torch_file.h"

/* Where weights come from. A parameter that no file supplies is drawn from the seed. */
typedef struct {
    const char *path;        /* a safetensors file, the index of several, a torch.save file, or NULL */
    const char *const *skip; /* globs for parameters that start fresh, and for tensors of the file to pass over */
    int64_t skip_count;
    uint64_t seed;
    /* These two are for a file that another program may have written. */
    const char *const *unused; /* globs for more tensors to pass over, then NULL; or NULL */
    bool adds_null_rows;       /* a table with `null_row` may be one row short, and that row is then drawn */
    const char *prefix;        /* that the file's names may have; NULL for none */
    const char *remedy;        /* for a file that does not fit; NULL gives that for fine-tuning */
    /* Whose parameters it has, under their names without the component's prefix. NULL for all that are not of a frozen
     * component, as a checkpoint has. */
    const Component *component;
    const char *const *only; /* if there are any of these globs, no other parameter is loaded */
    int64_t only_count;
} WeightSource;

/* A parameter's name in the source, or NULL if it is not one of those. */
const char *weight_source_name(const WeightSource *source, const Parameter *parameter);
/* Whether it is one of those, and `only` does not leave it out. */
bool weight_source_loads(const WeightSource *source, const Parameter *parameter);

/* Refuses a file with a missing, extra or misshapen tensor. It needs no device, so it can come before any work. */
bool weights_check(const Parameters *parameters, const WeightSource *source, Error *error);

typedef struct {
    const char *name, *path; /* as the model would name it; of its file */
    const StoredTensor *tensor;
    const TensorView *view; /* where its data is, in a torch.save file */
} WeightEntry;

typedef struct {
    Arena arena;
    const WeightSource *source;
    LIST(Safetensors) shards;
    TorchFile torch;
    LIST(WeightEntry) entries; /* in byte order of their names */
    StoredTensor read;
} WeightFiles;

/* Opens and checks. With no path there are no files. Close them even after a failure. */
bool weight_files_open(WeightFiles *out, const Parameters *parameters, const WeightSource *source, Error *error);
/* Gives NULL for a parameter that is to be drawn. The tensor lasts until the next call. */
bool weight_files_read(const StoredTensor **out, WeightFiles *files, const char *name, Error *error);
/* Gives back the memory of what has been read. */
void weight_files_forget(const WeightFiles *files);
void weight_files_close(WeightFiles *files);

/* Refuses a tensor that is not real numbers in this shape. */
bool weight_check(const char *path, const StoredTensor *tensor, Shape shape, Error *error);
