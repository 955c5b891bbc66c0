/* Numbered pictures, to be scored: those of a data set as a model sees them, or files at their own sizes. */
#pragma once

#include "data/dataset.h"
#include "data/picture.h"

typedef struct PictureSet PictureSet;

/* Of all the set's shapes. The set must outlast it. */
bool picture_set_of(PictureSet **out, const Dataset *dataset, Error *error);
/* The files that data.kind=images would find at `options->path`. None is read yet. */
bool picture_set_open(PictureSet **out, const DataOptions *options, Error *error);
/* Takes NULL too, and is needed even after a failure. */
void picture_set_close(PictureSet *set);

const char *picture_set_source(const PictureSet *set);
int64_t picture_set_count(const PictureSet *set);
/* A number that changes when any of them does. */
uint64_t picture_set_key(const PictureSet *set);
/* Whether they are best read one at a time, in order. Otherwise any number of threads may read. */
bool picture_set_is_serial(const PictureSet *set);

/* The share of a data set's rows that would have to change class for all classes to be equally common. */
bool picture_set_imbalance(double *out, const PictureSet *set, Error *error);

/* Grey or RGB. A file that cannot be decoded is warned of, and gives a picture without pixels. */
bool picture_set_read(Picture *out, Arena *arena, PictureSet *set, int64_t index, Error *error);
