/* The file of an export: a run's weights, its LoRA, or the two merged. It is written a few rows at a time. */
#pragma once

#include "cmd/export/metadata.h"
#include "core/io/model_weights.h"

typedef struct {
    const Model *model;
    Parameters parameters; /* those to write: of the main component, or of the LoRA */
    WeightSource run;      /* the checkpoint's file */
    ExportOrigin origin;   /* where it is `merged`, the parameters are the base's */
    DType dtype;
} Export;

bool export_write(const Export *export, Arena *arena, const char *path, Error *error);
