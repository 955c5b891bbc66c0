/* Keeps a run's report.html current: the page in this folder, with the run's curves and previews in it as JSON. */
#include "cmd/common/embedded.h"
#include "cmd/common/page/page.h"
#include "cmd/train/log/output.h"
#include "core/base/escape.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum { MOST_PREVIEWS = 32, MOST_PREVIEW_BYTES = 4 << 20 };

typedef struct {
    const LogSetup *setup;
    const char *path, *name, *config;
    Curves curves;
    int64_t step, skipped;
    /* Of the previews seen, the steps of every `stride`th, and of the newest. */
    int64_t previews[MOST_PREVIEWS], preview_count, previews_seen, stride, newest_preview;
    const char *state; /* NULL until this launch begins */
    double began, due;
} Report;

/* ---- Writing ---- */

static void print_page(FILE *out, const void *subject)
{
    const Report *report = subject;
    int64_t previews[MOST_PREVIEWS + 1];
    memcpy(previews, report->previews, sizeof report->previews);
    previews[report->preview_count] = report->newest_preview;
    page_begin(out, report_page);
    page_print_text(out, "name", report->name);
    page_print_text(out, "config", report->config);
    page_print_text(out, "state", report->state);
    page_print_curves(out, &report->curves);
    page_print_previews(out, report->setup->folder->path,
                        (Steps){.items = previews, .count = report->preview_count + 1});
    fprintf(out, "\"step\": %" PRId64 ", \"last_step\": %" PRId64 ", \"skipped\": %" PRId64 ", \"time\": %lld",
            report->step, report->setup->last_step, report->skipped, (long long)time(NULL));
    page_end(out, report_page);
}

/* A disk that is full for a while should not leave the page stale for good, so a failure is tried again. */
static void refresh(Report *report)
{
    const double began = host_seconds();
    if (!report->state || began < report->due)
        return;
    Error error;
    if (!file_print(report->path, print_page, report, &error))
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
    curves_add(&report->curves, line);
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
    return file_print(report->path, print_page, report, error);
}

const LogOutput report_output = {.name = "the report",
                                 .open = report_open,
                                 .begin = report_begin,
                                 .line = report_line,
                                 .preview = report_preview,
                                 .close = report_close};
