/* The LoRAs that settings ask for: the one that is trained, and those that a sample is drawn with. */
#pragma once

#include "cmd/common/settings.h"

typedef enum {
    LORA_FROM_START,      /* its base, and any file that it starts from, are found and checked */
    LORA_FROM_CHECKPOINT, /* its base is the one that the checkpoint names, unless train.init has been changed */
    LORA_FROM_EXPORT,     /* the same, and its weights are in the file that the checkpoint was read from */
    LORA_ONLY_SIZES,
} LoraUse;

/* Opens the model again with that of the `lora` section, if it has a rank. `saved` may be NULL but for
 * the two that name it. All ranks call it together. */
bool loras_add_trained(Model *model, const Settings *settings, LoraUse use, const Checkpoint *saved, World *world,
                       Error *error);
/* Likewise with each of sample.lora. */
bool loras_add_for_sampling(Model *model, const SampleSettings *sample, Error *error);
