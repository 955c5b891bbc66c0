/* Previews: a grid with a group of rows for each sampler, then the real pictures whose conditions they were given,
 * unless those are preview.prompts. The margins name the samplers and the conditions.
 * The noise is the same every time, so one preview differs from the last only by what was learnt. */
#pragma once

#include "cmd/common/drawing.h"
#include "cmd/common/settings.h"

#define PREVIEWS_FOLDER "previews"

/* The file of a step's preview, in a run folder. */
const char *preview_path(Arena *arena, const char *run, int64_t step);
/* The steps that have one, in rising order. */
Steps preview_steps(Arena *arena, const char *run);

/* Zeroed, it draws none. */
typedef struct {
    int64_t every; /* steps; 0 if there are none */
    Drawings drawings;
    int64_t count;                 /* from each */
    Dataset *prompts;              /* a set of nothing else, to be encoded with the data; or NULL */
    Batch given;                   /* the model's conditions and its encoded text */
    Batch real;                    /* its subject or the pictures behind it; with prompts there are none */
    NameList samplers, conditions; /* in words: for each drawing, and for each of `count` if the model takes any */
} Previews;

/* Sets up previews for the steps after `done`, and adds to `all` what they need of the plan. */
bool previews_open(Previews *out, Samplings *all, Arena *arena, const Settings *settings, const Model *model,
                   int64_t done, int64_t last, Error *error);
/* Reads their conditions and the real pictures, once all is encoded. */
bool previews_read(Previews *previews, Arena *arena, const Model *model, const Dataset *dataset, DType precision,
                   Error *error);
void previews_close(Previews *previews);
/* Writes step_000100.png and latest.png, unless it is interrupted. */
bool previews_draw(const Previews *previews, Engine *engine, const char *run, int64_t step, Interruption *interruption,
                   Error *error);
