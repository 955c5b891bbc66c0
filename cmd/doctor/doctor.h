/* The parts of ftrain doctor. Every rank runs every check on its own device, and the first prints what all found. */
#pragma once

#include "core/opcheck/variants.h"
#include "parallel/engine/hardware.h"

typedef struct {
    World *world;
    Hardware hardware;
    Backend *backend, *reference;
    const char *pattern; /* of the ops to check */
    bool quick;
    int checks, failures;
} Doctor;

/* What one rank found of one op. */
typedef struct {
    bool failed;
    Error error;
    int64_t checks;
    double worst;      /* as in a Comparison */
    double seconds[2]; /* in fp32 and in bf16; 0 if it was not timed */
} Finding;

/* ---- doctor.c ---- */

/* The size that a row's op is timed at, on this device. */
Setting doctor_timed_setting(const Doctor *doctor, const OpRow *row, Arena *arena);
bool doctor_time_variant(double *seconds, Backend *backend, const Variant *variant, Arena *arena, Error *error);

/* ---- describe.c ---- */

/* Opens the device, times it, and writes a hardware description. All ranks call it together. */
bool doctor_describe(Doctor *doctor, Arena *arena, const char *path, bool force, Error *error);

/* ---- report.c. All ranks make these calls together. ---- */

/* Prints at once, so that a crash leaves all that came before it. */
void report(const Doctor *doctor, const char *format, ...) PRINTF_LIKE(2);
/* Ends the line of a check that passed, or says where and why it did not. Returns whether it passed on every rank. */
bool report_verdict(Doctor *doctor, const Finding *finding);
void report_heading(const Doctor *doctor, const char *title);
/* Begins an op's line. */
void report_check(const Doctor *doctor, const char *name);
/* The rest of that line, for the slowest rank. `timed` has a kernel for each precision, and `sizes` describes it. */
bool report_finding(Doctor *doctor, Finding *finding, const KernelSpec timed[2], const char *sizes);

/* ---- machine.c ---- */

void report_system(const Doctor *doctor);
/* Those that are loaded, and whose names start so. */
void report_libraries(const Doctor *doctor, const char *prefix);
/* Each rank's device, and the libraries that opening it has loaded. */
void report_devices(const Doctor *doctor);

/* ---- collectives.c ---- */

bool doctor_connect(Doctor *doctor, Error *error);
/* A wrong result is reported and counted. Only a failure that could leave other ranks waiting is returned. */
bool check_collective(Doctor *doctor, OpKind op, Error *error);
