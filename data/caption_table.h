/* A table of captions: Hugging Face's metadata.jsonl or metadata.csv, with `file_name` and `text`, or kohya's, with
 * `image_path` and `caption`. */
#pragma once

#include "core/base/file.h"

typedef struct {
    const char *file, *caption; /* as they are written; the caption may be empty */
} CaptionRow;

typedef LIST(CaptionRow) CaptionRows;

/* By a file's name, in any case. */
bool is_caption_table(const char *name);
/* Takes any bytes. The rows live in the arena. An error names the line, and the caller the file. */
bool caption_table_parse(CaptionRows *out, Arena *arena, Mapping file, const char *name, Error *error);
/* A file of one caption, or of nothing. */
bool caption_file_parse(const char **out, Arena *arena, Mapping file, Error *error);
