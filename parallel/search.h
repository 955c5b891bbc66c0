/* The search for the best layout: plans each that could work, and ranks those that fit by their estimated step. */
#pragma once

#include "parallel/forecast.h"

typedef struct {
    Parallel parallel;
    Forecast forecast;
} Candidate;

typedef LIST(Candidate) Candidates;

/* The fastest comes first. Only the keys that the request's layout leaves `open` are varied. The request is for
 * training. */
Candidates layouts_search(Arena *arena, const Backend *backend, const PlanRequest *request, const Machine *machine);
/* The first of those, or an error if none fits. It warns as below. */
bool layouts_best(Candidate *out, Arena *arena, const Backend *backend, const PlanRequest *request,
                  const Machine *machine, Error *error);
/* The same search, but keeping nothing that the request has set: no key of its layout, micro-batch or recomputation. */
Candidates layouts_search_freely(Arena *arena, const Backend *backend, const PlanRequest *request,
                                 const Machine *machine);
/* For parallel.auto, which has `chosen` a layout, or with NULL found none. If keys that are set keep it from one that
 * is clearly faster, this warns, and gives their names. */
NameList layouts_warn_if_held_back(Arena *arena, const Backend *backend, const PlanRequest *request,
                                   const Machine *machine, const Candidate *chosen);
