/* The labels.csv of a folder of pictures: a row for each, with its conditions. Any number of samplers, on any machines,
 * may add to one at the same time. */
#pragma once

#include "core/base/file.h"
#include "core/base/integer.h"
#include "core/base/schema.h"

#define LABELS_FILE "labels.csv"

/* "000012.png" */
Label picture_name(int64_t number);
/* The number of the picture whose name `text` starts with, or -1. */
int64_t picture_number(const char *text);

/* With its newline. */
const char *labels_header(Arena *arena, const Schema *conditions);
/* Whether a file starts with this header. */
bool labels_has_header(const char *path, const void *header);
/* Starts the file, or makes room in it: an earlier one with this header keeps all rows but those of `pictures`. */
bool labels_begin(const char *path, const char *header, Range pictures, Error *error);
bool labels_add(const char *path, const Batch *given, int64_t row, Error *error);
/* After labels_begin, whatever has failed since. */
void labels_end(const char *path);
