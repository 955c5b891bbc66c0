/* The labels.csv of a folder of pictures: a row for each, with its conditions and then how it was drawn. Any number of
 * samplers, on any machines, may add to one at the same time. */
#pragma once

#include "core/base/file.h"
#include "core/base/integer.h"
#include "core/base/schema.h"

#define LABELS_FILE "labels.csv"

/* "000012.png" */
Label picture_name(int64_t number);
/* The number of the picture whose name `text` starts with, or -1. */
int64_t picture_number(const char *text);

/* The columns after the conditions. They are the same for every model, so that several may share a folder. */
enum { LABELS_SETTINGS = 8 };
extern const char *const labels_settings[LABELS_SETTINGS];

/* Each ends with its newline. They are equal for pictures that were not sampled. */
typedef struct {
    const char *whole;
    const char *conditions; /* without the settings, as earlier releases wrote it */
} LabelsHeader;

LabelsHeader labels_header(Arena *arena, const Schema *conditions, bool has_settings);
/* Whether a file starts with either form of this LabelsHeader. */
bool labels_has_header(const char *path, const void *header);
/* Starts the file, or makes room in it: an earlier one with this header keeps all rows but those of `pictures`. */
bool labels_begin(const char *path, const LabelsHeader *header, Range pictures, Error *error);
/* `settings` may be NULL. */
bool labels_add(const char *path, const Batch *given, int64_t row, const char *const *settings, Error *error);
/* After labels_begin, whatever has failed since. */
void labels_end(const char *path);
