/* The files that weights are read from, checked against a model. */
#pragma once

#include "core/graph/component.h"
#include "core/io/torch_file.h"

/* Where weights come from. A parameter that no file supplies is drawn from the seed. */
typedef struct WeightSource {
    const char *path;        /* a safetensors or torch.save file, shards of those or their index, or NULL */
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
    /* The key or prefix that holds the weights, or "." for none; NULL finds it. And the setting that gives it, if any.
     */
    const char *key, *key_setting;
    const Lora *lora; /* if it has that one's parameters and no others; the path is then a LoRA file */
} WeightSource;

/* A parameter's name in the source, or NULL if it is not one of those. */
const char *weight_source_name(const WeightSource *source, const Parameter *parameter);
/* Whether it is one of those, and `only` does not leave it out. */
bool weight_source_loads(const WeightSource *source, const Parameter *parameter);

/* Refuses a file with a missing, extra or misshapen tensor. It needs no device, so it can come before any work. */
bool weights_check(const Parameters *parameters, const WeightSource *source, Error *error);

typedef struct {
    const char *name, *path; /* of its file */
    const StoredTensor *tensor;
    const char *problem; /* why it cannot be read, or NULL */
    /* Where its data is, in a torch.save file. */
    TorchFile *torch;
    const TensorView *view;
    /* See weight_unpack.h. */
    int64_t first;     /* of the file's tensor, if this is only some of its rows */
    bool swaps_halves; /* of those rows */
    float scale;       /* multiplies it, unless it is 0 */
} WeightEntry;

/* The weights are the tensor's elements times the scale. */
typedef struct {
    const StoredTensor *tensor;
    float scale;
} ScaledTensor;

typedef struct {
    Arena arena;
    const WeightSource *source;
    LIST(Safetensors) shards;
    LIST(TorchFile *) torches;
    LIST(WeightEntry) stored;  /* all of the files' tensors, each under its whole name, with any keys before it */
    LIST(WeightEntry) entries; /* those that are taken, as the model would name them, in byte order */
    const char *prefix;        /* that they are taken from under, with its dot or the like */
    NameList rivals;           /* other prefixes that would fit */
    int64_t score;             /* higher, the nearer the files come to fitting */
    StoredTensor read;
    Arena reading; /* for its elements */
} WeightFiles;

/* Opens the files, finds the tensors that fit the model under whatever key or prefix, and checks them. Those at the
 * top, or under "model" or the like, come first. With no path there are no files. Close them even after a failure. */
bool weight_files_open(WeightFiles *out, const Parameters *parameters, const WeightSource *source, Error *error);
/* Only fills in `stored`, for a look at files before there is a model. */
bool weight_files_list(WeightFiles *out, const char *path, Error *error);
/* Says which tensors were taken, if there was any choice. */
void weight_files_describe(WeightFiles *files);
/* Of those that are taken; or NULL. */
const WeightEntry *weight_files_find(const WeightFiles *files, const char *name);
/* Gives no tensor for a parameter that is to be drawn. It lasts until the next call. */
bool weight_files_read(ScaledTensor *out, WeightFiles *files, const char *name, Error *error);
/* The same for any of their entries, or for NULL. */
bool weight_entry_read(ScaledTensor *out, WeightFiles *files, const WeightEntry *entry, Error *error);
/* `count` of the weights, from number `first` on. */
void scaled_to_floats(float *out, ScaledTensor weights, int64_t first, int64_t count);
/* The same for a parameter, which is drawn from the seed as far as the tensor, or the lack of one, leaves it. */
void parameter_to_floats(float *out, const Parameter *parameter, ScaledTensor weights, uint64_t seed, Range elements);
/* Gives back the memory of what has been read. */
void weight_files_forget(const WeightFiles *files);
void weight_files_close(WeightFiles *files);

/* Refuses a tensor that is not real numbers in this shape. */
bool weight_check(const char *path, const StoredTensor *tensor, Shape shape, Error *error);
