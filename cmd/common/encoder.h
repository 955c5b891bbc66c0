/* A VAE's encoder, at work on a data set or on a picture to start from. It runs alone: it has the devices only during
 * these calls, and loads nothing where the cache has all that is needed. All ranks make each call together. */
#pragma once

#include "cmd/common/trained.h"
#include "models/pretrained/vae.h"

typedef struct {
    Arena *arena;
    World *world;
    const VaeConfig *vae; /* NULL will do where there is nothing to encode */
    Hardware *hardware;   /* what is auto in it gets settled */
    /* The checkpoint that its weights must be those of, if there is one. */
    const char *folder;
    const FrozenList *recorded;
    Interruption *interruption; /* or NULL. Once that stops, a call fails with FAULT_STOPPED. */

    FrozenList used; /* set for it: the weights that have been checked */
} Encoder;

/* That of a model which has been given its VAE. */
Encoder trained_encoder(Trained *trained, const Invocation *call);

/* Checks its weights, if they will be needed for this set. */
bool encoder_check(Encoder *encoder, const Dataset *dataset, Error *error);
/* Fills the caches of a set's latents, so that its rows can be read. */
bool encoder_encode_set(Encoder *encoder, const Dataset *dataset, const DataOptions *options, Error *error);
/* Sets the options' `image` to the mean of the latents of their `pixels`, if they have those. */
bool encoder_encode_start(Encoder *encoder, const Model *model, SampleOptions *options, Error *error);

/* What it asks of the planner for such pictures. */
PlanRequest encoder_request(Arena *arena, const VaeConfig *vae, Column images);

/* ---- For any network that runs so ---- */

/* Checks the weights of the request's segment, unless `used` has them, and gives their checksum. */
bool encoder_identify(uint64_t *checksum, Encoder *encoder, const PlanRequest *request, Error *error);
/* These two take an engine that is zeroed or has been here before, and do nothing that has been done. */
bool encoder_settle_precision(Encoder *encoder, Engine *engine, Error *error);
bool encoder_load(Encoder *encoder, Engine *engine, PlanRequest request, Error *error);
