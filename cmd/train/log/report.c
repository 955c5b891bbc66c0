/* Keeps a run's report.html current: the page in this folder, with the run's curves and previews in it as JSON. */
#include "cmd/train/log/curve.h"
#include "cmd/train/log/output.h"
#include "cmd/train/preview.h"
#include "core/base/escape.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define PLACEHOLDER "{\"filled\": \"by report.c\"}"

enum { MOST_PREVIEWS = 32, MOST_PREVIEW_BYTES = 4 << 20 };

static const char *const keys[] = {
    "loss",          "val_loss",   "val_accuracy",   "lr",           "grad_norm",
    "samples_per_s", "step_ms",    "flops_per_s",    "data_wait_ms", "collective_wait_ms",
    "rss_bytes",     "align_loss", "val_align_loss", "fd",           "kd",
    "precision",     "recall",     "coverage"};

typedef struct {
    const LogSetup *setup;
    const char *path, *name, *config;
    Curve curves[COUNT_OF(keys)];
    int64_t step, skipped;
    /* Of the previews seen, the steps of every `stride`th, and of the newest. */
    int64_t previews[MOST_PREVIEWS], preview_count, previews_seen, stride, newest_preview;
    const char *state; /* NULL until this launch begins */
    double began, due;
} Report;

/* ---- Writing ---- */

/* Without a "<", no text can end the script element that holds it. */
static void print_string(FILE *out, const char *key, const char *text)
{
    fprintf(out, "\"%s\": \"", key);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || strchr("\"\\<", *at))
            fprintf(out, "\\u%04x", *at);
        else
            fputc(*at, out);
    fputs("\",\n", out);
}

static void print_base64(FILE *out, Mapping file)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (int64_t at = 0; at < file.size; at += 3) {
        const int64_t count = int_min(3, file.size - at);
        uint32_t bits = 0;
        for (int i = 0; i < count; i++)
            bits |= (uint32_t)file.bytes[at + i] << (16 - 8 * i);
        for (int i = 0; i < 4; i++)
            fputc_unlocked(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=', out);
    }
}

static void print_curves(FILE *out, const Report *report)
{
    fputs("\"curves\": {", out);
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const Curve *curve = &report->curves[i];
        fprintf(out, "%s\n\"%s\": {\"latest\": %.9g, \"points\": [", i ? "," : "", keys[i], curve->latest);
        for (const CurvePoint *point = curve->points; point < curve->points + curve->count; point++)
            fprintf(out, "%s[%" PRId64 ",%" PRId64 ",%.6g,%.6g,%.6g]", point > curve->points ? "," : "", point->first,
                    point->last, point->sum / (double)point->count, point->low, point->high);
        fputs("]}", out);
    }
    fputs("},\n", out);
}

/* One that the user has deleted is left out. */
static void print_previews(FILE *out, const Report *report)
{
    Arena arena = {0};
    int64_t printed = 0;
    fputs("\"previews\": [", out);
    for (int64_t i = 0; i <= report->preview_count; i++) {
        const int64_t step = i < report->preview_count ? report->previews[i] : report->newest_preview;
        Mapping file;
        Error gone;
        if (step == printed || !file_map(&file, preview_path(&arena, report->setup->folder->path, step), &gone))
            continue;
        fprintf(out, "%s\n{\"step\": %" PRId64 ", \"png\": \"", printed ? "," : "", step);
        print_base64(out, file);
        fputs("\"}", out);
        file_unmap(&file);
        printed = step;
    }
    fputs("]", out);
    arena_free(&arena);
}

static void print_page(FILE *out, const void *subject)
{
    const Report *report = subject;
    const char *gap = strstr(report_page, PLACEHOLDER);
    fprintf(out, "%.*s{", (int)(gap - report_page), report_page);
    print_string(out, "name", report->name);
    print_string(out, "config", report->config);
    print_string(out, "state", report->state);
    fprintf(out, "\"step\": %" PRId64 ", \"last_step\": %" PRId64 ", \"skipped\": %" PRId64 ", \"time\": %lld,\n",
            report->step, report->setup->last_step, report->skipped, (long long)time(NULL));
    print_curves(out, report);
    print_previews(out, report);
    fprintf(out, "}%s", gap + strlen(PLACEHOLDER));
}

/* A disk that is full for a while should not leave the page stale for good, so a failure is tried again. */
static void refresh(Report *report)
{
    const double began = host_seconds();
    if (!report->state || began < report->due)
        return;
    Error error;
    if (!output_write(report->path, print_page, report, &error))
        warning("%s", run_folder_reword(report->setup->folder, report->setup->arena, error.message));
    /* A young run changes fastest. However slow the disk, the page takes no more than a hundredth of the time. */
    const double now = host_seconds(), pause = fmin(60, fmax(5, (now - report->began) / 20));
    report->due = now + fmax(pause, 100 * (now - began));
}

/* ---- The output ---- */

static bool report_open(void **out, const LogSetup *setup, Error *error)
{
    (void)error;
    Report *report = *out = ARENA_NEW(setup->arena, Report, 1);
    report->setup = setup;
    report->path = path_join(setup->arena, setup->folder->path, "report.html");
    report->name = escape_line(setup->arena, setup->folder->name);
    report->config = config_text(setup->arena, settings_sections, setup->settings);
    report->stride = 1;
    report->began = host_seconds();
    return true;
}

static bool report_begin(void *output, Error *error)
{
    (void)error;
    Report *report = output;
    report->state = "training";
    refresh(report);
    return true;
}

static bool report_line(void *output, const MetricsLine *line, Error *error)
{
    (void)error;
    Report *report = output;
    report->step = line->step;
    report->skipped += json_is_true(json_object_get(line->values, "skipped"));
    for (int i = 0; i < COUNT_OF(keys); i++)
        curve_add(&report->curves[i], line->step, metrics_number(json_object_get(line->values, keys[i])));
    refresh(report);
    return true;
}

static bool report_preview(void *output, int64_t step, const char *path, Error *error)
{
    (void)error;
    Report *report = output;
    struct stat file;
    const int64_t fitting = MOST_PREVIEW_BYTES / (stat(path, &file) == 0 ? int_max(1, file.st_size) : 1);
    report->newest_preview = step;
    if (report->previews_seen++ % report->stride == 0)
        report->previews[report->preview_count++] = step;
    while (report->preview_count >= int_max(2, int_min(MOST_PREVIEWS, fitting))) {
        for (int64_t i = 0; i < report->preview_count; i += 2)
            report->previews[i / 2] = report->previews[i];
        report->preview_count = divide_up(report->preview_count, 2);
        report->stride = int_min(2 * report->stride, INT32_MAX);
    }
    refresh(report);
    return true;
}

static bool report_close(void *output, Error *error)
{
    Report *report = output;
    if (!report->state)
        return true;
    report->state = report->step == report->setup->last_step ? "finished" : "stopped";
    return output_write(report->path, print_page, report, error);
}

const LogOutput report_output = {.name = "the report",
                                 .open = report_open,
                                 .begin = report_begin,
                                 .line = report_line,
                                 .preview = report_preview,
                                 .close = report_close};
