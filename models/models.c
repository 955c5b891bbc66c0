/* The table of models. */
#include "models/models.h"

/* A row NAME stands for the `NAME_kind` that its file defines. */
#define EACH_MODEL(X) X(flow_dit) X(image_gpt) X(latent_dit) X(logistic) X(mlp) X(mini_dit) X(dit) X(flux)

#define DECLARE(name) extern const ModelKind name##_kind;
#define ENTRY(name) &name##_kind,

EACH_MODEL(DECLARE)
const ModelKind *const model_kinds[] = {EACH_MODEL(ENTRY) NULL};
