/* Sets of pictures that are one pixel of grey, so that a row is known by its shade. */
#pragma once

#include "tests/support/data.h"

/* Trains a classifier on the folder "photos", in runs/a if it is saved as a.yaml. */
#define PHOTOS_CONFIG                                                                                                  \
    "run: {threads: 1, device: cpu}\n"                                                                                 \
    "model: {kind: logistic, relu: false}\n"                                                                           \
    "data: {kind: images, path: photos, size: 2}\n"                                                                    \
    "train: {batch: 16, steps: 2}\n"

/* A PNG, whatever the name ends in. Returns its full path. */
const char *add_picture(Scratch *scratch, const char *name, int shade);
/* Under `folder`, one for each of the names that spaces part, in the shades 1, 2 and so on. Also writes a.yaml. */
void add_pictures(Scratch *scratch, const char *folder, const char *names);
/* For a path in the scratch folder. */
DataOptions photos_at(Scratch *scratch, const char *name);
/* Each row's shade, and its class if it has one: "10:cat 20:dog ", or "10:0 20:1 " without names. The set is closed. */
const char *rows_listed(Scratch *scratch, Dataset *dataset);
