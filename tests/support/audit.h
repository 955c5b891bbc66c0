/* Holds every run of a script (ranks.h) to its plan, on every rank: the bytes that the backend is asked for must be
 * those planned, and so must the bytes that its collectives count in each step. The linker puts the audit between the
 * commands and their engine, in each test program that serves scripts. */
#pragma once

#include "tests/support/scratch.h"

/* What was counted on one rank of one run. */
typedef struct {
    Label layout;
    int64_t device_bytes, host_bytes, sent_in_a_step;
} Audit;

typedef LIST(Audit) Audits;

/* One for each run on this rank that has sampled or taken a step, in their order. */
Audits audit_read(Scratch *scratch, int rank);
