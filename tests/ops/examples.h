/* Small graphs whose gradients can be checked: some written by hand, the models, and one for each row of the table of
 * op cases, so that a new op's gradient needs nothing here. */
#pragma once

#include "core/opcheck/variants.h"
#include "tests/support/rig.h"

enum { EXAMPLE_BATCH = 2 };

typedef struct {
    const char *name;
    Value (*build)(Graph *graph); /* NULL for the model of that name, or for an op's case */
    Variant variant;
} Example;

typedef LIST(Example) Examples;

Examples all_examples(Arena *arena);
/* With the output PORT_LOSS. */
Graph *example_graph(Rig *rig, const Example *example, DType precision);
