/* Small models, and running their graphs without the planner or a command. */
#pragma once

#include "core/graph/model.h"
#include "core/graph/runtime.h"

/* What a test's graphs live in and run on. */
typedef struct {
    Arena arena;
    Backend *cpu;
} Rig;

/* A cmocka setup and teardown, whose state is a Rig. */
int rig_open(void **state);
int rig_close(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_open, rig_close)

enum { RIG_ATTRIBUTES = 5, RIG_CLASSES = 4 };

/* All that need no files, and the tests' own distilled_dit; then NULL. */
const ModelKind *const *rig_kinds(void);
/* A flow_dit for F32 `images` of that shape and a `cond` of RIG_ATTRIBUTES. `keys` is a YAML map. */
Model *rig_flow(Rig *rig, const char *keys, Shape image);
/* A model of the kind with that name, for its usual columns. All but the labels have the shape `sample`. */
Model *rig_model(Rig *rig, const char *name, const char *keys, Shape sample);
/* A model of that kind with about a thousand weights, and every part that its keys can switch on. */
Model *rig_small_model(Rig *rig, const char *name);
/* One for each parameter, all alike, with none frozen. */
UpdateRule *rig_rules(Rig *rig, const Parameters *parameters);

/* Lowers a graph of `rows` samples as an executable of one program, and opens a runtime, which the caller closes. */
Runtime *rig_load(Executable **executable, Rig *rig, const Graph *graph, int64_t rows, const UpdateRule *rules);
/* Runs the executable's first program to its end. */
void rig_run(Runtime *runtime, const Executable *executable);

/* Number `index` of a fixed sequence between -1 and 1, exact in bf16. */
float rig_number(uint64_t sequence, int64_t index);
/* Fills the executable's sample ids with first, first + 1, ..., its F32 ports with rig_number, and its I32 ports with
 * numbers below RIG_CLASSES. */
void rig_fill_ports(Runtime *runtime, const Executable *executable, int64_t first);
/* Makes each parameter half of rig_number, with its own index as the sequence. A model's own initial weights are often
 * zeros, through which no gradient would flow. */
void rig_fill_weights(Rig *rig, Runtime *runtime);
/* One fp32 role of a parameter. */
float *rig_read(Rig *rig, Runtime *runtime, int parameter, Role role);
