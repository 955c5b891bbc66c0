/* Brings the ranks' findings together, and prints them as a table. */
#include "cmd/doctor/doctor.h"
#include "core/opcheck/timing.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

void report(const Doctor *doctor, const char *format, ...)
{
    if (!world_is_root(doctor->world))
        return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

static Finding *gather(const Doctor *doctor, const Finding *own, Arena *arena)
{
    Finding *all = ARENA_NEW(arena, Finding, world_rank_info(doctor->world).size);
    world_all_gather(doctor->world, own, sizeof *own, all);
    return all;
}

/* Ranks often fail alike, so only the first one's message is shown. */
static bool report_failures(Doctor *doctor, const Finding *all, Arena *arena)
{
    const int size = world_rank_info(doctor->world).size;
    const Finding *first = NULL;
    const char *ranks = "";
    for (int rank = 0; rank < size; rank++)
        if (all[rank].failed) {
            ranks = text_format(arena, "%s%s %d", ranks, first ? "," : " on rank", rank);
            first = first ? first : &all[rank];
        }
    if (first)
        report(doctor, "FAILED%s\n    %s\n", size > 1 ? ranks : "", first->error.message);
    doctor->checks++;
    doctor->failures += first != NULL;
    return !first;
}

bool report_verdict(Doctor *doctor, const Finding *finding)
{
    Arena arena = {0};
    const bool passed = report_failures(doctor, gather(doctor, finding, &arena), &arena);
    report(doctor, "%s", passed ? "ok\n" : "");
    arena_free(&arena);
    return passed;
}

void report_heading(const Doctor *doctor, const char *title)
{
    report(doctor, "\n%s\n%-26s%7s %6s", title, "", "cases", "error");
    if (!doctor->quick)
        report(doctor, " %10s %25s %15s timed at", "fp32", "bf16", "");
    report(doctor, "\n");
}

void report_check(const Doctor *doctor, const char *name)
{
    report(doctor, "%-23s", name);
}

static Label speed_text(const KernelSpec *spec, double seconds)
{
    const OpDescriptor *op = op_descriptor(spec->op);
    const double amount = op->flops ? op->flops(spec) : (double)(op->traffic ? op->traffic(spec) : timing_bytes(spec));
    const double rate = amount / seconds / 1e9;
    const bool tera = op->flops && rate >= 1000;
    Label label;
    snprintf(label.text, sizeof label.text, "%7.3f ms %6.1f %-7s", 1e3 * seconds, tera ? rate / 1000 : rate,
             tera        ? "TFLOP/s"
             : op->flops ? "GFLOP/s"
                         : "GB/s");
    return label;
}

bool report_finding(Doctor *doctor, Finding *finding, const KernelSpec timed[2], const char *sizes)
{
    Arena arena = {0};
    const Finding *all = gather(doctor, finding, &arena);
    for (int rank = 0; rank < world_rank_info(doctor->world).size; rank++) {
        finding->worst = fmax(finding->worst, all[rank].worst);
        for (int i = 0; i < 2; i++)
            finding->seconds[i] = fmax(finding->seconds[i], all[rank].seconds[i]);
    }
    const bool passed = report_failures(doctor, all, &arena);
    arena_free(&arena);
    if (!passed)
        return false;
    report(doctor, "ok %7" PRId64 " %5.1f%%", finding->checks, 100 * finding->worst);
    for (int i = 0; i < 2 && !doctor->quick; i++)
        report(doctor, " %25s", finding->seconds[i] > 0 ? speed_text(&timed[i], finding->seconds[i]).text : "");
    report(doctor, "%s%s\n", doctor->quick ? "" : " ", doctor->quick ? "" : sizes);
    return true;
}
