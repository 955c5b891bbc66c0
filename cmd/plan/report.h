/* All that `ftrain plan` has found, and its ways of printing that. */
#pragma once

#include "cmd/plan/target.h"
#include "parallel/search.h"

/* One of a sampler's segments, which take turns on the devices. The output calls them phases. */
typedef struct {
    PlanRequest request;
    PlanChoice choice;
    PlanMemory memory;
    double flops; /* of a batch, on all ranks */
} PlanSegment;

/* What data.vae's encoder does before training, if the cache is empty. */
typedef struct {
    int64_t pictures; /* with each flip and crop */
    double flops;
    int64_t device_bytes, cache_bytes;
} PlanEncoding;

typedef struct {
    Arena *arena;
    const Settings *settings;
    const Target *target;
    const PlanRequest *request; /* with the layout that is shown */
    const char *model;
    int64_t parameters;
    Forecast forecast;
    const PlanSegment *segments;
    int64_t segment_count;
    PlanEncoding encoding;
    const char *problem; /* why that does not fit, or NULL */
    bool searched;
    Candidates layouts;
} PlanReport;

void report_print_text(const PlanReport *report);
bool report_print_json(const PlanReport *report, Error *error);

/* Lists the programs of each rank along the pipeline. */
void report_print_graph(const PlanReport *report);

/* What to add to the command line to get a candidate. */
const char *report_overrides(const PlanReport *report, const Candidate *candidate);
