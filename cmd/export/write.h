/* The file of an export: a run's weights, its LoRA, or the two merged. It is written a few rows at a time. */
#pragma once

#include "core/io/model_weights.h"

#define EXPORTED_BY "exported_by"

typedef struct {
    const Model *model;
    Parameters parameters; /* those to write: of the main component, or of the LoRA */
    WeightSource run;      /* the checkpoint's file */
    bool merges;           /* the parameters are the base's, and the run's LoRA is added to them */
    DType dtype;
} Export;

bool export_write(const Export *export, Arena *arena, const char *path, Error *error);
