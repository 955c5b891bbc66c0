/* What makes an export enough to sample from: its metadata has the run's config, and what the checkpoint records of the
 * data. It adds no tensor, so PyTorch still loads the file strictly. */
#pragma once

#include "cmd/common/settings.h"

#define EXPORTED_BY "exported_by"

typedef LIST(Metadatum) Metadata;

typedef struct {
    const Settings *settings;
    const Checkpoint *checkpoint;
    bool averaged; /* the weights are the EMA */
    bool merged;   /* the run's LoRA has been added to them */
} ExportOrigin;

/* The config describes the file rather than the run, and says nothing of the machine that trained it. */
bool export_metadata(Metadata *out, Arena *arena, ExportOrigin origin, Error *error);

/* Whether a path is a safetensors file with that metadata. */
bool export_has_config(const char *path);
/* The file may be a stranger's, so its config cannot choose where anything is written. */
bool export_read(Config *config, Checkpoint *checkpoint, Arena *arena, const char *path, Error *error);
