/* All that `ftrain plan` has found, and its ways of printing that. */
#pragma once

#include "cmd/plan/target.h"
#include "parallel/search.h"

/* One of several networks that take turns on the devices. */
typedef struct {
    const char *name;
    int64_t parameters;
    PlanMemory memory;
} PlanPhase;

typedef struct {
    Arena *arena;
    const Settings *settings;
    const Target *target;
    const PlanRequest *request; /* with the layout that is shown */
    const char *model;
    int64_t parameters;
    Forecast forecast;
    const PlanPhase *phases;
    int phase_count;
    const char *problem; /* why that does not fit, or NULL */
    bool searched;
    Candidates layouts;
} PlanReport;

void report_print_text(const PlanReport *report);
bool report_print_json(const PlanReport *report, Error *error);

/* Lists the programs of each rank along the pipeline. `title`, if it is not NULL, goes before their own. */
void report_print_graph(const Target *target, PlanRequest request, PlanChoice choice, const char *title);

/* What to add to the command line to get a candidate. */
const char *report_overrides(const PlanReport *report, const Candidate *candidate);
