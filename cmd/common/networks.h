/* The published networks that a run's settings name: data.vae, align.encoder and score.encoder; and those that the
 * model has for its data. */
#pragma once

#include "cmd/common/settings.h"
#include "models/align.h"
#include "models/pretrained/vae.h"

/* Each is NULL unless it is both named and wanted. */
typedef struct {
    const VaeConfig *vae;
    bool is_models_vae;
    const Align *align;
    const Dinov2Config *scorer;
} Networks;

enum {
    WANTS_VAE = 1 << 0,
    WANTS_ALIGN = 1 << 1,
    WANTS_SCORER = 1 << 2,
    WANTS_CAPTIONS = 1 << 3,   /* if the model reads text; and with WANTS_VAE, the model's own */
    WANTS_ONLY_SIZES = 1 << 4, /* so their weights need not be there */
};

/* Those that training needs. */
unsigned networks_for_training(const Settings *settings);
/* Finds them and reads their sizes. It tells the data's options of the VAE's and the text's, so a set is opened after
 * this. */
bool networks_find(Networks *out, Arena *arena, Settings *settings, unsigned wanted, Error *error);
/* Checks their weights, before a set of picture files is decoded. All ranks make the call together. */
bool networks_check_early(const Networks *networks, Arena *arena, const DataOptions *options, World *world,
                          Error *error);
/* Opens the model again with them, or refuses one that it cannot use. */
bool networks_add(Model *model, const Networks *networks, Error *error);
/* Refuses a set whose latents would not follow its pictures. */
bool networks_check_data(const Networks *networks, const DataOptions *options, const Dataset *dataset, Error *error);
