/* One fuzz target for each parser that reads a user's bytes. libFuzzer drives them in `make fuzz`, and seeded mutations
 * do in tests/test_fuzz.c. To add one, write NAME.c here, put valid files in seeds/NAME/, add a row to FUZZ_TARGETS,
 * and list its sources in build.mk. */
#pragma once

#include "core/base/file.h"

#define FUZZ_TARGETS(ROW)                                                                                              \
    ROW(safetensors)                                                                                                   \
    ROW(pickle) ROW(idx) ROW(labels) ROW(exif) ROW(config) ROW(picture) ROW(npy) ROW(archive) ROW(captions)

/* Parses the input, and uses all that it yields. Returns whether it was accepted, and aborts if what was accepted
 * breaks one of the parser's promises. */
typedef bool FuzzTarget(Mapping input, Arena *arena, Error *error);
#define DECLARE_TARGET(name) FuzzTarget fuzz_##name;
FUZZ_TARGETS(DECLARE_TARGET)

/* Runs a target on a copy of exactly this size, so that a sanitizer sees any overrun. Aborts unless a refusal has a
 * message and blames the input. */
bool fuzz_run(FuzzTarget *target, Mapping input, Error *error);

/* For targets: the path of a file in memory that holds the input, until the next call. */
const char *fuzz_file(Arena *arena, Mapping input);
/* For targets: reads every byte. */
void fuzz_touch(const void *bytes, int64_t size);
