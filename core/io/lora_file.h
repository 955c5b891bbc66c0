/* LoRA files, in the layouts of diffusers and PEFT, kohya, OneTrainer, ComfyUI and XLabs. */
#pragma once

#include "core/io/weight_files.h"

/* What a file adds to one of the model's linears. */
#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model."

typedef struct {
    AdaptedLayer adapted;
    const WeightEntry *down, *up;
    LayerPiece piece; /* of the rows of `up` */
    double scale;
} LoraLayer;

typedef struct {
    WeightFiles files;
    LIST(LoraLayer) layers;
    bool passes_over_config; /* a PEFT_CONFIG lies beside it, but its name is not that of PEFT's weights */
} LoraFile;

/* Refuses a file unless all of its tensors apply to these parameters, and fit them. Close it even after a failure. */
bool lora_file_open(LoraFile *out, const Parameters *parameters, const char *path, Error *error);
void lora_file_close(LoraFile *file);

/* Both are F32, in the arena, and B has been multiplied by the layer's scale and by `factor`. */
bool lora_file_read(StoredTensor *down, StoredTensor *up, Arena *arena, LoraFile *file, const LoraLayer *layer,
                    double factor, Error *error);
