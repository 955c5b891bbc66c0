/* Runs a test program's own code on several ranks. Starting MPI costs more than a small run does, so one launch does
 * many things. The program is launched again with one argument, and its main begins:
 *
 *     if (argc > 1)
 *         return ranks_serve(work, argv[1]);
 */
#pragma once

#include "core/world/world.h"
#include "tests/support/command.h"

/* It runs in the scratch folder. An assertion that fails on any rank fails the test. */
typedef void RankWork(World *world, const char *argument);

int ranks_serve(RankWork *work, const char *argument);
/* One rank runs without a launcher. */
void ranks_run(Scratch *scratch, int ranks, const char *argument);

/* ---- Many ftrain commands in one launch, for a program that serves script_perform ---- */

enum { SCRIPT_MOST_RANKS = 8 };

/* By the number of ranks: a line for each command, train or sample, with '|' between its arguments. */
typedef struct {
    const char *lines[SCRIPT_MOST_RANKS + 1];
} Script;

void script_add(Scratch *scratch, Script *script, int ranks, const char *format, ...) PRINTF_LIKE(4);
/* From the fewest ranks to the most, and leaves the script empty. Every command must succeed, and pass audit.h. */
void script_run(Scratch *scratch, Script *script);
void script_perform(World *world, const char *path);
