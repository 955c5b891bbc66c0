/* The captions of picture files: from a text file beside each, from a table, or from a folder's name. */
#pragma once

#include "data/picture_list.h"

/* Each has an item for every picture of the list. */
typedef struct {
    const char **captions; /* as the model is to read them */
    int64_t *repeats;      /* NULL unless a folder's name asks for any */
} FileCaptions;

/* Refuses a picture that is left without one. Marks in `used` those of the list's other files that it has read. */
bool caption_files_read(FileCaptions *out, bool *used, Arena *arena, FileStore *store, const PictureList *list,
                        const DataOptions *options, bool is_quiet, Error *error);
/* For a model that reads no text: only marks the files that have the names of captions. */
void caption_files_mark(bool *used, Arena *arena, const PictureList *list);
