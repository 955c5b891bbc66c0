/* The tables of a comparison, as words. The terminal and the page show the same ones. */
#pragma once

#include "cmd/compare/summary.h"

typedef LIST(Summary) Summaries;

/* The first row has the headings. */
typedef LIST(NameList) Table;

/* A row for each run, and a column for each figure that any of them has. */
Table table_of_results(Arena *arena, const Summaries *runs);
/* A row for each key in which two runs differ, with its values as YAML, or "-" for a run that has no such key. */
Table table_of_settings(Arena *arena, const Summaries *runs);
/* What would make the results mislead: other objectives, runs that are unfinished, and scores that were taken in other
 * ways. */
NameList remarks_on_results(Arena *arena, const Summaries *runs, const Table *settings);

/* A row with a long value, such as a list of groups, gets a line for each column. */
void table_print(Arena *arena, const Table *table);
/* A list of rows. */
json_t *table_json(Arena *arena, const Table *table);
/* What --json prints. */
json_t *comparison_json(Arena *arena, const Summaries *runs, const Table *settings);
