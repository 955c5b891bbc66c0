/* A set for a model that reads text. Opening gives it the columns that the options' `text` names, unless its file has
 * them. They can be read once the caller has filled a cache for each, with a row for every distinct caption. */
#pragma once

#include "data/row_cache.h"

/* What one encoder has made of some texts. */
typedef struct {
    RowCache cache;
    DType dtype;
} EncodedTexts;

enum { MOST_TEXT_COLUMNS = 4 };

/* One for all of a set's shapes. */
typedef struct Captions {
    NameList texts; /* the first is the empty one, and the only one if the file has the columns */
    Schema columns;
    EncodedTexts encoded[MOST_TEXT_COLUMNS]; /* by column; they are closed with the set */
} Captions;

/* NULL for a model that reads no text. */
Captions *dataset_captions(const Dataset *dataset);
/* Of one of that shape's rows; NULL if the set has only encoded text. */
const char *dataset_caption(const Dataset *dataset, int64_t row);

/* Makes a set of some texts, in that order and without pictures. `like` gives the columns. */
Dataset *dataset_of_texts(const Schema *like, NameList texts);

/* ---- For readers ---- */

/* On one line, with single spaces; NULL if there is nothing else. */
const char *caption_tidied(Arena *arena, const char *text);
/* A row's own caption, or else data.caption, or else the last resort; after data.caption_prefix. Any of the three texts
 * may be NULL, and so may the result. */
bool caption_compose(const char **out, Arena *arena, const DataOptions *options, const char *own,
                     const char *class_name, const char *last_resort, Error *error);
