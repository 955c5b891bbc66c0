/* All that `ftrain plan` has found, and its ways of printing that. */
#pragma once

#include "cmd/plan/target.h"
#include "models/pretrained/vae.h"
#include "parallel/search.h"

/* One of a sampler's segments, which take turns on the devices. The output calls them phases. */
typedef struct {
    PlanRequest request;
    PlanChoice choice;
    PlanMemory memory;
    double flops; /* of a batch, on all ranks */
} PlanSegment;

/* What the VAE's encoder, or the text encoders, do before training if the cache is empty. */
typedef struct {
    int64_t rows; /* pictures, with each flip and crop; or distinct captions */
    double flops;
    int64_t device_bytes, cache_bytes;
} PlanEncoding;

/* What a run that starts afresh takes at most, but for its logs and previews. */
typedef struct {
    int64_t checkpoint_bytes, checkpoints; /* one's size, and how many there are at once */
    int64_t cache_bytes;                   /* of the training set: decoded, and encoded */
} PlanDisk;

typedef struct {
    Arena *arena;
    const Settings *settings;
    const Target *target;
    const PlanRequest *request; /* with the layout that is shown */
    const char *model;
    int64_t parameters, trained;
    int64_t steps;      /* of the whole run; 0 for sampling */
    double model_flops; /* of a step, with nothing recomputed or repeated, and without the optimizer's */
    Forecast forecast;
    const PlanSegment *segments;
    int64_t segment_count;
    PlanEncoding pictures, captions;
    PlanDisk disk;
    const char *problem; /* why that does not fit, or NULL */
    bool searched;
    Candidates layouts;
    NameList held_back_by; /* the keys that keep parallel.auto from a faster layout */
} PlanReport;

/* To a report on training: the encoding that comes first, and the disk. */
void report_add_preparation(PlanReport *report, const Dataset *dataset, const VaeConfig *vae, int64_t last_step);

void report_print_text(const PlanReport *report);
bool report_print_json(const PlanReport *report, Error *error);

/* Lists the programs of each rank along the pipeline. */
void report_print_graph(const PlanReport *report);

/* One rank's, in the run's precision. */
double report_peak_flops(const PlanReport *report);
/* Model FLOPs utilisation: the share of all ranks' peak that `model_flops` take, in a step of a forecast with a time.
 */
double report_mfu(const PlanReport *report, const Forecast *forecast);

/* What to add to the command line to get a candidate. */
const char *report_overrides(const PlanReport *report, const Candidate *candidate);
