/* The rule by which a column is read from a file. The data has rules for the usual names, and a model may add its own.
 */
#pragma once

#include "core/base/schema.h"

/* What one sample's part is. Axes of length 1 are added or dropped to make it so. */
typedef enum {
    COLUMN_ANY,    /* of any shape */
    COLUMN_SCALAR, /* [] */
    COLUMN_VECTOR, /* [D] */
    COLUMN_GRID,   /* [H, W], or [tokens, D] */
    COLUMN_IMAGE,  /* [C, H, W] */
} ColumnForm;

typedef struct ColumnSpec ColumnSpec;

/* A table of these ends with a row of zeros. */
struct ColumnSpec {
    const char *name;
    DType dtype; /* in which it reaches the model, whatever the file stores: F32, BF16 or I32 */
    ColumnForm form;
    const char *stored_as; /* for the refusal of another shape; NULL names the form's */
};

enum { MOST_OWN_COLUMNS = 7 };

/* As many of the last axes of `shape` as the form has. */
static inline Shape column_form_shape(ColumnForm form, Shape shape)
{
    const int64_t rank = form == COLUMN_SCALAR ? 0 : form == COLUMN_VECTOR ? 1 : form == COLUMN_GRID ? 2 : shape.rank;
    while (shape.rank > rank)
        shape = shape_tail(shape);
    return shape;
}
