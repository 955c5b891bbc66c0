/* Progress on stderr: a bar with the time left on a terminal, and an occasional plain line anywhere else. */
#pragma once

#include "core/base/text.h"

typedef struct {
    const char *unit; /* "step" */
    double first;     /* what was done before this launch */
    int64_t total;
    double started, shown;
    bool terminal;
    bool drawn; /* the cursor is at the end of a bar */
} Progress;

Progress progress_start(const char *unit, int64_t first, int64_t total);
/* Cheap enough for every step: it prints only when it is time to. `done` may be fractional, and `remark` follows it. */
void progress_show(Progress *progress, double done, const char *remark);
/* Call it before anything else is printed. The bar stays on the screen, and the next one starts a new line. */
void progress_break(Progress *progress);
