/* Times each instruction of a few steps. Every rank writes its own as a Chrome trace, and the first prints a table. */
#include "cmd/train/log/output.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TABLE_ROWS = 12 };

static const char *const stream_names[PROGRAM_STREAMS] = {"compute", "upload", "download", "network", "host"};

typedef struct {
    const LogSetup *setup;
    Arena arena; /* given back once the trace is written */
    Timeline timeline;
} Trace;

static double flops_of(const KernelSpec *spec)
{
    const OpDescriptor *op = op_descriptor(spec->op);
    return op->flops ? op->flops(spec) : 0;
}

/* ---- The file ---- */

static void print_operands(FILE *out, const char *key, const TensorSpec *tensors, int count)
{
    fprintf(out, ", \"%s\": \"", key);
    for (int slot = 0, printed = 0; slot < count; slot++)
        if (tensors[slot].dtype)
            fprintf(out, "%s%s %s", printed++ ? ", " : "", dtype_name(tensors[slot].dtype),
                    shape_text(tensors[slot].shape).text);
    fputc('"', out);
}

/* Times are in microseconds. */
static void print_span(FILE *out, const Span *span, int rank, double origin)
{
    const KernelSpec *spec = span->spec;
    const OpDescriptor *op = op_descriptor(spec->op);
    fprintf(out,
            ",\n{\"ph\": \"X\", \"name\": \"%s\", \"pid\": %d, \"tid\": %d, \"ts\": %.3f, \"dur\": %.3f, "
            "\"args\": {\"block\": %d, \"backward\": %s, \"flops\": %.0f",
            op->name, rank, (int)span->instruction->stream, 1e6 * (span->began - origin), 1e6 * span->seconds,
            span->instruction->block, span->instruction->backward ? "true" : "false", flops_of(spec));
    if (op->traffic)
        fprintf(out, ", \"bytes_sent\": %" PRId64, op->traffic(spec));
    print_operands(out, "in", spec->in, OP_MAX_INPUTS);
    print_operands(out, "out", spec->out, OP_MAX_OUTPUTS);
    fputs("}}", out);
}

static void print_trace(FILE *out, const void *subject)
{
    const Trace *trace = subject;
    const Timeline *timeline = &trace->timeline;
    const int rank = world_rank_info(trace->setup->engine->world).rank;
    static const char naming[] =
        "{\"ph\": \"M\", \"name\": \"%s_name\", \"pid\": %d, \"tid\": %d, \"args\": {\"name\": \"%s\"}}";
    Label process;
    snprintf(process.text, sizeof process.text, "rank %d", rank);
    fputs("{\"traceEvents\": [\n", out);
    fprintf(out, naming, "process", rank, 0, process.text);
    for (int stream = 0; stream < PROGRAM_STREAMS; stream++) {
        fputs(",\n", out);
        fprintf(out, naming, "thread", rank, stream, stream_names[stream]);
    }
    for (int64_t i = 0; i < timeline->spans.count; i++)
        print_span(out, &timeline->spans.items[i], rank, timeline->spans.items[0].began);
    fputs("\n]}\n", out);
}

/* ---- The table ---- */

typedef struct {
    OpKind op;
    double calls, seconds, flops;
} Total;

static int longest_first(const void *a, const void *b)
{
    const double first = ((const Total *)a)->seconds, second = ((const Total *)b)->seconds;
    return (first < second) - (first > second);
}

static void print_table(const Timeline *timeline, const char *path)
{
    Total totals[OP_COUNT] = {0};
    double seconds = 0;
    for (const Span *span = timeline->spans.items; span < timeline->spans.items + timeline->spans.count; span++) {
        Total *total = &totals[span->spec->op];
        *total = (Total){span->spec->op, total->calls + 1, total->seconds + span->seconds,
                         total->flops + flops_of(span->spec)};
        seconds += span->seconds;
    }
    qsort(totals, OP_COUNT, sizeof *totals, longest_first);
    const double steps = (double)timeline->timed;
    note("\ntrace   %s, of %" PRId64 " step%s; in each:\n", path, timeline->timed, timeline->timed == 1 ? "" : "s");
    note("        %-28s %8s %10s %7s %9s\n", "op", "calls", "ms", "share", "GFLOP/s");
    for (const Total *total = totals; total < totals + TABLE_ROWS && total->calls > 0; total++) {
        note("        %-28s %8.0f %10.3f %6.1f%%", op_descriptor(total->op)->name, total->calls / steps,
             1e3 * total->seconds / steps, 100 * total->seconds / seconds);
        if (total->flops > 0)
            note(" %9.1f", total->flops / total->seconds / 1e9);
        note("\n");
    }
}

/* ---- The output ---- */

/* A launch's first step is slowed by cold caches and pages, so it is passed over if enough others follow. */
static bool trace_open(void **out, const LogSetup *setup, Error *error)
{
    (void)error;
    const int64_t steps = setup->settings->log.trace_steps;
    if (steps == 0)
        return true;
    Trace *trace = *out = ARENA_NEW(setup->arena, Trace, 1);
    trace->setup = setup;
    trace->timeline = (Timeline){.arena = &trace->arena,
                                 .executables = setup->engine->plan->executables.items,
                                 .executable_count = setup->engine->plan->training_shapes,
                                 .skip = setup->last_step - setup->logged > steps,
                                 .wanted = steps};
    runtime_time(setup->engine->runtime, &trace->timeline);
    return true;
}

/* Writes what there is, once. */
static bool trace_close(void *output, Error *error)
{
    Trace *trace = output;
    runtime_time(trace->setup->engine->runtime, NULL);
    if (trace->timeline.timed == 0)
        return true;
    const int rank = world_rank_info(trace->setup->engine->world).rank;
    const char *folder = path_join(&trace->arena, trace->setup->folder->path, "traces");
    const char *path = text_format(&trace->arena, "%s/rank_%d.json", folder, rank);
    const bool written = folder_create(folder, error) && file_print(path, print_trace, trace, error);
    if (written)
        print_table(&trace->timeline, run_folder_reword(trace->setup->folder, &trace->arena, path));
    arena_free(&trace->arena);
    trace->timeline = (Timeline){0};
    return written;
}

static bool trace_line(void *output, const MetricsLine *line, Error *error)
{
    (void)line;
    const Timeline *timeline = &((const Trace *)output)->timeline;
    return timeline->timed == 0 || timeline->timed < timeline->wanted || trace_close(output, error);
}

const LogOutput trace_output = {
    .name = "log.trace_steps", .every_rank = true, .open = trace_open, .line = trace_line, .close = trace_close};
