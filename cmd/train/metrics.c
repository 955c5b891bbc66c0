/* Writes metrics.jsonl, and cuts it back on a resume. */
#include "cmd/train/metrics.h"

#include "core/base/escape.h"

#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail(const Metrics *metrics, Error *error)
{
    return error_system(error, "cannot write %s: %s", metrics->path, strerror(errno));
}

MetricsLine metrics_parse(const char *text)
{
    json_t *values = json_loads(text, 0, NULL);
    return (MetricsLine){json_integer_value(json_object_get(values, "step")), values};
}

double metrics_number(const json_t *value)
{
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* The bytes before the first line that is past `step`, or that a crash cut short. */
static off_t bytes_through(FILE *file, int64_t step, MetricsReader reader)
{
    off_t kept = 0;
    char *line = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&line, &room, file)) > 0 && line[length - 1] == '\n'; kept += length) {
        const MetricsLine parsed = metrics_parse(line);
        if (parsed.step > 0 && parsed.step <= step)
            reader.line(reader.context, &parsed);
        json_decref(parsed.values);
        if (parsed.step > step)
            break;
    }
    free(line);
    return kept;
}

bool metrics_read(const char *path, MetricsReader reader, Error *error)
{
    FILE *file = fopen(path, "re");
    if (file)
        bytes_through(file, INT64_MAX, reader);
    const bool read =
        (file ? !ferror(file) : errno == ENOENT) || error_input(error, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return read;
}

/* From where the file is to its end. */
static bool keep_dropped(FILE *file, const char *path, Error *error)
{
    Metrics dropped = {.path = path};
    char *line = NULL;
    size_t room = 0;
    bool kept = true;
    for (ssize_t length; kept && (length = getline(&line, &room, file)) > 0 && line[length - 1] == '\n';) {
        dropped.file = dropped.file ? dropped.file : fopen(path, "ae");
        kept = dropped.file && fputs(line, dropped.file) >= 0;
    }
    kept = ((kept && (!dropped.file || fflush(dropped.file) == 0)) || fail(&dropped, error)) &&
           metrics_sync(&dropped, error);
    free(line);
    metrics_close(&dropped);
    return kept;
}

bool metrics_open(Metrics *out, Arena *arena, const char *run, int64_t step, MetricsReader reader, Error *error)
{
    out->path = path_join(arena, run, METRICS_FILE);
    out->file = fopen(out->path, "a+e");
    if (!out->file || fseek(out->file, 0, SEEK_SET) != 0)
        return fail(out, error);
    const off_t kept = bytes_through(out->file, step, reader);
    if (ferror(out->file) || fseeko(out->file, kept, SEEK_SET) != 0)
        return fail(out, error);
    return keep_dropped(out->file, path_join(arena, run, DROPPED_METRICS_FILE), error) &&
           ((!ferror(out->file) && ftruncate(fileno(out->file), kept) == 0 && fseek(out->file, 0, SEEK_END) == 0) ||
            fail(out, error));
}

/* JSON has no word for infinity or NaN. */
static Label real_text(double real, int digits)
{
    Label label = {"null"};
    if (isfinite(real))
        snprintf(label.text, sizeof label.text, "%.*g", digits, real);
    return label;
}

typedef struct {
    char text[64 * GRAPH_MOST_LOSSES];
} TermsText;

static TermsText terms_text(const char *prefix, const LossTerms *terms, double samples)
{
    TermsText all = {""};
    for (int64_t i = 0; i < terms->count; i++) {
        const size_t length = strlen(all.text);
        snprintf(all.text + length, sizeof all.text - length, ", \"%s%s\": %.16s", prefix, terms->names[i],
                 real_text(terms->values[i] / samples, FLT_DECIMAL_DIG).text);
    }
    return all;
}

MetricsText metrics_step_text(const StepRecord *record, Usage usage)
{
    const double seconds = fmax(record->seconds, 1e-9);
    MetricsText line;
    snprintf(line.text, sizeof line.text,
             "{\"step\": %" PRId64 ", \"epoch\": %.9g, \"samples_seen\": %" PRId64
             ", \"loss\": %.16s, \"lr\": %.16s, \"grad_norm\": %.16s, \"step_ms\": %.3f, \"samples_per_s\": %.6g"
             ", \"flops_per_s\": %.4g, \"data_wait_ms\": %.3f, \"collective_wait_ms\": %.16s"
             ", \"device_bytes\": %" PRId64 ", \"rss_bytes\": %" PRId64 "%s%s}\n",
             record->step, record->epoch, record->samples_seen, real_text(record->result.loss, FLT_DECIMAL_DIG).text,
             real_text(record->lr, FLT_DECIMAL_DIG).text, real_text(record->result.grad_norm, FLT_DECIMAL_DIG).text,
             1000 * record->seconds, (double)record->batch / seconds, usage.flops / seconds,
             1000 * record->data_seconds, real_text(1000 * usage.collective_seconds, 4).text, usage.device_bytes,
             usage.resident_bytes, terms_text("", &record->result.terms, 1).text,
             record->result.skipped ? ", \"skipped\": true" : "");
    return line;
}

MetricsText metrics_validation_text(int64_t step, const EvalTotals *totals)
{
    const Label accuracy = real_text(totals->correct / (double)totals->count, FLT_DECIMAL_DIG);
    MetricsText line;
    snprintf(line.text, sizeof line.text,
             "{\"step\": %" PRId64 ", \"val_samples\": %" PRId64 ", \"val_loss\": %s%s%s%s}\n", step, totals->count,
             real_text(totals->loss / (double)totals->count, FLT_DECIMAL_DIG).text,
             totals->classifies ? ", \"val_accuracy\": " : "", totals->classifies ? accuracy.text : "",
             terms_text("val_", &totals->terms, (double)totals->count).text);
    return line;
}

MetricsText metrics_score_text(int64_t step, const Scores *scores, const char *encoder)
{
    enum { LONGEST_NAME = 256 };
    Arena arena = {0};
    json_t *line = step ? json_pack("{s:I}", "step", step) : json_object();
    json_object_update_new(line, json_pack("{s:f, s:f, s:f, s:f, s:f, s:f, s:I, s:I, s:s}", "fd", scores->fd, "kd",
                                           scores->kd, "precision", scores->precision, "recall", scores->recall,
                                           "density", scores->density, "coverage", scores->coverage, "samples",
                                           scores->samples, "reference_samples", scores->reference_samples, "encoder",
                                           escape_bytes(&arena, text_format(&arena, "%.*s", LONGEST_NAME, encoder))));
    MetricsText text = {""};
    text.text[json_dumpb(line, text.text, sizeof text.text - 2, JSON_REAL_PRECISION(FLT_DECIMAL_DIG))] = '\n';
    json_decref(line);
    arena_free(&arena);
    return text;
}

/* An editor saves a new file under the old name. Asking NFS's server would cost every step a flush. */
static bool follow_name(Metrics *metrics)
{
    struct statx status;
    if (statx(fileno(metrics->file), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &status) == 0 &&
        !status.stx_nlink) {
        fclose(metrics->file);
        metrics->file = fopen(metrics->path, "ae");
    }
    return metrics->file;
}

bool metrics_write(Metrics *metrics, const MetricsText *line, Error *error)
{
    return !metrics->file ||
           (follow_name(metrics) && fputs(line->text, metrics->file) >= 0 && fflush(metrics->file) == 0) ||
           fail(metrics, error);
}

bool metrics_sync(const Metrics *metrics, Error *error)
{
    return !metrics->file || fsync(fileno(metrics->file)) == 0 || fail(metrics, error);
}

void metrics_close(Metrics *metrics)
{
    if (metrics->file)
        fclose(metrics->file);
    metrics->file = NULL;
}
