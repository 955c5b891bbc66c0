/* A run's metrics.jsonl: one JSON object a line, each readable as soon as its step is done. */
#pragma once

#include "cmd/score/statistics.h"
#include "parallel/engine/engine.h"

#include <jansson.h>
#include <stdio.h>

#define METRICS_FILE "metrics.jsonl"
#define SCORES_FILE "scores.jsonl" /* the lines of `ftrain score` on the run */
#define DROPPED_METRICS_FILE "metrics_dropped.jsonl"

/* Zeroed, as it is on all ranks but the first, it drops what is written to it. */
typedef struct {
    FILE *file;
    const char *path;
} Metrics;

typedef struct {
    int64_t step, samples_seen, batch;
    double epoch, lr, seconds;
    double data_seconds; /* of those, spent waiting for the loader */
    StepResult result;
} StepRecord;

/* What a step took of the machine. */
typedef struct {
    double flops;              /* on all ranks */
    double collective_seconds; /* NaN if not known */
    int64_t device_bytes, resident_bytes;
} Usage;

/* A line, with its newline. */
typedef struct {
    char text[2048];
} MetricsText;

MetricsText metrics_step_text(const StepRecord *record, Usage usage);
MetricsText metrics_validation_text(int64_t step, const EvalTotals *totals);

/* With a step of 0 it has none. `encoder` is its name. */
MetricsText metrics_score_text(int64_t step, const Scores *scores, const char *encoder);

typedef struct {
    int64_t step;
    json_t *values; /* by their keys; NULL if the line is damaged */
} MetricsLine;

/* The caller gives `values` to json_decref. */
MetricsLine metrics_parse(const char *text);
/* NaN for null, and for no value at all. */
double metrics_number(const json_t *value);

typedef struct {
    void (*line)(void *context, const MetricsLine *line);
    void *context;
} MetricsReader;

/* Shows the reader each whole line of a file that may still be growing. One that is not there has none. */
bool metrics_read(const char *path, MetricsReader reader, Error *error);

/* Keeps the lines up to `step`, showing each to the reader, and moves the rest to the end of
 * DROPPED_METRICS_FILE, since the run is about to do those steps again. */
bool metrics_open(Metrics *out, Arena *arena, const char *run, int64_t step, MetricsReader reader, Error *error);
bool metrics_write(Metrics *metrics, const MetricsText *line, Error *error);
/* Before a checkpoint, so that no crash leaves one with steps that the file lacks. */
bool metrics_sync(const Metrics *metrics, Error *error);
/* Safe on a zeroed one. */
void metrics_close(Metrics *metrics);
