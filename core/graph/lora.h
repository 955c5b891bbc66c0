/* Low-rank adaptation. A linear that a LoRA names computes W x + b + scale * B A x, in any model and any component:
 * `linear` declares A and B, in the layer's own block, and no model knows of them. */
#pragma once

#include "core/graph/model.h"

/* After a layer's name, in the LoRA that is trained. They are PEFT's. */
#define LORA_DOWN "lora_A"
#define LORA_UP "lora_B"

typedef struct {
    const char *layer; /* the name of the linear's weight, without ".weight" */
    int64_t rank;
} AdaptedLayer;

typedef struct Lora Lora;

struct Lora {
    LIST(AdaptedLayer) layers;
    double scale;
    bool trained;     /* then the main component is frozen, and a checkpoint holds only this */
    const char *path; /* the file that has it, or that its training starts from; or NULL */
    double strength;  /* what that file's change to each layer is multiplied by */
    /* Where the main component's weights are, if they have no file of their own; or NULL. */
    const struct WeightSource *base;

    const char *ending; /* set for it: of its parameters' names, such as "weight" */
};

/* Opens the model again, with this after any that it has. It must outlast the model. */
bool model_add_lora(Model *model, Lora *lora, Error *error);
/* NULL if none is trained. */
const Lora *model_trained_lora(const Model *model);

/* 0 if it leaves that layer alone. */
int64_t lora_rank(const Lora *lora, const char *layer);
/* The name of the layer, if the parameter is the weight of one that a LoRA can be added to; otherwise NULL. */
const char *lora_layer_of(Arena *arena, const Parameter *parameter);
/* That of a layer's A or B: `part` is LORA_DOWN or LORA_UP. */
const char *lora_parameter_name(Arena *arena, const Lora *lora, const char *layer, const char *part);
