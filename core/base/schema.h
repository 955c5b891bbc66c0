/* What a data set holds, as a model sees it. Readers describe themselves this way, models are built against it, and a
 * checkpoint records it, so that sampling needs no data. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/shape.h"

enum { SCHEMA_MAX_COLUMNS = 17 };

/* A column reaches the model in a type that its name fixes, whatever the file stores:
 *   images                            U8 or F32, [C, H, W]; U8 is mapped to [-1, 1] on the device
 *   labels, indices                   I32; a label has rank 0
 *   latents, cond, noise, t, ...      F32; `t` has rank 0
 * A model's own columns have the types that it declares: see column.h. */
typedef struct {
    const char *name;
    DType dtype;
    Shape shape;         /* of one sample */
    double scale, shift; /* the number in the file is the model's times `scale`, plus `shift` */
    int64_t limit;       /* of I32: a model sets it, and reading refuses a value that is not below it; 0 allows any */
} Column;

typedef struct {
    const char *source; /* the file or folder, for messages */
    Column columns[SCHEMA_MAX_COLUMNS];
    int column_count;
    int64_t classes; /* the highest label plus one; 0 without labels */
    /* A name for each class, or for each attribute in `cond`; NULL where the data has none. */
    const char *const *class_names, *const *attribute_names;
} Schema;

/* -1 if there is no such column. */
int schema_index(const Schema *schema, const char *name);
/* NULL if there is no such column. */
const Column *schema_find(const Schema *schema, const char *name);
/* A copy with only the named columns, in that order. A name that is NULL, or is no column, is passed over. */
Schema schema_select(const Schema *schema, const char *const *names, int count);
/* Of one sample. */
int64_t column_bytes(const Column *column);

/* Consecutive samples of a stream, in host memory. */
typedef struct {
    const Schema *schema;
    int64_t first;                     /* the number of the first sample in the stream, which keys its random draws */
    int64_t count;                     /* samples */
    void *columns[SCHEMA_MAX_COLUMNS]; /* dense, in the schema's order */
    int64_t shape;                     /* which of the data's shapes they have; most data has one */
} Batch;

/* Room for `count` samples. */
Batch batch_new(Arena *arena, const Schema *schema, int64_t count);
