/* The frozen networks that a kind of model has its data pass through, once, before training. The data needs to know of
 * them before there is a model. */
#pragma once

#include "models/pretrained/vae.h"

typedef struct Encoders Encoders;

struct Encoders {
    bool needs_weights; /* given to the kind: if not, only their sizes are wanted */

    const VaeConfig *vae;  /* the model's own, in place of data.vae; or NULL */
    int64_t size_multiple; /* of the sides of its pictures, in pixels */
    /* What each of its text encoders `makes` of a caption, as F32. With any of these, the data is read with captions.
     */
    Schema text;
};
