/* Self-contained pages of curves and previews. A page is HTML with one gap, which a JSON object fills. The functions
 * that print one member of it put a comma after that. */
#pragma once

#include "cmd/common/page/curve.h"
#include "cmd/train/metrics.h"
#include "core/io/checkpoint.h"

enum { PAGE_CURVES = 18 };

/* Of the metrics that the pages draw. Zeroed, they are empty. */
typedef struct {
    Curve each[PAGE_CURVES];
} Curves;

void curves_add(Curves *curves, const MetricsLine *line);

/* The page up to its gap and the object's brace; and the rest. The last member must have no comma after it. */
void page_begin(FILE *out, const char *page);
void page_end(FILE *out, const char *page);

void page_print_text(FILE *out, const char *key, const char *text);
/* For a value that is JSON already. */
void page_print_json(FILE *out, const char *key, const char *json);
void page_print_curves(FILE *out, const Curves *curves);
/* One that the user has deleted is left out. */
void page_print_previews(FILE *out, const char *run, Steps steps);
