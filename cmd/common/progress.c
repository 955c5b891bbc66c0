/* Draws the progress bar, or prints progress lines. */
#include "cmd/common/progress.h"

#include "core/base/host.h"
#include "core/base/integer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LONGEST_BAR = 40, SHORTEST_BAR = 8 };

/* "45s", "3m20s", "2h05m", "3d04h" */
static Label duration_text(double seconds)
{
    const int64_t whole = llround(seconds), minutes = whole / 60, hours = minutes / 60;
    Label label;
    if (minutes == 0)
        snprintf(label.text, sizeof label.text, "%" PRId64 "s", whole);
    else if (hours == 0)
        snprintf(label.text, sizeof label.text, "%" PRId64 "m%02" PRId64 "s", minutes, whole % 60);
    else if (hours < 24)
        snprintf(label.text, sizeof label.text, "%" PRId64 "h%02" PRId64 "m", hours, minutes % 60);
    else
        snprintf(label.text, sizeof label.text, "%" PRId64 "d%02" PRId64 "h", hours / 24, hours % 24);
    return label;
}

Progress progress_start(const char *unit, int64_t first, int64_t total)
{
    const char *kind = getenv("TERM");
    const bool terminal = isatty(STDERR_FILENO) && !(kind && text_equal(kind, "dumb"));
    return (Progress){
        .unit = unit, .first = (double)first, .total = total, .started = host_seconds(), .terminal = terminal};
}

static void draw_bar(double share, const char *text)
{
    struct winsize window;
    const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    /* The length ignores the text's, so that the bar holds still as numbers come and go. */
    const int length = (int)int_min(LONGEST_BAR, int_max(SHORTEST_BAR, columns - 68));
    char bar[LONGEST_BAR + 1] = {0}, line[512];
    memset(bar, '-', (size_t)length);
    memset(bar, '#', (size_t)(share * length));
    snprintf(line, sizeof line, "[%s] %s", bar, text);
    /* A line that reached the last column would wrap, and could not be drawn over. */
    if (!notes_muted())
        fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
}

void progress_show(Progress *progress, double done, const char *remark)
{
    const double now = host_seconds(), elapsed = now - progress->started, total = (double)progress->total;
    /* Plain lines thin out as a run gets longer, so that a week's log stays readable. */
    const double pause = progress->terminal ? 0.1 : fmin(fmax(elapsed / 10, 10), 600);
    if (done < total && progress->shown > 0 && now - progress->shown < pause)
        return;
    progress->shown = now;
    /* Until something is done, the time left is not known. */
    char time[64] = "", text[400];
    if (done >= total)
        snprintf(time, sizeof time, "  %.32s taken", duration_text(elapsed).text);
    else if (done > progress->first)
        snprintf(time, sizeof time, "  %.32s left",
                 duration_text(elapsed * (total - done) / (done - progress->first)).text);
    snprintf(text, sizeof text, "%s %" PRId64 "/%" PRId64 "%s%s%s", progress->unit, (int64_t)done, progress->total,
             time, *remark ? "  " : "", remark);
    if (progress->terminal)
        draw_bar(fmin(done / total, 1), text);
    else
        note("%s\n", text);
    progress->drawn = progress->terminal;
}

void progress_break(Progress *progress)
{
    if (progress->drawn)
        note("\n");
    progress->drawn = false;
}
